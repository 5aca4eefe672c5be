"""What a worker keeps between the trips of one fit, and how the driver restores it when lost.

A message names the fit and carries only the newest entry of its log. A worker that is new, or has
missed an entry, says so, and is asked again with the opening and the whole log.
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

_ABANDONED_SECONDS = 1800


@dataclass
class _Kept:
    state: Any
    log: list[Any] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    last_used: float = field(default_factory=time.monotonic)


_kept: dict[str, _Kept] = {}


@dataclass(frozen=True)
class _Message:
    key: str
    log_start: int
    entries: Sequence[Any]
    opening: Callable[[], Any] | None = None


@dataclass(frozen=True)
class _Missed:
    parts: list[int]


class WorkerSession(Generic[State]):
    """The driver's end. `opening()` makes a worker's state, and `log` only ever grows."""

    def __init__(self, runner: Runner, opening: Callable[[], State], log: Sequence[Any]) -> None:
        self._runner, self._opening, self._log = runner, opening, log
        self._key = uuid.uuid4().hex

    def call(
        self, work: Callable[[State, Sequence[Any], list[int]], Result], parts: Sequence[int]
    ) -> list[Result]:
        """`work(state, log, its parts)` on each worker, in no fixed order."""
        start = max(len(self._log) - 1, 0)
        message = _Message(self._key, start, self._log[start:])
        answers = self._runner.spread(partial(_answer, message, work), parts)
        missed = [
            part for answer in answers if isinstance(answer, _Missed) for part in answer.parts
        ]
        if missed:
            message = _Message(self._key, 0, self._log, self._opening)
            answers += self._runner.spread(partial(_answer, message, work), missed)
        return [answer for answer in answers if not isinstance(answer, _Missed)]

    def close(self) -> None:
        self._runner.everywhere(partial(_forget, self._key))


@contextlib.contextmanager
def open_session(
    runner: Runner, opening: Callable[[], State], log: Sequence[Any] = ()
) -> Iterator[WorkerSession[State]]:
    session = WorkerSession(runner, opening, log)
    try:
        yield session
    except BaseException:
        with contextlib.suppress(Exception):  # The cluster itself may be what failed.
            session.close()
        raise
    session.close()


def _answer(
    message: _Message, work: Callable[[Any, Sequence[Any], list[int]], Result], parts: list[int]
) -> Result | _Missed:
    kept = _kept.get(message.key)
    if kept is None and message.opening is not None:
        _forget_abandoned()
        kept = _kept.setdefault(message.key, _Kept(message.opening()))
    if kept is None or len(kept.log) < message.log_start:
        return _Missed(parts)
    with kept.lock:  # Two tasks of one fit can land in one process.
        kept.log.extend(message.entries[len(kept.log) - message.log_start :])
        kept.last_used = time.monotonic()
        return work(kept.state, kept.log, parts)


def _forget(key: str) -> None:
    _kept.pop(key, None)


def _forget_abandoned() -> None:
    """A killed driver cannot close its session."""
    for key, kept in list(_kept.items()):
        if time.monotonic() - kept.last_used > _ABANDONED_SECONDS:
            _forget(key)
