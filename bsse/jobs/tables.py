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

import numpy as np
import pyarrow as pa

from bsse.folder import Checksum, Checksums, Folder
from bsse.runner import Runner
from bsse.search.scan import CodeIndex
from bsse.search.tuning.layout import tune_layout
from bsse.settings import BuildSettings
from bsse.storage.buckets import bucket_files, merge_bucket_files
from bsse.storage.cell_files import CellReader, cell_files, merge_cell_files
from bsse.storage.codes import CodeStore
from bsse.storage.files import read_checked
from bsse.storage.layout import CellLayout, ShardFile, TableFile, TableLayout
from bsse.storage.versions import Version

MOST_SMALL_FILES = 16
_LINKS_IN_A_TASK = 32
_RUN_BYTES = 1 << 28
_MERGED_BYTES = 1 << 26
_FEWEST_SPLIT_ROWS = 1 << 15
"""Above this, there are at least two runs of each kind, to keep two workers busy."""


@dataclass(frozen=True)
class _File:
    folder: Folder
    part: TableFile
    checksum: Checksum


_Task = Callable[[], list[_File]]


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
    runner: Runner, old: Version, store: CodeStore, work: Folder, weights: np.ndarray
) -> tuple[TableLayout, Checksums]:
    """As `write_tables`, but sorting only the rows that `old` lacks."""
    return TableWriter(runner, store, work, old.manifest.tables, old).write(weights)


@dataclass(frozen=True)
class TableWriter:
    """Adds the rows from `layout.rows` on. Any cluster writes the same files from the same rows."""

    runner: Runner
    store: CodeStore
    work: Folder
    layout: TableLayout
    old: Version | None = None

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
        for rows in self.store.spans(layout.rows):
            needed = -(-len(rows) * layout.tables * self._entry_bytes // _RUN_BYTES)
            n_runs = min(layout.tables, max(needed, 1 + (len(rows) > _FEWEST_SPLIT_ROWS)))
            for tables in np.array_split(np.arange(layout.tables), n_runs):
                keys = {table: layout.keys[table] for table in tables.tolist()}
                runs.append(
                    partial(_sort_buckets, self.store, rows, keys, layout.shards, self.work)
                )
        return self._place(runs, layout.bucket_parts, _merge_buckets, self._entry_bytes, "buckets")

    def write_cells(self, weights: np.ndarray) -> list[_File]:
        cells, spans = self.layout.cells, self.store.spans(self.layout.rows)
        if len(spans) == 1 and (size := len(spans[0])) > _FEWEST_SPLIT_ROWS:
            spans = [spans[0][: size // 2], spans[0][size // 2 :]]
        runs = [partial(_sort_cells, self.store, rows, cells, weights, self.work) for rows in spans]
        merge, entry_bytes = (
            partial(_merge_cells, cells),
            self._entry_bytes + self.store.codes.width,
        )
        return self._place(runs, self.layout.cell_parts, merge, entry_bytes, "cells")

    @cached_property
    def _entry_bytes(self) -> int:
        return self.runner.call(partial(_entry_bytes, self.store), "measure ids")

    def _place(
        self,
        runs: Sequence[_Task],
        old_parts: Sequence[TableFile],
        merge: Callable[[list[_File]], ShardFile],
        entry_bytes: int,
        name: str,
    ) -> list[_File]:
        """Make the runs, then link or merge them and the old parts into the new version."""
        old, target = self.old, self.store.folder
        files = [_File(old.folder, p, old.manifest.files[p.path]) for p in old_parts] if old else []
        shards: dict[int, list[_File]] = {}
        for file in files + self._run(runs, f"sort {name}"):
            shards.setdefault(file.part.shard, []).append(file)
        tasks: list[_Task] = []
        unchanged: list[_File] = []
        for files in shards.values():
            kept, groups = _plan_merges(files, _MERGED_BYTES // entry_bytes)
            unchanged += kept
            tasks += [partial(_merge, merge, group, target) for group in groups]
        for start in range(0, len(unchanged), _LINKS_IN_A_TASK):
            tasks.append(partial(_link, unchanged[start : start + _LINKS_IN_A_TASK], target))
        return self._run(tasks, f"place {name}")

    def _run(self, tasks: Sequence[_Task], description: str) -> list[_File]:
        return [file for files in self.runner.map(call, tasks, description) for file in files]


def _entry_bytes(store: CodeStore) -> int:
    """About what an entry takes in memory: its table, bucket and place, and a text id."""
    ids = store.read_rows(0, ["id"])["id"]
    return 24 + (0 if pa.types.is_integer(ids.type) else ids.nbytes // len(ids))


def _sort_buckets(
    store: CodeStore, rows: range, keys: dict[int, list[int]], shards: int, work: Folder
) -> list[_File]:
    codes = store.codes.read_rows(rows.start, rows.stop)
    path = f"buckets/shard={{shard}}/part-{min(keys):04d}-{rows.start:012d}.parquet"
    return _write_shards(work, path, bucket_files(codes, store.read_ids(rows), keys, shards))


def _sort_cells(
    store: CodeStore, rows: range, layout: CellLayout, weights: np.ndarray, work: Folder
) -> list[_File]:
    codes = store.codes.read_rows(rows.start, rows.stop)
    _, cells = CodeIndex(layout.centroid_codes(), weights).search(codes, 1)
    files = cell_files(rows, store.read_ids(rows), codes, cells.ravel(), layout)
    return _write_shards(work, f"cells/{{shard}}/part-{rows.start:012d}.cells", files)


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
    return merge_bucket_files(
        [read_checked(f.folder, f.part.path, {f.part.path: f.checksum}) for f in files]
    )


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
