"""Drawing similar and dissimilar pairs among a few thousand rows, with no n x n structure.

Pairs are integer arrays of shape (n, 2) that hold positions of rows. A drawn pair is never a
repeat, and never joins a row with itself.
"""

from typing import Protocol

import numpy as np

from bsse.evaluation.labels import share_a_label

# Without `within`, a row is similar to this share of the rows: those with the nearest targets.
_NEAREST_SHARE = 0.05  # Tuned. A larger share gives more pairs, and a coarser idea of similar.
_MOST_NEAREST = 32  # Bounds the table of nearest rows.
_WITHIN_OVERDRAW = 16  # Few random pairs may lie `within`, so this many are drawn for each wanted.
_MOST_RADIUS_RATIO = 8  # Tuned. A higher ratio ties outliers to rows that are not near them.


class PairGenerator(Protocol):
    """A rule that says which rows are similar, and draws pairs of each kind."""

    def is_similar(self, pairs: np.ndarray) -> np.ndarray: ...

    def similar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw up to `count` similar pairs."""

    def dissimilar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw up to `count` dissimilar pairs."""


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """Return one int64 for each pair, which is the same for its reverse."""
    left, right = pairs.astype(np.int64).T
    return np.minimum(left, right) << 32 | np.maximum(left, right)


def distinct(pairs: np.ndarray) -> np.ndarray:
    """Drop repeated pairs and pairs of a row with itself, and keep the order of the rest."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pairs[np.sort(np.unique(pair_keys(pairs), return_index=True)[1])]


def random_pairs(n_rows: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return distinct(rng.integers(n_rows, size=(count, 2)))


def unlisted_pairs(
    n_rows: int, listed: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw up to `count` random pairs that are not among `listed`."""
    pairs = random_pairs(n_rows, count, rng)
    return pairs[~np.isin(pair_keys(pairs), pair_keys(listed))]


def with_flags(similar: np.ndarray, dissimilar: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stack the pairs of both kinds, and return them with a flag for the similar ones."""
    pairs = np.vstack([similar, dissimilar])
    return pairs, np.arange(len(pairs)) < len(similar)


class LabelPairs:
    """Rows are similar when they share one of their numbered `labels`."""

    def __init__(self, labels: np.ndarray) -> None:
        self._labels = labels
        rows, slots = np.nonzero(labels >= 0)
        numbers = labels[rows, slots]
        # The rows of each label form one run of `_members`.
        self._members = rows[np.argsort(numbers, kind="stable")]
        self._sizes = np.unique(numbers, return_counts=True)[1]
        self._starts = np.cumsum(self._sizes) - self._sizes

    def is_similar(self, pairs: np.ndarray) -> np.ndarray:
        return share_a_label(self._labels, pairs)

    def similar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        runs = np.repeat(np.arange(len(self._sizes)), self._sizes)
        anchors = np.flatnonzero(self._sizes[runs] > 1)
        anchors = rng.permutation(np.tile(anchors, 1 + 2 * count // max(len(anchors), 1)))
        starts, sizes = self._starts[runs[anchors]], self._sizes[runs[anchors]]
        partners = starts + (anchors - starts + rng.integers(1, sizes)) % sizes
        return _first_distinct(self._members[np.column_stack([anchors, partners])], count)

    def dissimilar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pairs = rng.integers(len(self._labels), size=(4 * count, 2))
        # The second half starts from every label equally often, in case one label has most rows.
        runs = rng.integers(len(self._sizes), size=2 * count)
        pairs[2 * count :, 0] = self._members[self._starts[runs] + rng.integers(self._sizes[runs])]
        return _first_distinct(pairs[~self.is_similar(pairs)], count)


class TargetPairs:
    """Rows are similar when their targets lie `within` a distance, or else among the nearest."""

    def __init__(self, targets: np.ndarray, within: float | None, rng: np.random.Generator) -> None:
        from sklearn.neighbors import NearestNeighbors

        self._targets = targets - np.median(targets, axis=0)  # A wild value would drag a mean.
        self._within = within
        n_nearest = int(np.clip(_NEAREST_SHARE * len(targets), 1, _MOST_NEAREST))
        # Without the noise, all rows with one value would name the same few as their nearest.
        sizes = np.abs(self._targets[self._targets != 0])
        noise = 1e-9 * (np.median(sizes) if len(sizes) else 0) * rng.standard_normal(targets.shape)
        finder = NearestNeighbors(n_neighbors=n_nearest).fit(self._targets + noise)
        neighbours = finder.kneighbors(return_distance=False)
        anchors = np.repeat(np.arange(len(targets)), n_nearest)
        self._nearest_pairs = np.column_stack([anchors, neighbours.ravel()])
        # A row's radius is the distance to the last of its nearest.
        self._radii = self._distances(self._nearest_pairs[n_nearest - 1 :: n_nearest])

    def is_similar(self, pairs: np.ndarray) -> np.ndarray:
        radius = self._within
        if radius is None:
            # An outlier's nearest rows count only if they are not far closer to many others.
            radii = self._radii[pairs]
            radius = np.minimum(radii.max(axis=1), _MOST_RADIUS_RATIO * radii.min(axis=1))
        # The margin keeps 0.4 - 0.3 within 0.1.
        return self._distances(pairs) <= radius * (1 + 1e-9)

    def similar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pairs = self._nearest_pairs[rng.permutation(len(self._nearest_pairs))[: 4 * count]]
        if self._within is not None:
            # Random pairs cover the whole distance evenly; the nearest make up for rare hits.
            drawn = random_pairs(len(self._targets), _WITHIN_OVERDRAW * count, rng)
            pairs = np.vstack([drawn, pairs])
        return _first_distinct(pairs[self.is_similar(pairs)], count)

    def dissimilar(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pairs = rng.integers(len(self._targets), size=(4 * count, 2))
        # The last quarter starts from the most unusual rows, in case most targets are equal.
        unusual = np.argsort(-np.linalg.norm(self._targets, axis=1), kind="stable")[:_MOST_NEAREST]
        pairs[3 * count :, 0] = rng.choice(unusual, count)
        return _first_distinct(pairs[~self.is_similar(pairs)], count)

    def _distances(self, pairs: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._targets[pairs[:, 0]] - self._targets[pairs[:, 1]], axis=1)


def _first_distinct(pairs: np.ndarray, count: int) -> np.ndarray:
    """Return `distinct(pairs)[:count]`. Repeats are usually few, and sorting all pairs is slow."""
    first = distinct(pairs[: count + count // 4])
    return (first if len(first) >= count else distinct(pairs))[:count]
