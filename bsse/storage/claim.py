"""One writer at a time, on a disk or an object store.

A claim is a numbered file that only one process can create, and the highest number holds the
index. Its holder keeps rewriting it. A claim lapses when it is released, when it goes unrenewed,
or at once if its process was on this host and is gone.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
from pydantic import BaseModel, ValidationError

from bsse.errors import InputError, RunError
from bsse.folder import Folder
from bsse.storage.versions import CURRENT, version_names

PRIVATE = ".bsse"
LAPSE_SECONDS = 120.0
_RENEW_SECONDS = 10.0


class Holder(BaseModel):
    host: str
    pid: int
    started: float  # tells the process from a later one with the same pid
    released: bool = False

    def is_gone(self) -> bool:
        if self.released or self.host != socket.gethostname():
            return self.released
        try:
            process = psutil.Process(self.pid)
            reused = abs(process.create_time() - self.started) > 2
            return reused or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


@dataclass(frozen=True)
class Claim:
    index: Folder
    name: str

    @property
    def folder(self) -> Folder:
        return self.index / PRIVATE / "claims"

    def confirm(self) -> None:
        """Raise if a pause let the claim lapse, and another writer has taken the index."""
        if _newest(self.folder) != self.name:
            raise RunError(f"another writer took over {self.index.url}; nothing was published")


def check_destination(index: Folder) -> None:
    """Refuse a place that holds anything but an index."""
    if index.fs.isfile(index.path()):
        raise InputError(f"{index.url} is a file; an index needs a new or empty folder")
    names = index.names()
    if names and PRIVATE not in names and not (CURRENT in names and version_names(index)):
        raise InputError(f"{index.url} holds other files and is not an index; use a new folder")


@contextlib.contextmanager
def claim_index(index: Folder) -> Iterator[Claim]:
    """Hold `index` for writing, or raise a RunError that says who does."""
    check_destination(index)
    holder = Holder(
        host=socket.gethostname(), pid=os.getpid(), started=psutil.Process().create_time()
    )
    existed, was_empty = index.exists(), not index.names()
    claim = _take(index, holder)
    finished, refused = threading.Event(), False

    def rewrite() -> None:
        # A failure here only lets the claim lapse, which `confirm` finds before publishing.
        with contextlib.suppress(OSError):
            claim.folder.write(claim.name, holder.model_dump_json().encode())

    def renew() -> None:
        while not finished.wait(_RENEW_SECONDS):
            rewrite()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield claim
    except InputError:
        refused = True
        raise
    finally:
        finished.set()
        renewer.join()
        # The file stays, so that its number is never given out again.
        holder.released = True
        if refused and was_empty and _newest(claim.folder) == claim.name:
            for name in ("versions", PRIVATE):  # Bad input leaves the place as it was.
                index.remove(name)
            if not existed and not index.names():
                index.remove()
        else:
            rewrite()


def _take(index: Folder, holder: Holder) -> Claim:
    claims = Claim(index, "").folder
    newest = _newest(claims)
    claim = Claim(index, f"{int(newest or 0) + 1:012d}")
    try:
        if newest and (writer := _live_writer(claims, newest)):
            raise RunError(f"another writer ({writer}) holds {index.url}; try again when it ends")
        claims.create(claim.name, holder.model_dump_json().encode())
    except (FileExistsError, FileNotFoundError):
        if _newest(claims) == newest:
            raise
        raise RunError(f"another writer has just taken {index.url}; try again later") from None
    claim.confirm()
    for name in claims.names():
        if name.isdigit() and name < claim.name:
            claims.remove(name)
    return claim


def _newest(claims: Folder) -> str | None:
    return max(filter(str.isdigit, claims.names()), default=None)


def _live_writer(claims: Folder, name: str) -> str | None:
    if time.time() - claims.fs.modified(claims.path(name)).timestamp() > LAPSE_SECONDS:
        return None
    try:
        holder = Holder.model_validate_json(claims.read(name))
    except ValidationError:  # Created, but not yet written.
        return "just starting"
    return None if holder.is_gone() else f"process {holder.pid} on {holder.host}"
