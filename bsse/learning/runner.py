"""Where learning's tasks run and where it saves its progress."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")


class Runner(Protocol):
    """Results never depend on the runner, nor on how many workers it has."""

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """`function(item)` for each item, side by side."""

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        """`function(its parts)` once on each worker. A part stays with its worker between calls."""

    def save(self, name: str, state: bytes) -> None:
        """Keep `state` for a run that resumes this one."""

    def load(self, name: str) -> bytes | None: ...


class LocalRunner:
    """Runs everything in the calling process, and saves nothing."""

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return [function(item) for item in items]

    def spread(self, function: Callable[[list[int]], Result], parts: Sequence[int]) -> list[Result]:
        return [function(list(parts))]

    def save(self, name: str, state: bytes) -> None:
        pass

    def load(self, name: str) -> bytes | None:
        return None
