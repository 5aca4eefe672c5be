"""What a worker keeps between the trips of one fit, and how the driver restores it when lost.

A message names the fit and carries only the newest entry of its log. A worker that is new, or has
missed an entry, says so, and is asked again with the whole log and a way to make its state.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from bsse.execution.runner import Runner

State = TypeVar("State")
Result = TypeVar("Result")

_ABANDONED_SECONDS = 1800  # far longer than a live fit leaves between two trips


@dataclass
class _SessionState:
    state: Any
    log: list[Any] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    last_used: float = field(default_factory=time.monotonic)


_kept: dict[str, _SessionState] = {}


@dataclass(frozen=True)
class _Message:
    key: str
    log_start: int
    entries: Sequence[Any]
    make_state: Callable[[], Any] | None = None


@dataclass(frozen=True)
class _Missed:
    """The reply of a worker that lacks the state, or some of the log."""

    parts: list[int]


class WorkerSession(Generic[State]):
    """The driver's end. `make_state()` makes a worker's state, and `log` only ever grows."""

    def __init__(self, runner: Runner, make_state: Callable[[], State], log: Sequence[Any]) -> None:
        self._runner = runner
        self._make_state = make_state
        self._log = log
        self._key = uuid.uuid4().hex

    def call(
        self, work: Callable[[State, Sequence[Any], list[int]], Result], parts: Sequence[int]
    ) -> list[Result]:
        """Run `work(state, log, its parts)` on each worker. The replies are in no fixed order."""
        start = max(len(self._log) - 1, 0)
        message = _Message(self._key, start, self._log[start:])
        replies = self._runner.spread(partial(_reply, message, work), parts)
        missed = [part for reply in replies if isinstance(reply, _Missed) for part in reply.parts]
        if missed:
            message = _Message(self._key, 0, self._log, self._make_state)
            replies += self._runner.spread(partial(_reply, message, work), missed)
        return [reply for reply in replies if not isinstance(reply, _Missed)]

    def close(self) -> None:
        self._runner.everywhere(partial(_forget, self._key))


@contextlib.contextmanager
def open_session(
    runner: Runner, make_state: Callable[[], State], log: Sequence[Any] = ()
) -> Iterator[WorkerSession[State]]:
    session = WorkerSession(runner, make_state, log)
    try:
        yield session
    except BaseException:
        with contextlib.suppress(Exception):  # The cluster itself may be what failed.
            session.close()
        raise
    session.close()


def count_open_sessions() -> int:
    """Count the sessions whose state this process holds."""
    return len(_kept)


def _reply(
    message: _Message, work: Callable[[Any, Sequence[Any], list[int]], Result], parts: list[int]
) -> Result | _Missed:
    session = _kept.get(message.key)
    if session is None and message.make_state is not None:
        _forget_abandoned()
        session = _kept.setdefault(message.key, _SessionState(message.make_state()))
    if session is None or len(session.log) < message.log_start:
        return _Missed(parts)
    with session.lock:  # Two tasks of one fit can land in one process.
        session.log.extend(message.entries[len(session.log) - message.log_start :])
        session.last_used = time.monotonic()
        return work(session.state, session.log, parts)


def _forget(key: str) -> None:
    _kept.pop(key, None)


def _forget_abandoned() -> None:
    """Free the sessions of drivers that were killed, and so could not close them."""
    for key, session in list(_kept.items()):
        if time.monotonic() - session.last_used > _ABANDONED_SECONDS:
            _forget(key)
