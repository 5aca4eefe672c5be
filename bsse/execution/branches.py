"""Branches of a job, which run side by side on its workers. Each resumes by itself."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass, fields
from functools import partial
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
    number: int
    n_branches: int
    stopped: Event

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], name: str = "learning"
    ) -> list[Result]:
        return self._unless_stopped().map(function, items, name)

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        # A part's number decides its worker, so branches that have one part must not all say 0.
        shifted = [part + self.number for part in parts]
        return self._unless_stopped().spread(partial(_unshifted, function, self.number), shifted)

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


def _unshifted(function: Callable[[list[int]], Result], shift: int, parts: list[int]) -> Result:
    return function([part - shift for part in parts])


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
    for number, (name, branch) in enumerate(branches.items()):
        assert isinstance(branch, Branch)
        branch.shared_runner = _SharedRunner(runner, name, number, len(branches), stopped)
    # Prefect finds the run that a log line belongs to in the context.
    futures = {name: pool.submit(copy_context().run, work, name) for name in branches}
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
