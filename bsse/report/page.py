"""`report.html`: one file with no script, font or image to fetch."""

from typing import Any

import jinja2
import pyarrow as pa

from bsse.report import figures
from bsse.report.summary import Findings, facts, recipe_name
from bsse.words import counted, inert, percent

_LONGEST_CELL = 80


def render_report(
    found: Findings, examples: pa.Table, shown: dict[int, list[tuple[str, Any]]] | None = None
) -> str:
    """`examples` has the columns query_id, rank, id and distance, and maybe labels or targets.

    `shown` has the named id and values of each row that the matcher's record names.
    """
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
    return environment.get_template("report.html").render(
        **found._asdict(),
        verdict=found.verdict,
        facts=facts(found),
        warnings=found.warnings,
        figures=figures,
        shown=shown,
        examples=examples.to_pylist(),
        example_columns=[n for n in examples.column_names if n not in ("query_id", "rank")],
    )


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = ", ".join(map(_cell, value))
    elif isinstance(value, float):
        value = f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    text = "" if value is None else inert(str(value))
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"
