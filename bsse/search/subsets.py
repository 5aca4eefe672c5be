"""Searching only the rows that pass a filter, with the recall that the index states."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bsse.kernels.hamming import SLACK, as_words
from bsse.search.cells import EXACT_MARGIN, CellSearch
from bsse.search.loaded import LoadedCells, Neighbours, as_matches, scan_pieces, scan_pieces_within
from bsse.search.scan import CodeIndex, check_radius, nearest, probe
from bsse.search.tuning.centroids import MIN_CLUSTERED_ROWS, ROWS_PER_CENTROID, fit_centroids

TUNING_QUERIES = 256
"""The queries on which a margin is tuned. A search with fewer is quicker to answer exactly."""

_N_MARGINS = 128  # The margins to bisect. Twice as many cost one more trial search.
_MIN_MARGIN = 0.02  # The margins rise geometrically, so they cannot start at 0.
_STANDARD_ERRORS = 2.0  # The measured recall must exceed the target by this, so luck seldom does.
_REUSE_CELLS_SHARE = 2 / 3  # Trades the time to fit new cells against probing half-empty ones.


class Subset:
    """Searches the rows whose slots are true in `passing`.

    If the index fits in memory and many rows pass, they are probed in cells, with a margin that is
    tuned for them. Otherwise they are scanned exactly.
    """

    def __init__(self, cells: CellSearch, passing: np.ndarray) -> None:
        self._cells = cells
        self._passing = passing
        self._n_rows = int(passing.sum())
        self._all_rows = cells.load_if_it_pays()
        self._margins_by_k: dict[int, float] = {}

    @property
    def is_sublinear(self) -> bool:
        return self._all_rows is not None and self._n_rows >= MIN_CLUSTERED_ROWS

    def find(self, codes: np.ndarray, k: int, exact: bool = False) -> Neighbours:
        queries = as_words(codes)
        k = min(k, self._n_rows)
        margin = EXACT_MARGIN if exact or not self.is_sublinear else self._margin(k)
        if margin >= EXACT_MARGIN:
            return scan_pieces(self.pieces(), self._cells.metric, queries, k)
        rows, _ = self._clustered
        return rows.neighbours(as_matches(*self._probe(queries, k, margin)))

    def find_within(self, codes: np.ndarray, radius: float, limit: float) -> Neighbours:
        check_radius(radius)
        queries = as_words(codes)
        return scan_pieces_within(self.pieces(), self._cells.metric, queries, radius, limit)

    def pieces(self) -> Iterator[LoadedCells]:
        if not self._n_rows:
            return
        if self._all_rows:
            yield self._in_one_cell
            return
        for piece in self._cells.pieces():
            passed = piece.only(self._passing)
            if len(passed.slots):
                yield passed

    @cached_property
    def _in_one_cell(self) -> LoadedCells:
        assert self._all_rows is not None
        return self._all_rows.only(self._passing)

    @cached_property
    def _clustered(self) -> tuple[LoadedCells, CodeIndex]:
        """The passing rows in cells, and those cells' centroids.

        Rows that would leave the index's cells nearly empty get fewer cells of their own.
        """
        assert self._all_rows is not None
        if self._n_rows >= _REUSE_CELLS_SHARE * len(self._all_rows.slots):
            return self._all_rows.only(self._passing, keep_cells=True), self._cells.centroids
        rows = self._in_one_cell
        weights = self._cells.weights
        words, _ = rows.codes()
        codes = words.view(np.uint8)[:, : self._cells.centroids.n_bytes]
        n_cells = int(self._n_rows**0.5)
        sample = np.random.default_rng(0).choice(codes, n_cells * ROWS_PER_CENTROID, replace=False)
        centroids = CodeIndex(fit_centroids(sample, n_cells, weights), weights)
        _, cells = nearest(centroids.blocks, centroids.metric, words, 1)
        clustered = rows.regrouped(np.arange(len(words)), words, cells[:, 0], len(centroids))
        return clustered, centroids

    def _probe(self, queries: np.ndarray, k: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
        rows, centroids = self._clustered
        return probe(rows.blocks, rows.cell_starts, centroids, margin, queries, k)

    def _margin(self, k: int) -> float:
        if self._cells.target_recall == 1:
            return EXACT_MARGIN
        if k not in self._margins_by_k:
            self._margins_by_k[k] = self._tune_margin(k)
        return self._margins_by_k[k]

    def _tune_margin(self, k: int) -> float:
        """Find the least margin that reaches the recall, with random stored rows as queries.

        The index's own margin will not do, since the rows that pass may lie far from most queries.
        """
        assert self._all_rows is not None
        queries = np.random.default_rng(0).choice(self._all_rows.codes()[0], TUNING_QUERIES)
        rows, _ = self._clustered
        # A stored row may find itself, so the nearest does not count.
        true_distances, _ = nearest(rows.blocks, self._cells.metric, queries, k + 1)

        def reaches_recall(margin: float) -> bool:
            distances, _ = self._probe(queries, k + 1, margin)
            recalls = (distances[:, 1:] <= true_distances[:, -1:] * SLACK).mean(axis=1)
            allowance = _STANDARD_ERRORS * recalls.std() / np.sqrt(len(recalls))
            return bool(recalls.mean() - allowance >= self._cells.target_recall)

        least = min(max(self._cells.layout.margin / 2, _MIN_MARGIN), EXACT_MARGIN)
        margins = np.geomspace(least, EXACT_MARGIN, _N_MARGINS).tolist()
        return margins[bisect_left(margins, True, hi=_N_MARGINS - 1, key=reaches_recall)]
