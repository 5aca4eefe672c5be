"""Tuning, writing and extending the bucket tables, the cells and the blocks, on the workers.

Each task sorts one run of rows and leaves a file for each shard in the work folder. When an index
changes, its files that hold a deleted or recoded row are also written again, without that row.
`shard_files` then places all files in the new version. No task changes what another reads, so any
of them can be killed, or run twice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import call
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.indexing.recoded import RecodedRows
from bsse.indexing.shard_files import (
    FileTask,
    Merge,
    WrittenFile,
    placing_tasks,
    write_file,
    write_shards,
)
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_keys
from bsse.search.scan import CodeIndex
from bsse.search.tuning.layout import tune_layout
from bsse.settings import BuildSettings
from bsse.storage.blocks import stored_keys
from bsse.storage.buckets import block_files, bucket_file_without, bucket_files, merge_bucket_files
from bsse.storage.cell_files import CellReader, cell_file_without, cell_files, merge_cell_files
from bsse.storage.codes import CodeStore, is_worth_splitting
from bsse.storage.layout import CellLayout, ShardFile, TableFile, TableLayout
from bsse.storage.names import VERSION_NAME, block_file, bucket_file, cell_file
from bsse.storage.versions import Version

_ENTRY_BYTES = 24  # About what an entry's table, bucket and place take while it is sorted.


@dataclass(frozen=True)
class TableLimits:
    """The sizes of the tasks that write the tables, and when their files are merged."""

    run_bytes: int = 1 << 28
    """The entries that one task sorts. It trades a worker's memory against the number of files."""
    recoded_rows: int = 1 << 19
    """The recoded rows that one task sorts, which is the same trade."""
    merged_bytes: int = 1 << 26
    """The entries of a merged file, all of which the merging task holds in memory."""
    max_small_files: int = 16
    """A shard with more has them merged. It trades a query's reads against an append's writes."""


DEFAULT_LIMITS = TableLimits()

_RowData = tuple[np.ndarray, pa.ChunkedArray, np.ndarray]  # slots, ids and codes
_RemoveRows = Callable[[WrittenFile, RecodedRows], ShardFile | None]


class _Run(NamedTuple):
    """Rows that one task sorts. The name goes into the names of their files."""

    name: str
    n_rows: int
    read: Callable[[], _RowData]


def plan_tables(
    runner: Runner,
    store: CodeStore,
    weights: np.ndarray,
    settings: BuildSettings,
    held_out: np.ndarray | None = None,
) -> TableLayout:
    """Tune a layout to `settings.recall`, with queries from the rows `held_out` of training."""
    held_out = np.zeros(0, np.int64) if held_out is None else held_out
    return tune_layout(store, weights, settings, held_out, runner)


def write_tables(
    runner: Runner,
    store: CodeStore,
    work: Folder,
    layout: TableLayout,
    weights: np.ndarray,
    limits: TableLimits = DEFAULT_LIMITS,
) -> tuple[TableLayout, Checksums]:
    """Write `buckets/` and `cells/` beside the codes. The layout comes back with their files."""
    return TableWriter(runner, store, work, layout, limits).write(weights)


def write_blocks(runner: Runner, draft: Version, work: Folder) -> tuple[TableLayout, Checksums]:
    """Write `blocks/` for a version that has its rules. The layout comes back with their files."""
    layout = draft.manifest.tables
    files = TableWriter(runner, draft.store, work, layout).write_blocks(draft)
    parts = tuple(file.part for file in files)
    checksums = {file.part.path: file.checksum for file in files}
    return layout.model_copy(update={"block_parts": parts}), checksums


def extend_tables(
    runner: Runner,
    old: Version,
    store: CodeStore,
    work: Folder,
    weights: np.ndarray,
    recoded: Callable[[], RecodedRows] | None = None,
    limits: TableLimits = DEFAULT_LIMITS,
) -> tuple[TableLayout, Checksums]:
    """Like `write_tables`, but start from the files of `old`, and sort only what has changed.

    `recoded` loads the rows whose old entries must go. Tasks call it, so that it is not sent.
    """
    n_deleted = len(store.deleted_slots) - len(old.store.deleted_slots)
    first_new = old.store.n_rows - n_deleted
    writer = TableWriter(runner, store, work, old.manifest.tables, limits, old, first_new, recoded)
    return writer.write(weights)


