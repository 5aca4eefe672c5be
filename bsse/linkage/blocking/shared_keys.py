"""Blocking by stored keys: a row's candidates are the rows with which it shares blocks."""

import numpy as np

from bsse.linkage.blocking.candidates import MOST_CANDIDATES, Candidates
from bsse.linkage.records import EncodedRecords
from bsse.storage.block_lookup import BlockLookup
from bsse.storage.versions import Version

_MOST_OF_A_BLOCK = 2000  # A larger block is a common value, or copies of which a few will do.
_QUERIES_AT_ONCE = 2048  # Each meets some hundreds of rows.


class SharedKeys:
    """Finds candidates through `blocks/`, which the version must have. Threads can share it."""

    def __init__(self, version: Version, cache_bytes: int = 2**28) -> None:
        self._blocking, self._lookup = version.blocking_keys, BlockLookup(version, cache_bytes)

    def candidates(self, rows: EncodedRecords, most: int = MOST_CANDIDATES) -> Candidates:
        """Up to `most` stored rows for each of `rows`, likeliest first, and never the row itself.

        A shared block counts for less the larger it is (Papadakis and others, 2014). `distance` is
        the inverse of that sum, and not the codes' distance, so that no candidate need be read.
        """
        keys = self._blocking.of(rows.values, rows.words.view(np.uint8))
        return self.candidates_by_keys(rows.keys, keys, most)

    def candidates_by_keys(self, rows: np.ndarray, keys: np.ndarray, most: int) -> Candidates:
        """The same from the ascending row keys, and their (tables, rows) blocking keys."""
        parts = []
        for start in range(0, max(len(rows), 1), _QUERIES_AT_ONCE):
            some = slice(start, start + _QUERIES_AT_ONCE)
            members = self._lookup.members(keys[:, some], _MOST_OF_A_BLOCK)
            pairs, places = np.unique(members.queries << 40 | members.slots, return_inverse=True)
            evidence = np.bincount(places, members.sizes**-0.5, len(pairs))
            queries, slots = np.divmod(pairs, 1 << 40)
            every = Candidates(rows[some][queries], slots, (1 / evidence).astype(np.float32))
            order = np.lexsort((every.distance, queries))
            ranked = every.take(order[(every.left != every.right)[order]])
            parts.append(ranked.take(ranked.ranks < most))
        return parts[0] if len(parts) == 1 else Candidates.joined(parts)
