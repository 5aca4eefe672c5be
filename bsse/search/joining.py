"""The pairs within a radius among the codes that share a key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bsse.kernels.hamming import as_words, make_metric
from bsse.kernels.keys import make_keys, share_a_key, sort_entries
from bsse.search.scan import Matches, slots_within, to_lanes

Keys = Sequence[Sequence[int]]
"""The bits of each table's key. One table with an empty key compares all pairs."""


def key_masks(keys: Keys, n_bits: int) -> np.ndarray:
    chosen = np.zeros((len(keys), n_bits), bool)
    for table, bits in enumerate(keys):
        chosen[table, list(bits)] = True
    return as_words(np.packbits(chosen, axis=1, bitorder="little"))


@dataclass(frozen=True)
class BucketPairs:
    """The left codes that share a key with any right code, and their run of those."""

    left: np.ndarray  # uint64 (rows, words)
    right: np.ndarray
    left_places: np.ndarray
    right_places: np.ndarray  # in key order
    spans: np.ndarray  # (left places, 2) in `right_places`

    @classmethod
    def of(cls, left: np.ndarray | None, right: np.ndarray, bits: Sequence[int]) -> "BucketPairs":
        """Without `left`, each right code is paired with those after it."""
        right_keys, right_places, _ = sort_entries(make_keys(right, bits), 1)
        if left is None:
            left, starts = right, np.flatnonzero(right_keys[1:] == right_keys[:-1]) + 1
            keys, places = right_keys[starts], right_places[starts - 1]
        else:
            keys, places, _ = sort_entries(make_keys(left, bits), 1)
            starts = np.searchsorted(right_keys, keys)
        spans = np.column_stack([starts, np.searchsorted(right_keys, keys, "right")])
        own = spans[:, 1] > starts
        return cls(left, right, places[own], right_places, spans[own])

    @property
    def count(self) -> int:
        return int((self.spans[:, 1] - self.spans[:, 0]).sum())

    def stripe(self, number: int, stripes: int) -> "BucketPairs":
        own = slice(number, None, stripes)
        places, spans = self.left_places[own], self.spans[own].copy()
        return BucketPairs(self.left, self.right, places, self.right_places, spans)

    def within(self, weights: np.ndarray, radius: float, earlier: Keys) -> Iterator[Matches]:
        """Bounded batches of left places, distances and right places.

        A pair that shares one of the `earlier` keys is left out, so that it is found once.
        """
        if not len(self.spans):
            return
        lanes, queries = to_lanes(self.right, self.right_places), self.left[self.left_places]
        metric, masks = make_metric(weights), key_masks(earlier, len(weights))
        for numbers, distances, slots in slots_within(lanes, metric, queries, self.spans, radius):
            lefts, rights = self.left_places[numbers], self.right_places[slots]
            new = ~share_a_key(self.left, lefts, self.right, rights, masks)
            yield lefts[new], distances[new], rights[new]