@dataclass(frozen=True)
class TableWriter:
    """Writes the tables of `store`. Any cluster writes the same files from the same rows.

    The rows before `first_new` are taken from the files of the version `old`.
    """

    runner: Runner
    store: CodeStore
    work: Folder
    layout: TableLayout
    limits: TableLimits = DEFAULT_LIMITS
    old: Version | None = None
    first_new: int = 0
    recoded: Callable[[], RecodedRows] | None = None

    def write(self, weights: np.ndarray) -> tuple[TableLayout, Checksums]:
        buckets = self.write_buckets()
        cells = self.write_cells(weights)
        blocks = self.write_blocks(self.old) if self.old and self.layout.block_parts else []
        update = {
            "rows": self.store.n_rows,
            "bucket_parts": tuple(file.part for file in buckets),
            "cell_parts": tuple(file.part for file in cells),
            "block_parts": tuple(file.part for file in blocks),
        }
        checksums = {file.part.path: file.checksum for file in buckets + cells + blocks}
        return self.layout.model_copy(update=update), checksums

    def write_buckets(self) -> list[WrittenFile]:
        """Each task sorts one run of rows for as many tables as it has memory for."""
        layout = self.layout
        sorts = []
        for run in self._runs(self.store.spans(self.first_new)):
            n_tasks = -(-run.n_rows * layout.tables * self._entry_bytes // self.limits.run_bytes)
            n_tasks = max(n_tasks, 2 if is_worth_splitting(run.n_rows) else 1)
            for tables in np.array_split(np.arange(layout.tables), min(n_tasks, layout.tables)):
                keys = {table: layout.keys[table] for table in tables.tolist()}
                sorts.append(partial(_sort_buckets, run, keys, layout.shards, self.work))
        shards_of = partial(_bucket_shards, layout)
        files = self._old_files(layout.bucket_parts, _remove_from_buckets, shards_of)
        files += self._run_tasks(sorts, "sort buckets")
        return self._place(files, _merge_buckets, self._entry_bytes, "place buckets")

    def write_cells(self, weights: np.ndarray) -> list[WrittenFile]:
        cells = self.layout.cells
        runs = self._runs(self.store.parallel_spans(self.first_new))
        sorts = [partial(_sort_cells, run, cells, weights, self.work) for run in runs]
        files = self._old_files(
            self.layout.cell_parts,
            partial(_remove_from_cells, cells, weights),
            lambda codes: _cells_of(cells, weights, codes) % cells.shards,
        )
        if len(self.store.deleted_slots):
            files = self.runner.map(partial(_clean_padding, cells, self.work), files, "check cells")
        files += self._run_tasks(sorts, "sort cells")
        entry_bytes = self._entry_bytes + self.store.codes.width
        return self._place(files, partial(_merge_cells, cells), entry_bytes, "place cells")

    def write_blocks(self, model: Version) -> list[WrittenFile]:
        """`model` is a version that has the blocking rules."""
        sort = partial(_sort_blocks, model.unread(), self.store, self.layout.shards, self.work)
        runs = self._runs(self.store.parallel_spans(self.first_new))
        # The old keys are not known any more, so every shard may hold a recoded row.
        files = self._old_files(
            self.layout.block_parts, _remove_from_blocks, lambda _: np.arange(self.layout.shards)
        )
        files += self._run_tasks([partial(sort, run) for run in runs], "sort blocks")
        return self._place(files, _merge_blocks, self._entry_bytes, "place blocks")

    @cached_property
    def _entry_bytes(self) -> int:
        return _ENTRY_BYTES + self.runner.call(partial(_text_id_bytes, self.store), "measure ids")

    def _runs(self, spans: list[range]) -> list[_Run]:
        """One run for each span of new rows, and more for the rows that have a new code."""
        runs = []
        for rows in spans:
            first_slot = self.store.codes.slots_of(np.array(rows.start))
            runs.append(
                _Run(f"{first_slot:012d}", len(rows), partial(_read_span, self.store, rows))
            )
        if self.recoded:
            n_recoded = int(self.recoded().is_kept.sum())
            path = self.store.folder.url.split("/")[::-1]  # An aspect's is inside its version's.
            version_name = next(filter(VERSION_NAME.fullmatch, path), path[0])
            for start in range(0, n_recoded, self.limits.recoded_rows):
                stop = min(start + self.limits.recoded_rows, n_recoded)
                read = partial(_read_recoded, self.recoded, slice(start, stop))
                runs.append(_Run(f"{version_name}-{start}", stop - start, read))
        return runs

    def _old_files(
        self,
        parts: Sequence[TableFile],
        remove: _RemoveRows,
        shards_of: Callable[[np.ndarray], np.ndarray],
    ) -> list[WrittenFile]:
        """The old version's files, with the entries of the recoded rows taken out.

        `shards_of` says which shards can hold some codes, so that only their files are read.
        """
        if self.old is None:
            return []
        checksums = self.old.manifest.files
        files = [WrittenFile(self.old.folder, part, checksums[part.path]) for part in parts]
        if not self.recoded or not len(old_codes := self.recoded().old_codes):
            return files
        shards = set(np.unique(shards_of(old_codes)).tolist())
        affected = [file for file in files if file.part.shard in shards]
        rewrite = partial(_rewrite, remove, self.recoded, self.work)
        results = self.runner.map(rewrite, affected, "remove entries")
        rewritten = dict(zip(affected, results, strict=True))
        return [rewritten.get(file, file) for file in files]

    def _place(
        self, files: list[WrittenFile], merge: Merge, entry_bytes: int, description: str
    ) -> list[WrittenFile]:
        max_entries = self.limits.merged_bytes // entry_bytes
        target = self.store.folder
        tasks = placing_tasks(files, target, merge, max_entries, self.limits.max_small_files)
        return self._run_tasks(tasks, description)

    def _run_tasks(self, tasks: Sequence[FileTask], description: str) -> list[WrittenFile]:
        return [file for files in self.runner.map(call, tasks, description) for file in files]


def _text_id_bytes(store: CodeStore) -> int:
    """The mean size of the last chunk's ids, or 0 if they are integers."""
    ids = store.read_rows(store.n_chunks - 1, ["id"])["id"]
    return 0 if pa.types.is_integer(ids.type) else ids.nbytes // max(len(ids), 1)


def _read_span(store: CodeStore, rows: range) -> _RowData:
    slots = store.codes.slots_in(rows)
    return slots, store.read_ids(rows), store.codes.read_rows(rows.start, rows.stop)


def _read_recoded(recoded: Callable[[], RecodedRows], part: slice) -> _RowData:
    """Read a part of the recoded rows that have not been deleted."""
    rows = recoded()
    places = np.flatnonzero(rows.is_kept)[part]
    return rows.slots[places], pa.chunked_array([rows.ids.take(places)]), rows.new_codes[places]


def _rewrite(
    remove: _RemoveRows, recoded: Callable[[], RecodedRows], work: Folder, file: WrittenFile
) -> WrittenFile:
    """Write a file to `work` without the recoded rows. A file that has none stays where it is."""
    content = remove(file, recoded())
    if content is None or content.entries == file.part.entries:
        return file
    return write_file(work, file.part.path, file.part.shard, content)


# The steps for the bucket tables.


def _sort_buckets(
    run: _Run, keys: dict[int, list[int]], shards: int, work: Folder
) -> list[WrittenFile]:
    _, ids, codes = run.read()
    path_of = partial(bucket_file, first_table=min(keys), run=run.name)
    return write_shards(work, path_of, bucket_files(codes, ids, keys, shards))


def _bucket_shards(layout: TableLayout, codes: np.ndarray) -> np.ndarray:
    words = as_words(codes)
    return np.concatenate(
        [np.unique(make_keys(words, bits) % layout.shards) for bits in layout.keys]
    )


def _remove_from_buckets(file: WrittenFile, rows: RecodedRows) -> ShardFile | None:
    return bucket_file_without(file.read(), rows.ids)


def _merge_buckets(files: list[WrittenFile]) -> ShardFile:
    return merge_bucket_files([file.read() for file in files])


# The same steps for the blocks.


def _sort_blocks(
    model: Version, store: CodeStore, shards: int, work: Folder, run: _Run
) -> list[WrittenFile]:
    slots, ids, codes = run.read()
    keys = stored_keys(model.blocking_keys, store, slots, codes)
    return write_shards(work, partial(block_file, run=run.name), block_files(keys, ids, shards))


def _remove_from_blocks(file: WrittenFile, rows: RecodedRows) -> ShardFile | None:
    return bucket_file_without(file.read(), rows.ids, checked=True)


def _merge_blocks(files: list[WrittenFile]) -> ShardFile:
    return merge_bucket_files([file.read() for file in files], checked=True)


# The same steps for the cells.


def _sort_cells(
    run: _Run, layout: CellLayout, weights: np.ndarray, work: Folder
) -> list[WrittenFile]:
    slots, ids, codes = run.read()
    files = cell_files(slots, ids, codes, _cells_of(layout, weights, codes), layout)
    return write_shards(work, partial(cell_file, run=run.name), files)


def _cells_of(layout: CellLayout, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return CodeIndex(layout.centroid_codes(), weights).nearest_rows(codes)


def _remove_from_cells(
    layout: CellLayout, weights: np.ndarray, file: WrittenFile, rows: RecodedRows
) -> ShardFile:
    reader = CellReader(file.folder, file.part, layout)
    return cell_file_without(reader, rows.slots, _cells_of(layout, weights, rows.old_codes))


def _clean_padding(layout: CellLayout, work: Folder, file: WrittenFile) -> WrittenFile:
    """Write again a file of an earlier release, since its padding may hold a deleted row's id."""
    reader = CellReader(file.folder, file.part, layout)
    if reader.has_clean_padding:
        return file
    return write_file(work, file.part.path, file.part.shard, merge_cell_files([reader]))


def _merge_cells(layout: CellLayout, files: list[WrittenFile]) -> ShardFile:
    return merge_cell_files([CellReader(file.folder, file.part, layout) for file in files])
