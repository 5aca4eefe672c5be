"""The histogram scan: every threshold of every candidate, from sums that partitions can add.

Weights are summed as fixed-point integers, whose total does not depend on the order of adding,
and so not on which worker holds which partition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bsse.kernels.thresholds import add_cuts, add_rows
from bsse.learning.boosting.candidates import DISSIMILAR, ROWS, SIMILAR

FIXED_UNIT = 2.0**52  # A side's weights sum to about 1, and int64 holds up to 2**11 of these.
_COUNTS = 3  # the index of the rows' counts, after the three sides


def fixed_point(weights: np.ndarray) -> np.ndarray:
    return (weights * FIXED_UNIT).astype(np.int64)


@dataclass(frozen=True)
class Histograms:
    sums: np.ndarray  # (4, k, edges + 1) int64: the three sides, then the count of rows
    totals: np.ndarray  # (3,) int64

    @classmethod
    def empty(cls, edges: np.ndarray) -> Self:
        return cls(np.zeros((4, len(edges), edges.shape[1] + 1), np.int64), np.zeros(3, np.int64))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.sum([part.sums for part in parts], 0), np.sum([part.totals for part in parts], 0)
        )

    def add_pairs(
        self, side: int, bins: np.ndarray, pairs: np.ndarray, weights: np.ndarray
    ) -> None:
        fixed = fixed_point(weights)
        add_cuts(self.sums[side], bins, pairs, fixed)
        self.totals[side] += fixed.sum()

    def add_unlabelled(self, bins: np.ndarray, weights: np.ndarray) -> None:
        fixed = fixed_point(weights)
        add_rows(self.sums[_COUNTS], self.sums[ROWS], bins, fixed)
        self.totals[ROWS] += fixed.sum()

    def side_weights(self) -> np.ndarray:
        """Return the weight on each of the three sides, or 1 for a side that is empty."""
        return np.where(self.totals > 0, self.totals / FIXED_UNIT, 1)

    def shares_below(self) -> np.ndarray:
        """Return the CDF of the unlabelled rows at each of the (k, edges) thresholds."""
        counts = self.sums[_COUNTS].cumsum(axis=1)
        return counts[:, :-1] / np.maximum(counts[:, -1:], 1)

    def gaps(self, masses: np.ndarray) -> np.ndarray:
        """Return the gap of each (k, edges) threshold, with the sides scaled to `masses`."""
        running = self.sums[:_COUNTS, :, :-1].cumsum(axis=2)
        shares = running / np.maximum(self.totals, 1)[:, None, None]
        return (
            masses[SIMILAR] * (1 - 2 * shares[SIMILAR])
            - masses[DISSIMILAR] * (1 - 2 * shares[DISSIMILAR])
            - masses[ROWS] * (2 * self.shares_below() - 1) * (2 * shares[ROWS] - 1)
        )
