"""A version's rows, in chunks: their codes, their ids and answers, and their stored columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.folder import Checksums, Folder
from bsse.read_ahead import read_ahead
from bsse.storage.arrays import StoredArray, no_deleted_slots
from bsse.storage.files import read_checked
from bsse.storage.names import (
    CODES,
    FEATURES,
    KEPT,
    PLAIN_FEATURES,
    ROWS,
    VALUES,
    VECTORS,
    array_chunk_file,
    chunk_file,
)

_SPAN_BYTES = 1 << 25  # Bounds the memory of a task's codes when they are long.
_MIN_SPLIT_ROWS = 1 << 15  # For fewer rows, a second task costs more to start than it saves.
_ROW_COLUMNS = 3  # A file of `rows/` has `row`, `id` and `code` before the label or targets.


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return bytes(sink.getvalue())


def parquet_table(content: bytes, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)


def take_rows(read: Callable[[int], pa.Table], starts: np.ndarray, rows: np.ndarray) -> pa.Table:
    """Take `rows`, in their order, from a table in parts, reading only the parts that hold them.

    `read` gives a part by its number, and `starts` has each part's first row.
    """
    order = np.argsort(rows, kind="stable")
    runs = np.split(rows[order], rows[order].searchsorted(starts[1:]))
    parts = [read(part).take(run - starts[part]) for part, run in enumerate(runs) if len(run)]
    return pa.concat_tables(parts or [read(0).slice(0, 0)]).take(np.argsort(order))


def is_worth_splitting(n_rows: int) -> bool:
    """Whether work on so many rows is quicker in two tasks than in one."""
    return n_rows > _MIN_SPLIT_ROWS


def code_column(codes: np.ndarray) -> pa.Array:
    """View uint8 (rows, bytes) codes as an Arrow array of fixed-size binary, without a copy."""
    return pa.Array.from_buffers(pa.binary(codes.shape[1]), len(codes), [None, pa.py_buffer(codes)])


@dataclass(frozen=True)
class CodeStore:
    """Reads and writes the files of a version's rows.

    Chunk c holds the slots from `c * chunk_rows` on, and one task writes each whole chunk.
    `StoredArray` explains slots and `gone`. `checksums` is None while the files are being written.
    """

    folder: Folder
    n_rows: int
    n_bits: int
    chunk_rows: int
    checksums: Checksums | None = field(default=None, repr=False, compare=False)
    deleted_slots: np.ndarray = field(default_factory=no_deleted_slots, repr=False, compare=False)
    span_rows: int = 1 << 20
    """The most rows in one of `spans`. It trades a task's memory against the number of tasks."""

    @property
    def n_chunks(self) -> int:
        return -(-self.codes.n_slots // self.chunk_rows)

    @property
    def codes(self) -> StoredArray:
        """The codes, as uint8 (rows, ceil(bits / 8))."""
        return self.array(CODES, -(-self.n_bits // 8), "uint8")

    def rows_of(self, chunk: int) -> range:
        return self.codes.rows_of(chunk)

    def spans(self, first: int = 0) -> list[range]:
        """Cut the rows from `first` on into even runs whose codes and ids one task can hold."""
        rows = self.n_rows - first
        count = -(-rows // min(self.span_rows, _SPAN_BYTES // self.codes.width))
        edges = [first + rows * span // max(count, 1) for span in range(count + 1)]
        return [range(start, stop) for start, stop in pairwise(edges)]

    def parallel_spans(self, first: int = 0) -> list[range]:
        """Like `spans`, but halve a single large span, so that two workers have work."""
        spans = self.spans(first)
        if len(spans) != 1 or not is_worth_splitting(len(spans[0])):
            return spans
        half = len(spans[0]) // 2
        return [spans[0][:half], spans[0][half:]]

    def chunks_of(self, rows: range) -> range:
        return self.codes.chunks_of(rows)

    def only(self, rows: range) -> "CodeStore":
        """A copy that is small enough to send to a task, with only these rows' checksums."""
        return self.only_chunks(self.chunks_of(rows))

    def only_chunks(self, chunks: Iterable[int]) -> "CodeStore":
        if self.checksums is None:
            return self
        names = (name for chunk in chunks for name in self.files_of(chunk))
        return replace(self, checksums={name: self.checksums[name] for name in names})

    def files_of(self, chunk: int) -> list[str]:
        """The names of a chunk's files. They are known only once the store has its checksums."""
        arrays = (
            array_chunk_file(name, chunk) for name in (CODES, VECTORS, FEATURES, PLAIN_FEATURES)
        )
        names = self.rows_name(chunk), self.values_name(chunk), self.kept_name(chunk), *arrays
        return [name for name in names if name in (self.checksums or ())]

    def read_ids(self, rows: range) -> pa.ChunkedArray:
        """The ids of a run of rows, which must not be empty."""
        chunks = self.chunks_of(rows)
        ids = pa.concat_tables(self.read_rows(c, ["id"]) for c in chunks)["id"]
        return ids.slice(rows.start - self.rows_of(chunks[0]).start, len(rows))

    def ids_of(self, rows: np.ndarray) -> pa.ChunkedArray:
        return self.take(lambda chunk: self.read_rows(chunk, ["id"]), rows)["id"]

    def ids(self) -> Iterator[pa.Array]:
        """Yield every id, a chunk at a time."""
        chunks = read_ahead(partial(self.read_rows, columns=["id"]), range(self.n_chunks))
        return (chunk["id"].combine_chunks() for chunk in chunks)

    def rows_name(self, chunk: int) -> str:
        return chunk_file(ROWS, chunk)

    def values_name(self, chunk: int) -> str:
        return chunk_file(VALUES, chunk)

    def kept_name(self, chunk: int) -> str:
        return chunk_file(KEPT, chunk)

    def read_kept(self, chunk: int, columns: list[str] | None = None) -> pa.Table:
        content = read_checked(self.folder, self.kept_name(chunk), self.checksums)
        return parquet_table(content, columns)

    def read_values(self, chunk: int) -> pa.Table:
        """Read cells as written: all columns of a table with text, or else `Schema.verbatim`."""
        return parquet_table(read_checked(self.folder, self.values_name(chunk), self.checksums))

    def write_values(self, chunk: int, values: pa.Table) -> Checksums:
        name = self.values_name(chunk)
        return {name: self.folder.write(name, parquet_bytes(values))}

    def take(self, read: Callable[[int], pa.Table], rows: np.ndarray) -> pa.Table:
        """Take any rows of what `read` gives by chunk, such as `read_rows` or `read_values`."""
        return take_rows(read, self.codes.rows_at(np.arange(self.n_chunks) * self.chunk_rows), rows)

    def read_codes(self, chunk: int) -> np.ndarray:
        return self.codes.read_chunk(chunk)

    def read_rows(self, chunk: int, columns: list[str] | None = None) -> pa.Table:
        """Read a chunk's `row` (the slot), `id`, `code`, and label or target columns."""
        content = read_checked(self.folder, self.rows_name(chunk), self.checksums)
        return parquet_table(content, columns)

    def read_answers(self, chunk: int) -> pa.Table:
        """Read a chunk's label or targets. By position, as they may be called `row` or `code`."""
        table = self.read_rows(chunk)
        return table.select(range(_ROW_COLUMNS, table.num_columns))

    def write_chunk(self, chunk: int, codes: np.ndarray, meta: pa.Table) -> Checksums:
        """Write a chunk's codes and rows. `meta` has `id`, and then the label or targets."""
        rows = self.rows_of(chunk)
        table = meta.add_column(0, "row", pa.array(self.codes.slots_in(rows)))
        table = table.add_column(2, "code", code_column(codes).cast(pa.binary()))
        name = self.rows_name(chunk)
        written = {name: self.folder.write(name, parquet_bytes(table))}
        return written | self.codes.write_chunk(chunk, codes)

    def array(self, name: str, width: int, dtype: str) -> StoredArray:
        """An array with the same rows, chunks and deleted slots as this store."""
        return StoredArray(
            self.folder,
            name,
            self.n_rows,
            width,
            dtype,
            self.chunk_rows,
            self.checksums,
            self.deleted_slots,
        )
