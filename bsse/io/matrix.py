"""An input without named columns: the rows of one or more arrays, dense or sparse."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain, pairwise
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
from bsse.schema.columns.missing import among
from bsse.schema.columns.values import too_large
from bsse.schema.definition import Dtype

# The values that are read at a time: 32 MB as float64.
_BLOCK_VALUES = 2**22
# A block grows to this size to cover whole chunks of the input, so that each is decoded once.
_MAX_BLOCK_VALUES = 2**25
# A Zarr array is copied first if one of our chunks would take more reads of it than this,
_MAX_READS_PER_CHUNK = 512
# or if its chunks have over this many times the rows of ours, and so would be decoded as often.
_MAX_CHUNK_RATIO = 4


@dataclass(frozen=True)
class MatrixPart:
    """Consecutive rows of a matrix: a file, a batch in the matrix's store, or an array."""

    kind: Literal["zarr", "npy", "batch", "array"]
    n_rows: int
    location: str = ""  # the file, or the name of the batch
    chunks: tuple[int, int] = (1, 1)
    array: Any = None  # anything that can be sliced by rows; only this process can read it


@dataclass(frozen=True)
class Matrix:
    """Rows that are read where they lie, or from a copy in `store` that `shared` has made."""

    name: str
    width: int
    dtype: Dtype
    parts: list[MatrixPart]
    warnings: list[str] = field(default_factory=list)
    non_numeric_dtype: str = ""  # set if the values may be ids, but cannot be features
    store: BatchStore = field(default_factory=BatchStore)

    @classmethod
    def of_files(cls, listing: Listing, flat_is_row: bool = False) -> "Matrix":
        arrays: list[Any] = []
        parts: list[MatrixPart] = []
        warnings: list[str] = []
        for file in listing.files:
            is_npy = file.zarr_keys is None
            array: Any = NpyFile(file.location) if is_npy else open_zarr(file.location)
            shaped = _two_dimensional(array, listing.name, flat_is_row)
            arrays.append(shaped)
            if shaped is not array or (is_npy and is_url(file.location)):
                parts.append(MatrixPart("array", shaped.shape[0], array=shaped))
            elif file.zarr_keys is None:
                parts.append(MatrixPart("npy", array.shape[0], file.location))
            else:
                parts.append(MatrixPart("zarr", array.shape[0], file.location, array.chunks))
                warnings += absent_chunks(file.location, array, file.zarr_keys)
        return cls._checked(listing.name, arrays, parts, warnings)

    @classmethod
    def of_array(cls, name: str, data: Any, flat_is_row: bool = False) -> "Matrix":
        array = _two_dimensional(_sliceable(data, name), name, flat_is_row)
        # Dask computes a chunk whole, so it should be asked for only once.
        chunks = getattr(array, "chunksize", (1, 1))
        part = MatrixPart("array", array.shape[0], chunks=chunks, array=array)
        return cls._checked(name, [array], [part], [])

    @classmethod
    def _checked(
        cls, name: str, arrays: list[Any], parts: list[MatrixPart], warnings: list[str]
    ) -> "Matrix":
        widths = sorted({array.shape[1] for array in arrays})
        if len(widths) > 1:
            raise InputError(f"{name} mixes arrays of {widths[0]} and {widths[-1]} features")
        stored = np.result_type(*(array.dtype for array in arrays))
        dtype: Dtype = "float32" if np.can_cast(stored, np.float32) else "float64"
        non_numeric_dtype = "" if stored.kind in "biufO" else str(stored)
        return cls(name, widths[0], dtype, parts, warnings, non_numeric_dtype)

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts)

    def floats(
        self, start: int, stop: int, dtype: Dtype, missing: Sequence[str] = ()
    ) -> np.ndarray:
        """Read one or more rows as a dense array in C order. Too large a value is an error."""
        starts = [0, *accumulate(part.n_rows for part in self.parts)]
        blocks = [
            self._read(self.parts[number], first, last)
            for number, first, last in overlaps(starts, start, stop)
        ]
        dense = [block.toarray() if hasattr(block, "toarray") else block for block in blocks]
        rows = self._as_real(dense[0] if len(dense) == 1 else np.concatenate(dense))
        if missing:
            rows = rows if rows.dtype.kind == "f" else rows.astype(np.float64)
            rows = np.where(among(rows, missing), np.nan, rows)
        if (huge := too_large(rows, dtype)) is not None:
            row, column = np.argwhere(huge)[0]
            raise InputError(
                f"{self.name}, row {start + row}, column {column} (counting from 0): "
                f"{rows[row, column]} is infinite or too large; use NaN for a missing value"
            )
        return np.ascontiguousarray(rows, dtype)

    def blocks(self) -> Iterator[Any]:
        """Yield all rows as they are stored, dense or sparse, a few million values at a time."""
        return (self._read(part, *span) for part in self.parts for span in self._spans(part))

    def shared(self, store: BatchStore, workers: Runner | None, chunk_rows: int) -> "Matrix":
        """Return the same rows in a form that workers can read `chunk_rows` at a time.

        Parts that they cannot read well in place are copied into `store`. `workers` is None if
        the workers cannot see the files, and then this process does the copying.
        """
        parts: list[MatrixPart] = []
        copier = replace(self, parts=[], store=store)
        for number, part in enumerate(self.parts):
            readers = None if part.kind == "array" else workers
            if readers and self._reads_well(part, chunk_rows):
                parts.append(part)
                continue
            copy = partial(copier._copy, part, number, chunk_rows)
            copies = (readers or LocalRunner()).map(copy, self._spans(part), "read")
            parts += chain.from_iterable(copies)
        return replace(self, parts=parts, store=store)

    def _spans(self, part: MatrixPart) -> Iterator[tuple[int, int]]:
        """Divide a part's rows into blocks, each as a start and a stop."""
        width = max(self.width, 1)
        rows, columns = part.chunks
        affordable = max(rows * columns, _MAX_BLOCK_VALUES) // width
        step = max(_BLOCK_VALUES // width, min(rows, affordable), 1)
        return pairwise([*range(0, part.n_rows, step), part.n_rows])

    def _reads_well(self, part: MatrixPart, chunk_rows: int) -> bool:
        """Tell whether `chunk_rows` rows can be read without much waste or very many requests."""
        if part.kind != "zarr":
            return True
        rows, columns = part.chunks
        reads = math.ceil(min(chunk_rows, part.n_rows) / rows) * math.ceil(self.width / columns)
        is_short = min(rows, part.n_rows) <= _MAX_CHUNK_RATIO * chunk_rows
        return is_short and reads <= _MAX_READS_PER_CHUNK

    def _copy(
        self, part: MatrixPart, number: int, chunk_rows: int, span: tuple[int, int]
    ) -> list[MatrixPart]:
        block = self._as_real(self._read(part, *span))
        copies = []
        for start in range(0, block.shape[0], chunk_rows):
            rows = block[start : start + chunk_rows]
            if hasattr(rows, "indptr"):  # Sparse rows stay sparse until a task needs them.
                lists = {
                    "columns": pa.ListArray.from_arrays(rows.indptr, rows.indices),
                    "values": pa.ListArray.from_arrays(rows.indptr, rows.data),
                }
            else:
                lists = {"values": pa.FixedSizeListArray.from_arrays(rows.ravel(), self.width)}
            name = f"{number}-{span[0] + start}"
            self.store.put(name, pa.record_batch(lists))
            copies.append(MatrixPart("batch", rows.shape[0], name))
        return copies

    def _read(self, part: MatrixPart, start: int, stop: int) -> Any:
        if part.kind == "zarr":
            return read_zarr(part.location, start, stop)
        if part.kind != "batch":
            rows = (NpyFile(part.location) if part.kind == "npy" else part.array)[start:stop]
            return rows if hasattr(rows, "indptr") else np.asarray(rows)
        batch = self.store.get(part.location)[start:stop]
        values = batch["values"].flatten().to_numpy()
        if batch.num_columns == 1:
            return values.reshape(-1, self.width)
        from scipy.sparse import csr_array

        offsets = batch["values"].offsets.to_numpy()
        columns = batch["columns"].flatten().to_numpy()
        return csr_array((values, columns, offsets - offsets[0]), shape=(len(batch), self.width))

    def _as_real(self, block: Any) -> Any:
        try:
            return block.astype(self.dtype, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} must hold real numbers: {error}") from None


def _sliceable(data: Any, name: str) -> Any:
    """Return `data` as something with a known shape that can be sliced by rows."""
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


def _two_dimensional(array: Any, name: str, flat_is_row: bool) -> Any:
    if flat_is_row and len(array.shape) == 1:
        return np.asarray(array[:]).reshape(min(1, array.shape[0]), array.shape[0])
    if len(array.shape) != 2:
        raise InputError(f"{name} has shape {array.shape}; it must be (rows, features)")
    return array
