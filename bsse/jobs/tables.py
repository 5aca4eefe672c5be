"""Tuning, writing and extending the bucket tables and the cells, on the workers.

Each task sorts one span of rows and leaves a file for each shard in the work folder. Then each
shard's files are linked into the version, or merged if it has many small ones. No task changes
what another reads, so any of them can be killed, or run twice.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import call

import numpy as np
import pyarrow as pa
from distributed import Client

from bsse.jobs.cluster import run_task, run_tasks
from bsse.search.scan import CodeIndex
from bsse.search.tuning.layout import tune_layout
from bsse.settings import BuildSettings
from bsse.storage.buckets import bucket_files, merge_bucket_files
from bsse.storage.cells import CellReader, cell_files, merge_cell_files
from bsse.storage.codes import CodeStore
from bsse.storage.files import read_checked
from bsse.storage.folder import Checksum, Checksums, Folder
from bsse.storage.layout import Part, TableLayout
from bsse.storage.versions import Version

MOST_SMALL_FILES = 16
_RUN_BYTES = 1 << 27
_MERGED_BYTES = 1 << 26
_FEWEST_RUN_ENTRIES = 1 << 19


@dataclass(frozen=True)
class _File:
    folder: Folder
    part: Part
    checksum: Checksum

    @property
    def holds_cells(self) -> bool:
        return self.part.path.startswith("cells/")


def plan_tables(
    client: Client,
    store: CodeStore,
    weights: np.ndarray,
    settings: BuildSettings,
    held_out: np.ndarray | None = None,
) -> TableLayout:
    """Tune to `settings.recall`, with queries from the rows `held_out` of training."""
    held_out = np.zeros(0, np.int64) if held_out is None else held_out
    run = partial(run_tasks, client, call, description="tune")
    return tune_layout(store, weights, settings, held_out, run)


def write_tables(
    client: Client, store: CodeStore, work: Folder, layout: TableLayout, weights: np.ndarray
) -> tuple[TableLayout, Checksums]:
    """Write `buckets/` and `cells/` beside the codes. The layout comes back with their files."""
    return _add_rows(client, store, work, layout, weights, [])


def extend_tables(
    client: Client, old: Version, store: CodeStore, work: Folder, weights: np.ndarray
) -> tuple[TableLayout, Checksums]:
    """As `write_tables`, but sorting only the rows that `old` lacks."""
    layout = old.manifest.tables
    parts = layout.bucket_parts + layout.cell_parts
    files = [_File(old.folder, part, old.manifest.files[part.path]) for part in parts]
    return _add_rows(client, store, work, layout, weights, files)


def _add_rows(
    client: Client,
    store: CodeStore,
    work: Folder,
    layout: TableLayout,
    weights: np.ndarray,
    old_files: list[_File],
) -> tuple[TableLayout, Checksums]:
    entry_bytes = 8 + run_task(client, partial(_id_bytes, store), "measure ids")
    runs = _plan_runs(store, work, layout, weights, _RUN_BYTES // entry_bytes)
    shards: dict[tuple[bool, int], list[_File]] = {}
    for written in [old_files, *run_tasks(client, call, runs, "sort buckets")]:
        for file in written:
            shards.setdefault((file.holds_cells, file.part.shard), []).append(file)

    tasks: list[Callable[[], list[_File]]] = []
    for (holds_cells, _), files in shards.items():
        most_entries = _MERGED_BYTES // (entry_bytes + holds_cells * store.codes.width)
        kept, groups = _plan_merges(files, most_entries)
        tasks.append(partial(_link, kept, store.folder))
        tasks += [partial(_merge, group, store, layout) for group in groups]
    placed = [file for files in run_tasks(client, call, tasks, "place buckets") for file in files]
    update = {
        "rows": store.n_rows,
        "bucket_parts": tuple(file.part for file in placed if not file.holds_cells),
        "cell_parts": tuple(file.part for file in placed if file.holds_cells),
    }
    return layout.model_copy(update=update), {file.part.path: file.checksum for file in placed}


def _id_bytes(store: CodeStore) -> int:
    ids = store.read_rows(0, ["id"])["id"]
    return 8 if pa.types.is_integer(ids.type) else 8 + ids.nbytes // len(ids)


def _plan_runs(
    store: CodeStore, work: Folder, layout: TableLayout, weights: np.ndarray, most_entries: int
) -> list[Callable[[], list[_File]]]:
    """The split depends on the data alone, so that any cluster writes the same files."""
    new_entries = (store.n_rows - layout.rows) * layout.tables
    run_entries = min(most_entries, max(_FEWEST_RUN_ENTRIES, new_entries // 4))
    runs: list[Callable[[], list[_File]]] = []
    for rows in store.spans(layout.rows):
        runs.append(partial(_write_cell_run, store, rows, layout, weights, work))
        n_runs = min(layout.tables, -(-len(rows) * layout.tables // run_entries))
        for tables in np.array_split(np.arange(layout.tables), n_runs):
            keys = {table: layout.keys[table] for table in tables.tolist()}
            runs.append(partial(_write_bucket_run, store, rows, keys, layout.shards, work))
    return runs


def _write_bucket_run(
    store: CodeStore, rows: range, keys: dict[int, list[int]], shards: int, work: Folder
) -> list[_File]:
    codes = store.codes.read_rows(rows.start, rows.stop)
    files = []
    for shard, (content, count) in enumerate(
        bucket_files(codes, store.read_ids(rows), keys, shards)
    ):
        path = f"buckets/shard={shard}/part-{min(keys):04d}-{rows.start:012d}.parquet"
        files.append(_write(work, Part(path=path, shard=shard, entries=count), content))
    return files


def _write_cell_run(
    store: CodeStore, rows: range, layout: TableLayout, weights: np.ndarray, work: Folder
) -> list[_File]:
    codes = store.codes.read_rows(rows.start, rows.stop)
    _, cells = CodeIndex(layout.cells.centroid_codes(), weights).search(codes, 1)
    files = []
    for shard, file in enumerate(
        cell_files(rows, store.read_ids(rows), codes, cells.ravel(), layout.cells)
    ):
        path = f"cells/{shard}/part-{rows.start:012d}.cells"
        part = Part(path=path, shard=shard, entries=file.entries, head_crc=file.head_crc)
        files.append(_write(work, part, file.content))
    return files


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


def _merge(files: list[_File], store: CodeStore, layout: TableLayout) -> list[_File]:
    """The merged file takes the name of the first one."""
    first = files[0].part
    content: bytes | memoryview
    if files[0].holds_cells:
        readers = [CellReader(file.folder, file.part, layout.cells) for file in files]
        content, entries, head_crc = merge_cell_files(readers)
    else:
        contents = [read_checked(f.folder, f.part.path, {f.part.path: f.checksum}) for f in files]
        (content, entries), head_crc = merge_bucket_files(contents), 0
    part = first.model_copy(update={"entries": entries, "head_crc": head_crc})
    return [_write(store.folder, part, content)]


def _write(folder: Folder, part: Part, content: bytes | memoryview) -> _File:
    return _File(folder, part, folder.write(part.path, content))
