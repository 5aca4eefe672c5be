"""The rows of one or more arrays, read where they are or from a copy in the stash."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.runner import LocalRunner, Runner
from bsse.io.batch_store import BatchStore
from bsse.io.formats.arrays import NpyFile, absent_chunks, open_zarr, read_zarr
from bsse.io.listing import Listing
from bsse.io.locations import is_url
from bsse.io.table import overlaps
from bsse.schema.columns.values import too_large
from bsse.schema.definition import Dtype

_BLOCK_VALUES = 2**22
_MOST_BLOCK_VALUES = 2**25  # when a chunk of the input is larger
_MOST_READS_PER_CHUNK = 512


@dataclass(frozen=True)
class Slab:
    """One array's rows."""

    kind: Literal["zarr", "npy", "stashed", "held"]
    n_rows: int
    location: str = ""
    chunks: tuple[int, int] = (1, 1)
    held: Any = None  # anything that can be sliced by rows, in this process alone


@dataclass(frozen=True)
class Matrix:
    name: str
    width: int
    dtype: Dtype
    slabs: list[Slab]
    warnings: list[str] = field(default_factory=list)
    unreal: str = ""  # the dtype, if it can hold ids but no features
    stash: BatchStore = field(default_factory=BatchStore)

    @classmethod
    def of_files(cls, listing: Listing, flat_is_row: bool = False) -> "Matrix":
        arrays, slabs, warnings = list[Any](), list[Slab](), list[str]()
        for file in listing.files:
            array: Any = NpyFile(file.location) if file.keys is None else open_zarr(file.location)
            arrays.append(shaped := _shaped(array, listing.name, flat_is_row))
            if shaped is not array or (file.keys is None and is_url(file.location)):
                slabs.append(Slab("held", shaped.shape[0], held=shaped))
            elif file.keys is None:
                slabs.append(Slab("npy", array.shape[0], file.location))
            else:
                slabs.append(Slab("zarr", array.shape[0], file.location, array.chunks))
                warnings += absent_chunks(file.location, array, file.keys)
        return cls._checked(listing.name, arrays, slabs, warnings)

    @classmethod
    def of_array(cls, name: str, data: Any, flat_is_row: bool = False) -> "Matrix":
        array = _shaped(_sliceable(data, name), name, flat_is_row)
        # Dask computes a chunk whole, so it should be asked for only once.
        chunks = getattr(array, "chunksize", (1, 1))
        return cls._checked(name, [array], [Slab("held", array.shape[0], "", chunks, array)], [])

    @classmethod
    def _checked(
        cls, name: str, arrays: list[Any], slabs: list[Slab], notes: list[str]
    ) -> "Matrix":
        widths = sorted({array.shape[1] for array in arrays})
        if len(widths) > 1:
            raise InputError(f"{name} mixes arrays of {widths[0]} and {widths[-1]} features")
        stored = np.result_type(*(array.dtype for array in arrays))
        dtype: Dtype = "float32" if np.can_cast(stored, np.float32) else "float64"
        return cls(
            name, widths[0], dtype, slabs, notes, "" if stored.kind in "biufO" else str(stored)
        )

    @property
    def n_rows(self) -> int:
        return sum(slab.n_rows for slab in self.slabs)

    def floats(self, start: int, stop: int, dtype: Dtype) -> np.ndarray:
        """Some rows, at least one, dense and C-ordered. Too large a value is an error."""
        starts = [0, *accumulate(slab.n_rows for slab in self.slabs)]
        runs = [self._read(self.slabs[n], *own) for n, *own in overlaps(starts, start, stop)]
        dense = [run.toarray() if hasattr(run, "toarray") else run for run in runs]
        block = self._real(dense[0] if len(dense) == 1 else np.concatenate(dense))
        if (huge := too_large(block, dtype)) is not None:
            row, column = np.argwhere(huge)[0]
            raise InputError(
                f"{self.name}, row {start + row}, column {column} (counting from 0): "
                f"{block[row, column]} is infinite or too large; use NaN for a missing value"
            )
        return np.ascontiguousarray(block, dtype)

    def blocks(self) -> Iterator[Any]:
        """The rows as they are stored, dense or sparse, a few million values at a time."""
        return (self._read(slab, *span) for slab in self.slabs for span in self._spans(slab))

    def shared(self, stash: BatchStore, workers: Runner | None, chunk_rows: int) -> "Matrix":
        """The same rows for workers to read, `chunk_rows` at a time. None cannot see the files."""
        slabs = []
        for number, slab in enumerate(self.slabs):
            if workers and slab.kind != "held" and self._reads_well(slab, chunk_rows):
                slabs.append(slab)
                continue
            runner = workers if workers and slab.kind != "held" else LocalRunner()
            copy = partial(replace(self, slabs=[], stash=stash)._copy, slab, number, chunk_rows)
            slabs += [own for found in runner.map(copy, self._spans(slab), "read") for own in found]
        return replace(self, slabs=slabs, stash=stash)

    def _spans(self, slab: Slab) -> Iterator[tuple[int, int]]:
        width, (rows, columns) = max(self.width, 1), slab.chunks
        affordable = max(rows * columns, _MOST_BLOCK_VALUES) // width
        step = max(_BLOCK_VALUES // width, min(rows, affordable), 1)
        return pairwise([*range(0, slab.n_rows, step), slab.n_rows])

    def _reads_well(self, slab: Slab, chunk_rows: int) -> bool:
        """Whether one of our chunks costs neither decoding far more rows nor a flood of reads."""
        if slab.kind != "zarr":
            return True
        rows, columns = slab.chunks
        reads = math.ceil(min(chunk_rows, slab.n_rows) / rows) * math.ceil(self.width / columns)
        return min(rows, slab.n_rows) <= 4 * chunk_rows and reads <= _MOST_READS_PER_CHUNK

    def _copy(self, slab: Slab, number: int, chunk_rows: int, span: tuple[int, int]) -> list[Slab]:
        block, slabs = self._real(self._read(slab, *span)), []
        for start in range(0, block.shape[0], chunk_rows):
            name, run = f"{number}-{span[0] + start}", block[start : start + chunk_rows]
            if hasattr(run, "indptr"):  # Sparse rows stay sparse until a task needs them.
                parts = {"columns": run.indices, "values": run.data}
                lists = {k: pa.ListArray.from_arrays(run.indptr, v) for k, v in parts.items()}
            else:
                lists = {"values": pa.FixedSizeListArray.from_arrays(run.ravel(), self.width)}
            self.stash.put(name, pa.record_batch(lists))
            slabs.append(Slab("stashed", run.shape[0], name))
        return slabs

    def _read(self, slab: Slab, start: int, stop: int) -> Any:
        if slab.kind == "zarr":
            return read_zarr(slab.location, start, stop)
        if slab.kind != "stashed":
            run = (NpyFile(slab.location) if slab.kind == "npy" else slab.held)[start:stop]
            return run if hasattr(run, "indptr") else np.asarray(run)
        batch = self.stash.get(slab.location)[start:stop]
        values = batch["values"].flatten().to_numpy()
        if batch.num_columns == 1:
            return values.reshape(-1, self.width)
        from scipy.sparse import csr_array

        offsets = batch["values"].offsets.to_numpy()
        parts = values, batch["columns"].flatten().to_numpy(), offsets - offsets[0]
        return csr_array(parts, shape=(len(batch), self.width))

    def _real(self, block: Any) -> Any:
        try:
            return block.astype(self.dtype, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} must hold real numbers: {error}") from None


def _sliceable(data: Any, name: str) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if hasattr(data, "compute_chunk_sizes") and any(map(math.isnan, data.shape)):
        return data.copy().compute_chunk_sizes()
    if hasattr(data, "chunks"):
        return data
    try:
        return np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length") from None


def _shaped(array: Any, name: str, flat_is_row: bool) -> Any:
    if flat_is_row and len(array.shape) == 1:
        return np.asarray(array[:]).reshape(min(1, array.shape[0]), array.shape[0])
    if len(array.shape) != 2:
        raise InputError(f"{name} has shape {array.shape}; it must be (rows, features)")
    return array
