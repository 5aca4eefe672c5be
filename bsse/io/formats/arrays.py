"""Two-dimensional arrays in files: .npy files and Zarr stores."""

import math
import os
import tempfile
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from bsse.errors import InputError
from bsse.io.locations import filesystem, is_url, reading, shown

if TYPE_CHECKING:
    import zarr


def open_zarr(location: str) -> "zarr.Array":
    """Open the array at `location` for reading. A group stands for its only 2-D array."""
    import zarr

    # A group's consolidated metadata may be stale, but a web server has no other listing.
    consolidated = None if location.startswith("http") else False
    with reading(location, ValueError):
        node = zarr.open(_store(location), mode="r", use_consolidated=consolidated)
        if isinstance(node, zarr.Array):
            return node
        members = dict(
            node.members(max_depth=None, use_consolidated_for_children=consolidated is None)
        )
    arrays = {
        name: node
        for name, node in members.items()
        if isinstance(node, zarr.Array) and node.ndim == 2
    }
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if not arrays:
        raise InputError(f"The Zarr group {shown(location)} holds no 2-D array")
    raise InputError(
        f"The Zarr group {shown(location)} holds several 2-D arrays ({', '.join(sorted(arrays))}); "
        f"name one, as in {shown(location).rstrip('/')}/{min(arrays)}"
    )


def _store(location: str) -> "str | zarr.storage.FsspecStore":
    import zarr.storage

    if not is_url(location):
        return location
    fs, path = filesystem(location)
    return zarr.storage.FsspecStore.from_mapper(fs.get_mapper(path), read_only=True)


def read_zarr(location: str, start: int, stop: int) -> np.ndarray:
    """Read a range of rows. If that fails, the error names the chunk that is damaged."""
    array = open_zarr(location)
    try:
        with reading(location, Exception):  # Each codec has errors of its own.
            return np.asarray(array[start:stop])
    except InputError as error:
        sizes = array.shards or array.chunks
        for position in _chunk_positions(array, start, stop):
            try:
                array[
                    tuple(slice(n * s, (n + 1) * s) for n, s in zip(position, sizes, strict=True))
                ]
            except Exception:
                chunk = f"its chunk {_chunk_key(array, position)} is truncated or damaged"
                raise InputError(f"Cannot read {shown(location)}: {chunk}") from None
        raise error from None


def absent_chunks(location: str, array: "zarr.Array", keys: frozenset[str]) -> list[str]:
    """Return a warning if some chunks have no file. `keys` are the files of the store."""
    if location.startswith("http") or array.ndim != 2:
        return []
    n_rows = array.shape[0]
    chunk_rows = (array.shards or array.chunks)[0]
    absent = [
        position
        for position in _chunk_positions(array, 0, n_rows)
        if _chunk_key(array, position) not in keys
    ]
    first_rows = {position[0] * chunk_rows for position in absent}
    n_affected = sum(min(chunk_rows, n_rows - first) for first in first_rows)
    note = (
        f"{shown(location)} lacks {len(absent):,} chunk(s), so {n_affected:,} row(s) hold its "
        f"fill value, {array.fill_value}. Zarr leaves out a chunk of that value alone, but a "
        "failed write looks the same"
    )
    return [note] if absent else []


def _chunk_positions(array: "zarr.Array", start: int, stop: int) -> "product[tuple[int, ...]]":
    """Give the grid position of each chunk file that holds some of these rows."""
    rows, *others = array.shards or array.chunks
    across = (range(math.ceil(n / size)) for n, size in zip(array.shape[1:], others, strict=True))
    return product(range(start // rows, math.ceil(stop / rows)), *across)


def _chunk_key(array: "zarr.Array", position: tuple[int, ...]) -> str:
    return f"{array.path}/{array.metadata.encode_chunk_key(position)}".lstrip("/")


@dataclass
class NpyFile:
    """A .npy file that can be sliced by rows. One at a URL is downloaded first.

    The file is mapped afresh for each slice, so that the pages already read leave the memory.
    """

    location: str

    def __post_init__(self) -> None:
        self._path = self.location
        with reading(self.location, ValueError, EOFError):
            if is_url(self.location):
                self._folder = tempfile.TemporaryDirectory(prefix="bsse-")
                self._path = os.path.join(self._folder.name, "rows.npy")
                fs, path = filesystem(self.location)
                fs.get_file(path, self._path)
            mapped = np.lib.format.open_memmap(self._path, mode="r")
        self.shape, self.dtype = mapped.shape, mapped.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.array(np.lib.format.open_memmap(self._path, mode="r")[rows])
