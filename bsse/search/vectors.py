"""The vectors that an index stores for rescoring, read no further than pays."""

from threading import Lock

import numpy as np

from bsse.kernels.hamming import aligned_bytes
from bsse.kernels.rescoring import nearest_vectors
from bsse.storage.arrays import StoredArray

_REQUEST_BYTES = 1 << 15  # Asking for one more row takes about as long as reading so many bytes.


class StoredVectors:
    """The first queries read only the rows that they rescore.

    Once that has cost as much as reading everything, all rows are kept, if they fit `cache_bytes`.
    """

    def __init__(self, array: StoredArray, steps: np.ndarray, cache_bytes: int) -> None:
        self._array = array
        self._steps = steps
        self._size = array.n_slots * array.width
        self._fits = self._size <= cache_bytes
        self._cost = 0
        self._all: np.ndarray | None = None
        self._loading = Lock()

    def take(self, slots: np.ndarray) -> np.ndarray:
        table, places = self._table(slots)
        return table[places]

    def nearest(
        self, queries: np.ndarray, slots: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run `nearest_vectors` on (queries, depth) `slots`, which -1 may pad."""
        table, places = self._table(slots)
        return nearest_vectors(table, self._steps, queries, places.astype(np.int32, copy=False), k)

    def _table(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return vectors in the order of their slots, and the place of each of `slots` in them."""
        if self._all is not None:
            return self._all, slots
        wanted = np.unique(slots[slots >= 0])
        self._cost += len(wanted) * (self._array.width + _REQUEST_BYTES)
        if self._cost < self._size or not self._fits:
            places = np.where(slots >= 0, wanted.searchsorted(slots), -1)
            return self._array.read_slots(wanted), places
        with self._loading:  # Other threads wait for this copy.
            if self._all is None:
                table = aligned_bytes(self._size).reshape(-1, self._array.width)
                self._all = self._array.read_all_slots(table)
        return self._all, slots
