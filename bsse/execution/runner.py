"""The one way to run a task: in this process, or on a cluster through `DaskRunner`."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from bsse.errors import InputError

if TYPE_CHECKING:
    from tqdm import tqdm

Result = TypeVar("Result")
_THREADS = 4  # Enough to overlap waits for storage; more would only contend for the GIL.


def cache_share(memory_bytes: int) -> int:
    """Return the bytes of features that a process may cache. BSSE_CACHE_MB overrides them."""
    megabytes = os.environ.get("BSSE_CACHE_MB")
    if megabytes is None:
        return memory_bytes // 4  # The rest is for the task's own arrays.
    if not megabytes.isdecimal():
        raise InputError(f"BSSE_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
    return int(megabytes) * 10**6


class Runner(Protocol):
    """Runs tasks. Their results never depend on the runner, nor on how many workers it has."""

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], name: str = "learning"
    ) -> list[Result]:
        """Call `function` on each item, in parallel. A task may run twice."""

    def call(self, function: Callable[[], Result], name: str = "learning") -> Result:
        """Run one task, for work that must not happen on the driver."""
        return self.map(operator.call, [function], name)[0]

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        """Call `function` on each worker with its share of `parts`, the same share each time."""

    def everywhere(self, function: Callable[[], Result]) -> list[Result]:
        """Call a quick `function` in every worker's process."""

    def save(self, name: str, state: bytes) -> None:
        """Keep `state` for a run that resumes this one."""

    def load(self, name: str) -> bytes | None: ...

    def cache_bytes(self) -> int:
        """Return the bytes that each worker may keep between calls."""

    def progress(self, description: str, total: int, unit: str) -> "tqdm":
        """Make a progress bar, which shows only where a user is watching."""


class LocalRunner(Runner):
    """Runs everything in the calling process, and saves nothing."""

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], name: str = "learning"
    ) -> list[Result]:
        return [function(item) for item in items]

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        return [function(list(parts))]

    def everywhere(self, function: Callable[[], Result]) -> list[Result]:
        return [function()]

    def save(self, name: str, state: bytes) -> None:
        pass

    def load(self, name: str) -> bytes | None:
        return None

    def cache_bytes(self) -> int:
        import psutil  # A query uses this runner too, and needs neither this nor tqdm.

        return cache_share(psutil.virtual_memory().total)

    def progress(self, description: str, total: int, unit: str) -> "tqdm":
        from tqdm import tqdm

        return tqdm(total=total, disable=True)


class ThreadRunner(LocalRunner):
    """Runs a small job in threads, which helps as most work is in Arrow, kernels or storage."""

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], name: str = "learning"
    ) -> list[Result]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(function, items))
