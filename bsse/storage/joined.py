"""The codes of all aspects, end to end. Each aspect's starts at a whole word of 64 bits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from bsse.kernels.hamming import as_words, paired_distances
from bsse.storage.arrays import StoredArray
from bsse.storage.codes import CodeStore
from bsse.storage.names import MIX
from bsse.storage.versions import Version


def join_codes(codes: Iterable[np.ndarray]) -> np.ndarray:
    """Join each aspect's uint8 (rows, bytes) codes of the same rows."""
    return np.hstack([as_words(part) for part in codes]).view(np.uint8)


@dataclass(frozen=True)
class JoinedBits:
    """Which bits of a joined code are each aspect's, and what they weigh."""

    weights: np.ndarray  # float64 (64 * words,), and 0 where an aspect does not fill its last word
    words: list[slice]  # for each aspect

    @classmethod
    def of(cls, weights: Iterable[np.ndarray]) -> Self:
        padded = [np.pad(part, (0, -len(part) % 64)) for part in weights]
        ends = accumulate((len(part) // 64 for part in padded), initial=0)
        return cls(np.concatenate(padded), [slice(*span) for span in pairwise(ends)])

    @classmethod
    def of_version(cls, version: Version) -> Self:
        return cls.of(one.aspect.embedding.weights for one in version.aspects.values())

    def weights_of(self, aspect: int) -> np.ndarray:
        return self.weights[64 * self.words[aspect].start : 64 * self.words[aspect].stop]

    def distances(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Each aspect's distance between the same rows of two arrays of words: (rows, aspects)."""
        return np.column_stack(
            [
                paired_distances(
                    left[:, span].copy(), right[:, span].copy(), self.weights_of(place)
                )
                for place, span in enumerate(self.words)
            ]
        )


@dataclass(frozen=True)
class _JoinedArray(StoredArray):
    parts: tuple[StoredArray, ...] = ()

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        return join_codes(part.read_rows(start, stop) for part in self.parts)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return join_codes(part.take(rows) for part in self.parts)


@dataclass(frozen=True)
class JoinedStore(CodeStore):
    """Reads the joined codes and the ids from the aspects' files. Its folder holds only cells."""

    parts: tuple[CodeStore, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, version: Version) -> Self:
        parts = tuple(aspect.store for aspect in version.aspects.values())
        first, n_bits = parts[0], sum(-(-part.n_bits // 64) * 64 for part in parts)
        shape = first.n_rows, n_bits, first.chunk_rows
        return cls(version.folder / MIX, *shape, deleted_slots=first.deleted_slots, parts=parts)

    @property
    def codes(self) -> StoredArray:
        return _JoinedArray(**vars(super().codes), parts=tuple(part.codes for part in self.parts))

    def read_rows(self, chunk: int, columns: list[str] | None = None) -> pa.Table:
        return self.parts[0].read_rows(chunk, columns)
