"""Whatever a user passes as data, listed once and opened as a table or as a matrix."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.io.listing import Listing
from bsse.io.locations import is_location
from bsse.io.matrix import Matrix
from bsse.io.splits import TABLE_FORMATS, Splits
from bsse.schema.columns.values import plain


@dataclass(frozen=True, eq=False)
class Input:
    """`name` stands for rows in memory in messages. With `flat_is_row`, 1-D is a single row."""

    data: Any
    name: str = "the data"
    flat_is_row: bool = False

    @classmethod
    def given(cls, data: Any, name: str, flat_is_row: bool = False) -> "Input | None":
        return None if data is None else cls(data, name, flat_is_row)

    @cached_property
    def listing(self) -> Listing | None:
        if isinstance(self.data, Listing):
            return self.data
        return Listing.of(self.data) if is_location(self.data) else None

    @cached_property
    def rows(self) -> Splits | Matrix:
        if listing := self.listing:
            if listing.files[0].format in TABLE_FORMATS:
                return Splits.of_files(listing)
            return Matrix.of_files(listing, self.flat_is_row)
        data = self.data
        if self.flat_is_row and (record := _record(data)) is not None:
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
        """A digest that changes when the input does. Files are judged without reading them."""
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
        elif isinstance(rows := self.rows, Splits):
            rows.first  # noqa: B018  Refuses two columns of one name.
            (frame,) = rows.fragments
            for batch in frame.read(frame.header.names, Counter()):
                batch = pa.record_batch(
                    [plain(column) for column in batch.columns], batch.schema.names
                )
                yield str(batch.schema).encode() + batch.serialize().to_pybytes()
        else:
            yield repr((rows.n_rows, rows.width, rows.slabs[0].held.dtype)).encode()
            for block in rows.blocks():
                parts = (
                    (block.indptr, block.indices, block.data)
                    if hasattr(block, "indptr")
                    else [block]
                )
                for part in parts:
                    yield repr(part.tolist()).encode() if part.dtype == object else part.tobytes()


def is_frame(data: Any) -> bool:
    return isinstance(data, dict) or hasattr(data, "column_names") or hasattr(data, "columns")


def _record(data: Any) -> dict[Any, Any] | None:
    """One row given by column name: a dict of single values, or a row of a pandas frame."""
    if hasattr(data, "iloc") and data.ndim == 1 and data.index.inferred_type == "string":
        return dict(data.items())
    if isinstance(data, dict) and any(np.ndim(value) == 0 for value in data.values()):
        return data
    return None
