"""A job's copy of its rows, and the results of its stages, in partitions of a task's size.

A task may need any row, since a candidate can lie anywhere. So partitions are uncompressed Arrow
files, from which a few rows can be picked without reading the rest.
"""

import mmap
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.io.batch_store import BatchStore
from bsse.kernels.hamming import as_words
from bsse.linkage.records import EncodedRecords
from bsse.storage.chunks import as_lists, matrix_of
from bsse.storage.codes import CodeStore
from bsse.storage.row_keys import row_keys, tables_of

_PARTITIONS = 16  # A table is cut into so many, to keep several workers busy.
_FEWEST_ROWS = 2048  # A smaller task is over before Dask has scheduled the next.
_MOST_ROWS = 32_768  # So many rows' candidates and their comparisons fit a small worker.

_RECORDS = "records"  # This holds each row's key and code, and then any values.
_IDS = "ids"


@dataclass(frozen=True)
class RecordPartitions:
    """Partitions are numbered in the order of their keys, and each holds rows of one table."""

    folder: Folder
    sizes: Mapping[int, int]  # The number of rows in each table.
    first_keys: np.ndarray  # The first key of each partition.
    partition_rows: int

    @classmethod
    def write(
        cls, runner: Runner, folder: Folder, stores: Mapping[int, CodeStore], with_values: bool
    ) -> Self:
        """Copy the tables in `stores`, apart from the partitions that an earlier run copied."""
        sizes = {table: store.n_rows for table, store in stores.items()}
        step = int(np.clip(max(sizes.values()) // _PARTITIONS, _FEWEST_ROWS, _MOST_ROWS))
        spans = [
            (table, store, range(store.n_rows)[start : start + step])
            for table, store in sorted(stores.items())
            for start in range(0, store.n_rows, step)
        ]
        first_keys = [row_keys(t, store.codes.slots_in(rows[:1]))[0] for t, store, rows in spans]
        partitions = cls(folder, sizes, np.array(first_keys, np.int64), step)
        tasks = [
            (number, table, store.only(rows), rows)
            for number in partitions.missing(_RECORDS, range(len(spans)))
            for table, store, rows in [spans[number]]
        ]
        runner.map(partial(partitions._copy, with_values), tasks, "partition rows")
        return partitions

    def of_table(self, table: int) -> range:
        """The numbers of a table's partitions."""
        return range(*tables_of(self.first_keys).searchsorted([table, table + 1]))

    def holding(self, keys: np.ndarray) -> np.ndarray:
        """The number of the partition that holds each key."""
        return self.first_keys.searchsorted(keys, "right") - 1

    def records(self, number: int) -> EncodedRecords:
        return _as_records(self._read(_RECORDS, number))

    def take(self, keys: np.ndarray) -> EncodedRecords:
        return _as_records(self._pick(_RECORDS, keys))

    def ids(self, keys: np.ndarray) -> pa.ChunkedArray:
        """The ids of rows of one table, in the order of `keys`."""
        distinct, places = np.unique(keys, return_inverse=True)
        return self._pick(_IDS, distinct)["id"].take(places)

    def put(self, kind: str, number: int, table: pa.Table) -> None:
        """Store one partition's part of a `kind` of result."""
        columns = [column.combine_chunks() for column in table.columns]
        BatchStore(self.folder).put(f"{kind}/{number}", pa.record_batch(columns, table.schema))

    def get(self, kind: str, number: int) -> pa.Table:
        return pa.table(BatchStore(self.folder).get(f"{kind}/{number}"))

    def missing(self, kind: str, numbers: Sequence[int]) -> list[int]:
        done = set((self.folder / kind).names())
        return [number for number in numbers if str(number) not in done]

    def fill(
        self, runner: Runner, kind: str, numbers: Sequence[int], make: Callable[[int], pa.Table]
    ) -> None:
        """Store `make(number)` for each partition that no earlier run has done."""
        runner.map(partial(self._make, kind, make), self.missing(kind, numbers), kind)

    def _make(self, kind: str, make: Callable[[int], pa.Table], number: int) -> None:
        self.put(kind, number, make(number))

    def _read(self, kind: str, number: int) -> pa.Table:
        """As `get`, for a file that is read again and again."""
        if self.folder.is_local:
            return self.get(kind, number)
        content = _downloads_of(self.folder).read(f"{kind}/{number}")
        return pa.ipc.open_stream(content).read_all()

    def _pick(self, kind: str, keys: np.ndarray) -> pa.Table:
        numbers, starts = np.unique(self.holding(keys), return_index=True)
        parts = []
        for number, wanted in zip(numbers.tolist(), np.split(keys, starts)[1:], strict=True):
            table = self._read(kind, number)
            parts.append(table.take(table[0].to_numpy().searchsorted(wanted)))
        return pa.concat_tables(parts or [self._read(kind, 0)[:0]])

    def _copy(self, with_values: bool, task: tuple[int, int, CodeStore, range]) -> None:
        number, table, store, rows = task
        keys = row_keys(table, store.codes.slots_in(rows))
        self.put(_IDS, number, pa.table({"key": keys, "id": store.read_ids(rows)}))
        columns = [keys, as_lists(as_words(store.codes.read_rows(rows.start, rows.stop)))]
        names = ["bsse.key", "bsse.code"]
        if with_values:
            values = store.take(store.read_values, np.arange(rows.start, rows.stop))
            columns += values.columns
            names += values.column_names
        self.put(_RECORDS, number, pa.table(columns, names))


def _as_records(table: pa.Table) -> EncodedRecords:
    values = table.select(range(2, table.num_columns)) if table.num_columns > 2 else None
    return EncodedRecords(table[0].to_numpy(), matrix_of(table[1]), values)


class _Downloads:
    """A process's copies of remote files, in a temporary file that has no name and dies with it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._file = tempfile.TemporaryFile(prefix="bsse-", buffering=0)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def read(self, name: str) -> pa.Buffer:
        with self._lock:
            if name not in self._places:
                content = self._folder.read(name)
                end = self._file.seek(0, 2)
                start = self._file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
                self._file.write(content)
                self._places[name] = start, len(content)
        start, size = self._places[name]
        # It is mapped afresh each time, or its pages would count as the worker's memory.
        mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return pa.py_buffer(mapped)


_downloads: dict[Folder, _Downloads] = {}


def _downloads_of(folder: Folder) -> _Downloads:
    return _downloads.get(folder) or _downloads.setdefault(folder, _Downloads(folder))


def forget_downloads() -> None:
    """Drop this process's copies. Another job that still needs its own fetches them again."""
    _downloads.clear()
