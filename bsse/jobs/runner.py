"""Learning's tasks on a Dask cluster."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psutil
from distributed import Client
from tqdm import tqdm

from bsse.jobs.cluster import run_tasks, submit
from bsse.learning.runner import Result, cache_share
from bsse.progress import progress_bar
from bsse.storage.folder import Folder


class DaskRunner:
    """Runs tasks through `client`, and saves progress in `folder`."""

    def __init__(self, client: Client, folder: Folder) -> None:
        self._client, self._folder = client, folder
        self._seats: list[str] = []

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return run_tasks(self._client, function, items, "learning")

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        seats = self._seat_workers()
        shares: dict[int, list[int]] = {}
        for part in parts:
            shares.setdefault(part % len(seats), []).append(part)
        name = f"round-{uuid.uuid4().hex}"
        # Loosely pinned: if the worker dies, Dask gives its task to another.
        futures = [
            submit(
                self._client,
                partial(function, share),
                key=(name, seat),
                workers=[seats[seat]],
                allow_other_workers=True,
            )
            for seat, share in shares.items()
        ]
        try:
            return list(self._client.gather(futures))
        finally:
            for future in futures:
                future.release()

    def everywhere(self, function: Callable[[], None]) -> None:
        self._client.run(function, on_error="ignore")  # A dying worker needs no call.

    def save(self, name: str, state: bytes) -> None:
        self._folder.write(name, state)

    def load(self, name: str) -> bytes | None:
        return self._folder.read(name) if self._folder.exists(name) else None

    def cache_bytes(self) -> int:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return cache_share(
            min(limits, default=psutil.virtual_memory().total // max(len(workers), 1))
        )

    def progress(self, description: str, total: int, unit: str) -> tqdm:
        return progress_bar(description, total, unit)

    def _seat_workers(self) -> list[str]:
        """The living workers. A newcomer takes a dead one's seat, so others keep their parts."""
        while not (living := set(self._client.nthreads())):
            self._client.wait_for_workers(1)
        newcomers = sorted(living - set(self._seats))
        seats = [
            seat if seat in living else newcomers.pop() if newcomers else "" for seat in self._seats
        ]
        self._seats = [seat for seat in seats if seat] + newcomers
        return self._seats
