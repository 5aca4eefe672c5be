"""Rows in the form in which they are compared."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.kernels.hamming import paired_distances


class EncodedRecords(NamedTuple):
    words: np.ndarray  # uint64 (rows, words): their codes
    values: pa.Table | None = None
    around: np.ndarray | None = None  # (rows, AROUND) distances to their nearest candidates

    def take(self, rows: np.ndarray) -> "EncodedRecords":
        return EncodedRecords(
            self.words[rows],
            None if self.values is None else self.values.take(rows),
            None if self.around is None else self.around[rows],
        )


Fetch = Callable[[np.ndarray], EncodedRecords]


def code_distances(cards: EncodedRecords, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return paired_distances(cards.words[pairs[:, 0]], cards.words[pairs[:, 1]], weights)
