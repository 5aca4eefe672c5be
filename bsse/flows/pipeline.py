"""The flow that runs a job, with a task for each stage."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prefect import flow, get_client, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler
from prefect.settings import PREFECT_API_URL
from prefect.states import State

from bsse.errors import InputError, RefusedError, RunError
from bsse.flows.job import AppendJob, BuildJob, DedupeJob, DeleteJob, LinkJob, load_job
from bsse.folder import Folder
from bsse.jobs.append import AppendRequest, run_append
from bsse.jobs.build import run_build
from bsse.jobs.dedupe import Dedupe
from bsse.jobs.delete import run_delete
from bsse.jobs.link import Link
from bsse.jobs.request import BuildRequest
from bsse.jobs.run import Outcome, Runtime
from bsse.report.summary import Findings, as_markdown, summary
from bsse.settings import BuildSettings
from bsse.storage.versions import open_version

_RETRY_SECONDS: list[float] = [2, 10]


@flow(name="bsse", persist_result=False)
def run_job(job: str, overrides: dict[str, Any] | None = None) -> str:
    """Run the job file at the absolute path `job`, with `overrides` in place of its keys.

    Returns the name of the version that is current afterwards.
    """
    with _logs_sent_to_prefect():
        asked = load_job(Path(job), overrides)
        if isinstance(asked, DedupeJob | LinkJob):
            return _match(asked)
        try:
            outcome = _run(asked)
        except RefusedError as refusal:
            create_markdown_artifact(
                f"# Not published\n\n{as_markdown(refusal.summary)}", key="bsse-summary"
            )
            raise
    version = outcome.version
    text = as_markdown(summary(Findings.of(version)))
    heading = "Published a new version" if outcome.changed else "Nothing to do"
    create_markdown_artifact(f"# {heading}\n\n{text}", key="bsse-summary")
    return version.manifest.version


def check_server() -> None:
    """Fail in one line if the user's Prefect server does not answer."""
    if PREFECT_API_URL.value():
        with get_client(sync_client=True) as client:
            if client.api_healthcheck() is not None:
                raise RunError("no Prefect server answers at PREFECT_API_URL")


def _match(job: DedupeJob | LinkJob) -> str:
    version, runtime = open_version(job.index), Runtime(job, run_stage=_run_as_task)
    work: Dedupe | Link
    if isinstance(job, LinkJob):
        work = Link(version, job.data, job, job.decimal)
    else:
        previous = job.previous
        if previous == job.out and not Folder.at(job.out).exists():  # The first of its runs.
            previous = None
        work = Dedupe(version, job, job.pairs, job.merged, previous)
    lines = str(work.write(job.out, runtime, job.raw)).splitlines()
    for line in lines:
        logging.getLogger("bsse").info("%s", line)
    text = as_markdown([(job.command.capitalize(), line) for line in lines])
    create_markdown_artifact(text, key="bsse-summary")
    return version.manifest.version


def _run(job: BuildJob | AppendJob | DeleteJob) -> Outcome:
    runtime = Runtime(job, run_stage=_run_as_task)
    if isinstance(job, DeleteJob):
        return run_delete(Folder.at(job.index), job.ids, job.erase, runtime)
    if isinstance(job, AppendJob):
        options = job.model_dump(include={"meta", "decimal", "replace", "sync", "fail_on_drift"})
        new_files = not job.sync if job.new_files is None else job.new_files
        addition = AppendRequest(job.data, Folder.at(job.index), new_files=new_files, **options)
        return run_append(addition, runtime)
    settings = BuildSettings(
        **job.model_dump(include=set(BuildSettings.model_fields), exclude_unset=True)
    )
    request = BuildRequest(
        job.data, Folder.at(job.out), settings, job.pairs, job.meta, job.force, job.link, job.model
    )
    return run_build(request, runtime)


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
    logger, handler = logging.getLogger("bsse"), APILogHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
