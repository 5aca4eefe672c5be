"""The pairs that clustering scores: all those of few rows, and a fixed sample of many rows'."""

import numpy as np

ALL_PAIRS = 40  # In a group of up to so many rows, every pair is scored.
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by this gives a fixed random order.

_PARTNERS = 16  # In a larger group, each row is scored with so many others, at random.
_PAIRS_BETWEEN = 32  # So many pairs give the mean of two clusters to within about 0.1.


def pairs_inside(groups: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The pairs of the `wanted` rows: all those of a small group, and a sample of a large one's."""
    rows = np.flatnonzero(wanted)
    order = rows[np.argsort(groups[rows], kind="stable")]
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    first, size = starts.repeat(sizes), sizes.repeat(sizes)
    counts = np.where(size <= ALL_PAIRS, size // 2, _PARTNERS)
    one, steps = _turns(counts)
    # The draw goes by positions inside the group, so that rows added elsewhere change nothing.
    position = one - first[one]
    drawn = _drawn(position * _PARTNERS + steps)
    steps = np.where(size[one] <= ALL_PAIRS, steps, 1 + drawn % (size[one] - 1))
    return order[np.column_stack([one, first[one] + (position + steps) % size[one]])]


def pairs_between(clusters: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Pairs of a row from each of the two clusters, for each of the (pairs, 2) `ends`."""
    order = np.argsort(clusters, kind="stable")
    starts, sizes = clusters[order].searchsorted(ends), np.bincount(clusters)[ends]
    n_pairs = sizes.prod(axis=1)
    counts = np.minimum(n_pairs, _PAIRS_BETWEEN)
    owners, steps = _turns(counts)
    places = np.where((counts == n_pairs)[owners], steps - 1, _drawn(steps) % n_pairs[owners])
    return order[starts[owners] + np.column_stack(np.divmod(places, sizes[owners, 1]))]


def _turns(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each place as often as its count says, and the number of each of its turns, from 1."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners] + 1


def _drawn(seeds: np.ndarray) -> np.ndarray:
    return (seeds.view(np.uint64) * SCRAMBLE >> 33).view(np.int64)
