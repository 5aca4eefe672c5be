"""Candidate pairs, ranked by the distance of their codes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.search.loaded import ranks

MOST_CANDIDATES = 100  # So many nearest codes held over 99% of the true pairs in the benchmarks.
CLOSE = 0.2  # Rows within this share of the code's weight are often one entity's.
FAR_RANKS = np.geomspace(MOST_CANDIDATES, 2048, 9).astype(int)[1:] - 1
"""A row with more close rows than it can keep also gets those at these ranks, counted from 0."""

SAMPLED_OF_A_ROW = 18  # About so many of a row's candidates get a sampling weight.
_UNSAMPLED_RANKS = 8  # Most matches rank this high. Clustering fills in those that are skipped.
_RANK_STEP = 1.3  # Each later sampled rank is this many times the one before.


class Candidates(NamedTuple):
    """Pairs of a row and one of its candidates."""

    left: np.ndarray  # int64 row keys, all of one table.
    right: np.ndarray  # int64 row keys.
    distance: np.ndarray  # float32.

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray, distances: np.ndarray) -> "Candidates":
        """From (rows,) keys, with (rows, candidates) keys and distances."""
        return cls(left.repeat(right.shape[1]), right.ravel(), distances.ravel().astype(np.float32))

    @classmethod
    def joined(cls, parts: list["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_table(cls, table: pa.Table | pa.RecordBatch) -> "Candidates":
        return cls(*(column.to_numpy() for column in table.columns))

    @property
    def pairs(self) -> np.ndarray:
        return np.column_stack([self.left, self.right])

    @property
    def ranks(self) -> np.ndarray:
        """Each candidate's rank for its row, from 0. A row's must be together, and sorted."""
        return ranks(np.cumsum(np.diff(self.left, prepend=-1) != 0)) - 1

    def take(self, places: np.ndarray) -> "Candidates":
        return Candidates(*(column[places] for column in self))

    def of_rows(self, keys: np.ndarray) -> "Candidates":
        """Those of the rows with these ascending keys. The candidates must be sorted."""
        starts, stops = self.left.searchsorted(keys), self.left.searchsorted(keys, "right")
        counts = stops - starts
        return self.take(np.arange(counts.sum()) + (stops - counts.cumsum()).repeat(counts))

    def nearest(self, most: int, total_weight: float) -> "Candidates":
        """Sorted by row and distance, each pair once, and at most `most` for a row.

        A row keeps its nearest, and a few of the farthest that are still close. Those reach the
        other variants of an entity that has hundreds of rows.
        """
        first = self.left.min(initial=2**62)
        sort_keys = (self.left - first) << 32 | self.distance.view(np.int32)
        order = np.argsort(self.right, kind="stable")
        ordered = self.take(order[np.argsort(sort_keys[order], kind="stable")])
        is_new = (np.diff(ordered.left, prepend=-1) | np.diff(ordered.right, prepend=-1)) != 0
        ordered = ordered.take(is_new)
        rows, rank = ordered.left - first, ordered.ranks
        n_close = np.bincount(rows, ordered.distance <= CLOSE * total_weight)[rows]
        n_far = np.clip(n_close - most, 0, len(FAR_RANKS))
        return ordered.take((rank < most - n_far) | ((rank < n_close) & (rank >= n_close - n_far)))

    def sampling_weights(self, depth: int = 0) -> np.ndarray:
        """How many ranks each candidate stands for: 1 down to `depth`, and 0 for most after it."""
        unsampled = max(depth, _UNSAMPLED_RANKS)
        marks = np.unique((unsampled * _RANK_STEP ** np.arange(24)).astype(int))
        stands_for = np.zeros(marks[-1] + 1)
        stands_for[:unsampled] = 1
        stands_for[marks[:-1]] = np.diff(marks)
        is_last = np.diff(self.left, append=-1) != 0
        return np.maximum(stands_for[self.ranks], is_last)


FindCandidates = Callable[[np.ndarray], Candidates]
"""Gives the sorted candidates of some rows, whose keys must be in ascending order."""
