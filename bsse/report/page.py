"""`report.html`: one file with no script, font or image to fetch."""

from typing import Any

import jinja2
import pyarrow as pa

from bsse.report import figures
from bsse.report.summary import Findings, facts, mix_lines, recipe_name
from bsse.storage.names import aspect_report
from bsse.words import counted, inert, percent

_LONGEST_CELL = 80  # Characters. Longer values are cut, to keep the tables readable.


def render_report(
    findings: Findings, examples: pa.Table, shown: dict[int, list[tuple[str, Any]]] | None = None
) -> str:
    """Render the report as HTML.

    `examples` are example neighbours, with the columns `query_id`, `rank`, `id` and `distance`, and
    maybe labels or targets. `shown` has the (column, value) cells of each row that is in one of
    the matcher's example pairs.
    """
    return (
        _environment()
        .get_template("report.html")
        .render(
            **findings._asdict(),
            verdict=findings.verdict,
            facts=facts(findings),
            warnings=findings.warnings,
            figures=figures,
            shown=shown,
            examples=examples.to_pylist(),
            example_columns=[n for n in examples.column_names if n not in ("query_id", "rank")],
        )
    )


def render_overview(findings: Findings, examples: dict[str, pa.Table], has_links: bool) -> str:
    """Render the report of several aspects. `examples` has the same rows' neighbours under each."""
    template = _environment().get_template("aspects.html")
    return template.render(
        **findings._asdict(),
        verdict=findings.verdict,
        facts=facts,
        mix_lines=dict(mix_lines(findings)),
        warnings=findings.warnings,
        examples={name: table.to_pylist() for name, table in examples.items()},
        link=aspect_report if has_links else None,
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bsse.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": _cell,
        "counted": counted,
        "duration": figures.duration,
        "inert": inert,
        "percent": percent,
        "recipe_name": recipe_name,
    }
    return environment


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = ", ".join(map(_cell, value))
    elif isinstance(value, float):
        value = f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    text = "" if value is None else inert(str(value))
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"
