"""Two-dimensional arrays: NumPy, Dask, .npy files and Zarr stores."""

import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bsse.data.locations import filesystem, is_url, reading, shown, storage_options
from bsse.data.schema import Dtype
from bsse.errors import InputError

if TYPE_CHECKING:
    import zarr

_BLOCK_VALUES = 4_000_000


def open_zarr(location: str) -> "zarr.Array":
    """The array at `location`, read-only. In a group, that is its only 2-D array."""
    import zarr

    with reading(location, ValueError):
        node = zarr.open(location, mode="r", storage_options=storage_options(location) or None)
        if isinstance(node, zarr.Array):
            return node
        members = dict(node.members(max_depth=None))
    arrays = {k: a for k, a in members.items() if isinstance(a, zarr.Array) and a.ndim == 2}
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if not arrays:
        raise InputError(f"The Zarr group {shown(location)} holds no 2-D array")
    raise InputError(
        f"The Zarr group {shown(location)} holds several 2-D arrays ({', '.join(sorted(arrays))}); "
        f"name one, as in {shown(location).rstrip('/')}/{min(arrays)}"
    )


def read_zarr_rows(location: str, start: int, stop: int) -> NDArray[np.floating]:
    """Rows start to stop as (n, width) floats of the dtype that a schema gives this array."""
    array = open_zarr(location)
    block = np.asarray(array[start:stop])
    return as_floats(block, float_dtype(block.dtype), shown(location), start)


def float_dtype(stored: np.dtype) -> Dtype:
    return "float32" if np.can_cast(stored, np.float32) else "float64"


def as_floats(block: NDArray[Any], dtype: Dtype, name: str, start: int) -> NDArray[np.floating]:
    """`block` in `dtype`, C-ordered. A value that is or becomes infinite is an error."""
    try:
        with np.errstate(over="ignore"):
            floats = np.ascontiguousarray(block, dtype=dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers: {error}") from None
    if np.isinf(floats).any():
        row, column = np.argwhere(np.isinf(floats))[0]
        raise InputError(
            f"{name}, row {start + row}, column {column} (counting from 0): "
            f"{block[row, column]} is infinite or too large; use NaN for a missing value"
        )
    return floats


class NpyFile:
    """A .npy file that is mapped afresh for each slice, so that read pages do not pile up."""

    def __init__(self, location: str) -> None:
        self._path = location
        with reading(location, ValueError, EOFError):
            if is_url(location):
                self._folder = tempfile.TemporaryDirectory(prefix="bsse-")
                self._path = os.path.join(self._folder.name, "rows.npy")
                fs, path = filesystem(location)
                fs.get_file(path, self._path)
            mapped = np.lib.format.open_memmap(self._path, mode="r")
        self.shape, self.dtype = mapped.shape, mapped.dtype

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return np.array(np.lib.format.open_memmap(self._path, mode="r")[rows])


class Matrix:
    """The rows of one or more arrays of equal width, in order."""

    def __init__(self, name: str, parts: list[Any], zarr_location: str | None = None) -> None:
        self.name, self.zarr_location = name, zarr_location
        self.warnings: list[str] = []
        self._parts = parts
        for part in parts:
            if len(part.shape) != 2:
                raise InputError(f"{name} has shape {part.shape}; it must be (rows, features)")
        widths = sorted({part.shape[1] for part in parts})
        if len(widths) > 1:
            raise InputError(f"{name} mixes arrays of {widths[0]} and {widths[-1]} features")
        self.width = widths[0]
        self.n_rows = sum(part.shape[0] for part in parts)
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def blocks(self) -> Iterator[NDArray[Any]]:
        """The rows as they are stored, a few million values at a time."""
        for part in self._parts:
            step = max(1, _BLOCK_VALUES // max(1, self.width))
            # Dask computes a chunk whole, so it should be asked for only once.
            step = max(step, getattr(part, "chunksize", (0,))[0])
            for start in range(0, part.shape[0], step):
                block = part[start : start + step]
                yield block.toarray() if hasattr(block, "toarray") else np.asarray(block)

    def floats(self, dtype: Dtype) -> Iterator[NDArray[np.floating]]:
        start = 0
        for block in self.blocks():
            yield as_floats(block, dtype, self.name, start)
            start += len(block)

    def require_real(self) -> None:
        if self.dtype.kind not in "biufO":
            raise InputError(f"{self.name} holds {self.dtype} values; features are real numbers")
