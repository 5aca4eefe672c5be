"""Held-out rows with known answers, stored as input so that any later model can be tested on them.

The table has `row` (a slot), `known` (the id, and the label or targets) and `cells`. An index
learned from pairs also has `partner`, the slot of a similar row. Partners are in the table too,
with `NO_PARTNER`, so that they can be recognised where row numbers have changed.
"""

import numpy as np
import pyarrow as pa

from bsse.schema.definition import Column, Schema
from bsse.storage.chunks import Chunk, as_lists, as_structs, matrix_of
from bsse.storage.codes import parquet_table
from bsse.storage.names import HOLDOUT
from bsse.storage.stored_tables import StoredTables, as_text
from bsse.storage.versions import Version
from bsse.text.fields import Records

NO_PARTNER = -1


def holdout_rows(schema: Schema, chunk: Chunk, slots: np.ndarray, wanted: np.ndarray) -> pa.Table:
    """The holdout's rows from one chunk, whose rows have `slots`.

    `wanted` is (rows, 1) slots, or (rows, 2) with a partner for each, from any chunks.
    """
    assert chunk.features is not None
    wanted = wanted[np.isin(wanted[:, 0], slots)]
    order = np.argsort(slots)
    places = order[slots[order].searchsorted(wanted[:, 0])]
    values = chunk.values.take(places) if schema.sketch and chunk.values is not None else None
    columns = {
        "row": wanted[:, 0],
        "known": as_structs(chunk.meta.take(places)),
        "cells": as_structs(input_cells(schema, chunk.features[places], values)),
    }
    return pa.table(columns | ({"partner": wanted[:, 1]} if wanted.shape[1] > 1 else {}))


def input_cells(schema: Schema, features: np.ndarray, values: pa.Table | None) -> pa.Table:
    """Turn rows back into a user's input: from their `values` if given, else from features."""
    cells, start = {}, 0
    for column, field in zip(schema.columns, schema.fields, strict=True):
        if values is None:
            cells[column.name] = _from_features(column, features[:, start : start + column.width])
        elif column.kind == "list":
            cells[column.name] = as_lists(Records(schema.fields, values).numbers[:, field.span])
        else:
            cells[column.name] = values[column.name]
        start += column.width
    return pa.table(cells)


def stored_cells(version: Version, slots: np.ndarray) -> pa.Table:
    """Read any rows as `input_cells` gives them. The index must keep values or features."""
    tables = StoredTables(version)
    if version.schema.sketch:
        return input_cells(version.schema, np.zeros((len(slots), 0)), tables.values(slots))
    return input_cells(version.schema, tables.features(slots), None)


def read_holdout(version: Version) -> pa.Table | None:
    """Read the version's held-out rows, or return None if it keeps none."""
    if HOLDOUT not in version.manifest.files:
        return None
    holdout = parquet_table(version.read(HOLDOUT))
    for name in {"row", "partner"} & set(holdout.column_names):
        slots = version.stored_keys(holdout[name].to_numpy())
        holdout = holdout.set_column(holdout.column_names.index(name), name, [slots])
    return holdout


def holdout_slots(holdout: pa.Table) -> np.ndarray:
    """The (rows, 1) slots of a holdout, or (rows, 2) with their partners'."""
    return np.column_stack([holdout[n] for n in ("row", "partner") if n in holdout.column_names])


def as_queries(cells: pa.Table, schema: Schema) -> pa.Table | np.ndarray:
    """Put cells into the form in which the rows were given: an array if they had no names."""
    return matrix_of(cells[0]) if not schema.named and schema.columns[0].kind == "list" else cells


def _from_features(column: Column, features: np.ndarray) -> pa.Array:
    if column.kind == "list":
        return as_lists(features)
    return pa.array(features[:, 0]) if column.kind == "number" else as_text(column, features)
