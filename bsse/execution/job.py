"""A resumable job: named stages that share nothing but the files of one work folder.

Every command that runs on Dask is one of these. Its progress is saved after each stage, so the
same command, with the same inputs and code, carries on where a killed one stopped.
"""

import contextlib
import gc
import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Protocol, TypeVar

import numpy as np
from pydantic import BaseModel, TypeAdapter
from threadpoolctl import threadpool_limits

from bsse.errors import InputError, RunError, WorkersLost
from bsse.execution.lock import Lock
from bsse.execution.runner import Runner, ThreadRunner
from bsse.folder import Checksums, Folder
from bsse.kernels.hamming import first_copies
from bsse.settings import RunSettings
from bsse.version import release

logger = logging.getLogger("bsse")

StageRunner = Callable[[str, Callable[[], None]], None]

Value = TypeVar("Value")

_PROGRESS = "progress.json"


class InputChanged(RunError):
    """An input file was written to while a job was reading it."""


class Watched(Protocol):
    """An input that can tell whether it has changed."""

    def changed(self) -> str | None:
        """The name of a file that is no longer as it was listed, if there is one."""


def run_directly(name: str, stage: Callable[[], None]) -> None:
    stage()


@dataclass(frozen=True)
class Runtime:
    """Where and how the stages run."""

    settings: RunSettings
    client: Any = None  # The caller's own Dask client.
    run_stage: StageRunner = run_directly  # A flow passes one that makes each stage a task.
    resumable: bool = True  # This is False if the result goes to a file that no later run has.

    @property
    def has_cluster(self) -> bool:
        """Whether the caller named a cluster that is running already."""
        return bool(self.client or self.settings.scheduler)

    @property
    def wants_workers(self) -> bool:
        return bool(self.has_cluster or self.settings.workers or self.settings.dashboard)


@dataclass(frozen=True)
class StageResult:
    """The files that a stage adds to the job's product, and what it warns of."""

    files: Checksums = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Progress(BaseModel):
    """What the finished stages took and gave."""

    seconds: dict[str, float] = {}
    files: Checksums = {}
    warnings: list[str] = []
    notes: dict[str, str] = {}  # Whatever else the job's owner needs in order to resume.


@dataclass
class Job:
    lock: Lock
    work: Folder
    runtime: Runtime
    inputs: Sequence[Watched]
    is_small: bool  # Whether starting workers would take longer than the work.
    preload: str  # The module whose functions the tasks call.
    resources: contextlib.ExitStack
    progress: Progress = field(default_factory=Progress)

    @property
    def runner(self) -> Runner:
        in_threads = self.is_small and not self.runtime.wants_workers
        return self._threads if in_threads else self._workers

    @cached_property
    def _threads(self) -> Runner:
        # Workers have one BLAS thread each, and more would round sums differently.
        self.resources.enter_context(threadpool_limits(1))
        return ThreadRunner()

    @cached_property
    def _workers(self) -> Runner:
        """They start on first use, so that bad input does not wait for them."""
        from bsse.execution.dask_cluster import start_runner  # Dask is slow to load.

        runner = self.resources.enter_context(
            start_runner(self.runtime.settings, self.runtime.client, self.work)
        )
        # All load at once, or each worker in turn would hold up the first stage that it joins.
        runner.spread(partial(_preload, self.preload), range(runner.n_workers))
        return runner

    def stage(self, name: str, action: Callable[[], StageResult | None]) -> None:
        """Do a stage, unless an earlier attempt finished it. `action` must be safe to repeat."""
        if name in self.progress.seconds:
            logger.info("%s: done by an earlier run", name)
        else:
            self.step(name, partial(self._record, name, action))

    def computed(self, name: str, kind: type[Value], compute: Callable[[], Value]) -> Value:
        """Do a stage whose result is a small value of this `kind`, which a later run reuses."""
        adapter, file = TypeAdapter(kind), f"{name}.json"

        def store() -> None:
            self.work.write(file, adapter.dump_json(compute()))

        self.stage(name, store)
        return adapter.validate_json(self.work.read(file))

    def step(self, name: str, action: Callable[[], None]) -> None:
        """Do something that every attempt must do again, such as publishing."""
        logger.info("%s ...", name)
        try:
            self.runtime.run_stage(name, action)
        except WorkersLost as error:
            raise WorkersLost(f"in the stage {name}, {error}") from error

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            logger.warning("%s", warning)

    def check_inputs(self) -> None:
        """Refuse to go on if an input changed, since the result would mix its two states."""
        for watched in self.inputs:
            if name := watched.changed():
                raise InputChanged(
                    f"{name} changed while it was in use, so nothing was published; "
                    "run again once it is written"
                )

    def resume(self) -> None:
        """Take up the progress of any earlier attempt."""
        if self.work.exists(_PROGRESS):
            self.progress = Progress.model_validate_json(self.work.read(_PROGRESS))

    def save(self) -> None:
        self.lock.confirm()
        self.work.write(_PROGRESS, self.progress.model_dump_json().encode())

    def _record(self, name: str, action: Callable[[], StageResult | None]) -> None:
        start = time.perf_counter()
        result = action() or StageResult()
        self.warn(result.warnings)
        self.progress.files |= result.files
        self.progress.warnings = list(dict.fromkeys(self.progress.warnings + result.warnings))
        self.progress.seconds[name] = round(time.perf_counter() - start, 2)
        self.save()


@contextlib.contextmanager
def open_job(
    lock: Lock,
    attempts: Folder,
    fingerprint: str,
    runtime: Runtime,
    inputs: Sequence[Watched],
    *,
    is_small: bool,
    preload: str,
) -> Iterator[Job]:
    """Start or resume the job with this `fingerprint`, in a folder inside `attempts`.

    `lock` makes `attempts` ours, so the work of any other job there is discarded. Our own is
    removed on success, and after a failure that no later run could resume from.
    """
    key = digest(fingerprint, release())
    for other in set(attempts.names()) - {key}:
        attempts.remove(other)
    work = attempts / key
    job = Job(lock, work, runtime, inputs, is_small, preload, contextlib.ExitStack())
    job.resume()
    try:
        with job.resources:
            job.save()
            if runtime.has_cluster:
                _ = job.runner  # A cluster that will not do is found before any work.
            try:
                yield job
            except InputError:
                job.check_inputs()  # A file that is being written looks damaged.
                raise
    except BaseException as error:
        with contextlib.suppress(Exception):  # A failed clean-up must not hide the cause.
            is_futile = isinstance(error, InputError | InputChanged)
            if (is_futile or work.files() == [_PROGRESS]) and lock.is_held():
                work.remove()
        raise
    work.remove()


def digest(*parts: object) -> str:
    """Hash any values that JSON can hold to 128 bits, which is short enough to name a folder."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _preload(module: str, _: object) -> None:
    usual = gc.get_threshold()
    gc.set_threshold(0)  # What is loaded lives on, so sweeping it would only take time.
    try:
        import_module(module)
        first_copies(np.zeros((1, 1), np.uint64))  # numba sets itself up on the first call.
    finally:
        gc.set_threshold(*usual)
