"""Cells in memory, and the results of searching them."""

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
from bsse.search.scan import Matches, pack_blocks, within

_PROBE_OVERHEAD_ROWS = 20_000  # Choosing cells takes as long as scanning this many rows.
_PROBED_ROW_COST = 2.5  # Against a scan, which shares each block among several queries.
_TYPES = {np.dtype(np.int64): pa.int64(), np.dtype(np.float64): pa.float64()}
_TAKE = pc.get_function("array_take")


class Neighbours(NamedTuple):
    """Sorted by query, distance and slot."""

    queries: np.ndarray
    distances: np.ndarray
    slots: np.ndarray
    ids: pa.Array

    def take(self, places: np.ndarray) -> "Neighbours":
        numbers = self.queries[places], self.distances[places], self.slots[places]
        return Neighbours(*numbers, self.ids.take(places))

    def first(self, k: int) -> "Neighbours":
        return self.take(np.flatnonzero(ranks(self.queries) <= k))

    @classmethod
    def joined(cls, parts: list["Neighbours"]) -> "Neighbours":
        queries, distances, slots, ids = zip(*parts, strict=True)
        numbers = np.concatenate(queries), np.concatenate(distances), np.concatenate(slots)
        return cls(*numbers, pa.concat_arrays(ids))


@dataclass(frozen=True)
class LoadedCells:
    """In the order of the slots. `blocks.rows` are places in the other arrays."""

    words: np.ndarray
    homes: np.ndarray  # each row's cell
    slots: np.ndarray
    ids: pa.Array
    blocks: Blocks
    cell_starts: np.ndarray

    @classmethod
    def of(
        cls, words: np.ndarray, homes: np.ndarray, slots: np.ndarray, ids: pa.Array, n_cells: int
    ) -> Self:
        return cls(words, homes, slots, ids, *pack_blocks(words, homes, n_cells))

    def only(self, passing: np.ndarray, by_cell: bool = False) -> "LoadedCells":
        """`passing` is bool for each slot. Rows scan faster if they are not `by_cell`."""
        own = np.flatnonzero(passing[self.slots])
        parts = self.words[own], self.homes[own] * by_cell, self.slots[own], self.ids.take(own)
        return LoadedCells.of(*parts, len(self.cell_starts) - 1)

    def describe(self, matches: Matches) -> Neighbours:
        numbers, distances, places = matches
        return Neighbours(numbers, distances, self.slots[places], self.ids_at(places))

    def ids_at(self, places: np.ndarray) -> pa.Array:
        numbers = self._id_numbers
        return pick(self.ids, places) if numbers is None else as_array(numbers[places])

    @cached_property
    def _id_numbers(self) -> np.ndarray | None:
        return self.ids.to_numpy() if self.ids.type == pa.int64() else None


def gather(
    pieces: Iterable[LoadedCells], search: Callable[[Blocks], Matches], k: int | None = None
) -> Neighbours:
    """Run `search` over one piece at a time."""
    found = None
    for loaded in pieces:
        new = loaded.describe(search(loaded.blocks))
        if found is not None:
            new = Neighbours.joined([found, new])
            new = new.take(np.lexsort((new.slots, new.distances, new.queries)))
            new = new if k is None else new.first(k)
        found = new
    return found or Neighbours(
        np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), pa.nulls(0)
    )


def gather_within(
    pieces: Iterable[LoadedCells], metric: Metric, queries: np.ndarray, radius: float, limit: float
) -> Neighbours:
    def search(blocks: Blocks) -> Matches:
        nonlocal limit
        matches = within(blocks, metric, queries, radius, limit)
        limit -= len(matches[0])
        return matches

    return gather(pieces, search)


def scan_is_faster(n_rows: int, touched: float, k: int) -> bool:
    return _PROBE_OVERHEAD_ROWS + _PROBED_ROW_COST * (touched * n_rows + k) > n_rows


def pick(values: pa.Array, places: np.ndarray) -> pa.Array:
    """`values.take(places)`, without the checks that cost more than taking ten."""
    return _TAKE.call([values, as_array(places)])


def as_array(numbers: np.ndarray) -> pa.Array:
    """`pa.array` of int64 or float64 (n,), without its guesses at what it was given."""
    memory = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(_TYPES[numbers.dtype], len(numbers), [None, memory], 0)


def as_table(columns: dict[str, np.ndarray | pa.Array]) -> pa.Table:
    arrays = [as_array(own) if type(own) is np.ndarray else own for own in columns.values()]
    return pa.Table.from_arrays(arrays, list(columns))


def ranks(numbers: np.ndarray) -> np.ndarray:
    """1, 2, ... within each run of the ascending query numbers."""
    counts = np.bincount(numbers)
    return np.arange(1, len(numbers) + 1) - (counts.cumsum() - counts).repeat(counts)


def as_matches(distances: np.ndarray, rows: np.ndarray) -> Matches:
    found = rows != NO_ROW
    return found.nonzero()[0], distances[found], rows[found]
