"""Drawing similar and dissimilar pairs among a few thousand rows, with no n x n structure.

Pairs are (pairs, 2) integer places, distinct, and never of a row with itself.
"""

from typing import Protocol

import numpy as np

from bsse.evaluation.labels import share_a_label

_NEAREST_SHARE = 0.05
_MOST_NEAREST = 32
_OVERDRAW = 16
_LONE_REACH = 8


class PairSource(Protocol):
    def is_similar(self, pairs: np.ndarray) -> np.ndarray: ...

    def similar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` similar pairs."""

    def dissimilar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` dissimilar pairs."""


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """One int64 for each pair, the same for its reverse."""
    left, right = pairs.astype(np.int64).T
    return np.minimum(left, right) << 32 | np.maximum(left, right)


def distinct(pairs: np.ndarray) -> np.ndarray:
    """`pairs` in their order, less repeats and pairs of a row with itself."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pairs[np.sort(np.unique(pair_keys(pairs), return_index=True)[1])]


def first_distinct(pairs: np.ndarray, count: int) -> np.ndarray:
    """`distinct(pairs)[:count]`. Repeats are usually few, and sorting all pairs is slow."""
    found = distinct(pairs[: count + count // 4])
    return (found if len(found) >= count else distinct(pairs))[:count]


def random_pairs(n_rows: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return distinct(rng.integers(n_rows, size=(count, 2)))


def unlisted_pairs(
    n_rows: int, listed: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` random pairs that are not among `listed`."""
    pairs = random_pairs(n_rows, count, rng)
    return pairs[~np.isin(pair_keys(pairs), pair_keys(listed))]


class LabelPairs:
    """Rows are similar when they share a label."""

    def __init__(self, labels: np.ndarray) -> None:
        self._labels = labels
        rows, columns = np.nonzero(labels >= 0)
        held = labels[rows, columns]
        self._members = rows[np.argsort(held, kind="stable")]
        self._sizes = np.unique(held, return_counts=True)[1]
        self._starts = np.cumsum(self._sizes) - self._sizes

    def is_similar(self, pairs: np.ndarray) -> np.ndarray:
        return share_a_label(self._labels, pairs)

    def similar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        label = np.repeat(np.arange(len(self._sizes)), self._sizes)
        anchors = np.flatnonzero(self._sizes[label] > 1)
        anchors = rng.permutation(np.tile(anchors, 1 + 2 * count // max(len(anchors), 1)))
        start, size = self._starts[label[anchors]], self._sizes[label[anchors]]
        partners = start + (anchors - start + rng.integers(1, size)) % size
        return first_distinct(self._members[np.column_stack([anchors, partners])], count)

    def dissimilar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pairs = rng.integers(len(self._labels), size=(4 * count, 2))
        # The second half starts from every label equally often, in case one label has most rows.
        label = rng.integers(len(self._sizes), size=2 * count)
        pairs[2 * count :, 0] = self._members[
            self._starts[label] + rng.integers(self._sizes[label])
        ]
        return first_distinct(pairs[~self.is_similar(pairs)], count)


class TargetPairs:
    """Rows are similar when their targets lie `within` a distance, or else among the nearest."""

    def __init__(self, targets: np.ndarray, within: float | None, rng: np.random.Generator) -> None:
        from sklearn.neighbors import NearestNeighbors

        self._targets = targets - np.median(targets, axis=0)  # A wild value would drown the rest.
        self._within = within
        n_nearest = int(np.clip(_NEAREST_SHARE * len(targets), 1, _MOST_NEAREST))
        # Without the noise, all rows with one value would name the same few as their nearest.
        sizes = np.abs(self._targets[self._targets != 0])
        noise = 1e-9 * (np.median(sizes) if len(sizes) else 0) * rng.standard_normal(targets.shape)
        finder = NearestNeighbors(n_neighbors=n_nearest).fit(self._targets + noise)
        nearest = finder.kneighbors(return_distance=False)
        anchors = np.repeat(np.arange(len(targets)), n_nearest)
        self._nearest = np.column_stack([anchors, nearest.ravel()])
        self._reach = self._distances(self._nearest[n_nearest - 1 :: n_nearest])

    def _distances(self, pairs: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._targets[pairs[:, 0]] - self._targets[pairs[:, 1]], axis=1)

    def is_similar(self, pairs: np.ndarray) -> np.ndarray:
        reach = self._within
        if reach is None:
            # A lone row's nearest count only if they are not far closer to many others.
            ends = self._reach[pairs]
            reach = np.minimum(ends.max(axis=1), _LONE_REACH * ends.min(axis=1))
        # The margin keeps 0.4 - 0.3 within 0.1.
        return self._distances(pairs) <= reach * (1 + 1e-9)

    def similar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pairs = self._nearest[rng.permutation(len(self._nearest))[: 4 * count]]
        if self._within is not None:
            # Random pairs cover the whole distance evenly; the nearest make up for rare hits.
            pairs = np.vstack([random_pairs(len(self._targets), _OVERDRAW * count, rng), pairs])
        return first_distinct(pairs[self.is_similar(pairs)], count)

    def dissimilar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pairs = rng.integers(len(self._targets), size=(4 * count, 2))
        # The last quarter starts from the most unusual rows, in case most targets are equal.
        unusual = np.argsort(-np.linalg.norm(self._targets, axis=1), kind="stable")[:_MOST_NEAREST]
        pairs[3 * count :, 0] = rng.choice(unusual, count)
        return first_distinct(pairs[~self.is_similar(pairs)], count)
