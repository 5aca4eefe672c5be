"""A table that has been parsed: its stored batches, and the file that each row came from."""

import reprlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from bsse.errors import InputError
from bsse.io.batch_store import BatchStore
from bsse.schema.columns.values import BadCell

Decoded = TypeVar("Decoded")


def overlaps(starts: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Find the rows from `start` to `stop` among consecutive parts.

    `starts` holds the first row of each part, and then the end of the last. Each result is the
    number of a part, with the start and the stop of the wanted rows inside that part.
    """
    for part in range(bisect_right(starts, start) - 1, len(starts) - 1):
        first = starts[part]
        if first >= stop:
            return
        yield part, max(start, first) - first, min(stop, starts[part + 1]) - first


@dataclass(frozen=True)
class ParsedTable:
    """Parsed rows, whose columns go by their keys. Batches may differ in columns and in types.

    Each batch is stored in two parts. One has the features, and the other has the columns with a
    *role*, such as the id or the label, which are often read alone.
    """

    name: str
    store: BatchStore
    names: dict[str, str]  # the first spelling of each key
    batches: list[str]
    batch_starts: list[int]  # the first row of each batch, and then the number of rows
    files: list[str]
    file_starts: list[int]  # the first row of each file

    @property
    def n_rows(self) -> int:
        return self.batch_starts[-1]

    @staticmethod
    def stored_name(batch: str, roles: bool) -> str:
        return f"{batch}.{'roles' if roles else 'features'}"

    def row_place(self, row: int) -> str:
        """Name a row for a message. Data rows count from 1 within their file."""
        file = bisect_right(self.file_starts, row) - 1
        return f"{self.files[file]}, data row {row - self.file_starts[file] + 1}"

    def place(self, row: int, key: str) -> str:
        """Name a cell for a message."""
        return f"{self.row_place(row)}, column {self.names[key]!r}"

    def slices(self, start: int, stop: int, roles: bool) -> Iterator["BatchSlice"]:
        """Yield a range of rows batch by batch, with either the role columns or the features."""
        for number, first, last in overlaps(self.batch_starts, start, stop):
            batch = self.store.get_again(self.stored_name(self.batches[number], roles))
            n_rows = last - first
            table_row = self.batch_starts[number] + first
            yield BatchSlice(self, batch.slice(first, n_rows), table_row, n_rows)

    def role(
        self, key: str, decode: Callable[[pa.Array], pa.Array], start: int, stop: int
    ) -> pa.Array:
        """Read one or more rows of a role column through `decode`."""
        slices = self.slices(start, stop, roles=True)
        return pa.concat_arrays([rows.decoded(key, decode) for rows in slices])


@dataclass(frozen=True)
class BatchSlice:
    """Consecutive rows of one batch, of which the first is row `start` of the table."""

    table: ParsedTable
    batch: pa.RecordBatch
    start: int
    n_rows: int

    def decoded(self, key: str, decode: Callable[[pa.Array], Decoded]) -> Decoded:
        """Apply `decode` to a column, and name the file, row and column of any cell it refuses.

        A column that this batch's file lacks is all null.
        """
        position = self.batch.schema.get_field_index(key)
        column = self.batch.column(position) if position >= 0 else pa.nulls(self.n_rows)
        try:
            return decode(column)
        except BadCell as bad:
            problem = bad.problem.replace("{value}", reprlib.repr(column[bad.row].as_py()))
            raise InputError(f"{self.table.place(self.start + bad.row, key)}: {problem}") from None
