"""Cells that have been read into memory, and the results of searching them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.kernels.blocks import Blocks
from bsse.kernels.hamming import Metric
from bsse.kernels.scan import NO_ROW
from bsse.kernels.vectors import LANES
from bsse.search.scan import Matches, list_rows, nearest, pack_blocks, within

_ARROW_TYPES = {np.dtype(np.int64): pa.int64(), np.dtype(np.float64): pa.float64()}
_ARRAY_TAKE = pc.get_function("array_take")


class Neighbours(NamedTuple):
    """A search's result: one entry for each query and neighbour, by query, distance and slot."""

    queries: np.ndarray  # the queries' numbers
    distances: np.ndarray
    slots: np.ndarray  # where the neighbours are stored
    ids: pa.Array

    def take(self, places: np.ndarray) -> "Neighbours":
        return Neighbours(
            self.queries[places], self.distances[places], self.slots[places], self.ids.take(places)
        )

    def first(self, k: int) -> "Neighbours":
        """Keep each query's `k` nearest."""
        return self.take(self.first_places(k))

    def first_places(self, k: int) -> np.ndarray:
        return np.flatnonzero(ranks(self.queries) <= k)

    @classmethod
    def none(cls) -> "Neighbours":
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), pa.nulls(0))

    @classmethod
    def joined(cls, parts: list["Neighbours"]) -> "Neighbours":
        """Put the parts end to end, without sorting them again."""
        queries, distances, slots, ids = zip(*parts, strict=True)
        return cls(
            np.concatenate(queries),
            np.concatenate(distances),
            np.concatenate(slots),
            pa.concat_arrays(ids),
        )


@dataclass(frozen=True)
class LoadedCells:
    """The rows of some cells, in the order of their slots, and their codes laid out for scanning.

    The row numbers in `blocks` are *places* among the slots and the ids. Where those count up by
    one, they are ranges, which take no memory.
    """

    slots: np.ndarray | range
    ids: pa.Array | range
    blocks: Blocks
    cell_starts: np.ndarray  # each cell's first block, and the end of the last cell

    @classmethod
    def of(
        cls, words: np.ndarray, cells: np.ndarray, slots: np.ndarray, ids: pa.Array, n_cells: int
    ) -> Self:
        counted_ids = _as_range(as_numbers(ids)) if ids.type == pa.int64() else None
        packed = pack_blocks(words, cells, n_cells)
        return cls(_as_range(slots) or slots, counted_ids or ids, *packed)

    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's code as uint64 (rows, words), and its cell."""
        every_position = np.arange(len(self.blocks.owners))
        rows, copies = list_rows(self.blocks, every_position)
        positions = np.empty(len(rows), np.int64)
        positions[rows] = every_position.repeat(copies)
        blocks, lanes = np.divmod(positions, LANES)
        codes = np.ascontiguousarray(self.blocks.lanes[blocks, :, lanes])
        return codes.view(np.uint64), self.cell_starts.searchsorted(blocks, "right") - 1

    @cached_property
    def words(self) -> np.ndarray:
        """Each row's code, for searches that need their results' codes too."""
        return self.codes()[0]

    def only(self, passing: np.ndarray, keep_cells: bool = False) -> "LoadedCells":
        """Keep the rows whose slots are true in `passing`.

        Without `keep_cells` they all go into one cell, whose fuller blocks are faster to scan.
        """
        kept = np.flatnonzero(passing[self.slots_at(np.arange(len(self.slots)))])
        words, cells = self.codes()
        return self.regrouped(
            kept, words[kept], cells[kept] * keep_cells, len(self.cell_starts) - 1
        )

    def regrouped(
        self, places: np.ndarray, words: np.ndarray, cells: np.ndarray, n_cells: int
    ) -> "LoadedCells":
        """Put the rows at some places, whose codes are `words`, into other cells."""
        return self.of(words, cells, self.slots_at(places), self.ids_at(places), n_cells)

    def neighbours(self, matches: Matches) -> Neighbours:
        """Give the matches of a scan of `blocks` their slots and ids."""
        queries, distances, places = matches
        return Neighbours(queries, distances, self.slots_at(places), self.ids_at(places))

    def slots_at(self, places: np.ndarray, padded: bool = False) -> np.ndarray:
        """If the places are `padded` with -1, so are the slots."""
        if not isinstance(self.slots, range):
            slots = self.slots[places]
        elif self.slots.start:
            slots = places + np.int64(self.slots.start)
        else:
            return places
        return np.where(places >= 0, slots, -1) if padded else slots

    def ids_at(self, places: np.ndarray) -> pa.Array:
        if isinstance(self.ids, range):
            return as_array(places + self.ids.start)
        if self._integer_ids is None:
            return take_unchecked(self.ids, places)
        return as_array(self._integer_ids[places])

    @cached_property
    def _integer_ids(self) -> np.ndarray | None:
        assert not isinstance(self.ids, range)
        return as_numbers(self.ids) if self.ids.type == pa.int64() else None


