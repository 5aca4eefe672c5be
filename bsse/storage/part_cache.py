"""Keeping the parts of an index that were last used, within a limit of memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from threading import Lock
from typing import Generic, Protocol, TypeVar

from bsse.read_ahead import read_ahead


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Key = TypeVar("Key", bound=Hashable)
Part = TypeVar("Part", bound=Sized)


class PartCache(Generic[Key, Part]):
    """A least-recently-used cache. Threads can share it, though two may then read one part."""

    def __init__(self, read: Callable[[Key], Part], most_bytes: int) -> None:
        self._read, self._free_bytes = read, most_bytes
        self._parts: OrderedDict[Key, Part] = OrderedDict()
        self._lock = Lock()

    def __getitem__(self, key: Key) -> Part:
        with self._lock:
            if (part := self._parts.get(key)) is not None:
                self._parts.move_to_end(key)
                return part
        part = self._read(key)
        with self._lock:
            if self._parts.setdefault(key, part) is part:
                self._free_bytes -= part.nbytes
            while self._free_bytes < 0:
                self._free_bytes += self._parts.popitem(last=False)[1].nbytes
        return part

    def each(self, keys: Sequence[Key]) -> Iterator[Part]:
        """These parts in turn. Threads are started only if several must be read."""
        if sum(key not in self._parts for key in keys) > 1:
            return read_ahead(self.__getitem__, keys)
        return map(self.__getitem__, keys)
