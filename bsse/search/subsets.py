"""Searching only the rows that pass a filter, with the recall that the index states."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bsse.kernels.hamming import SLACK, as_words
from bsse.search.cells import EXACT_MARGIN, CellSearch
from bsse.search.loaded import LoadedCells, Neighbours, as_matches, gather_within
from bsse.search.scan import CodeIndex, check_radius, nearest, probe
from bsse.search.tuning.centroids import FEWEST_ROWS, ROWS_PER_CENTROID, fit_centroids

TRIAL_QUERIES = 256
"""Fewer queries are answered exactly, as that takes less than finding out how far to probe."""

_MARGINS, _LEAST_MARGIN = 128, 0.02
_CAUTION = 2.0  # standard errors
_FILLS_THE_CELLS = 2 / 3


class Subset:
    """`passing` is bool for each slot."""

    def __init__(self, cells: CellSearch, passing: np.ndarray) -> None:
        self._cells, self._passing, self._n_rows = cells, passing, int(passing.sum())
        self._whole = cells.load_if_it_pays()
        self._margins: dict[int, float] = {}

    @property
    def is_sublinear(self) -> bool:
        return self._whole is not None and self._n_rows >= FEWEST_ROWS

    def find(self, codes: np.ndarray, k: int, exact: bool = False) -> Neighbours:
        queries, k = as_words(codes), min(k, self._n_rows)
        margin = EXACT_MARGIN if exact or not self.is_sublinear else self._margin(k)
        if margin >= EXACT_MARGIN:
            return self._cells.scan(self._pieces(), queries, k)
        return self._in_cells[0].describe(as_matches(*self._probe(queries, k, margin)))

    def find_within(self, codes: np.ndarray, radius: float, limit: float) -> Neighbours:
        check_radius(radius)
        return gather_within(self._pieces(), self._cells.metric, as_words(codes), radius, limit)

    def _pieces(self) -> Iterator[LoadedCells]:
        if self._n_rows and self._whole:
            yield self._packed
        elif self._n_rows:
            pieces = (own.only(self._passing) for own in self._cells.pieces())
            yield from (own for own in pieces if len(own.slots))

    @cached_property
    def _packed(self) -> LoadedCells:
        assert self._whole is not None
        return self._whole.only(self._passing)

    @cached_property
    def _in_cells(self) -> tuple[LoadedCells, CodeIndex]:
        """Rows that would leave the index's cells nearly empty get fewer cells of their own."""
        assert self._whole is not None
        if self._n_rows >= _FILLS_THE_CELLS * len(self._whole.slots):
            return self._whole.only(self._passing, by_cell=True), self._cells.centroids
        rows, weights = self._packed, self._cells.weights
        codes = rows.words.view(np.uint8)[:, : self._cells.centroids.n_bytes]
        count = int(self._n_rows**0.5)
        sample = np.random.default_rng(0).choice(codes, count * ROWS_PER_CENTROID, replace=False)
        centroids = CodeIndex(fit_centroids(sample, count, weights), weights)
        homes = nearest(centroids.blocks, centroids.metric, rows.words, 1)[1][:, 0]
        return LoadedCells.of(rows.words, homes, rows.slots, rows.ids, len(centroids)), centroids

    def _probe(self, queries: np.ndarray, k: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
        loaded, centroids = self._in_cells
        return probe(loaded.blocks, loaded.cell_starts, centroids, margin, queries, k)

    def _margin(self, k: int) -> float:
        """Measured, since the rows that pass may all lie far from most queries."""
        if k not in self._margins:
            exact = self._cells.target_recall == 1
            self._margins[k] = EXACT_MARGIN if exact else self._least_margin(k)
        return self._margins[k]

    def _least_margin(self, k: int) -> float:
        cells, whole = self._cells, self._whole
        assert whole is not None
        queries = np.random.default_rng(0).choice(whole.words, TRIAL_QUERIES)
        # A stored row may find itself, so the nearest does not count.
        farthest = nearest(self._in_cells[0].blocks, cells.metric, queries, k + 1)[0][:, -1:]

        def is_enough(margin: float) -> bool:
            found = self._probe(queries, k + 1, margin)[0][:, 1:]
            recalls = (found <= farthest * SLACK).mean(axis=1)
            doubt = _CAUTION * recalls.std() / np.sqrt(len(recalls))
            return bool(recalls.mean() - doubt >= cells.target_recall)

        least = min(max(cells.layout.margin / 2, _LEAST_MARGIN), EXACT_MARGIN)
        margins = np.geomspace(least, EXACT_MARGIN, _MARGINS).tolist()
        return margins[bisect_left(margins, True, hi=_MARGINS - 1, key=is_enough)]
