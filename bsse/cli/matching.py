"""The commands that decide which rows are one thing."""

import logging
from typing import Annotated, Any

from typer import Argument, Option

import bsse
from bsse.cli import options as shared
from bsse.cli.output import check_output, write_table

logger = logging.getLogger("bsse")

File = Annotated[str, Option("-o", "--output", metavar="FILE", help="A .parquet or .csv file.")]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="The probability from which rows match.  [default: the index's]"),
]


@shared.on_a_cluster
def dedupe(
    index: shared.IndexPath,
    out: File,
    threshold: Threshold = None,
    pairs: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Ids left and right that must, or by `similar` must never, be together.",
        ),
    ] = None,
    merged: Annotated[
        str | None, Option(metavar="FILE", help="Also write one record for each cluster.")
    ] = None,
    previous: Annotated[
        str | None, Option(metavar="FILE", help="An earlier result, whose clusters keep their ids.")
    ] = None,
    raw: shared.Raw = False,
    at: shared.At = None,
    **cluster: Any,
) -> None:
    """Give each row of the index a cluster.

    Example: bsse dedupe out/customers -o clusters.csv --merged merged.csv
    """
    options = shared.given(**locals())
    print(bsse.open_index(options.pop("index"), options.pop("at", None)).dedupe(**options))


@shared.on_a_cluster
def link(
    index: shared.IndexPath,
    data: Annotated[str, shared.data_argument("The rows to match with the index")],
    out: File,
    threshold: Threshold = None,
    one_to_one: Annotated[
        bool, Option("--one-to-one", help="Give each row of either table at most one partner.")
    ] = False,
    decimal: shared.Decimal = None,
    raw: shared.Raw = False,
    at: shared.At = None,
    **cluster: Any,
) -> None:
    """Match the rows of another table with the index's.

    Example: bsse link out/catalogue offers.csv -o links.csv --one-to-one
    """
    options = shared.given(**locals())
    print(bsse.open_index(options.pop("index"), options.pop("at", None)).link(**options))


def explain(
    index: shared.IndexPath,
    left_id: Annotated[str, Argument(help="An id of the index, or of its --link table.")],
    right_id: Annotated[str, Argument(help="An id of the index.")],
    output: shared.Output = None,
    raw: shared.Raw = False,
    at: shared.At = None,
) -> None:
    """Show two rows side by side, with what each column adds.

    Example: bsse explain out/customers c17 c942
    """
    check_output(output)
    table = bsse.open_index(index, at).explain(left_id, right_id)
    write_table(table, output, raw)
    about = {key.decode(): value.decode() for key, value in table.schema.metadata.items()}
    chance = f"probability {about['probability']}, " if "probability" in about else ""
    logger.info("%sdistance %s; `adds` is in %s", chance, about["distance"], about["unit"])
