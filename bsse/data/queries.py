"""Rows to search for, judge, predict or encode, read as the index's own rows were."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.data import cells, keys
from bsse.data.arrays import Matrix
from bsse.data.inputs import open_input
from bsse.data.schema import Decimal, Schema
from bsse.data.source import Batch, Home, Source, conform, role_tables
from bsse.data.tables import BATCH_CELLS, Table
from bsse.errors import InputError


def read_queries(data: Any, schema: Schema, *, decimal: Decimal | None = None) -> Iterator[Batch]:
    """Batches whose `meta` holds only `id`: the id column if there is one, else row numbers.

    Input without rows yields nothing.
    """
    rows = open_input(data, "the queries", flat_is_row=True)
    if not isinstance(rows, Table) and not rows.n_rows and not rows.width:
        return
    for batch in _batches(_source(rows, schema, None, decimal, answers=False)):
        yield Batch(batch.features, batch.meta.select(["id"]))


def read_tests(
    data: Any, schema: Schema, meta: Any, decimal: Decimal | None
) -> tuple[np.ndarray, pa.Table]:
    """All the rows' features, and their `id` with the label or targets, null where absent."""
    rows = open_input(data, "the test rows")
    if not rows.n_rows:
        raise InputError(f"There are no rows in {rows.name}")
    batches = list(_batches(_source(rows, schema, meta, decimal, answers=True)))
    features = [batch.features for batch in batches if batch.features is not None]
    return np.concatenate(features), pa.concat_tables(batch.meta for batch in batches)


def _source(
    rows: Table | Matrix, schema: Schema, meta: Any, decimal: Decimal | None, answers: bool
) -> Source:
    homes: dict[str, Home] = {}
    for wanted in filter(None, [schema.id_column, *[schema.label, *schema.targets] * answers]):
        for table in reversed(role_tables(rows, meta)):
            if name := _filled(table, wanted):
                homes[wanted] = table, name
    id_type = schema.id_type
    if schema.id_column in homes and id_type == "int64":
        # A query's id only labels its answers, so it need not be of the index's type.
        id_type = keys.id_type(*homes[schema.id_column])
    elif schema.id_column not in homes:
        id_type = "int64"
    return conform(rows, schema.model_copy(update={"id_type": id_type}), homes, decimal)


def _batches(source: Source) -> Iterator[Batch]:
    yield from source.batches(min(65_536, max(1, BATCH_CELLS // source.schema.width)))
    for warning in source.warnings:
        logging.getLogger("bsse").warning("%s", warning)


def _filled(table: Table, wanted: str) -> str | None:
    """The table's name for a column, if it has one with any value in it."""
    name = table.find(wanted)
    parts = table.column(name) if name else ()
    return name if any(cells.present(cells.nulled(part)).any() for _, part in parts) else None
