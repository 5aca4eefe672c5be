"""The pairs that an index was built with, so that none is asked about again."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.ingest.answer_sheets import UNSURE
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.names import ANSWERS
from bsse.storage.versions import Version

MOST_KEPT = 1_000_000


class AnsweredPairs(NamedTuple):
    """Rows of the `--link` table are numbered on from the index's."""

    pairs: np.ndarray = np.zeros((0, 2), np.int64)
    verdicts: np.ndarray = np.zeros(0, np.int8)  # YES, NO or UNSURE

    @classmethod
    def of(
        cls, pairs: np.ndarray, similar: np.ndarray, unsure: np.ndarray | None
    ) -> "AnsweredPairs":
        own = cls(pairs, similar.astype(np.int8))
        return (
            own if unsure is None else own.plus(cls(unsure, np.full(len(unsure), UNSURE, np.int8)))
        )

    @classmethod
    def stored(cls, version: Version) -> "AnsweredPairs":
        if ANSWERS not in version.manifest.files:
            return cls()
        *sides, verdicts = (c.to_numpy() for c in parquet_table(version.read(ANSWERS)).columns)
        return cls(np.column_stack(sides), verdicts)

    @property
    def decided(self) -> "AnsweredPairs":
        return self.take(self.verdicts != UNSURE)

    def take(self, places: np.ndarray) -> "AnsweredPairs":
        return AnsweredPairs(self.pairs[places], self.verdicts[places])

    def plus(self, other: "AnsweredPairs") -> "AnsweredPairs":
        return AnsweredPairs(*map(np.concatenate, zip(self, other, strict=True)))

    def to_bytes(self) -> bytes:
        table = pa.table([*self.pairs.T, self.verdicts], ["left", "right", "answer"])
        return parquet_bytes(table[:MOST_KEPT])
