"""Searching the joined codes under one mix. A query probes a tuned number of its nearest cells."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from bsse.kernels.hamming import SLACK
from bsse.kernels.probes import scan_listed_cells
from bsse.search.cells import CellSearch
from bsse.search.loaded import LoadedCells, Neighbours, as_matches
from bsse.search.mix_weights import MixedBits
from bsse.search.scan import Matches, nearest, within
from bsse.search.subsets import Subset
from bsse.search.tuning.ground_truth import K
from bsse.search.tuning.mixes import probes_for
from bsse.storage.joined import JoinedBits
from bsse.storage.names import MIX
from bsse.storage.versions import Version

_CACHED_MIXES = 64  # Each holds some 100 kB of tables, which take longer to make than a search.
_MOST_PROBED_SHARE = 0.4  # A full scan shares each block among queries, and beyond this is quicker.


class CodedNeighbours(NamedTuple):
    """Neighbours with their joined codes, from which each aspect's distance follows."""

    neighbours: Neighbours
    words: np.ndarray

    @classmethod
    def of(cls, loaded: LoadedCells, matches: Matches) -> Self:
        return cls(loaded.neighbours(matches), loaded.words[matches[2]])

    @classmethod
    def joined(cls, parts: list[Self], n_words: int) -> Self:
        if len(parts := [part for part in parts if len(part.words)]) == 1:
            return parts[0]
        if not parts:
            return cls(Neighbours.none(), np.zeros((0, n_words), np.uint64))
        neighbours, words = zip(*parts, strict=True)
        return cls(Neighbours.joined(list(neighbours)), np.concatenate(words))

    def take(self, places: np.ndarray) -> Self:
        return type(self)(self.neighbours.take(places), self.words[places])

    def numbered(self, numbers: np.ndarray) -> Self:
        """Give the queries of a part of a batch their `numbers` in the whole."""
        queries = numbers[self.neighbours.queries]
        return type(self)(self.neighbours._replace(queries=queries), self.words)

    def first(self, k: int) -> Self:
        queries, distances, slots, _ = self.neighbours
        ordered = self.take(np.lexsort((slots, distances, queries)))
        return ordered.take(ordered.neighbours.first_places(k))


class MixCells:
    """Its results are in no order, and their distances are the scan's. Threads can share it."""

    def __init__(self, version: Version) -> None:
        assert version.manifest.mix is not None
        self._layout = version.manifest.mix
        self.bits = JoinedBits.of_version(version)
        self.cells = CellSearch(version.folder / MIX, self._layout.tables, self.bits.weights)
        self._prepared = lru_cache(_CACHED_MIXES)(self._prepare)

    def find(
        self, words: np.ndarray, mix: tuple[float, ...], k: int, exact: bool, only: Subset | None
    ) -> CodedNeighbours:
        """Find each query's `k` nearest rows. The rows of a subset are all scanned."""
        search, (mixed, tuned) = self.cells, self._prepared(mix)
        queries, probes = words ^ mixed.flips, int(tuned * max(k / K, 1) ** 0.5)
        share = probes / search.layout.count + search.probe_overhead_rows / max(search.n_rows, 1)
        if exact or only or share > _MOST_PROBED_SHARE:
            return self._scan((only or search).pieces(), mixed, queries, k)
        _, cells = nearest(search.centroids.blocks, mixed.metric, queries, probes)
        numbers, parts = np.arange(len(queries)), []
        for some, loaded in search.holding(cells):
            if loaded is not None:
                blocks, starts = loaded.blocks, loaded.cell_starts
                found = scan_listed_cells(
                    blocks, starts, mixed.metric, queries[some], k, cells[some]
                )
                parts.append(CodedNeighbours.of(loaded, as_matches(*found)).numbered(numbers[some]))
        probed = CodedNeighbours.joined(parts, words.shape[1])
        is_short = np.bincount(probed.neighbours.queries, minlength=len(queries)) < k
        if not is_short.any():
            return probed
        scanned = self._scan(search.pieces(), mixed, queries[is_short], k)
        whole = probed.take(np.flatnonzero(~is_short[probed.neighbours.queries]))
        return CodedNeighbours.joined([whole, scanned.numbered(numbers[is_short])], words.shape[1])

    def find_within(
        self,
        words: np.ndarray,
        mix: tuple[float, ...],
        radius: float,
        limit: float,
        only: Subset | None,
    ) -> CodedNeighbours:
        """Find all rows within `radius`, and any that rounding puts a hair beyond it."""
        mixed, _ = self._prepared(mix)
        reach = max(radius + mixed.offset, 0) / mixed.unit + (SLACK - 1) * mixed.weights.sum()
        parts = []
        for piece in (only or self.cells).pieces():
            matches = within(piece.blocks, mixed.metric, words ^ mixed.flips, reach, limit)
            limit -= len(matches[0])
            parts.append(CodedNeighbours.of(piece, matches))
        return CodedNeighbours.joined(parts, words.shape[1])

    def _prepare(self, mix: tuple[float, ...]) -> tuple[MixedBits, int]:
        return MixedBits.of(self.bits, mix), probes_for(self._layout, mix)

    def _scan(
        self, pieces: Iterable[LoadedCells], mixed: MixedBits, queries: np.ndarray, k: int
    ) -> CodedNeighbours:
        best = CodedNeighbours.joined([], queries.shape[1])
        for piece in pieces:
            matches = as_matches(*nearest(piece.blocks, mixed.metric, queries, k))
            found = CodedNeighbours.of(piece, matches)
            is_first = not len(best.words)
            best = found if is_first else best.joined([best, found], queries.shape[1]).first(k)
        return best
