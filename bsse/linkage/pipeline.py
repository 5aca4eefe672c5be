"""The pipeline for pairs, as a resumable job: partition the rows, block them, and score them.

The job's work holds copies of rows, so it lives inside the index, where an erasure reaches it. A
lock beside the output keeps two jobs from writing one result.
"""

import contextlib
import errno
import logging
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bsse.errors import InputError, RunError
from bsse.execution.job import Job, Runtime, StageResult, digest, open_job
from bsse.execution.lock import PRIVATE, Lock, lock_folder
from bsse.folder import Folder
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.io.inputs import Input
from bsse.io.locations import is_database
from bsse.io.output import identity
from bsse.linkage.blocking.nearest_codes import BlockingLimits, NearestCodes
from bsse.linkage.partitions import RecordPartitions, forget_downloads
from bsse.linkage.scoring.candidate_scoring import CandidateScoring
from bsse.linkage.scoring.scorer import Scorer
from bsse.staging.encode import encode_aside
from bsse.staging.staged_input import Ingest, StagedInput, is_light
from bsse.staging.unique_ids import check_unique
from bsse.storage.codes import CodeStore
from bsse.storage.names import MANIFEST, MATCHING_WORK
from bsse.storage.row_keys import INCOMING, INDEX
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

SMALL_ROWS = 20_000  # Threads finish with so many rows before workers could have started.
_OLD_WORK = re.compile(r"[0-9a-f]{32}")  # Release 0.2 kept copies of rows beside the lock.
_STARTED = "started"  # If this file is gone, an erasure has removed the job's work.


@dataclass
class PairPipeline:
    """Each method is a stage, which a resumed job skips if it was finished."""

    version: Version
    job: Job
    incoming: CodeStore | None = None

    def encode_incoming(self, rows: RowsUnderSchema, unique_ids: bool) -> CodeStore:
        """Add a table of other rows, whose pairs with the index are wanted."""
        folder, store = self.job.work / "incoming", self.version.store

        def encode() -> StageResult:
            ingest = Ingest(folder, lambda: self.job.runner)
            staged = ingest.stage_later(rows, store.chunk_rows, self.version)
            if unique_ids and staged.n_rows:
                check_unique(staged, ingest.cluster)
            *_, problems = encode_aside(
                self.job.runner, staged, folder, self.version.aspect.embedding
            )
            return StageResult(
                warnings=staged.source.warnings + problems.warnings(self.version.schema)
            )

        self.job.stage("encode", encode)
        n_rows = StagedInput.open(folder).n_rows
        self.incoming = CodeStore(folder, n_rows, store.n_bits, store.chunk_rows)
        return self.incoming

    @cached_property
    def partitions(self) -> RecordPartitions:
        stores = {INDEX: self.version.store} | ({INCOMING: self.incoming} if self.incoming else {})
        runner, with_values = self.job.runner, bool(self.version.schema.sketch)
        if not self.job.work.is_local:
            self.job.resources.callback(_quietly, runner.everywhere, forget_downloads)
        return RecordPartitions.write(runner, self.job.work / "partitions", stores, with_values)

    def score_nearest(self, scorer: Scorer, threshold: float, limits: BlockingLimits) -> None:
        """Score the nearest codes of each incoming row or, without any, of each of the index's."""
        job, table = self.job, INCOMING if self.incoming else INDEX

        def block() -> None:
            NearestCodes(self.version, self.partitions, table, limits).run(job.runner)

        def score() -> None:
            CandidateScoring(scorer, self.partitions, table, threshold).run(job.runner)

        job.stage("candidates", block)
        job.stage("score", score)

    def confirm(self) -> None:
        """Check, before a result is written, that nothing has changed under the job."""
        self.job.check_inputs()
        self.job.lock.confirm()
        if not self.job.work.exists(_STARTED):
            raise _overtaken(self.version)


@contextlib.contextmanager
def open_pipeline(
    version: Version,
    lock_home: Folder,
    settings: Any,
    inputs: Sequence[Input | None],
    runtime: Runtime | Job,
) -> Iterator[PairPipeline]:
    """Start or resume the job that has these `settings` and `inputs`, and locks `lock_home`.

    Given the job that is building the version, go on in that, with its partitions and candidates.
    """
    if isinstance(runtime, Job):
        runtime.work.write(_STARTED, b"")
        yield PairPipeline(version, runtime)
        return
    version.manifest.require_rows()
    given = [one for one in inputs if one]
    about = version.manifest
    fingerprints = [one and one.fingerprint() for one in inputs]
    fingerprint = digest(version.folder.url, about.created, about.files, settings, fingerprints)
    listings = [one.listing for one in given if one.listing]
    is_small = about.rows <= SMALL_ROWS and all(map(is_light, given))
    resumable = runtime.resumable
    with lock_folder(lock_home) as lock:
        attempts = _attempts_folder(version, lock)
        try:
            with open_job(
                lock, attempts, fingerprint, runtime, listings, is_small=is_small, preload=__name__
            ) as job:
                job.work.write(_STARTED, b"")
                try:
                    yield PairPipeline(version, job)
                except Exception as error:
                    if not isinstance(error, InputError) and not job.work.exists(_STARTED):
                        resumable = False
                        raise _overtaken(version) from error
                    raise
        finally:
            with contextlib.suppress(Exception):  # A failed clean-up must not hide the cause.
                if not (resumable and attempts.files() and version.root.exists(MANIFEST)):
                    attempts.remove()
    if lock_home.url.endswith(".bsse") and not lock_home.names():  # A killed run left the folder.
        lock_home.remove()


def lock_beside(path: str) -> Folder:
    """The hidden folder that locks an output file. A database's table is locked on this machine."""
    if is_database(path):
        # Only its owner may enter, as the work goes there too if the index is read-only.
        private = Path(tempfile.gettempdir(), f"bsse-locks-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        if private.lstat().st_uid != os.getuid():
            raise RunError(f"{private} belongs to another user; set TMPDIR to a folder of your own")
        # The name also names the job's work in the index, which two machines must not share.
        return Folder(str(private)) / f"{digest(socket.gethostname(), identity(path))}.bsse"
    parent, name = os.path.split(path)
    return Folder.at(parent) / f".{name}.bsse"


def _attempts_folder(version: Version, lock: Lock) -> Folder:
    """Where the job works: in the index or, if that is read-only, beside the lock."""
    inside = version.index / MATCHING_WORK / version.manifest.version / digest(lock.folder.url)
    beside = lock.folder / PRIVATE / "work"
    for name in filter(_OLD_WORK.fullmatch, lock.folder.names()):
        lock.folder.remove(name)
    try:
        inside.write(_STARTED, b"")
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
            raise
        logger.info(
            "the index is read-only, so copies of rows stay in %s until the end", beside.url
        )
        return beside
    beside.remove()
    return inside


def _overtaken(version: Version) -> RunError:
    return RunError(
        f"rows of {version.index.url} were erased, or version {version.manifest.version} was "
        "pruned, while this job read it; nothing was written, so run it again"
    )


def _quietly(function: Callable[..., Any], *arguments: Any) -> None:
    with contextlib.suppress(Exception):  # The cluster itself may be what failed.
        function(*arguments)
