"""A version that is being written, by a resumable job that holds the index's lock."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from bsse.execution.job import Job, Progress, Runtime, digest, open_job
from bsse.folder import Folder
from bsse.io.inputs import Input
from bsse.staging.staged_input import Ingest
from bsse.storage.index_lock import IndexLock
from bsse.storage.layout import TableLayout
from bsse.storage.manifest import Manifest
from bsse.storage.names import VERSION_WORK, VERSIONS
from bsse.storage.publish import next_version_name, remove_unfinished
from bsse.storage.versions import Version
from bsse.version import __version__

_LAYOUT = "layout.json"
_NAME = "version"


@dataclass(frozen=True)
class Outcome:
    version: Version
    changed: bool  # This is False if there was nothing to do.


@dataclass(frozen=True)
class Draft:
    job: Job
    lock: IndexLock
    name: str
    parent: str | None
    inside: str = ""  # In the draft of a further aspect, this is its folder in the version.
    shared: Folder | None = None  # If there are several aspects, the input is stashed here for all.

    @property
    def folder(self) -> Folder:
        """Where the version's files go. Readers do not look here until it is published."""
        folder = self.lock.folder / VERSIONS / self.name
        return folder / self.inside if self.inside else folder

    @property
    def ingest(self) -> Ingest:
        return Ingest(self.job.work, lambda: self.job.runner, self.shared)

    @property
    def layout(self) -> TableLayout:
        """The layout of the tables, as a stage last saved it."""
        return TableLayout.model_validate_json(self.job.work.read(_LAYOUT))

    def save_layout(self, layout: TableLayout) -> None:
        self.job.work.write(_LAYOUT, layout.model_dump_json().encode())

    def check_progress(self) -> None:
        """Start afresh if files that an earlier attempt wrote are gone."""
        if not self.job.progress.files.keys() <= set(self.folder.files()):
            self.job.progress = Progress(notes=self.job.progress.notes)

    def as_version(self, **contents: Any) -> Version:
        """The version so far. `contents` are the manifest's fields that no stage records."""
        manifest = Manifest(
            version=self.name,
            parent=self.parent,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            bsse_version=__version__,
            tables=self.layout,
            **self.job.progress.model_dump(exclude={"notes"}),
            **contents,
        )
        return Version(self.folder, manifest)


@contextlib.contextmanager
def open_draft(
    lock: IndexLock,
    fingerprint: str,
    parent: str | None,
    runtime: Runtime,
    inputs: Sequence[Input | None],
    is_small: bool = False,
) -> Iterator[Draft]:
    """Resume the draft that has the same inputs, settings and parent, and discard any other."""
    index, draft = lock.folder, None
    listings = [given.listing for given in inputs if given and given.listing]
    try:
        with open_job(
            lock,
            index / VERSION_WORK,
            digest(fingerprint, parent),
            runtime,
            listings,
            is_small=is_small,
            preload="bsse.indexing.build",
        ) as job:
            draft = Draft(job, lock, _version_name(job, index), parent)
            draft.check_progress()
            remove_unfinished(index, keep=draft.name)
            yield draft
    except BaseException:
        with contextlib.suppress(Exception):  # A failed clean-up must not hide the cause.
            if draft and not draft.job.work.exists() and lock.is_held():
                remove_unfinished(index, keep="")  # No run could resume it.
        raise


def _version_name(job: Job, index: Folder) -> str:
    """The name that an earlier attempt gave the version, or else a new one."""
    if _NAME not in job.progress.notes:
        job.progress.notes[_NAME] = next_version_name(index, job.work.url.rpartition("/")[2])
        job.save()
    return job.progress.notes[_NAME]
