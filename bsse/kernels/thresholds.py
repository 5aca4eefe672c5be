"""The loops that choose a threshold: binning, histograms, the sorted sweep, and soft bits.

Pairs are (pairs, 2) uint32, as unsigned places spare numba its check for negative ones.
"""

import numpy as np

from bsse.kernels.jit import kernel

_BLOCK_ROWS = 1024  # So many values and their counts stay in the first-level cache.
_EDGES_AT_ONCE = 8  # So many edges stay in registers. `bin_values` names each of them.


@kernel
def bin_values(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For (k, n) values and (k, at most 255) edges, how many edges lie below each value, as uint8.

    Comparing with every edge has no branch and runs in SIMD, which beats a binary search.
    """
    n_candidates, n_rows = values.shape
    bins = np.empty((n_candidates, n_rows), np.uint8)
    padded = np.full(-(-edges.shape[1] // _EDGES_AT_ONCE) * _EDGES_AT_ONCE, np.inf, values.dtype)
    counts = np.empty(_BLOCK_ROWS, np.int32)
    one, zero = np.int32(1), np.int32(0)
    for candidate in range(n_candidates):
        for edge in range(edges.shape[1]):
            padded[edge] = edges[candidate, edge]
        for start in range(0, n_rows, _BLOCK_ROWS):
            block = values[candidate, start : start + _BLOCK_ROWS]
            counts[:] = 0
            for first in range(0, len(padded), _EDGES_AT_ONCE):
                e0, e1, e2, e3, e4, e5, e6, e7 = padded[first : first + _EDGES_AT_ONCE]
                for row in range(len(block)):
                    value, count = block[row], counts[row]
                    for bound in (e0, e1, e2, e3, e4, e5, e6, e7):
                        count = np.int32(count + (one if value > bound else zero))
                    counts[row] = count
            binned = bins[candidate, start : start + _BLOCK_ROWS]
            for row in range(len(block)):
                binned[row] = counts[row]
    return bins


@kernel
def add_cuts(
    histogram: np.ndarray, bins: np.ndarray, pairs: np.ndarray, weights: np.ndarray
) -> None:
    """Add each pair's int64 weight at its lower bin, and take it off at its upper bin.

    The running sum of a (k, edges + 1) histogram is then the weight that each edge cuts.
    """
    for candidate in range(len(bins)):
        binned, sums = bins[candidate], histogram[candidate]
        for pair in range(len(weights)):
            left, right = binned[pairs[pair, 0]], binned[pairs[pair, 1]]
            weight = weights[pair]
            # Negating without a branch, as the order of the two bins is unpredictable.
            flip = -np.int64(left > right)
            weight = (weight ^ flip) - flip
            sums[left] += weight
            sums[right] -= weight


@kernel
def add_rows(counts: np.ndarray, sums: np.ndarray, bins: np.ndarray, weights: np.ndarray) -> None:
    """Add each row to its bin of the (k, edges + 1) `counts`, and its int64 weight to `sums`."""
    for candidate in range(len(bins)):
        binned, counted, summed = bins[candidate], counts[candidate], sums[candidate]
        for row in range(len(weights)):
            at = binned[row]
            counted[at] += 1
            summed[at] += weights[row]


@kernel
def sweep_cuts(order: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of the pairs that a threshold just above each row separates, as (k, n).

    `order` (k, n) sorts the rows by each candidate projection, and the result is in that order.
    """
    cuts = np.zeros(order.shape)
    ranks = np.empty(order.shape[1], np.uint32)
    for candidate in range(len(order)):
        swept = cuts[candidate]
        for rank in range(len(ranks)):
            ranks[order[candidate, rank]] = rank
        for pair in range(len(weights)):
            left, right = ranks[pairs[pair, 0]], ranks[pairs[pair, 1]]
            swept[min(left, right)] += weights[pair]
            swept[max(left, right)] -= weights[pair]
        for rank in range(1, len(ranks)):
            swept[rank] += swept[rank - 1]
    return cuts


@kernel
def quantile_edges(ascending: np.ndarray, n_edges: int) -> np.ndarray:
    """Place float32 (k, n_edges) edges near even quantiles of the sorted (k, n) values.

    Each edge lies midway between two different values, if there are any.
    """
    n_candidates, n_rows = ascending.shape
    edges = np.empty((n_candidates, n_edges), np.float32)
    for candidate in range(n_candidates):
        values = ascending[candidate]
        last_gap = np.searchsorted(values, values[-1])
        for edge in range(n_edges):
            value = values[(edge + 1) * (n_rows - 1) // (n_edges + 1)]
            above = min(np.searchsorted(values, value, "right"), last_gap)
            edges[candidate, edge] = (values[max(above - 1, 0)] + values[above]) / 2
    return edges


@kernel
def partner_sums(soft_bits: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the weighted sum of the (n, k) soft bits of the rows paired with it."""
    pulls = np.zeros_like(soft_bits)
    for pair in range(len(weights)):
        left, right = pairs[pair, 0], pairs[pair, 1]
        weight = weights[pair]
        for candidate in range(soft_bits.shape[1]):
            pulls[left, candidate] += weight * soft_bits[right, candidate]
        for candidate in range(soft_bits.shape[1]):
            pulls[right, candidate] += weight * soft_bits[left, candidate]
    return pulls
