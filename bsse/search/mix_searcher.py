"""A search by a mix of aspects, with all its options: a filter, a radius and rescoring."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.kernels.hamming import as_words
from bsse.search.columns import StoredColumns
from bsse.search.filters import Filters
from bsse.search.loaded import Neighbours, ranks
from bsse.search.mix_cells import CodedNeighbours, MixCells
from bsse.search.mix_weights import Mix
from bsse.search.rescoring import Rescoring, Scored, Unrounded
from bsse.search.searcher import check_size
from bsse.storage.versions import Version

_LEAST_DEPTH = 10  # times k. An aspect's own depth allows for its own rounding, and not another's.
_BATCH_PROPOSALS = 1 << 20  # Bounds the codes and distances of the rows that wait to be rescored.

Rescorers = dict[int, tuple[Rescoring, Unrounded]]
"""For the place of each aspect that counts, what scores its rows, and its form of the queries."""


class Mixed(NamedTuple):
    """A search's result. The neighbours' distances are the mixed ones."""

    neighbours: Neighbours
    distances: np.ndarray  # (neighbours, aspects): each aspect's own
    scores: np.ndarray  # only after rescoring, and otherwise the negated distances

    def take(self, places: np.ndarray) -> "Mixed":
        return Mixed(self.neighbours.take(places), self.distances[places], self.scores[places])

    @property
    def scored(self) -> Scored:
        return Scored(self.neighbours, self.scores)


class MixSearcher:
    """Answers the mixed searches of a version that has several aspects. Threads can share it."""

    def __init__(self, version: Version, columns: StoredColumns, max_results: int) -> None:
        self.cells = MixCells(version)
        self._max_results = max_results
        self._filters = Filters(self.cells.cells, columns)

    def find(
        self,
        codes: dict[int, np.ndarray],
        mix: Mix,
        k: int,
        radius: float | None,
        exact: bool,
        where: str | pc.Expression | None,
        own_slots: np.ndarray | None,
        rescorers: Rescorers,
    ) -> Mixed:
        """As `Searcher.find`. `codes` has the queries' codes, by the place of each named aspect."""
        words, n_rows = self._joined(codes), self.cells.cells.n_rows
        weights = mix.for_queries(len(words))
        only = None if where is None else self._filters.subset(where)
        if radius is None:
            check_size(len(words), k, n_rows, self._max_results)
        if radius is not None and np.isnan(radius):
            raise InputError("radius must be a number")
        depth = k + (own_slots is not None)
        if rescorers:
            depths = (rescoring.depth_for(depth) for rescoring, _ in rescorers.values())
            depth = n_rows if exact else max(_LEAST_DEPTH * depth, *depths)
        depth, parts, n_found = min(depth, n_rows), [], 0
        step = max(_BATCH_PROPOSALS // max(depth, 1), 1)
        for numbers, one_mix in _batches(mix, len(words), step) if n_rows else ():
            if radius is None:
                found = self.cells.find(words[numbers], one_mix, depth, exact, only)
            else:
                limit = self._max_results - n_found
                found = self.cells.find_within(words[numbers], one_mix, radius, limit, only)
            measured = self._measure(found.numbered(numbers), words, weights, rescorers)
            parts.append(_best(measured, k, radius, own_slots))
            n_found += len(parts[-1].scores)
        return _in_order([part for part in parts if len(part.scores)], weights.shape[1])

    def _joined(self, codes: dict[int, np.ndarray]) -> np.ndarray:
        """The queries' joined codes. Those of an aspect that was not named are zeros."""
        spans = self.cells.bits.words
        words = np.zeros((len(next(iter(codes.values()))), spans[-1].stop), np.uint64)
        for place, part in codes.items():
            words[:, spans[place]] = as_words(part)
        return words

    def _measure(
        self, found: CodedNeighbours, words: np.ndarray, weights: np.ndarray, rescorers: Rescorers
    ) -> Mixed:
        bits, queries = self.cells.bits, found.neighbours.queries
        distances, weights = bits.distances(words[queries], found.words), weights[queries]
        neighbours = found.neighbours._replace(distances=(distances * weights).sum(axis=1))
        if not rescorers:
            return Mixed(neighbours, distances, -neighbours.distances)
        scores = np.zeros(len(queries))
        for place, (rescoring, asked) in rescorers.items():
            codes = found.words[:, bits.words[place]].copy().view(np.uint8)
            scores += weights[:, place] * rescoring.scores(asked, neighbours, codes)
        return Mixed(neighbours, distances, scores / np.abs(weights).sum(axis=1))


def _batches(mix: Mix, n_queries: int, step: int) -> Iterator[tuple[np.ndarray, tuple[float, ...]]]:
    """Yield the numbers of at most `step` queries that have the same weights, and those weights."""
    groups, mixes = [np.arange(n_queries)], mix.weights
    if len(mixes) > 1:
        mixes, group, sizes = np.unique(mixes, axis=0, return_inverse=True, return_counts=True)
        groups = np.split(np.argsort(group.ravel(), kind="stable"), sizes.cumsum()[:-1])
    for numbers, weights in zip(groups, mixes.tolist(), strict=False):
        for start in range(0, len(numbers), step):
            yield numbers[start : start + step], tuple(weights)


def _best(found: Mixed, k: int, radius: float | None, own_slots: np.ndarray | None) -> Mixed:
    """Put each query's rows in order, and keep those that it asked for."""
    queries, distances, slots, _ = found.neighbours
    order = np.lexsort((slots, -found.scores, queries))
    if own_slots is not None:
        order = order[(slots != own_slots[queries])[order]]
    is_kept = ranks(queries[order]) <= k if radius is None else distances[order] <= radius
    return found.take(order[is_kept])


def _in_order(parts: list[Mixed], n_aspects: int) -> Mixed:
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return Mixed(Neighbours.none(), np.zeros((0, n_aspects)), np.zeros(0))
    neighbours, distances, scores = zip(*parts, strict=True)
    whole = Mixed(Neighbours.joined(list(neighbours)), np.vstack(distances), np.concatenate(scores))
    return whole.take(np.argsort(whole.neighbours.queries, kind="stable"))
