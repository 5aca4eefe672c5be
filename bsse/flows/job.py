"""Job files: the options of a command in YAML, with a schedule."""

import reprlib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from bsse.errors import InputError
from bsse.io.catalog import resolve
from bsse.io.documents import read_yaml
from bsse.io.locations import shown
from bsse.settings import BuildSettings, DedupeSettings, LinkSettings, RunSettings, Strict, check

CONF = "conf"
_SUFFIXES = (".yaml", ".yml")


class Schedule(Strict):
    cron: str | None = None
    interval: timedelta | None = Field(None, gt=timedelta(0))  # seconds, or ISO 8601
    timezone: str = "UTC"

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("give either cron or interval")
        return self


class _Job(RunSettings):
    version: Literal[1]
    description: str = ""
    schedule: Schedule | None = None


class _IndexJob(_Job):
    index: str


class BuildJob(_Job, BuildSettings):
    command: Literal["build"] = "build"
    data: str
    meta: str | None = None
    link: str | None = None
    model: str | None = None
    out: str
    pairs: str | None = None
    force: bool = False

    @property
    def index(self) -> str:
        return self.out


class AppendJob(_IndexJob):
    command: Literal["append"]
    data: str
    meta: str | None = None
    decimal: Literal[".", ","] | None = None
    new_files: bool | None = None  # A job runs again and again, so by default it skips what it saw.
    replace: bool = False
    sync: bool = False
    fail_on_drift: bool = False


class DeleteJob(_IndexJob):
    command: Literal["delete"]
    ids: str
    erase: bool = False


class _MatchingJob(_IndexJob):
    out: str = Field(validation_alias=AliasChoices("out", "output"))
    raw: bool = False


class DedupeJob(_MatchingJob, DedupeSettings):
    command: Literal["dedupe"]
    pairs: str | None = None
    merged: str | None = None
    previous: str | None = None


class LinkJob(_MatchingJob, LinkSettings):
    command: Literal["link"]
    data: str
    decimal: Literal[".", ","] | None = None


Job = BuildJob | AppendJob | DeleteJob | DedupeJob | LinkJob
_JOBS: dict[str, type[Job]] = {
    "build": BuildJob,
    "append": AppendJob,
    "delete": DeleteJob,
    "dedupe": DedupeJob,
    "link": LinkJob,
}
_LOCATIONS = {"data", "pairs", "meta", "link", "out", "index", "merged", "previous", "model", "ids"}


def index_tag(job: Job) -> str:
    return f"index:{shown(job.index)}"


def job_files(project: Path) -> list[Path]:
    return sorted(path for path in (project / CONF).glob("*") if path.suffix in _SUFFIXES)


def find_job(name: str) -> Path:
    """The file of a job, given its path or its name in ./conf."""
    known = {path.stem: path for path in job_files(Path.cwd())}
    path = Path(name) if Path(name).is_file() else known.get(name)
    if path is None:
        hint = f"{CONF}/ has {', '.join(known)}" if known else "`bsse init` writes some"
        raise InputError(f"there is no job {name!r}; {hint}")
    return path.absolute()


def load_job(path: Path, overrides: Mapping[str, Any] | None = None) -> Job:
    """Check a job, and make its data sets absolute: a worker runs it from any folder."""
    written = read_yaml(path)
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold keys and values, such as `data: products`")
    given = written | dict(overrides or {})
    values = {str(key).replace("-", "_"): value for key, value in given.items()}
    command = values.get("command", "build")
    if not isinstance(command, str) or command not in _JOBS:
        raise InputError(
            f"{path}: command must be one of {', '.join(_JOBS)}, not {reprlib.repr(command)}"
        )
    job = check(_JOBS[command], values, str(path))
    project = path.parent.parent if path.parent.name == CONF else path.parent
    names = job.model_dump(include=_LOCATIONS, exclude_none=True)
    return job.model_copy(update={key: resolve(name, base=project) for key, name in names.items()})
