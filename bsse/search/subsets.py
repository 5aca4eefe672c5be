"""Searching only the rows that pass a filter, with the recall that the index states."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from bsse.kernels.hamming import SLACK, as_words
from bsse.search.cells import EXACT_MARGIN, CellSearch
from bsse.search.loaded import Found, Loaded, as_matches, gather_within, scan_is_faster
from bsse.search.scan import check_radius, nearest

TRIAL_QUERIES = 256
"""Fewer queries are answered exactly, as that takes less than finding out how far to probe."""

_MARGINS, _LEAST_MARGIN = 128, 0.02
_CAUTION = 2.0  # standard errors


class Subset:
    """`passing` is bool for each slot."""

    def __init__(self, cells: CellSearch, passing: np.ndarray) -> None:
        self._cells, self._passing, self._n_rows = cells, passing, int(passing.sum())
        self._whole = cells.load_if_it_pays()
        self._probes = not scan_is_faster(self._n_rows, cells.layout.touched, 1)
        self._loaded = self._whole and self._whole.only(passing, self._probes)
        self._margins: dict[int, float] = {}

    @property
    def is_sublinear(self) -> bool:
        return self._probes and self._loaded is not None

    def find(self, codes: np.ndarray, k: int, exact: bool = False) -> Found:
        cells, queries, k = self._cells, as_words(codes), min(k, self._n_rows)
        margin = EXACT_MARGIN if exact or not self.is_sublinear else self._margin(k)
        if self._loaded is None or margin >= EXACT_MARGIN:
            return cells.scan(self._pieces(), queries, k)
        return self._loaded.describe(as_matches(*cells.probe(self._loaded, queries, k, margin)))

    def find_within(self, codes: np.ndarray, radius: float, limit: float) -> Found:
        check_radius(radius)
        return gather_within(self._pieces(), self._cells.metric, as_words(codes), radius, limit)

    def _pieces(self) -> Iterator[Loaded]:
        if self._n_rows and self._loaded:
            yield self._loaded
        elif self._n_rows:
            pieces = (own.only(self._passing, by_cell=False) for own in self._cells.pieces())
            yield from (own for own in pieces if len(own.slots))

    def _margin(self, k: int) -> float:
        """Measured, since the rows that pass may all lie far from most queries."""
        if k not in self._margins:
            exact = self._cells.target_recall == 1
            self._margins[k] = EXACT_MARGIN if exact else self._least_margin(k)
        return self._margins[k]

    def _least_margin(self, k: int) -> float:
        cells, whole, loaded = self._cells, self._whole, self._loaded
        assert whole is not None and loaded is not None
        queries = np.random.default_rng(0).choice(whole.words, TRIAL_QUERIES)
        # A stored row may find itself, so the nearest does not count.
        farthest = nearest(loaded.blocks, cells.metric, queries, k + 1)[0][:, -1:]

        def is_enough(margin: float) -> bool:
            found = cells.probe(loaded, queries, k + 1, margin)[0][:, 1:]
            recalls = (found <= farthest * SLACK).mean(axis=1)
            doubt = _CAUTION * recalls.std() / np.sqrt(len(recalls))
            return bool(recalls.mean() - doubt >= cells.target_recall)

        least = min(max(cells.layout.margin / 2, _LEAST_MARGIN), EXACT_MARGIN)
        margins = np.geomspace(least, EXACT_MARGIN, _MARGINS).tolist()
        return margins[bisect_left(margins, True, hi=_MARGINS - 1, key=is_enough)]
