"""Whatever a user passes as data, listed once and opened as a table or as a matrix."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.io.formats.fragments import SPLIT_BYTES
from bsse.io.listing import Listing
from bsse.io.locations import is_location
from bsse.io.matrix import Matrix
from bsse.io.splits import TABLE_FORMATS, Splits
from bsse.schema.columns.values import plain


@dataclass(frozen=True, eq=False)
class Input:
    """One input of a command: locations of files, a `Listing` of them, or rows in memory."""

    data: Any
    name: str = "the data"  # what messages call rows in memory
    flat_is_row: bool = False  # whether a 1-D array or a dict of single values is one row
    split_bytes: int = SPLIT_BYTES
    are_sources: bool = False  # whether the files are separate tables, which may differ in format

    @classmethod
    def optional(cls, data: Any, name: str, flat_is_row: bool = False) -> "Input | None":
        """Wrap an optional input, which stays None if the user gave none."""
        return None if data is None else cls(data, name, flat_is_row)

    @cached_property
    def listing(self) -> Listing | None:
        """The input's files, or None for rows in memory."""
        if isinstance(self.data, Listing):
            return self.data
        return Listing.of(self.data, self.are_sources) if is_location(self.data) else None

    @cached_property
    def rows(self) -> Splits | Matrix:
        """The input as a table with named columns, or as a matrix. No row is parsed yet."""
        if listing := self.listing:
            if listing.files[0].format in (*TABLE_FORMATS, "database"):
                return Splits.of_files(listing, self.split_bytes)
            return Matrix.of_files(listing, self.flat_is_row)
        data = self.data
        if self.flat_is_row and (record := _single_record(data)) is not None:
            data = [record]
        if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
            columns = dict.fromkeys(column for row in data for column in row)
            data = {str(column): [row.get(column) for row in data] for column in columns}
        if is_frame(data):
            return Splits.of_frame(self.name, data)
        return Matrix.of_array(self.name, data, self.flat_is_row)

    @property
    def warnings(self) -> list[str]:
        return self.listing.warnings if self.listing else []

    @property
    def sources(self) -> dict[str, str]:
        return self.listing.sources if self.listing else {}

    def fingerprint(self) -> str:
        """Return a digest that changes when the input does. Files are not read for it."""
        if self.listing:
            return self.listing.fingerprint
        digest = hashlib.sha256()
        for piece in self._content():
            digest.update(piece)
        return digest.hexdigest()

    def _content(self) -> Iterator[bytes]:
        if hasattr(self.data, "dask"):
            from dask.base import tokenize

            yield tokenize(self.data).encode()
        elif isinstance(self.rows, Splits):
            yield from _frame_content(self.rows)
        else:
            yield from _matrix_content(self.rows)


def is_frame(data: Any) -> bool:
    """Tell whether `data` is a table in memory, with named columns."""
    has_columns = hasattr(data, "column_names") or hasattr(data, "columns")
    return has_columns or isinstance(data, dict | pa.RecordBatchReader)


def _single_record(data: Any) -> dict[Any, Any] | None:
    """Return `data` as a dict if it is one row: a dict of single values, or a row of pandas."""
    if hasattr(data, "iloc") and data.ndim == 1 and data.index.inferred_type == "string":
        return dict(data.items())
    if isinstance(data, dict) and any(map(_is_single_value, data.values())):
        return data
    return None


def _is_single_value(value: Any) -> bool:
    return not isinstance(value, list | tuple) and np.ndim(value) == 0


def _frame_content(splits: Splits) -> Iterator[bytes]:
    (frame,) = splits.fragments
    names = list(splits.first.stored.values())
    for batch in frame.read(names, Counter()):
        decoded = pa.record_batch([plain(column) for column in batch.columns], names)
        yield str(decoded.schema).encode() + decoded.serialize().to_pybytes()


def _matrix_content(matrix: Matrix) -> Iterator[bytes]:
    yield repr((matrix.n_rows, matrix.width, matrix.parts[0].array.dtype)).encode()
    for block in matrix.blocks():
        is_sparse = hasattr(block, "indptr")
        for array in (block.indptr, block.indices, block.data) if is_sparse else (block,):
            yield repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
