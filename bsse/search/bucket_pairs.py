"""The core of a join: among the codes that share a hash key, the pairs within a radius."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bsse.kernels.hamming import as_words, make_metric
from bsse.kernels.keys import make_keys, share_a_key, sort_entries
from bsse.search.scan import Matches, positions_within, to_lanes

Keys = Sequence[Sequence[int]]
"""The bits of each table's key. One table with an empty key compares all pairs."""


def key_masks(keys: Keys, n_bits: int) -> np.ndarray:
    """For each key, a uint64 code in which just that key's bits are set."""
    chosen = np.zeros((len(keys), n_bits), bool)
    for table, bits in enumerate(keys):
        chosen[table, list(bits)] = True
    return as_words(np.packbits(chosen, axis=1, bitorder="little"))


@dataclass(frozen=True)
class BucketPairs:
    """The candidate pairs of one table: the left and right codes that fall in the same bucket.

    The code `left[left_places[i]]` is paired with `right[right_places[start:stop]]`, where
    `start, stop = spans[i]`. Left codes with no such partner are not listed.
    """

    left: np.ndarray  # uint64 (rows, words)
    right: np.ndarray
    left_places: np.ndarray
    right_places: np.ndarray  # in key order
    spans: np.ndarray  # (left places, 2)

    @classmethod
    def of(cls, left: np.ndarray | None, right: np.ndarray, bits: Sequence[int]) -> "BucketPairs":
        """Pair up by the key of these `bits`. Without `left`, pair `right` with itself, once."""
        right_keys, right_places, _ = sort_entries(make_keys(right, bits), 1)
        if left is None:
            left = right
            starts = np.flatnonzero(right_keys[1:] == right_keys[:-1]) + 1
            keys = right_keys[starts]
            places = right_places[starts - 1]
        else:
            keys, places, _ = sort_entries(make_keys(left, bits), 1)
            starts = np.searchsorted(right_keys, keys)
        spans = np.column_stack([starts, np.searchsorted(right_keys, keys, "right")])
        has_partner = spans[:, 1] > starts
        return cls(left, right, places[has_partner], right_places, spans[has_partner])

    @property
    def count(self) -> int:
        return int((self.spans[:, 1] - self.spans[:, 0]).sum())

    def stripe(self, number: int, stripes: int) -> "BucketPairs":
        """One of `stripes` even shares of these pairs, so that tasks can split a large bucket."""
        kept = slice(number, None, stripes)
        return replace(self, left_places=self.left_places[kept], spans=self.spans[kept].copy())

    def within(self, weights: np.ndarray, radius: float, earlier: Keys) -> Iterator[Matches]:
        """Yield the pairs within `radius`, in batches of left places, distances and right places.

        A pair that shares one of the `earlier` keys is left out, so that it is found once.
        """
        if not len(self.spans):
            return
        lanes = to_lanes(self.right, self.right_places)
        queries = self.left[self.left_places]
        metric = make_metric(weights)
        masks = key_masks(earlier, len(weights))
        for batch in positions_within(lanes, metric, queries, self.spans, radius):
            numbers, distances, positions = batch
            lefts, rights = self.left_places[numbers], self.right_places[positions]
            new = ~share_a_key(self.left, lefts, self.right, rights, masks)
            yield lefts[new], distances[new], rights[new]
