"""Parquet files, split by row groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from bsse.io.formats.fragments import BATCH_BYTES, MIN_BATCH_ROWS, Header, Notes
from bsse.io.formats.frames import read_typed, typed_header
from bsse.io.locations import filesystem, reading, shown

# Each column is read through a buffer. Without one, Arrow holds a whole row group at a time.
_COLUMN_BUFFER_BYTES = 2**18


def fragments(location: str, size: int, split_bytes: int) -> list["RowGroups"]:
    """Divide a file by its size alone, so that the driver need not read its footer."""
    count = max(round(size / split_bytes), 1)
    return [RowGroups(location, size // count, share, count) for share in range(count)]


@dataclass(frozen=True)
class RowGroups:
    """One of `n_shares` even shares of a file's row groups."""

    location: str
    weight: int
    share: int
    n_shares: int

    @property
    def name(self) -> str:
        return shown(self.location)

    @cached_property
    def header(self) -> Header:
        with self._opened() as file:
            return typed_header(file.schema_arrow, file.metadata.num_rows)

    def read(self, names: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            metadata = file.metadata
            schema = file.schema_arrow
            first = metadata.num_row_groups * self.share // self.n_shares
            stop = metadata.num_row_groups * (self.share + 1) // self.n_shares
            if first == stop:
                return
            group = metadata.row_group(first)
            n_values = sum(group.column(n).num_values for n in range(group.num_columns))
            batch_values = BATCH_BYTES // 8  # as if each were a float64
            batch_rows = max(batch_values * group.num_rows // (n_values + 1), MIN_BATCH_ROWS)
            stored = [name for name in names if name in schema.names]
            batches = file.iter_batches(batch_rows, range(first, stop), stored, use_threads=False)
            start = sum(metadata.row_group(n).num_rows for n in range(first))
            yield from read_typed(batches, names, schema, metadata.num_rows, start)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        fs, path = filesystem(self.location)
        with reading(self.location, pa.ArrowException, OSError), fs.open(path) as file:
            # In nanoseconds, Spark's timestamps past the year 2262 would wrap round.
            yield pq.ParquetFile(
                file,
                buffer_size=_COLUMN_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
            )
