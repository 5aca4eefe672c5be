"""One writer at a time, on a disk or an object store.

A claim is a numbered file that only one process can create, and the highest number holds the
index. Its holder keeps rewriting it. A claim lapses when it is released, when it goes unrenewed,
or at once if its process was on this host and is gone.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from bsse.errors import BusyError, InputError, RunError
from bsse.execution.lock import Holder
from bsse.folder import Folder
from bsse.storage.names import CURRENT, PRIVATE
from bsse.storage.versions import version_names

LAPSE_SECONDS = 120.0
_CLAIMS = f"{PRIVATE}/claims"
_RENEW_SECONDS = 5.0
_WATCHED_RENEWALS = 2.5
_LATER = "; try again when it ends"


@dataclass(frozen=True)
class Claim:
    index: Folder
    name: str
    found: str | None = None  # the stamp of CURRENT when the claim was taken

    def is_held(self) -> bool:
        return _newest(self.index / _CLAIMS) == self.name

    def confirm(self) -> None:
        """Raise if a pause let the claim lapse, and another writer has taken the index."""
        if not self.is_held():
            raise self._lost()

    def make_current(self, version: str) -> None:
        """Safe against a pause at any point: the next writer removes the draft before it reads."""
        draft = f"{_CLAIMS}/{self.name}.current"
        self.index.write(draft, version.encode())
        self.confirm()
        if not self.index.replace_if(CURRENT, self.found, draft):
            raise self._lost()

    def _lost(self) -> RunError:
        return RunError(f"another writer took over {self.index.url}; nothing was published")


def check_destination(index: Folder) -> None:
    """Refuse a place that holds anything but an index."""
    if index.fs.isfile(index.path()):
        raise InputError(f"{index.url} is a file; an index needs a new or empty folder")
    names = index.names()
    if names and PRIVATE not in names and not (CURRENT in names and version_names(index)):
        raise InputError(f"{index.url} holds other files and is not an index; use a new folder")


@contextlib.contextmanager
def claim_index(index: Folder) -> Iterator[Claim]:
    """Hold `index` for writing, or raise a BusyError that says who does."""
    check_destination(index)
    with claim_folder(index) as claim:
        yield claim


@contextlib.contextmanager
def claim_folder(folder: Folder) -> Iterator[Claim]:
    """A folder that ends up with nothing but the claim is left as it was."""
    holder, existed = Holder.of(os.getpid()), folder.exists()
    claim, finished = _take(folder, holder), threading.Event()

    def rewrite() -> None:
        folder.write(f"{_CLAIMS}/{claim.name}", holder.model_dump_json().encode())

    def renew() -> None:
        while not finished.wait(_RENEW_SECONDS):
            # Stores fail in their own ways. At worst the claim lapses, which `confirm` finds.
            with contextlib.suppress(Exception):
                rewrite()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield claim
    finally:
        finished.set()
        renewer.join(_RENEW_SECONDS)
        holder.released = True
        with contextlib.suppress(Exception):  # It would hide the run's own outcome.
            if not _is_bare(folder) or not claim.is_held():
                rewrite()  # The file stays, so that its number is never given out again.
            else:
                for name in ("versions", PRIVATE):
                    folder.remove(name)
                if not existed and not folder.names():
                    folder.remove()


def wait_until_free(folder: Folder) -> None:
    with contextlib.suppress(FileNotFoundError):  # The next writer has replaced that claim.
        while (newest := _newest(folder / _CLAIMS)) and _live_writer(folder / _CLAIMS, newest):
            time.sleep(_RENEW_SECONDS / 2)


def _is_bare(folder: Folder) -> bool:
    if set(folder.names()) - {PRIVATE, "versions"}:
        return False
    return all(name.startswith(f"{_CLAIMS}/") for name in folder.files())


def _take(index: Folder, holder: Holder) -> Claim:
    claims = index / _CLAIMS
    newest = _newest(claims)
    name = f"{int(newest or 0) + 1:012d}"
    try:
        if newest and (writer := _live_writer(claims, newest)):
            raise BusyError(f"another writer ({writer}) holds {index.url}{_LATER}", index.url)
        claims.create(name, holder.model_dump_json().encode())
    except (FileExistsError, FileNotFoundError):
        if _newest(claims) == newest:
            raise
        raise BusyError(f"another writer has just taken {index.url}{_LATER}", index.url) from None
    Claim(index, name).confirm()
    for earlier in claims.names():
        if earlier < name:
            claims.remove(earlier)
    return Claim(index, name, index.stamp(CURRENT))


def _newest(claims: Folder) -> str | None:
    return max(filter(str.isdigit, claims.names()), default=None)


def _live_writer(claims: Folder, name: str) -> str | None:
    try:
        holder = Holder.model_validate_json(claims.read(name))
        if holder.is_gone():
            return None
        writer = f"process {holder.pid} on {holder.host}"
    except ValidationError:  # Created, but not yet written.
        writer = "just starting"
    renewed = claims.fs.modified(claims.path(name))
    if time.time() - renewed.timestamp() <= LAPSE_SECONDS:
        return writer
    time.sleep(_WATCHED_RENEWALS * _RENEW_SECONDS)  # A clock that is wrong or was set also ages it.
    return None if claims.fs.modified(claims.path(name)) == renewed else writer
