"""Some rows with known answers, kept as a table of input so that any later model can be asked."""

import numpy as np
import pyarrow as pa

from bsse.schema.definition import Column, Schema
from bsse.storage.chunks import as_lists, as_structs, matrix_of
from bsse.storage.values import as_text
from bsse.text.fields import Records


def holdout_table(
    schema: Schema, rows: np.ndarray, meta: pa.Table, features: np.ndarray, values: pa.Table | None
) -> pa.Table:
    """`row`, `known` (the id, and the label or targets) and `cells`."""
    cells, start = {}, 0
    for column, field in zip(schema.columns, schema.fields, strict=True):
        own, start = features[:, start : start + column.width], start + column.width
        if values is None:
            cells[column.name] = _from_features(column, own)
        elif column.kind == "list":
            cells[column.name] = as_lists(Records(schema.fields, values).numbers[:, field.span])
        else:
            cells[column.name] = values[column.name]
    return pa.table({"row": rows, "known": as_structs(meta), "cells": as_structs(pa.table(cells))})


def holdout_queries(exam: pa.Table, schema: Schema) -> pa.Table | np.ndarray:
    """In the form in which the rows were given."""
    cells = pa.Table.from_struct_array(exam["cells"])
    return matrix_of(cells[0]) if not schema.named and schema.columns[0].kind == "list" else cells


def _from_features(column: Column, features: np.ndarray) -> pa.Array:
    if column.kind == "list":
        return as_lists(features)
    return pa.array(features[:, 0]) if column.kind == "number" else as_text(column, features)
