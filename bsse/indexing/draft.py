"""One attempt to write a version: its claim, its cluster and its record of finished stages."""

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

import numpy as np
from distributed import Client
from pydantic import BaseModel

from bsse.errors import InputError, RunError
from bsse.execution.dask_cluster import start_runner
from bsse.execution.runner import Runner, ThreadRunner
from bsse.execution.workers import release
from bsse.folder import Checksums, Folder
from bsse.io.inputs import Input
from bsse.kernels.hamming import first_copies
from bsse.settings import RunSettings
from bsse.staging.staged_input import Ingest
from bsse.storage.claim import Claim
from bsse.storage.layout import TableLayout
from bsse.storage.names import VERSION_WORK
from bsse.storage.publish import next_version_name, remove_unfinished
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

StageRunner = Callable[[str, Callable[[], None]], None]
_LEDGER = "ledger.json"


class InputChanged(RunError):
    pass


def run_directly(name: str, stage: Callable[[], None]) -> None:
    stage()


@dataclass(frozen=True)
class Runtime:
    """Where and how the stages run."""

    settings: RunSettings
    client: Client | None = None
    run_stage: StageRunner = run_directly  # a flow passes one that makes each stage a task


@dataclass(frozen=True)
class Outcome:
    version: Version
    changed: bool  # False when there was nothing to do


@dataclass(frozen=True)
class StageResult:
    """What a stage adds to the version."""

    files: Checksums = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tables: TableLayout | None = None


class Ledger(BaseModel):
    """Saved after each stage, so that a killed run can go on from there."""

    version: str
    parent: str | None
    seconds: dict[str, float] = {}
    files: Checksums = {}
    warnings: list[str] = []
    tables: TableLayout | None = None


def check_inputs(inputs: Sequence[Input | None]) -> None:
    """Rows from before and after a change would make a result of neither."""
    for listing in filter(None, (given.listing for given in inputs if given)):
        if name := listing.changed():
            raise InputChanged(
                f"{name} changed while it was in use, so nothing was published; "
                "run again once it is written"
            )


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _load_stages(_: object) -> None:
    usual = gc.get_threshold()
    gc.set_threshold(0)  # What is loaded lives on, so sweeping it would only take time.
    try:
        import_module("bsse.indexing.build")
        first_copies(np.zeros((1, 1), np.uint64))  # numba sets itself up on the first call.
    finally:
        gc.set_threshold(*usual)


@dataclass
class Run:
    claim: Claim
    work: Folder
    ledger: Ledger
    runtime: Runtime
    resources: contextlib.ExitStack
    inputs: Sequence[Input | None]
    light: bool  # whether starting workers would take longer than the work

    @property
    def folder(self) -> Folder:
        """The version being written. Readers do not look here until it is published."""
        return self.claim.index / "versions" / self.ledger.version

    @cached_property
    def runner(self) -> Runner:
        """Connected on first use, so that bad input does not wait for local workers to start."""
        how = self.runtime
        asked = how.client or how.settings.scheduler or how.settings.workers
        if self.light and not (asked or how.settings.dashboard):
            return ThreadRunner()
        runner = self.resources.enter_context(
            start_runner(how.settings, how.client, [self.work], self.work / "learning")
        )
        # All at once, or each worker in turn would hold up the first stage that it joins.
        runner.spread(_load_stages, range(runner.n_workers))
        return runner

    @property
    def ingest(self) -> Ingest:
        return Ingest(self.work, lambda: self.runner)

    def stage(self, name: str, action: Callable[[], StageResult]) -> None:
        """Do a stage, unless an earlier attempt finished it. `action` must be safe to repeat."""
        if name in self.ledger.seconds:
            logger.info("%s: done by an earlier run", name)
        else:
            self.runtime.run_stage(name, partial(self._do, name, action))

    def _do(self, name: str, action: Callable[[], StageResult]) -> None:
        logger.info("%s ...", name)
        start = time.perf_counter()
        made = action()
        for warning in made.warnings:
            logger.warning("%s", warning)
        self.ledger.files |= made.files
        self.ledger.warnings = list(dict.fromkeys(self.ledger.warnings + made.warnings))
        self.ledger.tables = made.tables or self.ledger.tables
        self.ledger.seconds[name] = round(time.perf_counter() - start, 2)
        self.save()

    def save(self) -> None:
        self.claim.confirm()
        self.work.write(_LEDGER, self.ledger.model_dump_json().encode())


@contextlib.contextmanager
def start_run(
    claim: Claim,
    fingerprint: str,
    parent: str | None,
    how: Runtime,
    inputs: Sequence[Input | None],
    light: bool = False,
) -> Iterator[Run]:
    """Resume the run with the same inputs, settings and code, and discard any other's work."""
    key = digest(fingerprint, parent, release())
    workshop = claim.index / VERSION_WORK
    for other in set(workshop.names()) - {key}:
        workshop.remove(other)
    work = workshop / key
    ledger = Ledger(version=next_version_name(claim.index, key), parent=parent)
    if work.exists(_LEDGER):
        saved = Ledger.model_validate_json(work.read(_LEDGER))
        if saved.files.keys() <= set((claim.index / "versions" / saved.version).files()):
            ledger = saved
    remove_unfinished(claim.index, keep=ledger.version)
    try:
        with contextlib.ExitStack() as resources:
            run = Run(claim, work, ledger, how, resources, inputs, light)
            run.save()
            if how.client or how.settings.scheduler:
                _ = run.runner  # A cluster that will not do is found before any work.
            try:
                yield run
            except InputError:
                check_inputs(inputs)  # A file that is being written looks damaged.
                raise
    except BaseException as error:
        is_futile = isinstance(error, InputError | InputChanged)
        with contextlib.suppress(Exception):  # A failed clean-up must not hide the cause.
            if (
                is_futile or (not ledger.seconds and work.files() == [_LEDGER])
            ) and claim.is_held():
                work.remove()  # No run could resume from it.
                run.folder.remove()
        raise
    work.remove()
