"""A table that has been read: runs of its stashed rows, and where each row came from."""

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
    """Each run that has rows from `start` to `stop`, with their bounds inside it."""
    for run in range(bisect_right(starts, start) - 1, len(starts) - 1):
        if starts[run] >= stop:
            return
        first = starts[run]
        yield run, max(start, first) - first, min(stop, starts[run + 1]) - first


@dataclass(frozen=True)
class Table:
    """Columns go by their keys. Pieces may differ in their columns, and in those's types."""

    name: str
    stash: BatchStore
    names: dict[str, str]  # the first spelling of each key
    pieces: list[str]
    piece_starts: list[int]  # and the end of the last
    files: list[str]
    file_starts: list[int]

    @property
    def n_rows(self) -> int:
        return self.piece_starts[-1]

    @staticmethod
    def stashed(piece: str, roles: bool) -> str:
        return f"{piece}.{'roles' if roles else 'features'}"

    def row_place(self, row: int) -> str:
        """For a message. Data rows count from 1 within their file."""
        file = bisect_right(self.file_starts, row) - 1
        return f"{self.files[file]}, data row {row - self.file_starts[file] + 1}"

    def place(self, row: int, key: str) -> str:
        return f"{self.row_place(row)}, column {self.names[key]!r}"

    def runs(self, start: int, stop: int, roles: bool) -> Iterator["Cells"]:
        for piece, first, last in overlaps(self.piece_starts, start, stop):
            batch = self.stash.get(self.stashed(self.pieces[piece], roles))
            yield Cells(
                self,
                batch.slice(first, last - first),
                self.piece_starts[piece] + first,
                last - first,
            )

    def role(
        self, key: str, decode: Callable[[pa.Array], pa.Array], start: int, stop: int
    ) -> pa.Array:
        """Some rows, at least one, of a column that is no feature."""
        return pa.concat_arrays(
            [cells.decoded(key, decode) for cells in self.runs(start, stop, True)]
        )


@dataclass(frozen=True)
class Cells:
    """A run of rows inside one piece."""

    table: Table
    batch: pa.RecordBatch
    start: int
    n_rows: int

    def decoded(self, key: str, decode: Callable[[pa.Array], Decoded]) -> Decoded:
        """A column that this piece's file lacks is empty."""
        place = self.batch.schema.get_field_index(key)
        column = self.batch.column(place) if place >= 0 else pa.nulls(self.n_rows)
        try:
            return decode(column)
        except BadCell as bad:
            problem = bad.problem.replace("{value}", reprlib.repr(column[bad.row].as_py()))
            raise InputError(f"{self.table.place(self.start + bad.row, key)}: {problem}") from None
