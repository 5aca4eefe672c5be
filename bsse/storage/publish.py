"""Changing which version is current. `CURRENT` goes last, so readers never see a mix."""

import contextlib
import os

from bsse.errors import DamagedIndexError, InputError
from bsse.folder import Folder
from bsse.storage.files import damaged
from bsse.storage.index_lock import IndexLock, lock_index
from bsse.storage.manifest import Manifest
from bsse.storage.names import (
    MANIFEST,
    MATCHING_WORK,
    REFUSED_REPORT,
    VERSION_NAME,
    VERSION_WORK,
    VERSIONS,
)
from bsse.storage.verify import check_files
from bsse.storage.versions import (
    current_name,
    find_version,
    open_version,
    version_names,
    version_number,
)


def next_version_name(index: Folder, key: str) -> str:
    """Name a new version. `key` keeps out a dead writer's tasks, if it had other inputs."""
    last = max((version_number(name) for name in version_names(index)), default=0)
    return f"{last + 1:06d}-{key[:8]}"


def remove_unfinished(index: Folder, keep: str) -> None:
    """Remove what dead writers left in `versions/`, apart from the version being resumed."""
    spared = {keep, *version_names(index)}
    with contextlib.suppress(DamagedIndexError):
        spared.add(current_name(index) or keep)
    for name in filter(VERSION_NAME.fullmatch, (index / VERSIONS).names()):
        if name not in spared:
            (index / VERSIONS).remove(name)


def publish(lock: IndexLock, manifest: Manifest, keep_versions: int) -> None:
    """Make a written version the current one, then prune the oldest."""
    lock.confirm()
    index = lock.folder
    folder = index / VERSIONS / manifest.version
    present = set(folder.files())
    for name in sorted(manifest.files.keys() - present):
        raise damaged(folder, name, "missing, so the version was not published")
    # A killed task can leave a draft behind, and any stray file breaks some Parquet reader.
    for name in present - manifest.files.keys() - {MANIFEST}:
        folder.remove(name)
    manifest.write(folder)
    lock.make_current(manifest.version)
    index.remove(REFUSED_REPORT)

    protected = {manifest.version, manifest.parent}
    others = [name for name in version_names(index) if name not in protected]
    for name in others[: max(len(others) - (keep_versions - 2), 0)]:
        if lock.is_held():  # After a pause, it may be a later writer's.
            _remove(index, name)


def clear_leftovers(lock: IndexLock) -> None:
    """Remove all that unfinished or refused runs left, since it holds copies of rows."""
    lock.confirm()
    remove_unfinished(lock.folder, keep="")
    for name in (VERSION_WORK, MATCHING_WORK, REFUSED_REPORT):
        lock.folder.remove(name)


def remove_earlier(lock: IndexLock) -> list[str]:
    """Remove every version but the current one, oldest first, and return their names."""
    lock.confirm()
    current = current_name(lock.folder)
    others = [name for name in version_names(lock.folder) if name != current]
    for name in others:
        lock.confirm()
        _remove(lock.folder, name)
    return others


def _remove(index: Folder, name: str) -> None:
    """Remove a version, and any work on it. The manifest goes first, so half a version is none."""
    (index / VERSIONS / name).remove(MANIFEST)
    (index / VERSIONS).remove(name)
    (index / MATCHING_WORK).remove(name)


def rollback(location: str | os.PathLike[str], version: str | None = None) -> str:
    """Make `version` (a name or its number) current; by default, the one before. Returns it."""
    index = Folder.at(location)
    if not version_names(index):
        raise InputError(f"there is no published index at {index.url}")
    with lock_index(index) as lock:
        names = version_names(index)
        wanted = find_version(index, version) if version else _previous(index, names)
        if wanted not in names:
            raise InputError(
                f"{index.url} has no earlier version; its versions are {', '.join(names)}"
            )
        for problem in check_files(open_version(index.url, wanted)):
            raise DamagedIndexError(f"cannot roll back to {wanted}: {problem}")
        lock.make_current(wanted)
        return wanted


def _previous(index: Folder, names: list[str]) -> str | None:
    current = None
    try:
        current = current_name(index)
        return open_version(index.url).manifest.parent
    except DamagedIndexError:  # Rolling back is the way out of damage.
        return max((name for name in names if current is None or name < current), default=None)
