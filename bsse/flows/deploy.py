"""The jobs of a project as Prefect deployments: served from here, or sent to a work pool."""

import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import prefect
from prefect.client.schemas.schedules import construct_schedule
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.types.entrypoint import EntrypointType
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from bsse.errors import InputError, RunError
from bsse.flows.job import CONF, Job, index_tag, job_files, load_jobs
from bsse.flows.pipeline import check_server, run_job

logger = logging.getLogger("bsse")

_START_SECONDS = 180  # A first start migrates Prefect's database, which is slow on a busy machine.
_POLL_SECONDS = 0.5  # Asking more often would only slow that start.


def describe_jobs(project: str = ".") -> dict[str, Any]:
    """Return each job's absolute path and settings, for a build step of `flows/prefect.yaml`."""
    return {
        path.stem: {"path": str(path), "tag": index_tag(job), **job.model_dump()}
        for path, job in _jobs(project)
    }


def _jobs(project: str) -> list[tuple[Path, Job]]:
    paths = job_files(Path(project).absolute())
    if not paths:
        raise InputError(f"there are no jobs in {Path(project, CONF)}; `bsse init` writes some")
    return [(path, load_jobs(path)[0]) for path in paths]


def _deployment(path: Path, job: Job) -> Any:
    try:
        schedules = [construct_schedule(**dict(job.schedule))] if job.schedule else []
    except ValueError as error:
        raise InputError(f"{path}: schedule: {error}") from None
    return run_job.to_deployment(
        path.stem,
        description=job.description,
        parameters={"job": str(path)},
        schedules=schedules,
        tags=[index_tag(job)],
        # The index's claim orders the writers. A limit's lease would end the run if it were lost.
        concurrency_limit=None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def serve_jobs(project: str = ".") -> None:
    """Run the project's jobs on their schedules until stopped."""
    deployments = [_deployment(path, job) for path, job in _jobs(project)]
    check_server()
    with _scheduling_server() as url:
        logger.info("serving %s through %s", ", ".join(each.name for each in deployments), url)
        # One run at a time: each takes all the cores.
        prefect.serve(*deployments, limit=1, print_starting_message=False)


@contextlib.contextmanager
def _scheduling_server() -> Iterator[str]:
    """Use the user's server, or start one on loopback. The embedded one runs no schedules."""
    if url := PREFECT_API_URL.value():
        yield url
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1"]
    environment = os.environ | {"PREFECT_API_URL": url}
    with subprocess.Popen(
        [*command, "--port", str(port)], env=environment, stdout=subprocess.DEVNULL
    ) as server:
        try:
            _wait_until_healthy(url, server)
            logger.info("Prefect's UI: %s", url.removesuffix("/api"))
            with temporary_settings({PREFECT_API_URL: url}):
                yield url
        finally:
            server.terminate()


def _wait_until_healthy(url: str, server: subprocess.Popen) -> None:
    for attempt in Retrying(
        retry=retry_if_exception_type(httpx.HTTPError),
        stop=stop_after_delay(_START_SECONDS),
        wait=wait_fixed(_POLL_SECONDS),
        reraise=True,
    ):
        with attempt:
            if server.poll() is not None:
                raise RunError("the Prefect server did not start")
            httpx.get(f"{url}/health", trust_env=False).raise_for_status()
