"""Branches of a job, which run side by side on its workers. Each resumes by itself."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, fields
from threading import Event
from typing import Any

from tqdm import tqdm

from bsse.errors import InputError, WorkersLost
from bsse.execution.job import Job
from bsse.execution.runner import Result, Runner

logger = logging.getLogger("bsse")


class _Stopped(Exception):
    """Another branch has failed, or the user has interrupted the job."""


@dataclass(frozen=True)
class _SharedRunner(Runner):
    """One branch's use of a runner: its own checkpoints, and its share of each worker's cache."""

    runner: Runner
    name: str
    n_branches: int
    stopped: Event

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], name: str = "learning"
    ) -> list[Result]:
        return self._unless_stopped().map(function, items, name)

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        return self._unless_stopped().spread(function, parts)

    def everywhere(self, function: Callable[[], Result]) -> list[Result]:
        return self.runner.everywhere(function)  # A branch that stops still frees its sessions.

    def save(self, name: str, state: bytes) -> None:
        self._unless_stopped().save(f"{self.name}/{name}", state)

    def load(self, name: str) -> bytes | None:
        return self.runner.load(f"{self.name}/{name}")

    def cache_bytes(self) -> int:
        return self.runner.cache_bytes() // self.n_branches

    def progress(self, description: str, total: int, unit: str) -> tqdm:
        return self.runner.progress(f"{self.name}: {description}", total, unit)

    def _unless_stopped(self) -> Runner:
        if self.stopped.is_set():
            raise _Stopped
        return self.runner


@dataclass(kw_only=True)
class Branch(Job):
    """A job inside another, with a work folder and a progress of its own."""

    name: str
    shared_runner: Runner | None = None  # `side_by_side` gives it one.

    @classmethod
    def of(cls, job: Job, name: str) -> "Branch":
        same = {f.name: getattr(job, f.name) for f in fields(job) if f.name != "progress"}
        same["work"] = job.work / "branches" / name
        branch = cls(**same, name=name)
        branch.resume()
        return branch

    @property
    def runner(self) -> Runner:
        assert self.shared_runner is not None
        return self.shared_runner

    def step(self, name: str, action: Callable[[], None]) -> None:
        logger.info("%s: %s ...", self.name, name)
        action()

    def warn(self, warnings: list[str]) -> None:
        super().warn([f"{self.name}: {warning}" for warning in warnings])


def side_by_side(
    runner: Runner, branches: Mapping[str, Job], work: Callable[[str], Result]
) -> dict[str, Result]:
    """Call `work` with each branch's name, in a thread each. A failure stops the others."""
    stopped, pool = Event(), ThreadPoolExecutor(len(branches))
    for name, branch in branches.items():
        assert isinstance(branch, Branch)
        branch.shared_runner = _SharedRunner(runner, name, len(branches), stopped)
    futures = {name: pool.submit(work, name) for name in branches}
    try:
        wait(futures.values(), return_when=FIRST_EXCEPTION)
    finally:
        stopped.set()
        pool.shutdown(wait=False)  # An interrupt must not wait for a long task.
    wait(futures.values())
    for name, future in futures.items():
        error = future.exception()
        if isinstance(error, InputError | WorkersLost):
            raise type(error)(f"{name}: {error}") from error
        if error and not isinstance(error, _Stopped):
            raise error
    return {name: future.result() for name, future in futures.items()}
