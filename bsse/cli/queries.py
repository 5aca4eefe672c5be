"""The commands that an index answers in the calling process."""

import json
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bsse
from bsse.cli import options as shared
from bsse.cli.output import check_output, write_table
from bsse.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from bsse.index import Index

logger = logging.getLogger("bsse")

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

    output = output and resolve(output)
    check_output(output, map(resolve, filter(None, inputs)))
    write_table(ask(bsse.open_index(index, at)), output, raw)


def search(
    index: shared.IndexPath,
    queries: Annotated[str | None, shared.data_argument("A text, or the rows to ask about")] = None,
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
    rescore: Annotated[
        bool, Option("--rescore", help="Order the nearest rows by a finer score, and add it.")
    ] = False,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="WEIGHTS", help="An aspect, or a mix such as kind=2,brand=-1.  [default: all]"
        ),
    ] = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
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
        k=k,
        radius=radius,
        exact=exact,
        rescore=rescore,
        ids=id or ids,
        where=where,
        show=show,
        by=",".join(by) if by else None,
        decimal=decimal,
    )
    _answer(
        index,
        at,
        [queries, ids],
        lambda opened: opened.search(queries, map=map, **options),
        output,
        raw,
    )


def mix(
    index: shared.IndexPath,
    pairs: Annotated[
        str | None, Option(metavar="FILE", help="Examples: left, right[, similar] ids.")
    ] = None,
    id: Annotated[
        str | None, Option(metavar="VALUE", help="The row whose neighbours were liked or disliked.")
    ] = None,
    liked: Annotated[
        list[str] | None, Option(metavar="VALUE", help="The id of a liked row; repeatable.")
    ] = None,
    disliked: Annotated[
        list[str] | None, Option(metavar="VALUE", help="The id of a disliked row; repeatable.")
    ] = None,
    at: shared.At = None,
) -> None:
    """Print the weights of the aspects that explain some examples, for search's --by.

    Example: bsse mix out/products --id p7 --liked p12 --liked p40 --disliked p9
    """
    weights = bsse.open_index(index, at).mix(pairs, id=id, liked=liked, disliked=disliked)
    print(",".join(f"{name}={weight:g}" for name, weight in weights.items()))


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
    by: shared.By = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Judge row i of LEFT against row i of RIGHT.

    Example: bsse judge out/products offers.csv listings.csv --prior 0.1
    """
    options = shared.given(prior=prior, pairs=pairs, by=by, decimal=decimal, map=map)
    _answer(
        index,
        at,
        [left, right, pairs],
        lambda opened: opened.judge(left, right, **options),
        output,
        raw,
    )


def match(
    index: shared.IndexPath,
    records: Annotated[str, shared.data_argument("The new records")],
    k: Annotated[
        int | None, Option("-k", metavar="N", help="The most matches of a record.  [default: 3]")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="The least probability of a match.  [default: the matcher's]"),
    ] = None,
    by: shared.By = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Find the matches of a few records, at once and with no cluster.

    Example: bsse match out/customers arrivals.csv
    """
    options = shared.given(k=k, threshold=threshold, by=by, decimal=decimal, map=map)
    _answer(index, at, [records], lambda opened: opened.match(records, **options), output, raw)


def predict(
    index: shared.IndexPath,
    queries: Annotated[str, shared.data_argument("The rows to ask about")],
    details: Annotated[
        bool, Option("--details", help="Add a label's probability, or a target's 90% interval.")
    ] = False,
    by: shared.By = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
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
        lambda opened: opened.predict(queries, details=details, by=by, decimal=decimal, map=map),
        output,
        raw,
    )


def encode(
    index: shared.IndexPath,
    data: Annotated[str, shared.data_argument("The rows")],
    by: shared.By = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Give the codes, bucket keys and blocking keys of other rows.

    Example: bsse encode out/products queries.csv -o keys.parquet
    """
    _answer(
        index,
        at,
        [data],
        lambda opened: opened.encode(data, by=by, decimal=decimal, map=map),
        output,
        raw,
    )


def evaluate(
    index: shared.IndexPath,
    data: Annotated[str, shared.data_argument("Test rows that the index has not seen")],
    pairs: Annotated[
        str | None,
        Option(metavar="FILE", help="The truth: left holds DATA's ids, and right the index's."),
    ] = None,
    meta: shared.Meta = None,
    by: shared.By = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
    as_json: shared.Json = False,
    at: shared.At = None,
) -> None:
    """Measure the index on your own test rows, beside the plain distance.

    Example: bsse evaluate out/products labelled.csv
    """
    from bsse.report.summary import as_text, comparison

    figures = bsse.open_index(index, at).evaluate(
        data, pairs, meta=meta, by=by, decimal=decimal, map=map
    )
    print(json.dumps(figures) if as_json else as_text(comparison(figures)))


def explain(
    index: shared.IndexPath,
    left_id: Annotated[str, Argument(help="An id of the index, or of its --link table.")],
    right_id: Annotated[str, Argument(help="An id of the index.")],
    record: Annotated[
        bool, Option("--record", help="LEFT_ID is a table that holds one new record.")
    ] = False,
    by: shared.By = None,
    decimal: shared.Decimal = None,
    map: shared.Map = None,
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Show two rows side by side, with what each column adds.

    Example: bsse explain out/customers c17 c942
    """
    from bsse.io.catalog import resolve

    output = output and resolve(output)
    check_output(output, [resolve(left_id)] if record else [])
    left = [left_id] if record else left_id  # A list of locations is no id.
    table = bsse.open_index(index, at).explain(left, right_id, by=by, decimal=decimal, map=map)
    write_table(table, output, raw)
    totals = {key.decode(): value.decode() for key, value in table.schema.metadata.items()}
    chance = f"probability {totals['probability']}, " if "probability" in totals else ""
    logger.info("%sdistance %s; `adds` is in %s", chance, totals["distance"], totals["unit"])
