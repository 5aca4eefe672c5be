"""Waiting for workers, and what must hold on each of them."""

import asyncio
import concurrent.futures
import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np  # noqa: F401  BLAS must be loaded before its threads can be limited.
from distributed import Client, Future, KilledWorker, Worker, WorkerPlugin
from distributed.comm import CommClosedError
from threadpoolctl import threadpool_limits

from bsse.errors import RunError, WorkersLost
from bsse.execution.frames import guard_current_frames
from bsse.execution.runner import Result
from bsse.folder import Folder

logger = logging.getLogger("bsse")

_POLL_SECONDS = 1.0  # How often a wait checks that the cluster still has a worker.


class PinnedWorkersGone(Exception):
    """Other workers have taken the place of all those that some tasks were pinned to."""


def check_release(client: Client) -> None:
    """Refuse a cluster whose workers have another bsse than ours, or none."""

    def installed() -> str:  # Nested, so that it reaches a worker that cannot import this module.
        try:
            from bsse import version

            return f"bsse {version.release()}"
        except ImportError:
            return "no usable bsse"

    for address, theirs in ask_workers(client, installed, "name its bsse").items():
        if theirs != (ours := installed()):
            raise RunError(f"worker {address} has {theirs}, but this process has {ours}")


def check_shared(client: Client, folder: Folder) -> None:
    """Refuse a folder that only the driver can see."""
    for address, visible in ask_workers(client, folder.exists, f"look at {folder.url}").items():
        if not visible:
            raise RunError(f"worker {address} cannot see {folder.url}; use storage that all share")


def ask_workers(client: Client, question: Callable[[], Result], task: str) -> dict[str, Result]:
    """Call `question` on each worker. One that dies is left out, and other failures are raised."""

    def answer() -> tuple[Any, str | None]:  # So that its errors differ from a lost connection's.
        try:
            return question(), None
        except Exception as error:
            return None, f"{type(error).__name__}: {error}"

    answers = {}
    for address, reply in client.run(answer, on_error="return").items():
        if isinstance(reply, Exception):
            if isinstance(reply, CommClosedError) or address not in client.nthreads():
                continue
            reply = None, f"{type(reply).__name__}: {reply}"
        answers[address], failure = reply
        if failure:
            raise RunError(f"worker {address} could not {task}: {failure}")
    return answers


def gather(
    client: Client, futures: list[Future], wait: float, pinned_to: Collection[str] = ()
) -> list[Any]:
    """Wait for the futures' results, unless the cluster has no worker for `wait` seconds.

    Dask's own timeouts would also cut off a slow task, or a large result on its way.

    Once a cluster has been empty, Dask never gives a pinned task to a new worker, however loose the
    pin. So this raises `PinnedWorkersGone` if there are workers, but none of `pinned_to`.
    """

    async def results() -> list[Any]:
        return list(await client.gather(futures, asynchronous=True))

    loop: Any = client.loop
    pending = asyncio.run_coroutine_threadsafe(results(), loop.asyncio_loop)
    started, empty_since = time.time(), None
    try:
        while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
            if living := _living_workers(client):
                if pinned_to and living.isdisjoint(pinned_to):
                    raise PinnedWorkersGone
                empty_since = None
            elif empty_since is None:
                empty_since = time.monotonic()
                note = _memory_note(client, started)
                logger.warning(
                    "the Dask cluster has no worker%s; waiting %g s for one (--wait)",
                    f", as {note}" if note else "",
                    wait,
                )
            elif time.monotonic() - empty_since >= wait:
                problem = f"the Dask cluster had no worker for {wait:g} s; run again to resume"
                note = _memory_note(client, started)
                raise WorkersLost(f"{note}, and {problem}" if note else problem)
        return pending.result()
    except KilledWorker as error:
        cause = _memory_note(client, started) or "they may have run out of memory"
        raise WorkersLost(
            f"one task killed every worker that ran it, as {cause}; give them more with "
            "--worker-memory, or start fewer"
        ) from error
    finally:
        if not pending.done():
            for future in futures:  # This ends `pending`. Cancelling that would orphan its waits.
                future.release()


def summon_worker(client: Client, wait: float) -> Future:
    """Wait for a worker. An adaptive cluster keeps it for as long as the future is held."""
    future = client.submit(int, key=f"hold-{uuid.uuid4().hex}")
    gather(client, [future], wait)
    return future


def _memory_note(client: Client, since: float) -> str | None:
    """Describe the last worker that Dask has stopped for its memory since that time, if any."""
    stopped = [event for when, event in client.get_events("worker-restart-memory") if when >= since]
    return f"a worker ran out of memory at {stopped[-1]['rss'] / 1e9:.2g} GB" if stopped else None


def _living_workers(client: Client) -> set[str]:
    with contextlib.suppress(OSError):
        if client.status == "running":
            return set(client.nthreads())
    raise CommClosedError


class _Preparation(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        guard_current_frames()
        self.limits = threadpool_limits(1)

    def teardown(self, worker: Worker) -> None:
        self.limits.restore_original_limits()


@contextlib.contextmanager
def prepared_workers(client: Client) -> Iterator[None]:
    """Make each worker fit for our tasks. Its BLAS gets one thread, as more round differently."""
    name = f"bsse-{uuid.uuid4().hex}"
    client.register_plugin(_Preparation(), name=name)
    try:
        yield
    finally:
        if client.status == "running":
            with contextlib.suppress(OSError):
                client.unregister_worker_plugin(name)
