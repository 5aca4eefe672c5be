"""The commands that put questions to an index."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import bsse
from bsse.cli import options as shared
from bsse.cli.output import check_output, write_table
from bsse.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from bsse.index import Index

Radius = Annotated[float | None, Option(metavar="R", help="The largest distance to return.")]
Exact = Annotated[bool, Option("--exact", help="Compare with every row, and miss nothing.")]


def _answer(
    index: str,
    at: str | None,
    inputs: list[str | None],
    ask: "Callable[[Index], pa.Table]",
    output: str | None,
    raw: bool,
) -> None:
    from bsse.io.catalog import resolve

    check_output(output, map(resolve, filter(None, inputs)))
    write_table(ask(bsse.open_index(index, at)), output, raw)


def search(
    index: shared.IndexPath,
    queries: Annotated[str | None, shared.data_argument("The rows to ask about")] = None,
    id: Annotated[
        list[str] | None, Option(metavar="VALUE", help="Ask about this stored row; repeatable.")
    ] = None,
    ids: Annotated[str | None, Option(metavar="FILE", help="Ask about these stored rows.")] = None,
    where: Annotated[
        str | None, Option(metavar="CONDITION", help='Only rows that pass, as in "price < 20".')
    ] = None,
    show: Annotated[
        str | None, Option(metavar="COLUMNS", help="Add kept, label or target columns.")
    ] = None,
    k: Annotated[
        int | None, Option("-k", metavar="N", help="Neighbours for each query.  [default: 10]")
    ] = None,
    radius: Radius = None,
    exact: Exact = False,
    decimal: shared.Decimal = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Find the most similar rows.

    Example: bsse search out/products queries.csv -k 5
    """
    if k is not None and radius is not None:
        raise InputError("give -k or --radius, not both")
    if id and ids:
        raise InputError("give --id or --ids, not both")
    options = shared.given(
        k=k, radius=radius, exact=exact, ids=id or ids, where=where, show=show, decimal=decimal
    )
    _answer(
        index, at, [queries, ids], lambda opened: opened.search(queries, **options), output, raw
    )


def judge(
    index: shared.IndexPath,
    left: Annotated[str | None, shared.data_argument("One side of each pair")] = None,
    right: Annotated[str | None, shared.data_argument("The other side")] = None,
    pairs: Annotated[
        str | None, Option(metavar="FILE", help="Judge stored rows, by the ids left and right.")
    ] = None,
    prior: Annotated[
        float | None,
        Option(metavar="P", help="The share of similar pairs to assume.  [default: 0.5]"),
    ] = None,
    decimal: shared.Decimal = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Judge row i of LEFT against row i of RIGHT.

    Example: bsse judge out/products offers.csv listings.csv --prior 0.1
    """
    options = shared.given(prior=prior, pairs=pairs, decimal=decimal)
    _answer(
        index,
        at,
        [left, right, pairs],
        lambda opened: opened.judge(left, right, **options),
        output,
        raw,
    )


def predict(
    index: shared.IndexPath,
    queries: shared.Queries,
    details: Annotated[
        bool, Option("--details", help="Add a label's probability, or a target's 90% interval.")
    ] = False,
    decimal: shared.Decimal = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Predict the label or target from the neighbours.

    Example: bsse predict out/products queries.csv -o kinds.parquet
    """
    _answer(
        index,
        at,
        [queries],
        lambda opened: opened.predict(queries, details=details, decimal=decimal),
        output,
        raw,
    )


def encode(
    index: shared.IndexPath,
    data: shared.Data,
    decimal: shared.Decimal = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Give the codes and bucket keys of other rows.

    Example: bsse encode out/products queries.csv -o keys.parquet
    """
    _answer(index, at, [data], lambda opened: opened.encode(data, decimal=decimal), output, raw)


def evaluate(
    index: shared.IndexPath,
    data: Annotated[str, shared.data_argument("Test rows that the index has not seen")],
    pairs: Annotated[
        str | None,
        Option(metavar="FILE", help="The truth: left holds DATA's ids, and right the index's."),
    ] = None,
    meta: shared.Meta = None,
    decimal: shared.Decimal = None,
    as_json: shared.Json = False,
    at: shared.At = None,
) -> None:
    """Measure the index on your own test rows, beside the plain distance.

    Example: bsse evaluate out/products labelled.csv
    """
    from bsse.report.summary import as_text, comparison

    figures = bsse.open_index(index, at).evaluate(data, pairs, meta=meta, decimal=decimal)
    print(json.dumps(figures) if as_json else as_text(comparison(figures)))


@shared.on_a_cluster
def join(
    index: shared.IndexPath,
    output: Annotated[
        str,
        Option("-o", "--output", metavar="DIR", help="A folder for Parquet files, or a .csv file."),
    ],
    data: Annotated[str | None, shared.data_argument("Other rows to match with the index")] = None,
    radius: Radius = None,
    prior: Annotated[
        float | None,
        Option(metavar="P", help="The share of all pairs that are similar; else as measured."),
    ] = None,
    clusters: Annotated[
        str | None, Option(metavar="FILE", help="Also write the connected groups of ids.")
    ] = None,
    exact: Exact = False,
    max_candidates: Annotated[
        float | None, Option(metavar="N", help="Refuse to compare more pairs than this.")
    ] = None,
    max_pairs: Annotated[
        float | None, Option(metavar="N", help="Refuse to write more pairs than this.")
    ] = None,
    decimal: shared.Decimal = None,
    raw: shared.Raw = False,
    at: shared.At = None,
    **cluster: Any,
) -> None:
    """Write all similar pairs inside the index, or between DATA and it.

    Example: bsse join out/products -o out/pairs --clusters out/duplicates.parquet
    """
    options = shared.given(**locals())
    options = {name: own for name, own in options.items() if name not in ("index", "output", "at")}
    print(bsse.open_index(index, at).join(out=output, **options))
