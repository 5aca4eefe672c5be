"""Starting or joining a Dask cluster."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from multiprocessing import resource_tracker

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError
from distributed.comm.core import FatalCommClosedError
from distributed.scheduler import NoWorkerError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from bsse.errors import InputError, RunError
from bsse.execution.dask_runner import DaskRunner
from bsse.execution.workers import check_release, check_shared, prepared_workers, summon_worker
from bsse.folder import Folder
from bsse.settings import RunSettings

logger = logging.getLogger("bsse")

_CONNECT_SECONDS = 15  # A scheduler that is slower to answer is most likely a wrong address.
_DASHBOARD_PORT = 8787  # Dask takes another if this one is in use.
_STARTS = 3  # A worker that dies at so many starts will not start at the next.
_ENCRYPTED = "tls://", "wss://"
_TLS_SETTINGS = "Dask's distributed.comm.tls.ca-file, client.cert and client.key"
_LOCAL_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.allowed-failures": 5,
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
    """Yield the caller's client, one for `settings.scheduler`, or one for new local workers."""
    if sum(given is not None for given in (client, settings.scheduler, settings.workers)) > 1:
        raise InputError("give only one of workers, scheduler and client")
    is_local = client is None and settings.scheduler is None
    with contextlib.ExitStack() as stack:
        client = client or stack.enter_context(
            _local_client(settings) if is_local else _remote_client(str(settings.scheduler))
        )
        try:
            if settings.dashboard:
                logger.info("Dask's dashboard: %s", client.dashboard_link)
            stack.callback(summon_worker(client, settings.wait).release)
            if not is_local:
                check_release(client)
            stack.enter_context(prepared_workers(client))
            yield client
        except NoWorkerError as error:
            raise RunError("the Dask cluster has no worker left; run again to resume") from error
        except (CancelledError, ClosedClientError, CommClosedError) as error:
            raise RunError("lost the Dask scheduler; run again to resume") from error


@contextlib.contextmanager
def start_runner(
    settings: RunSettings, client: Client | None, work: Folder
) -> Iterator[DaskRunner]:
    """Yield a runner on workers that can all see the folder `work`."""
    with connect(settings, client) as client:
        check_shared(client, work)
        yield DaskRunner(client, work / "checkpoints", settings.wait)


def _remote_client(address: str) -> Client:
    _check_security(address)
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address} is not a scheduler's address: {error}") from None
    except FatalCommClosedError:
        raise RunError(f"the TLS handshake with {address} failed; check {_TLS_SETTINGS}") from None
    except OSError:
        hint = f", or it refuses {_TLS_SETTINGS}" if address.startswith(_ENCRYPTED) else ""
        raise RunError(f"no Dask scheduler answers at {address}{hint}") from None


def _check_security(address: str) -> None:
    """Check the TLS settings first. Dask finds a fault on its event loop, and then hangs."""
    try:
        how = Security().get_connection_args("client")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {_TLS_SETTINGS}: {error}") from None
    if address.startswith(_ENCRYPTED) and how["ssl_context"] is None:
        raise InputError(f"{address} needs certificates; set {_TLS_SETTINGS}")
    if how["require_encryption"] and not address.startswith(_ENCRYPTED):
        raise InputError(f"Dask's settings require encryption, so {address} must start with tls://")


@contextlib.contextmanager
def _local_client(settings: RunSettings) -> Iterator[Client]:
    if settings.dashboard and not find_spec("bokeh"):
        raise InputError("the dashboard needs Bokeh; install bsse[dashboard]")
    with (
        dask.config.set(_LOCAL_CONFIG),
        _environment_restored(),
        _script_hidden_from_workers(),
        contextlib.ExitStack() as stack,
    ):
        with _ctrl_c_hidden_from_workers():
            cluster = stack.enter_context(_start_cluster(settings))
        yield stack.enter_context(Client(cluster, set_as_default=False))


@retry(retry=retry_if_exception_type(RunError), stop=stop_after_attempt(_STARTS), reraise=True)
def _start_cluster(settings: RunSettings) -> LocalCluster:
    """Dask replaces a worker that dies at work, but gives up if one dies while it starts."""
    try:
        return LocalCluster(
            n_workers=settings.workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=settings.worker_memory,
            host="127.0.0.1",
            dashboard_address=f"127.0.0.1:{_DASHBOARD_PORT if settings.dashboard else 0}",
            scheduler_kwargs={"dashboard": settings.dashboard},
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise RunError(f"local workers do not start: {error.__cause__ or error}") from error


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask sets its workers' variables, such as OMP_NUM_THREADS, in our own environment."""
    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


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
