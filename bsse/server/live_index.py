"""The version that a server answers from, which follows the index's `CURRENT`."""

import contextlib
import gc
import logging
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from bsse.errors import InputError, RunError
from bsse.index import Index
from bsse.server.bodies import MAX_RESULTS
from bsse.server.messages import describe, log_failure, with_warnings
from bsse.server.warming import warm
from bsse.storage.names import MANIFEST
from bsse.storage.versions import Version, current_name, open_version

logger = logging.getLogger("bsse")

_POLL_SECONDS = 0.2  # Reading one short file so often costs a disk nothing.
_REMOTE_POLL_SECONDS = 1.0  # An object store charges for each request.
_FIRST_RETRY_SECONDS = 2.0  # A version that was being copied in may be whole by then.
_LAST_RETRY_SECONDS = 300.0  # Each try reads the version's files, so the wait doubles up to this.


class ServedIndex(Index):
    """An index for many clients. Each gets its own warnings, and none a vast result."""

    _max_results = MAX_RESULTS

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self._warn = partial(logger.warning, "%s")


@dataclass(frozen=True)
class State:
    index: ServedIndex | None  # None if its version was erased, and the next cannot be opened.
    is_warm: bool = False
    problem: str = ""  # Why the current version is not served, or is not warm.

    @property
    def version(self) -> str | None:
        return None if self.index is None else self.index.version.manifest.version

    @property
    def status(self) -> str:
        if self.index is None:
            return "unavailable"
        return "degraded" if self.problem else "ok" if self.is_warm else "warming"


class LiveIndex:
    """A request reads `state` once, and so is answered from one version throughout.

    `load_current` may take long. So `drop_if_erased` is apart from it, for another thread to call.
    """

    def __init__(self, version: Version) -> None:
        self.state = State(ServedIndex(version))
        self.poll_seconds = _POLL_SECONDS if version.folder.is_local else _REMOTE_POLL_SECONDS
        self._folder, self._changing = version.index, threading.Lock()
        self._seen = version.manifest.version  # `drop_if_erased` has read this one's manifest.
        self._failed: str | None = None
        self._retired: list[weakref.ref[ServedIndex]] = []
        self._retry_seconds, self._retry_at = _FIRST_RETRY_SECONDS, 0.0

    def load_current(self) -> None:
        """Warm the current version aside, and then serve it. If that fails, keep the old one."""
        self._free_retired()
        before, name = self.state, None
        try:
            if (name := current_name(self._folder)) == before.version and before.is_warm:
                self._change(before, replace(before, problem=""))
                return
            if name == self._failed and before.problem and time.monotonic() < self._retry_at:
                return
            index = before.index
            if index is None or name != before.version:
                index = ServedIndex(open_version(self._folder.url))
            with_warnings(partial(warm, index))
            # An erasure may have removed it while it was being warmed.
            if index.version.folder.exists(MANIFEST):
                self._change(before, State(index, is_warm=True))
        except Exception as error:  # Whatever is wrong with a new version, the old one goes on.
            self._note_failure(before, name, error)

    def drop_if_erased(self) -> None:
        """If the served version has been erased or removed, serve the current one at once, cold."""
        before = self.state
        if before.index is None:
            return
        try:
            name = current_name(self._folder)
        except (RunError, OSError):  # `load_current` reports that.
            return
        if name == before.version:
            return
        is_gone = not before.index.version.folder.exists(MANIFEST)
        if name == self._seen and not is_gone:
            return
        try:
            current = open_version(self._folder.url)
        except (InputError, RunError, OSError) as error:
            if is_gone:
                self._change(before, State(None, problem=_reason(error)))
            return
        if is_gone or current.manifest.command == "erase":
            self._change(before, State(ServedIndex(current)))
        else:
            self._seen = current.manifest.version

    def repeat(self, step: Callable[[], None]) -> None:
        """Call `step` again and again, in a thread that ends with the process."""

        def run() -> None:
            while True:
                with contextlib.suppress(Exception):  # `load_current` reports an outage.
                    step()
                time.sleep(self.poll_seconds)

        threading.Thread(target=run, daemon=True).start()

    def _free_retired(self) -> None:
        """Give back the memory of versions that no request uses. Their caches form cycles."""
        if self._retired:
            unused = [index for index in self._retired if index() is None]
            gc.collect()
            pa.default_memory_pool().release_unused()
            with self._changing:
                self._retired = [index for index in self._retired if index not in unused]

    def _note_failure(self, before: State, name: str | None, error: Exception) -> None:
        is_repeated = name == self._failed and before.problem
        wait = 2 * self._retry_seconds if is_repeated else _FIRST_RETRY_SECONDS
        self._failed, self._retry_seconds = name, min(wait, _LAST_RETRY_SECONDS)
        self._retry_at = time.monotonic() + self._retry_seconds
        if not (is_repeated or isinstance(error, InputError | RunError | OSError)):
            log_failure("cannot load the current version", error)
        self._change(before, replace(before, problem=_reason(error)))

    def _change(self, before: State, after: State) -> None:
        """Nothing changes if the other thread has changed the state since `before` was read."""
        with self._changing:
            if self.state is not before or after == before:
                return
            self.state = after
            if before.index is not None and before.index is not after.index:
                self._retired.append(weakref.ref(before.index))
        if after.problem:
            logger.warning("%s; serving %s", after.problem, after.version or "nothing")
        elif after.version != before.version:
            logger.info("serving version %s", after.version)


def _reason(error: Exception) -> str:
    """An InputError here says that there is no index, and so quotes no row."""
    return str(error) if isinstance(error, InputError) else describe(error)
