"""What must hold on every worker before work starts."""

import contextlib
import functools
import hashlib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np  # noqa: F401  BLAS must be loaded before its threads can be limited.
from distributed import Client, Worker, WorkerPlugin
from threadpoolctl import threadpool_limits

from bsse.errors import RunError
from bsse.version import __version__

_WAIT_SECONDS = 300


@functools.cache
def release() -> str:
    """The version with a digest of the source, as two checkouts can share a version number.

    Read once, so that a worker still running old code says so after an upgrade on its disk.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_text("utf-8").encode())
    return f"{__version__}+{digest.hexdigest()[:8]}"


def check_workers(client: Client) -> None:
    """Refuse a cluster whose workers have another bsse than ours, or none."""

    def installed() -> str:  # Nested, so that it reaches a worker that cannot import this module.
        try:
            from bsse.jobs import workers

            return f"bsse {workers.release()}"
        except ImportError:
            return "no usable bsse"

    try:
        client.wait_for_workers(1, timeout=_WAIT_SECONDS)
    except TimeoutError:
        raise RunError(f"no worker joined the Dask cluster in {_WAIT_SECONDS} s") from None
    ours = installed()
    for address, theirs in _ask_workers(client, installed).items():
        if theirs != ours:
            raise RunError(f"worker {address} has {theirs}, but this process has {ours}")


def check_shared(client: Client, location: str, is_visible: Callable[[], bool]) -> None:
    """Refuse a location that only the driver can see."""
    for address, visible in _ask_workers(client, is_visible).items():
        if not visible:
            raise RunError(f"worker {address} cannot see {location}; use storage that all share")


def _ask_workers(client: Client, question: Callable[[], object]) -> dict[str, object]:
    # A worker that dies meanwhile needs no checking.
    return dict(client.run(question, on_error="ignore"))


class _OneBlasThread(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        self.limits = threadpool_limits(1)

    def teardown(self, worker: Worker) -> None:
        self.limits.restore_original_limits()


@contextlib.contextmanager
def single_threaded_blas(client: Client) -> Iterator[None]:
    """Dask supplies the parallelism, and threaded BLAS would round differently by core count."""
    name = f"bsse-{uuid.uuid4().hex}"
    client.register_plugin(_OneBlasThread(), name=name)
    try:
        yield
    finally:
        if client.status == "running":
            with contextlib.suppress(OSError):
                client.unregister_worker_plugin(name)
