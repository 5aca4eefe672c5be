"""The pairs within a radius among the rows that share a bucket, one tile of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bsse.kernels.hamming import as_words, make_metric
from bsse.kernels.keys import make_keys, share_a_key, sort_entries
from bsse.search.scan import Matches, slots_within, to_lanes
from bsse.storage.codes import CodeStore

_SAMPLED_QUERIES = 2000
_SAMPLED_PAIRS = 1 << 20
_FEWEST_PAIRS = 30


@dataclass(frozen=True)
class Tile:
    """A span of left rows against a span of right rows."""

    left: range
    right: range
    diagonal: bool
    """Both are the same rows, so each is paired only with those after it."""

    @property
    def n_pairs(self) -> int:
        rows = len(self.left)
        return rows * (rows - 1) // 2 if self.diagonal else rows * len(self.right)


@dataclass(frozen=True)
class Share:
    """The part of a tile that one task joins: some shards, and of those every n-th left entry."""

    tile: Tile
    shards: tuple[int, ...]
    stripe: int = 0
    stripes: int = 1


@dataclass(frozen=True)
class Estimate:
    """From a sample: the pairs within the radius, and the share of them that the buckets hold."""

    pairs: float
    recall: float | None
    """None if the sample had too few pairs to tell."""
    error: float = 0.0


@dataclass(frozen=True)
class Joiner:
    """`left` is None for a join inside `right`. One table with an empty key compares all pairs."""

    left: CodeStore | None
    right: CodeStore
    weights: np.ndarray
    radius: float
    keys: Sequence[Sequence[int]]
    shards: int

    @property
    def left_store(self) -> CodeStore:
        return self.left or self.right

    def tiles(self) -> list[Tile]:
        return [
            Tile(left, right, self.left is None and left == right)
            for left in self.left_store.spans()
            for right in self.right.spans()
            if self.left or left.start <= right.start
        ]

    def count(self, tile: Tile) -> np.ndarray:
        """int64 (shards,): the candidate pairs, counted once for each table that they share."""
        counts = np.zeros(self.shards, np.int64)
        left, right = self._read(tile)
        for bits in self.keys:
            keys, _, _, spans = self._match(left, right, bits, Share(tile, (*range(self.shards),)))
            np.add.at(counts, keys % self.shards, spans[:, 1] - spans[:, 0])
        return counts

    def pairs(self, share: Share) -> Iterator[Matches]:
        """Bounded batches of places in the left span, distances, and places in the right span.

        A pair belongs to the first table that it shares, so that it is found once.
        """
        left, right = self._read(share.tile)
        metric, masks = make_metric(self.weights), self._masks()
        for table, bits in enumerate(self.keys):
            _, left_places, right_places, spans = self._match(left, right, bits, share)
            lanes, queries = to_lanes(right, right_places), left[left_places]
            for numbers, distances, slots in slots_within(
                lanes, metric, queries, spans, self.radius
            ):
                lefts, rights = left_places[numbers], right_places[slots]
                new = ~share_a_key(left, lefts, right, rights, masks[:table])
                yield lefts[new], distances[new], rights[new]

    def estimate(self) -> Estimate:
        """Compare random left rows with random right rows, a span's worth at most."""
        rng = np.random.default_rng(0)
        n_left, n_right = self.left_store.n_rows, self.right.n_rows
        left_rows = rng.choice(n_left, min(n_left, _SAMPLED_QUERIES), replace=False)
        right_rows = rng.choice(n_right, len(self.right.spans()[0]), replace=False)
        left = as_words(self.left_store.codes.take(left_rows))
        right = as_words(self.right.codes.take(right_rows))
        lanes, metric = to_lanes(right, np.arange(len(right))), make_metric(self.weights)
        spans, masks = np.tile([0, len(right)], (len(left), 1)), self._masks()
        true, found = np.zeros((2, len(left)))
        asked = len(left)
        for numbers, _, slots in slots_within(lanes, metric, left, spans, self.radius):
            if true.sum() >= _SAMPLED_PAIRS and len(numbers):
                asked = numbers.min()
                break
            pair = (left_rows[numbers] != right_rows[slots]) | (self.left is not None)
            shared = share_a_key(left, numbers, right, slots, masks)
            true += np.bincount(numbers, pair, len(left))
            found += np.bincount(numbers, pair & shared, len(left))
        pairs = true.sum() * n_left / asked * n_right / len(right) / (1 if self.left else 2)
        if true.sum() < _FEWEST_PAIRS:
            return Estimate(pairs, None)
        recall = found.sum() / true.sum()
        # The standard error of a ratio, as one row's pairs tend to be found or missed together.
        return Estimate(pairs, recall, float(np.linalg.norm(found - recall * true) / true.sum()))

    def _read(self, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        left = self.left_store.codes.read_rows(tile.left.start, tile.left.stop)
        right = self.right.codes.read_rows(tile.right.start, tile.right.stop)
        return as_words(left), as_words(right)

    def _match(
        self, left: np.ndarray, right: np.ndarray, bits: Sequence[int], share: Share
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Left keys, both sides' places in key order, and each left entry's span of the right."""
        right_keys, right_places = self._sorted(right, bits, share.shards)
        if share.tile.diagonal:
            keys, places, starts = right_keys, right_places, np.arange(1, len(right_keys) + 1)
        else:
            keys, places = self._sorted(left, bits, share.shards)
            starts = np.searchsorted(right_keys, keys)
        spans = np.column_stack([starts, np.searchsorted(right_keys, keys, "right")])
        own = np.flatnonzero(spans[:, 1] > starts)[share.stripe :: share.stripes]
        return keys[own], places[own], right_places, spans[own]

    def _sorted(
        self, words: np.ndarray, bits: Sequence[int], shards: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        keys = make_keys(words, bits)
        places = np.flatnonzero(np.isin(np.arange(self.shards), shards)[keys % self.shards])
        keys, order, _ = sort_entries(keys[places], 1)
        return keys, places[order]

    def _masks(self) -> np.ndarray:
        chosen = np.zeros((len(self.keys), len(self.weights)), bool)
        for table, bits in enumerate(self.keys):
            chosen[table, list(bits)] = True
        return as_words(np.packbits(chosen, axis=1, bitorder="little"))


def split_tile(tile: Tile, counts: np.ndarray, most: int) -> list[Share]:
    """Shares of about `most` candidates: light shards go together, and a hot one is striped."""
    shares: list[Share] = []
    group: list[int] = []
    for shard in np.flatnonzero(counts).tolist():
        if counts[shard] > most:
            stripes = -(-int(counts[shard]) // most)
            shares += [Share(tile, (shard,), stripe, stripes) for stripe in range(stripes)]
            continue
        if counts[[*group, shard]].sum() > most:
            shares.append(Share(tile, tuple(group)))
            group = []
        group.append(shard)
    return [*shares, Share(tile, tuple(group))] if group else shares
