"""The exact threshold scan of a sample: sort the values, and sweep once."""

from dataclasses import dataclass

import numpy as np

from bsse.kernels.thresholds import quantile_edges, sweep_cuts

_QUANTILE_EDGES = 63  # More place a threshold more finely, and enlarge every worker's reply.


@dataclass(frozen=True)
class WeightedSample:
    """Weighted pairs and unlabelled rows, on which candidates are proposed."""

    rows: np.ndarray  # (n,) positions in a partition
    pairs: np.ndarray  # (pairs, 2) uint32 positions in `rows`
    pair_weights: np.ndarray  # (pairs,) negative for a dissimilar pair
    row_weights: np.ndarray  # (n,) zero unless learning is semi-supervised


def sorted_gaps(values: np.ndarray, sample: WeightedSample) -> tuple[np.ndarray, np.ndarray]:
    """Sort the (k, n) values, and return them with the gap of a threshold between each two.

    The gap is -inf between equal values, where no threshold fits.
    """
    order = np.argsort(values, axis=1)
    ascending = np.take_along_axis(values, order, axis=1)
    gaps = sample.pair_weights.sum() - 2 * sweep_cuts(order, sample.pairs, sample.pair_weights)
    if sample.row_weights.any():
        share_below = np.arange(1, values.shape[1] + 1) / values.shape[1]
        weight_below = sample.row_weights[order].cumsum(axis=1)
        gaps -= (2 * share_below - 1) * (2 * weight_below - sample.row_weights.sum())
    return ascending, np.where(ascending[:, :-1] < ascending[:, 1:], gaps[:, :-1], -np.inf)


def propose_edges(values: np.ndarray, sample: WeightedSample) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's quantiles with the sample's best threshold added, and its gap."""
    ascending, gaps = sorted_gaps(values, sample)
    candidates = np.arange(len(values))
    best = gaps.argmax(axis=1)
    thresholds = (ascending[candidates, best] + ascending[candidates, best + 1]) / 2
    edges = np.column_stack([quantile_edges(ascending, _QUANTILE_EDGES), thresholds])
    return np.sort(edges, axis=1).astype(np.float32), gaps[candidates, best]
