"""One writer at a time for a folder, on a disk or an object store.

A lock is a numbered file that only one process can create, and the highest number holds the
folder. Its holder keeps rewriting it. A lock lapses when it is released, when it goes unrenewed,
or at once if its process was on this host and is gone.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import psutil
from pydantic import BaseModel, Field, ValidationError

from bsse.errors import BusyError, RunError
from bsse.folder import PRIVATE, Folder

LOCKS = f"{PRIVATE}/claims"  # Earlier releases look here too, so the name must stay.
LAPSE_SECONDS = 120.0  # A holder may stall this long, as under heavy swapping, and keep its lock.
RENEW_SECONDS = 5.0  # Many renewals can fail before a lock lapses.

_WATCHED_RENEWALS = 2.5  # A live holder renews at least twice while it is watched.
_TICK_SECONDS = 2  # Start times are known only roughly.
_PID_NAMESPACE = "/proc/self/ns/pid"
_LATER = "; try again when it ends"


class Holder(BaseModel):
    """The process that holds a lock. A later one with the same pid differs in both start times."""

    host: str
    pid: int
    started: float
    after_boot: float | None = None  # Linux moves `started` when the clock is set, but not this.
    namespace: int | None = None  # Containers may share a host's name, but not its pids.
    token: str = Field(default_factory=lambda: uuid.uuid4().hex)  # Threads share all else.
    released: bool = False

    @classmethod
    def of(cls, pid: int) -> Self:
        started = psutil.Process(pid).create_time()
        namespace = os.stat(_PID_NAMESPACE).st_ino if os.path.exists(_PID_NAMESPACE) else None
        return cls(
            host=socket.gethostname(),
            pid=pid,
            started=started,
            after_boot=started - psutil.boot_time(),
            namespace=namespace,
        )

    def is_gone(self) -> bool:
        """Whether the process has released the lock, or is known to have ended."""
        here = Holder.of(os.getpid())
        if self.released or self.host != here.host or self.namespace not in (None, here.namespace):
            return self.released
        try:
            now = Holder.of(self.pid)
            if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        times = (self.started, now.started), (self.after_boot, now.after_boot)
        return all(a is None or b is None or abs(a - b) > _TICK_SECONDS for a, b in times)


@dataclass(frozen=True)
class Lock:
    folder: Folder
    name: str

    def is_held(self) -> bool:
        return _newest(self.folder / LOCKS) == self.name

    def confirm(self) -> None:
        """Raise if a pause let the lock lapse, and another writer has taken the folder."""
        if not self.is_held():
            raise self.lost()

    def lost(self) -> RunError:
        return RunError(f"another writer took over {self.folder.url}; nothing was published")


@contextlib.contextmanager
def lock_folder(
    folder: Folder, scratch: Collection[str] = (), renew_seconds: float = RENEW_SECONDS
) -> Iterator[Lock]:
    """Hold `folder` for writing, or raise a BusyError that says who does.

    A folder that ends up with only the lock, and with empty `scratch` folders, is left as it was.
    """
    holder = Holder.of(os.getpid())
    existed = folder.exists()
    lock = _take(folder, holder, renew_seconds)
    finished = threading.Event()

    def rewrite() -> None:
        folder.write(f"{LOCKS}/{lock.name}", holder.model_dump_json().encode())

    def renew() -> None:
        while not finished.wait(renew_seconds):
            # Stores fail in their own ways. At worst the lock lapses, which `confirm` finds.
            with contextlib.suppress(Exception):
                rewrite()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield lock
    finally:
        finished.set()
        renewer.join(renew_seconds)
        holder.released = True
        with contextlib.suppress(Exception):  # It would hide the run's own outcome.
            if not _holds_only_locks(folder, scratch) or not lock.is_held():
                rewrite()  # The file stays, so that its number is never given out again.
            else:
                for name in (*scratch, PRIVATE):
                    folder.remove(name)
                if not existed and not folder.names():
                    folder.remove()


def wait_until_free(folder: Folder) -> None:
    locks = folder / LOCKS
    with contextlib.suppress(FileNotFoundError):  # The next writer has replaced that lock.
        while (newest := _newest(locks)) and _live_writer(locks, newest, RENEW_SECONDS):
            time.sleep(RENEW_SECONDS / 2)


def _holds_only_locks(folder: Folder, scratch: Collection[str]) -> bool:
    if set(folder.names()) - {PRIVATE, *scratch}:
        return False
    return all(name.startswith(f"{LOCKS}/") for name in folder.files())


def _take(folder: Folder, holder: Holder, renew_seconds: float) -> Lock:
    locks = folder / LOCKS
    newest = _newest(locks)
    lock = Lock(folder, f"{int(newest or 0) + 1:012d}")
    try:
        if newest and (writer := _live_writer(locks, newest, renew_seconds)):
            raise BusyError(f"another writer ({writer}) holds {folder.url}{_LATER}", folder.url)
        locks.create(lock.name, holder.model_dump_json().encode())
    except (FileExistsError, FileNotFoundError):
        if _newest(locks) == newest:
            raise
        raise BusyError(f"another writer has just taken {folder.url}{_LATER}", folder.url) from None
    lock.confirm()
    for earlier in locks.names():
        if earlier < lock.name:
            locks.remove(earlier)
    return lock


def _newest(locks: Folder) -> str | None:
    return max(filter(str.isdigit, locks.names()), default=None)


def _live_writer(locks: Folder, name: str, renew_seconds: float) -> str | None:
    """Describe the lock's holder, or return None if the lock has lapsed."""
    try:
        holder = Holder.model_validate_json(locks.read(name))
        if holder.is_gone():
            return None
        writer = f"process {holder.pid} on {holder.host}"
    except ValidationError:  # The file has been created, but not yet written.
        writer = "just starting"
    renewed = locks.fs.modified(locks.path(name))
    if time.time() - renewed.timestamp() <= LAPSE_SECONDS:
        return writer
    time.sleep(_WATCHED_RENEWALS * renew_seconds)  # A clock that is wrong or was set also ages it.
    return None if locks.fs.modified(locks.path(name)) == renewed else writer
