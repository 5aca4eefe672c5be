"""The lock that lets one writer at a time change which version of an index is current."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from bsse.errors import InputError
from bsse.execution.lock import LOCKS, PRIVATE, RENEW_SECONDS, Lock, lock_folder
from bsse.folder import Folder
from bsse.storage.names import CURRENT, VERSIONS
from bsse.storage.versions import version_names


@dataclass(frozen=True)
class IndexLock(Lock):
    current_stamp: str | None  # This is what CURRENT was when the lock was taken.

    def make_current(self, version: str) -> None:
        """Replace CURRENT. A pause is safe at any point, as the next writer removes the draft."""
        draft = f"{LOCKS}/{self.name}.current"
        self.folder.write(draft, version.encode())
        self.confirm()
        if not self.folder.replace_if(CURRENT, self.current_stamp, draft):
            raise self.lost()


def check_destination(index: Folder) -> None:
    """Refuse a place that holds anything but an index."""
    if index.fs.isfile(index.path()):
        raise InputError(f"{index.url} is a file; an index needs a new or empty folder")
    names = index.names()
    if names and PRIVATE not in names and not (CURRENT in names and version_names(index)):
        raise InputError(f"{index.url} holds other files and is not an index; use a new folder")


@contextlib.contextmanager
def lock_index(index: Folder, renew_seconds: float = RENEW_SECONDS) -> Iterator[IndexLock]:
    """Hold `index` for writing, or raise a BusyError that says who does."""
    check_destination(index)
    with lock_folder(index, [VERSIONS], renew_seconds) as lock:
        yield IndexLock(index, lock.name, index.stamp(CURRENT))