def _as_range(numbers: np.ndarray) -> range | None:
    if not len(numbers) or (np.diff(numbers) != 1).any() or numbers[-1] < numbers[0]:
        return None
    return range(int(numbers[0]), int(numbers[-1]) + 1)


def scan_pieces(
    pieces: Iterable[LoadedCells], metric: Metric, queries: np.ndarray, k: int
) -> Neighbours:
    """Find each query's exact `k` nearest rows, holding one piece at a time."""
    return _search_each(pieces, lambda blocks: as_matches(*nearest(blocks, metric, queries, k)), k)


def scan_pieces_within(
    pieces: Iterable[LoadedCells], metric: Metric, queries: np.ndarray, radius: float, limit: float
) -> Neighbours:
    """Find all rows within `radius` of each query. More than `limit` in all are an error."""

    def search(blocks: Blocks) -> Matches:
        nonlocal limit
        matches = within(blocks, metric, queries, radius, limit)
        limit -= len(matches[0])
        return matches

    return _search_each(pieces, search)


def _search_each(
    pieces: Iterable[LoadedCells], search: Callable[[Blocks], Matches], k: int | None = None
) -> Neighbours:
    """Merge the results of searching each piece. With `k`, only each query's nearest are kept."""
    merged = None
    for piece in pieces:
        neighbours = piece.neighbours(search(piece.blocks))
        if merged is None:
            merged = neighbours
            continue
        merged = Neighbours.joined([merged, neighbours])
        merged = merged.take(np.lexsort((merged.slots, merged.distances, merged.queries)))
        if k is not None:
            merged = merged.first(k)
    return Neighbours.none() if merged is None else merged


def as_matches(distances: np.ndarray, rows: np.ndarray) -> Matches:
    """Flatten a scan's (queries, k) result, leaving out its padding."""
    is_row = rows != NO_ROW
    return is_row.nonzero()[0], distances[is_row], rows[is_row]


def ranks(queries: np.ndarray) -> np.ndarray:
    """Count 1, 2, ... within each run of the ascending query numbers."""
    counts = np.bincount(queries)
    return np.arange(1, len(queries) + 1) - (counts.cumsum() - counts).repeat(counts)


# PyArrow's usual entry points inspect their arguments, which takes longer than a single query's
# ten results are worth. They also import pandas, if it is installed, which is a fifth of the
# time to a first answer. These skip both.


def take_unchecked(values: pa.Array, places: np.ndarray) -> pa.Array:
    """The same as `values.take(places)`, for int64 places."""
    return _ARRAY_TAKE.call([values, as_array(places)])


def as_array(numbers: np.ndarray) -> pa.Array:
    """The same as `pa.array(numbers)`, for int64 or float64 (n,)."""
    memory = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(_ARROW_TYPES[numbers.dtype], len(numbers), [None, memory], 0)


def as_numbers(array: pa.Array) -> np.ndarray:
    """The same as `array.to_numpy()`, for int64 with no nulls."""
    return np.frombuffer(array.buffers()[1] or b"", np.int64, len(array), 8 * array.offset)


def as_table(columns: dict[str, np.ndarray | pa.Array]) -> pa.Table:
    """The same as `pa.table(columns)`, for Arrow arrays and those that `as_array` takes."""
    arrays = [
        as_array(column) if type(column) is np.ndarray else column for column in columns.values()
    ]
    return pa.Table.from_arrays(arrays, list(columns))
