"""Tasks on a Dask cluster."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import cloudpickle
import psutil
from distributed import Client, Future
from tqdm import tqdm

from bsse.errors import RunError
from bsse.execution.runner import Result, Runner, cache_share
from bsse.execution.workers import PinnedWorkersGone, ask_workers, gather, summon_worker
from bsse.folder import Folder
from bsse.progress import progress_bar
from bsse.settings import WAIT_SECONDS
from bsse.version import release


class DaskRunner(Runner):
    """Runs tasks through `client`, and saves progress in `folder` if there is one."""

    def __init__(
        self, client: Client, folder: Folder | None = None, wait: float = WAIT_SECONDS
    ) -> None:
        self._client, self._folder, self._wait = client, folder, wait
        self._seats: list[str] = []

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], name: str = "learning"
    ) -> list[Result]:
        key = f"{name.replace(' ', '_')}-{uuid.uuid4().hex}"
        futures = [
            self._submit(partial(function, item), key=(key, place))
            for place, item in enumerate(items)
        ]
        try:
            with progress_bar(name, len(futures), "task") as bar:
                results = []
                for future in futures:  # In order, so that the error raised is always the first.
                    results += gather(self._client, [future], self._wait)
                    bar.update()
                return results
        finally:
            for future in futures:
                future.release()

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        seats = self._seat_workers()
        shares: dict[int, list[int]] = {}
        for part in parts:
            shares.setdefault(part % len(seats), []).append(part)
        name = f"round-{uuid.uuid4().hex}"
        # Loosely pinned: if the worker dies, Dask gives its task to another.
        futures = [
            self._submit(
                partial(function, share),
                key=(name, seat),
                workers=[seats[seat]],
                allow_other_workers=True,
            )
            for seat, share in shares.items()
        ]
        try:
            return gather(self._client, futures, self._wait, pinned_to=seats)
        except PinnedWorkersGone:
            # Unpinned, so that Dask counts the deaths if it is the task that kills its workers.
            return self.map(function, shares.values())
        finally:
            for future in futures:
                future.release()

    def everywhere(self, function: Callable[[], Result]) -> list[Result]:
        return list(ask_workers(self._client, function, "answer").values())

    @property
    def n_workers(self) -> int:
        return len(self._seat_workers())

    def save(self, name: str, state: bytes) -> None:
        if self._folder:
            self._folder.write(name, state)

    def load(self, name: str) -> bytes | None:
        return self._folder.read(name) if self._folder and self._folder.exists(name) else None

    def cache_bytes(self) -> int:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return cache_share(
            min(limits, default=psutil.virtual_memory().total // max(len(workers), 1))
        )

    def progress(self, description: str, total: int, unit: str) -> tqdm:
        return progress_bar(description, total, unit)

    def _submit(self, call: Callable[[], Any], **placement: Any) -> Future:
        """Send `call` as opaque bytes.

        Dask would unpack it on the worker's event loop, where a failed import ends the worker for
        good and leaves us waiting. Unpacked inside the task, that is an ordinary error.
        """
        return self._client.submit(_call_packed, cloudpickle.dumps(call), release(), **placement)

    def _seat_workers(self) -> list[str]:
        """List the living workers. A new one takes a dead one's place, so no other part moves."""
        while not (living := set(self._client.nthreads())):
            summon_worker(self._client, self._wait)
        newcomers = sorted(living - set(self._seats))
        seats = [
            seat if seat in living else newcomers.pop() if newcomers else "" for seat in self._seats
        ]
        self._seats = [seat for seat in seats if seat] + newcomers
        return self._seats


def _call_packed(packed: bytes, wanted: str) -> Any:
    if release() != wanted:  # A worker may join after the others were checked.
        raise RunError(f"a worker has bsse {release()}, but the driver has bsse {wanted}")
    return cloudpickle.loads(packed)()
