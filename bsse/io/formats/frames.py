"""pandas, Polars and Arrow frames, and dicts of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.io.formats.fragments import BATCH_BYTES, MIN_BATCH_ROWS, Header, Notes


@dataclass(frozen=True, eq=False)
class Frame:
    """A table in memory, as a single fragment."""

    name: str
    rows: pa.Table
    weight = 0

    @classmethod
    def of(cls, name: str, frame: Any) -> "Frame":
        try:
            return cls(name, _as_arrow(frame.collect() if hasattr(frame, "collect") else frame))
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {name} as a table: {error}") from None

    @property
    def header(self) -> Header:
        return typed_header(self.rows.schema, len(self.rows))

    def read(self, names: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        batch_rows = max(BATCH_BYTES * len(self.rows) // (self.rows.nbytes + 1), MIN_BATCH_ROWS)
        batches = iter(self.rows.to_batches(batch_rows))
        return read_typed(batches, names, self.rows.schema, len(self.rows), 0)


def typed_header(schema: pa.Schema, n_rows: int) -> Header:
    """Return the header of a frame or a Parquet file, with the columns of a pandas index."""
    stored = [name for name in _index_columns(schema) if isinstance(name, str)]
    ranges = list(_ranges(schema, n_rows))
    return Header(schema.names + ranges, frozenset(stored + ranges))


def read_typed(
    batches: Iterator[pa.RecordBatch], names: list[str], schema: pa.Schema, n_rows: int, start: int
) -> Iterator[pa.RecordBatch]:
    """Select the columns `names`, and fill in any that pandas stored only as a range.

    The batches begin at row `start` of a table of `n_rows` rows.
    """
    ranges = {name: whole for name, whole in _ranges(schema, n_rows).items() if name in names}
    for batch in batches:
        for name, whole in ranges.items():
            part = whole[start : start + len(batch)]
            batch = batch.append_column(name, pa.array(np.arange(part.start, part.stop, part.step)))
        start += len(batch)
        yield batch.select(names)


def _index_columns(schema: pa.Schema) -> list[Any]:
    return list((schema.pandas_metadata or {}).get("index_columns", []))


def _ranges(schema: pa.Schema, n_rows: int) -> dict[str, range]:
    """Return each named RangeIndex, which pandas stores as its bounds alone.

    One whose length is not the table's is left out, as rows have been cut since it was stored.
    """
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in _index_columns(schema)
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }
    return {name: whole for name, whole in ranges.items() if len(whole) == n_rows}


def _matrix_as_list(column: Any) -> Any:
    return list(column) if isinstance(column, np.ndarray) and column.ndim == 2 else column


def _as_arrow(frame: Any) -> pa.Table:
    if isinstance(frame, dict):  # Arrow takes a column of vectors as a list, but not as a matrix.
        frame = {name: _matrix_as_list(column) for name, column in frame.items()}
    try:
        return pa.table(frame)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        if not hasattr(frame, "iloc"):
            raise
        # A pandas column may mix numbers and words, as a CSV column does. Read it like one.
        mixed = [
            name
            for name, column in frame.items()
            if column.dtype == object and all(map(np.isscalar, column.dropna()))
        ]
        return pa.table(frame.astype(dict.fromkeys(mixed, "string")))
