"""Starting or joining a Dask cluster."""

import contextlib
import logging
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError
from distributed.scheduler import NoWorkerError

from bsse.errors import InputError, RunError
from bsse.jobs.workers import check_workers, single_threaded_blas
from bsse.settings import RunSettings

_CONNECT_SECONDS = 15
_LOCAL_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.allowed-failures": 5,
    "distributed.scheduler.no-workers-timeout": "5 minutes",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # Dask can spill only task results, which are tiny here, so a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Dask's 64 KiB makes glibc map every large temporary array afresh, which doubles learning time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


@contextlib.contextmanager
def connect(settings: RunSettings, client: Client | None = None) -> Iterator[Client]:
    """The caller's client, one for `settings.scheduler`, or one for new local workers."""
    if sum(given is not None for given in (client, settings.scheduler, settings.workers)) > 1:
        raise InputError("give only one of workers, scheduler and client")
    with contextlib.ExitStack() as stack:
        if client is None and settings.scheduler is None:
            client = stack.enter_context(_local_client(settings))
        else:
            client = client or stack.enter_context(_remote_client(str(settings.scheduler)))
            check_workers(client)
            stack.enter_context(single_threaded_blas(client))
        try:
            yield client
        except KilledWorker as error:
            raise RunError(
                f"one task ({error.task}) killed every worker that ran it; give them more memory"
            ) from error
        except NoWorkerError as error:
            raise RunError("the Dask cluster has no worker left; run again to resume") from error
        except (CancelledError, ClosedClientError, CommClosedError) as error:
            raise RunError("lost the Dask scheduler; run again to resume") from error


def _remote_client(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address} is not a scheduler's address: {error}") from None
    except OSError:
        raise RunError(f"no Dask scheduler answers at {address}") from None


@contextlib.contextmanager
def _local_client(settings: RunSettings) -> Iterator[Client]:
    with (
        dask.config.set(_LOCAL_CONFIG),
        _script_hidden_from_workers(),
        contextlib.ExitStack() as stack,
    ):
        with _ctrl_c_hidden_from_workers():
            cluster = LocalCluster(
                n_workers=settings.workers or CPU_COUNT,
                threads_per_worker=1,
                memory_limit=settings.worker_memory,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        stack.enter_context(single_threaded_blas(client))
        yield client


@contextlib.contextmanager
def _ctrl_c_hidden_from_workers() -> Iterator[None]:
    """A terminal interrupts every process, but only we should hear it, and then stop the rest.

    The cluster's thread inherits this mask, and so does each worker that it ever starts.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would clear the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _script_hidden_from_workers() -> Iterator[None]:
    """Let a script call `build` without a `__main__` guard.

    A spawned process runs its parent's script again, unless that module is named `__main__`.
    Our tasks need nothing from the script.
    """
    script = sys.modules["__main__"]
    spec, script.__spec__ = script.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec
