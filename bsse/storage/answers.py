"""The pairs that an index was built with, so that none is asked about again."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.ingest.answer_sheets import UNSURE
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.names import ANSWERS
from bsse.storage.versions import Version

_MOST_STORED = 1_000_000  # Nobody answers more by hand, and every append copies them.


class AnsweredPairs(NamedTuple):
    pairs: np.ndarray = np.zeros((0, 2), np.int64)  # Row keys.
    verdicts: np.ndarray = np.zeros(0, np.int8)  # YES, NO or UNSURE.

    @classmethod
    def of(
        cls, pairs: np.ndarray, similar: np.ndarray, unsure: np.ndarray | None
    ) -> "AnsweredPairs":
        decided = cls(pairs, similar.astype(np.int8))
        if unsure is None:
            return decided
        return decided.plus(cls(unsure, np.full(len(unsure), UNSURE, np.int8)))

    @classmethod
    def stored(cls, version: Version) -> "AnsweredPairs":
        if ANSWERS not in version.manifest.files:
            return cls()
        *sides, verdicts = (c.to_numpy() for c in parquet_table(version.read(ANSWERS)).columns)
        return cls(version.stored_keys(np.column_stack(sides)), verdicts)

    @property
    def decided(self) -> "AnsweredPairs":
        return self.take(self.verdicts != UNSURE)

    def take(self, places: np.ndarray) -> "AnsweredPairs":
        return AnsweredPairs(self.pairs[places], self.verdicts[places])

    def plus(self, other: "AnsweredPairs") -> "AnsweredPairs":
        return AnsweredPairs(*map(np.concatenate, zip(self, other, strict=True)))

    def to_bytes(self) -> bytes:
        table = pa.table([*self.pairs.T, self.verdicts], ["left", "right", "answer"])
        return parquet_bytes(table[:_MOST_STORED])
