"""Reading a sequence of parts, the next few while the present one is used."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Part = TypeVar("Part")

_AHEAD = 4  # So many parts are held. Storage, checksums and Parquet all release the GIL.


def read_ahead(read: Callable[[Key], Part], keys: Sequence[Key]) -> Iterator[Part]:
    """As `map`. A pool's own `map` would hold every part that its caller has not yet taken."""
    if len(keys) <= 1:
        yield from map(read, keys)
        return
    with ThreadPoolExecutor(_AHEAD) as pool:
        reading = deque(pool.submit(read, key) for key in keys[:_AHEAD])
        for key in keys[_AHEAD:]:
            part = reading.popleft().result()
            reading.append(pool.submit(read, key))
            yield part
        while reading:
            yield reading.popleft().result()
