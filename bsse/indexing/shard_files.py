"""Writing the files of the tables' shards, and placing them in a new version.

A file is normally linked into the version as it is. Where a shard has collected many small files,
as it does after many appends, they are merged instead. Bucket tables and cells share this code.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from bsse.folder import Checksum, Folder
from bsse.indexing.carry_files import LINKS_IN_A_TASK
from bsse.storage.files import read_checked
from bsse.storage.layout import ShardFile, TableFile

_WRITING_THREADS = 8  # So that the waits for remote storage overlap.


@dataclass(frozen=True)
class WrittenFile:
    """One file of a shard, in an earlier version, in the work folder or in the new version."""

    folder: Folder
    part: TableFile
    checksum: Checksum

    def read(self) -> bytes:
        return read_checked(self.folder, self.part.path, {self.part.path: self.checksum})


FileTask = Callable[[], list[WrittenFile]]
Merge = Callable[[list[WrittenFile]], ShardFile]


def write_file(folder: Folder, path: str, shard: int, file: ShardFile) -> WrittenFile:
    part = TableFile(path=path, shard=shard, entries=file.entries, head_crc=file.head_crc)
    return WrittenFile(folder, part, folder.write(path, file.content))


def write_shards(
    folder: Folder, path_of: Callable[[int], str], files: Iterable[ShardFile]
) -> list[WrittenFile]:
    """Write one file for each shard, in the order of the shards."""
    with ThreadPoolExecutor(_WRITING_THREADS) as pool:
        writes = [
            pool.submit(write_file, folder, path_of(shard), shard, file)
            for shard, file in enumerate(files)
        ]
    return [write.result() for write in writes]


def placing_tasks(
    files: list[WrittenFile], target: Folder, merge: Merge, max_entries: int, max_small_files: int
) -> list[FileTask]:
    """Plan the tasks that link or merge `files` into `target`.

    A file is small if it has under half of `max_entries`, which no merged file exceeds. A shard's
    small files are merged if it has more than `max_small_files`. Large files never are.
    """
    by_shard: dict[int, list[WrittenFile]] = {}
    for file in files:
        by_shard.setdefault(file.part.shard, []).append(file)
    tasks: list[FileTask] = []
    linked: list[WrittenFile] = []
    for shard_files in by_shard.values():
        small = [file for file in shard_files if file.part.entries < max_entries // 2]
        if len(small) <= max_small_files:
            linked += shard_files
            continue
        linked += [file for file in shard_files if file.part.entries >= max_entries // 2]
        tasks += [partial(_merge, merge, group, target) for group in _group(small, max_entries)]
    for start in range(0, len(linked), LINKS_IN_A_TASK):
        tasks.append(partial(_link, linked[start : start + LINKS_IN_A_TASK], target))
    return tasks


def _group(files: list[WrittenFile], max_entries: int) -> list[list[WrittenFile]]:
    groups: list[list[WrittenFile]] = [[]]
    n_entries = 0
    # A bucket file's name starts with its first table, so a merged file spans few tables.
    for file in sorted(files, key=lambda file: file.part.path):
        if n_entries + file.part.entries > max_entries:
            groups.append([])
            n_entries = 0
        groups[-1].append(file)
        n_entries += file.part.entries
    return groups


def _link(files: list[WrittenFile], target: Folder) -> list[WrittenFile]:
    for file in files:
        target.link(file.part.path, file.folder)
    return [replace(file, folder=target) for file in files]


def _merge(merge: Merge, files: list[WrittenFile], target: Folder) -> list[WrittenFile]:
    """Merge files into one, which takes the name of the first."""
    return [write_file(target, files[0].part.path, files[0].part.shard, merge(files))]
