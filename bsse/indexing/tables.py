"""Tuning, writing and extending the bucket tables and the cells, on the workers.

Each task sorts one span of rows and leaves a file for each shard in the work folder. Then each
shard's files are linked into the version, or merged if it has many small ones. No task changes
what another reads, so any of them can be killed, or run twice.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.folder import Checksum, Checksums, Folder
from bsse.indexing.carry_files import LINKS_IN_A_TASK
from bsse.indexing.recoded import Recoded
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_keys
from bsse.search.scan import CodeIndex
from bsse.search.tuning.layout import tune_layout
from bsse.settings import BuildSettings
from bsse.storage.buckets import bucket_file_without, bucket_files, merge_bucket_files
from bsse.storage.cell_files import CellReader, cell_file_without, cell_files, merge_cell_files
from bsse.storage.codes import CodeStore
from bsse.storage.files import read_checked
from bsse.storage.layout import CellLayout, ShardFile, TableFile, TableLayout
from bsse.storage.versions import Version

MOST_SMALL_FILES = 16
_RECODED_ROWS = 1 << 19
_RUN_BYTES = 1 << 28
_MERGED_BYTES = 1 << 26
_FEWEST_SPLIT_ROWS = 1 << 15
"""Above this, there are at least two runs of each kind, to keep two workers busy."""


@dataclass(frozen=True)
class _File:
    folder: Folder
    part: TableFile
    checksum: Checksum

    def read(self) -> bytes:
        return read_checked(self.folder, self.part.path, {self.part.path: self.checksum})


_Task = Callable[[], list[_File]]
_Entries = tuple[np.ndarray, pa.ChunkedArray, np.ndarray]  # slots, ids and codes


class _Rows(NamedTuple):
    """What one task sorts."""

    name: str
    size: int
    read: Callable[[], _Entries]


def plan_tables(
    runner: Runner,
    store: CodeStore,
    weights: np.ndarray,
    settings: BuildSettings,
    held_out: np.ndarray | None = None,
) -> TableLayout:
    """Tune to `settings.recall`, with queries from the rows `held_out` of training."""
    held_out = np.zeros(0, np.int64) if held_out is None else held_out
    return tune_layout(store, weights, settings, held_out, runner)


def write_tables(
    runner: Runner, store: CodeStore, work: Folder, layout: TableLayout, weights: np.ndarray
) -> tuple[TableLayout, Checksums]:
    """Write `buckets/` and `cells/` beside the codes. The layout comes back with their files."""
    return TableWriter(runner, store, work, layout).write(weights)


def extend_tables(
    runner: Runner,
    old: Version,
    store: CodeStore,
    work: Folder,
    weights: np.ndarray,
    recoded: Callable[[], Recoded] | None = None,
) -> tuple[TableLayout, Checksums]:
    """As `write_tables`, but only new rows are sorted, and files with `recoded` ones rewritten."""
    first = old.store.n_rows - (len(store.gone) - len(old.store.gone))
    return TableWriter(runner, store, work, old.manifest.tables, old, first, recoded).write(weights)


@dataclass(frozen=True)
class TableWriter:
    """Adds the rows from `first` on. Any cluster writes the same files from the same rows."""

    runner: Runner
    store: CodeStore
    work: Folder
    layout: TableLayout
    old: Version | None = None
    first: int = 0
    recoded: Callable[[], Recoded] | None = None

    def write(self, weights: np.ndarray) -> tuple[TableLayout, Checksums]:
        buckets, cells = self.write_buckets(), self.write_cells(weights)
        update = {
            "rows": self.store.n_rows,
            "bucket_parts": tuple(file.part for file in buckets),
            "cell_parts": tuple(file.part for file in cells),
        }
        checksums = {file.part.path: file.checksum for file in buckets + cells}
        return self.layout.model_copy(update=update), checksums

    def write_buckets(self) -> list[_File]:
        """A run is some of the tables for one span of rows."""
        layout, runs = self.layout, []
        for rows in self._runs(self.store.spans(self.first)):
            needed = -(-rows.size * layout.tables * self._entry_bytes // _RUN_BYTES)
            n_runs = min(layout.tables, max(needed, 1 + (rows.size > _FEWEST_SPLIT_ROWS)))
            for tables in np.array_split(np.arange(layout.tables), n_runs):
                keys = {table: layout.keys[table] for table in tables.tolist()}
                runs.append(partial(_sort_buckets, rows, keys, layout.shards, self.work))
        files = self._old_files(
            layout.bucket_parts, _without_buckets, partial(_bucket_shards, layout)
        )
        return self._place(runs, files, _merge_buckets, self._entry_bytes, "buckets")

    def write_cells(self, weights: np.ndarray) -> list[_File]:
        cells, spans = self.layout.cells, self.store.spans(self.first)
        if len(spans) == 1 and (size := len(spans[0])) > _FEWEST_SPLIT_ROWS:
            spans = [spans[0][: size // 2], spans[0][size // 2 :]]
        runs = [partial(_sort_cells, rows, cells, weights, self.work) for rows in self._runs(spans)]
        homes = partial(_cells_of, cells, weights)
        without = partial(_without_cells, cells, homes)
        files = self._old_files(self.layout.cell_parts, without, lambda c: homes(c) % cells.shards)
        entry_bytes = self._entry_bytes + self.store.codes.width
        return self._place(runs, files, partial(_merge_cells, cells), entry_bytes, "cells")

    @cached_property
    def _entry_bytes(self) -> int:
        return self.runner.call(partial(_entry_bytes, self.store), "measure ids")

    def _runs(self, spans: list[range]) -> list[_Rows]:
        runs = [
            _Rows(
                f"{self.store.codes.slots_of(np.array(rows.start)):012d}",
                len(rows),
                partial(_span, self.store, rows),
            )
            for rows in spans
        ]
        if self.recoded and self.old:
            count, name = int(self.recoded().lives.sum()), self.store.folder.url.rpartition("/")[2]
            parts = (slice(at, at + _RECODED_ROWS) for at in range(0, count, _RECODED_ROWS))
            runs += [
                _Rows(
                    f"{name}-{part.start}",
                    min(part.stop, count) - part.start,
                    partial(_living, self.recoded, part),
                )
                for part in parts
            ]
        return runs

    def _old_files(
        self,
        parts: Sequence[TableFile],
        without: Callable[[_File, Recoded], ShardFile | None],
        shards_of: Callable[[np.ndarray], np.ndarray],
    ) -> list[_File]:
        """With no entry of a recoded row. Only the shards of their old codes are read."""
        old = self.old
        files = [_File(old.folder, p, old.manifest.files[p.path]) for p in parts] if old else []
        if not self.recoded:
            return files
        shards = set(np.unique(shards_of(self.recoded().old_codes)).tolist())
        held = [file for file in files if file.part.shard in shards]
        thin = partial(_thin, without, self.recoded, self.work)
        thinned = dict(zip(held, self.runner.map(thin, held, "remove entries"), strict=True))
        return [thinned.get(file, file) for file in files]

    def _place(
        self,
        runs: Sequence[_Task],
        files: list[_File],
        merge: Callable[[list[_File]], ShardFile],
        entry_bytes: int,
        name: str,
    ) -> list[_File]:
        """Make the runs, then link or merge them and the old `files` into the new version."""
        target = self.store.folder
        shards: dict[int, list[_File]] = {}
        for file in files + self._run(runs, f"sort {name}"):
            shards.setdefault(file.part.shard, []).append(file)
        tasks: list[_Task] = []
        unchanged: list[_File] = []
        for files in shards.values():
            kept, groups = _plan_merges(files, _MERGED_BYTES // entry_bytes)
            unchanged += kept
            tasks += [partial(_merge, merge, group, target) for group in groups]
        for start in range(0, len(unchanged), LINKS_IN_A_TASK):
            tasks.append(partial(_link, unchanged[start : start + LINKS_IN_A_TASK], target))
        return self._run(tasks, f"place {name}")

    def _run(self, tasks: Sequence[_Task], description: str) -> list[_File]:
        return [file for files in self.runner.map(call, tasks, description) for file in files]


def _entry_bytes(store: CodeStore) -> int:
    """About what an entry takes in memory: its table, bucket and place, and a text id."""
    ids = store.read_rows(store.n_chunks - 1, ["id"])["id"]
    return 24 + (0 if pa.types.is_integer(ids.type) else ids.nbytes // max(len(ids), 1))


def _span(store: CodeStore, rows: range) -> _Entries:
    slots = store.codes.slots_in(rows)
    return slots, store.read_ids(rows), store.codes.read_rows(rows.start, rows.stop)


def _living(recoded: Callable[[], Recoded], part: slice) -> _Entries:
    rows = recoded()
    own = np.flatnonzero(rows.lives)[part]
    return rows.slots[own], pa.chunked_array([rows.ids.take(own)]), rows.new_codes[own]


def _sort_buckets(
    rows: _Rows, keys: dict[int, list[int]], shards: int, work: Folder
) -> list[_File]:
    _, ids, codes = rows.read()
    path = f"buckets/shard={{shard}}/part-{min(keys):04d}-{rows.name}.parquet"
    return _write_shards(work, path, bucket_files(codes, ids, keys, shards))


def _sort_cells(rows: _Rows, layout: CellLayout, weights: np.ndarray, work: Folder) -> list[_File]:
    slots, ids, codes = rows.read()
    files = cell_files(slots, ids, codes, _cells_of(layout, weights, codes), layout)
    return _write_shards(work, f"cells/{{shard}}/part-{rows.name}.cells", files)


def _cells_of(layout: CellLayout, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return CodeIndex(layout.centroid_codes(), weights).search(codes, 1)[1].ravel()


def _bucket_shards(layout: TableLayout, codes: np.ndarray) -> np.ndarray:
    words = as_words(codes)
    return np.concatenate(
        [np.unique(make_keys(words, bits) % layout.shards) for bits in layout.keys]
    )


def _thin(
    without: Callable[[_File, Recoded], ShardFile | None],
    recoded: Callable[[], Recoded],
    work: Folder,
    file: _File,
) -> _File:
    thinned = without(file, recoded())
    if thinned is None or thinned.entries == file.part.entries:
        return file
    return _write(work, file.part.path, file.part.shard, thinned)


def _without_buckets(file: _File, rows: Recoded) -> ShardFile | None:
    return bucket_file_without(file.read(), rows.ids)


def _without_cells(
    layout: CellLayout, homes: Callable[[np.ndarray], np.ndarray], file: _File, rows: Recoded
) -> ShardFile:
    return cell_file_without(
        CellReader(file.folder, file.part, layout), rows.slots, homes(rows.old_codes)
    )


def _plan_merges(files: list[_File], most_entries: int) -> tuple[list[_File], list[list[_File]]]:
    """A shard's files to keep, and the groups to merge. Large files are never sorted again."""
    small = [file for file in files if file.part.entries < most_entries // 2]
    if len(small) <= MOST_SMALL_FILES:
        return files, []
    groups: list[list[_File]] = [[]]
    entries = 0
    # By name is by table, so that a merged file spans few tables.
    for file in sorted(small, key=lambda file: file.part.path):
        if entries + file.part.entries > most_entries:
            groups.append([])
            entries = 0
        groups[-1].append(file)
        entries += file.part.entries
    return [file for file in files if file.part.entries >= most_entries // 2], groups


def _link(files: list[_File], target: Folder) -> list[_File]:
    for file in files:
        target.link(file.part.path, file.folder)
    return [replace(file, folder=target) for file in files]


def _merge(
    merge: Callable[[list[_File]], ShardFile], files: list[_File], target: Folder
) -> list[_File]:
    """The merged file takes the name of the first one."""
    return [_write(target, files[0].part.path, files[0].part.shard, merge(files))]


def _merge_buckets(files: list[_File]) -> ShardFile:
    return merge_bucket_files([file.read() for file in files])


def _merge_cells(layout: CellLayout, files: list[_File]) -> ShardFile:
    return merge_cell_files([CellReader(file.folder, file.part, layout) for file in files])


def _write_shards(folder: Folder, path: str, files: Iterable[ShardFile]) -> list[_File]:
    """In threads, so that the waits for storage overlap."""
    with ThreadPoolExecutor(8) as pool:
        writes = [
            pool.submit(_write, folder, path.format(shard=shard), shard, file)
            for shard, file in enumerate(files)
        ]
    return [write.result() for write in writes]


def _write(folder: Folder, path: str, shard: int, file: ShardFile) -> _File:
    part = TableFile(path=path, shard=shard, entries=file.entries, head_crc=file.head_crc)
    return _File(folder, part, folder.write(path, file.content))
