"""Job files: the options of a command in YAML, with a schedule."""

import reprlib
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from bsse.errors import InputError
from bsse.io.catalog import resolve
from bsse.io.documents import read_yaml
from bsse.io.locations import shown
from bsse.options import (
    AppendOptions,
    BuildOptions,
    DedupeOptions,
    DeleteOptions,
    EntitiesOptions,
    LinkOptions,
    Location,
    ResolveOptions,
    TableDedupeOptions,
)
from bsse.settings import Strict, check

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


class _Scheduled(Strict):
    """The keys that a job file has besides its command's options."""

    version: Literal[1]
    description: str = ""
    schedule: Schedule | None = None
    then: str | None = None  # This job of the same folder runs next, if this one succeeds.


class _MatchingJob(_Scheduled):
    index: Location
    out: Location = Field(validation_alias=AliasChoices("out", "output"))


class BuildJob(_Scheduled, BuildOptions):
    command: Literal["build"] = "build"

    @property
    def index(self) -> str:
        return str(self.out)


class AppendJob(_Scheduled, AppendOptions):
    command: Literal["append"]

    @model_validator(mode="before")
    @classmethod
    def _skip_seen_files(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """A job runs again and again, so by default it takes only files that it has not seen."""
        return (
            keys
            if keys.get("new_files") is not None
            else keys | {"new_files": not keys.get("sync")}
        )


class DeleteJob(_Scheduled, DeleteOptions):
    command: Literal["delete"]


class ResolveJob(_Scheduled, ResolveOptions):
    command: Literal["resolve"]


class EntitiesJob(_Scheduled, EntitiesOptions):
    command: Literal["entities"]
    index: Location
    out: Location = Field(None, validation_alias=AliasChoices("out", "output"))

    @model_validator(mode="after")
    def _writes_something(self) -> Self:
        if not (self.out or self.merged or self.changes):
            raise ValueError("give out, merged or changes")
        return self


class DedupeJob(_MatchingJob, DedupeOptions):
    command: Literal["dedupe"]


class TableDedupeJob(_Scheduled, TableDedupeOptions):
    command: Literal["dedupe"]
    out: Location = Field(validation_alias=AliasChoices("out", "output"))

    @property
    def index(self) -> str:
        """It keeps no index, so its runs are tagged with their table."""
        return str(self.data)


class LinkJob(_MatchingJob, LinkOptions):
    command: Literal["link"]


WritingJob = BuildJob | AppendJob | DeleteJob | ResolveJob  # Each publishes a version.
Job = WritingJob | EntitiesJob | DedupeJob | TableDedupeJob | LinkJob
_JOBS: dict[str, type[Job]] = {
    "build": BuildJob,
    "append": AppendJob,
    "delete": DeleteJob,
    "dedupe": DedupeJob,
    "link": LinkJob,
    "resolve": ResolveJob,
    "entities": EntitiesJob,
}


def index_tag(job: Job) -> str:
    return f"index:{shown(job.index)}"


def job_files(project: Path) -> list[Path]:
    return sorted(path for path in (project / CONF).glob("*") if path.suffix in _SUFFIXES)


def find_job(name: str) -> Path:
    """Find a job's file, given its path or its name in ./conf."""
    known = {path.stem: path for path in job_files(Path.cwd())}
    path = Path(name) if Path(name).is_file() else known.get(name)
    if path is None:
        hint = f"{CONF}/ has {', '.join(known)}" if known else "`bsse init` writes some"
        raise InputError(f"there is no job {name!r}; {hint}")
    return path.absolute()


def load_jobs(path: Path, overrides: Mapping[str, Any] | None = None) -> list[Job]:
    """Check a job, and those that follow it by `then`. `overrides` are for the first."""
    paths, jobs = [path], [load_job(path, overrides)]
    while name := jobs[-1].then:
        files = (path.parent / f"{name}{suffix}" for suffix in _SUFFIXES)
        following = next(filter(Path.is_file, files), None)
        if following is None or following in paths:
            problem = "would run again and again" if following else f"is not in {path.parent}"
            raise InputError(f"{paths[-1]}: then: the job {name!r} {problem}")
        paths.append(following)
        jobs.append(load_job(following))
    return jobs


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
    is_of_table = command == "dedupe" and "data" in values
    kind: type[Job] = TableDedupeJob if is_of_table else _JOBS[command]
    job = check(kind, values, str(path))
    for name in job.locations():
        value, required = getattr(job, name), type(job).model_fields[name].is_required()
        if not isinstance(value, str) and (required or value is not None):
            raise InputError(f"{path}: {name}: give a path, a URL or a name in the catalog")
    project = path.parent.parent if path.parent.name == CONF else path.parent
    return job.located(partial(resolve, base=project))
