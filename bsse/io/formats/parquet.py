"""Parquet files, split by row groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from bsse.io.formats.fragments import BATCH_BYTES, SPLIT_BYTES, Header, Notes
from bsse.io.formats.frames import read_typed, typed_header
from bsse.io.locations import filesystem, reading, shown


def fragments(location: str, size: int) -> list["RowGroups"]:
    """By the size alone, so that the driver reads no footer."""
    count = max(round(size / SPLIT_BYTES), 1)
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
            about, schema = file.metadata, file.schema_arrow
            first, stop = (about.num_row_groups * (self.share + n) // self.n_shares for n in (0, 1))
            if first == stop:
                return
            group = about.row_group(first)
            n_values = sum(group.column(n).num_values for n in range(group.num_columns))
            batch_rows = max(BATCH_BYTES // 8 * group.num_rows // (n_values + 1), 64)
            stored = [name for name in names if name in schema.names]
            batches = file.iter_batches(batch_rows, range(first, stop), stored, use_threads=False)
            start = sum(about.row_group(n).num_rows for n in range(first))
            yield from read_typed(batches, names, schema, about.num_rows, start)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        fs, path = filesystem(self.location)
        with reading(self.location, pa.ArrowException, OSError), fs.open(path) as file:
            # Without a buffer size, a whole row group is held however small the batches are.
            # In nanoseconds, Spark's timestamps past the year 2262 would wrap round.
            yield pq.ParquetFile(
                file, buffer_size=1 << 18, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
