"""Rows to search for, judge, predict or encode, read as the index's own rows were."""

import logging
from collections.abc import Iterator
from typing import Any

from bsse.data import cells, keys
from bsse.data.inputs import open_input
from bsse.data.schema import Decimal, Schema
from bsse.data.source import Batch, Home, conform
from bsse.data.tables import BATCH_CELLS, Table


def read_queries(data: Any, schema: Schema, *, decimal: Decimal | None = None) -> Iterator[Batch]:
    """Batches whose `meta` holds only `id`: the id column if there is one, else row numbers.

    Input without rows yields nothing.
    """
    rows = open_input(data, "the queries", flat_is_row=True)
    if not isinstance(rows, Table) and not rows.n_rows and not rows.width:
        return
    homes: dict[str, Home] = {}
    id_type = schema.id_type
    if isinstance(rows, Table) and schema.id_column and (name := _filled(rows, schema.id_column)):
        homes[schema.id_column] = (rows, name)
        # A query's id only labels its answers, so it need not be of the index's type.
        id_type = keys.id_type(rows, name) if id_type == "int64" else id_type
    source = conform(rows, schema.model_copy(update={"id_type": id_type}), homes, decimal)
    for batch in source.batches(min(65_536, max(1, BATCH_CELLS // schema.width))):
        yield Batch(batch.features, batch.meta.select(["id"]))
    for warning in source.warnings:
        logging.getLogger("bsse").warning("%s", warning)


def _filled(table: Table, wanted: str) -> str | None:
    """The table's name for a column, if it has one with any value in it."""
    name = table.find(wanted)
    parts = table.column(name) if name else ()
    return name if any(cells.present(cells.nulled(part)).any() for _, part in parts) else None
