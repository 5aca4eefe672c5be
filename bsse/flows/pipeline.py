"""The flow that runs a job, with a task for each stage."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from prefect import flow, get_client, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.settings import PREFECT_API_URL
from prefect.states import State

from bsse.errors import BusyError, InputError, RefusedError, RunError
from bsse.execution.job import Runtime
from bsse.execution.lock import wait_until_free
from bsse.flows.job import (
    AppendJob,
    DedupeJob,
    DeleteJob,
    EntitiesJob,
    Job,
    LinkJob,
    ResolveJob,
    TableDedupeJob,
    WritingJob,
    index_tag,
    load_jobs,
)
from bsse.folder import Folder
from bsse.indexing.append import run_append
from bsse.indexing.build import run_build
from bsse.indexing.dedupe_table import run_table_dedupe
from bsse.indexing.delete import run_delete
from bsse.indexing.draft import Outcome
from bsse.indexing.resolve import run_resolve
from bsse.io.output import holds_result
from bsse.linkage.dedupe import run_dedupe
from bsse.linkage.entities.export import run_entities
from bsse.linkage.link import run_link
from bsse.report.summary import Findings, as_markdown, summary
from bsse.storage.versions import open_version

logger = logging.getLogger("bsse")

_RETRY_SECONDS: list[float] = [2, 10]  # A stage that fails for no known cause is tried twice more.


def _run_name() -> str:
    return f"{Path(flow_run.parameters['job']).stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}"


@flow(name="bsse", flow_run_name=_run_name, persist_result=False)
def run_job(job: str, overrides: dict[str, Any] | None = None) -> str:
    """Run the job file at the absolute path `job`, with `overrides` in place of its keys.

    Returns the name of the version that is current afterwards, if the job has an index.
    """
    with _logs_sent_to_prefect():
        jobs = load_jobs(Path(job), overrides)
        with _optional("tag the run"), get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, tags={*flow_run.tags, *map(index_tag, jobs)})
        return [_run_when_free(asked) for asked in jobs][-1]


def _run_when_free(job: Job) -> str:
    while True:
        try:
            if isinstance(job, EntitiesJob):
                return _export(job)
            return _write(job) if isinstance(job, WritingJob) else _match(job)
        except BusyError as busy:
            logger.info("another writer holds %s; waiting for it to end", busy.location)
            _run_as_task("wait", partial(wait_until_free, Folder(busy.location)))


def _export(job: EntitiesJob) -> str:
    version = open_version(job.index)

    def export() -> None:
        logger.info("%s", done := run_entities(version, job))
        _show(as_markdown([("Entities", str(done))]))

    _run_as_task("export", export)
    return version.manifest.version


def _write(job: WritingJob) -> str:
    try:
        outcome = _run(job)
    except RefusedError as refusal:
        _show(f"# Not published\n\n{as_markdown(refusal.summary)}")
        raise
    heading = "Published a new version" if outcome.changed else "Nothing to do"
    _show(f"# {heading}\n\n{as_markdown(summary(Findings.of(outcome.version)))}")
    return outcome.version.manifest.version


def _show(markdown: str) -> None:
    with _optional("store the summary"):
        create_markdown_artifact(markdown, key="bsse-summary")


@contextlib.contextmanager
def _optional(task: str) -> Iterator[None]:
    """A server that is away for a moment must not fail a run whose work is sound."""
    try:
        yield
    except httpx.HTTPError as error:
        logger.warning("could not %s in Prefect: %s", task, error)


def check_server() -> None:
    """Fail in one line if the user's Prefect server does not answer."""
    if PREFECT_API_URL.value():
        with get_client(sync_client=True) as client:
            if client.api_healthcheck() is not None:
                raise RunError("no Prefect server answers at PREFECT_API_URL")


def _match(job: DedupeJob | TableDedupeJob | LinkJob) -> str:
    runtime, name = Runtime(job, run_stage=_run_as_task), ""
    if not isinstance(job, LinkJob) and job.previous == job.out and not holds_result(job.out):
        job = job.model_copy(update={"previous": None})  # This is its first run.
    if isinstance(job, TableDedupeJob):
        lines = str(run_table_dedupe(job, runtime)).splitlines()
    else:
        version = open_version(job.index).by(job.by)
        name = version.manifest.version
        if isinstance(job, LinkJob):
            lines = str(run_link(version, job, runtime)).splitlines()
        else:
            lines = str(run_dedupe(version, job, runtime)).splitlines()
    for line in lines:
        logger.info("%s", line)
    _show(as_markdown([(job.command.capitalize(), line) for line in lines]))
    return name


def _run(job: WritingJob) -> Outcome:
    runtime = Runtime(job, run_stage=_run_as_task)
    if isinstance(job, ResolveJob):
        return run_resolve(job, runtime)
    if isinstance(job, DeleteJob):
        return run_delete(job, runtime)
    return run_append(job, runtime) if isinstance(job, AppendJob) else run_build(job, runtime)


def _run_as_task(name: str, stage: Callable[[], None]) -> None:
    @task(
        name=name,
        retries=len(_RETRY_SECONDS),
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=_may_pass_next_time,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run() -> None:
        stage()

    run()


def _may_pass_next_time(task: Any, task_run: Any, state: State) -> bool:
    return not isinstance(state.data, InputError | RunError | PermissionError)


@contextlib.contextmanager
def _logs_sent_to_prefect() -> Iterator[None]:
    level, handler = logger.level, APILogHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
