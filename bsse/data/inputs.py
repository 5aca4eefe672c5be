"""Whatever a user passes as data, opened as a table or as a matrix."""

import math
from typing import Any

import numpy as np

from bsse.data.arrays import Matrix, NpyFile, open_zarr
from bsse.data.files import input_files
from bsse.data.locations import describe, is_location
from bsse.data.tables import Table, delimited_table, frame_table, parquet_table
from bsse.errors import InputError


def open_input(data: Any, name: str = "the data", *, flat_is_row: bool = False) -> Table | Matrix:
    """`name` stands for in-memory data in messages. With `flat_is_row`, 1-D is a single row."""
    if is_location(data):
        name = describe(data)
        kind, files = input_files(data)
        if kind in ("csv", "parquet"):
            return (delimited_table if kind == "csv" else parquet_table)(name, files)
        parts = [open_zarr(file) if kind == "zarr" else NpyFile(file) for file in files]
        in_place = files[0] if kind == "zarr" and len(files) == 1 else None
        return Matrix(name, [_shaped(part, flat_is_row) for part in parts], in_place)
    if flat_is_row and (record := _record(data)) is not None:
        data = [record]
    if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        columns = dict.fromkeys(column for row in data for column in row)
        return frame_table(name, {str(c): [row.get(c) for row in data] for c in columns})
    if isinstance(data, dict) or hasattr(data, "column_names") or hasattr(data, "columns"):
        return frame_table(name, data)
    return Matrix(name, [_shaped(_sliceable(data, name), flat_is_row)])


def _record(data: Any) -> dict[Any, Any] | None:
    """One row given by column name: a dict of single values, or a row of a pandas frame."""
    if hasattr(data, "iloc") and data.ndim == 1 and data.index.inferred_type == "string":
        return dict(data.items())
    if isinstance(data, dict) and any(np.ndim(value) == 0 for value in data.values()):
        return data
    return None


def _sliceable(data: Any, name: str) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if hasattr(data, "compute_chunk_sizes") and any(map(math.isnan, data.shape)):
        return data.copy().compute_chunk_sizes()
    if hasattr(data, "chunks"):
        return data
    try:
        return np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length") from None


def _shaped(array: Any, flat_is_row: bool) -> Any:
    if flat_is_row and len(array.shape) == 1:
        return np.asarray(array[:]).reshape(min(1, array.shape[0]), array.shape[0])
    return array
