"""The examples that learning sees, the same in one process and on a cluster."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from bsse.model.records import Kind

_CHUNK_VALUES = 2**22


def rows_per_chunk(width: int) -> int:
    """Rows in a chunk of features. Fixed by the data, so that the cluster cannot change a model."""
    return 1 << int(np.clip(np.log2(_CHUNK_VALUES / width), 6, 16))


@dataclass(frozen=True)
class Similarity:
    """The user's idea of similar: pairs, labels or targets for some of the rows."""

    rows: np.ndarray  # (n,) int64 ascending row numbers; the other arrays refer to places in it
    pairs: np.ndarray | None = None  # (pairs, 2) int64
    similar: np.ndarray | None = None  # (pairs,) bool
    labels: np.ndarray | None = None  # (n, most labels of a row) int32 from 0, padded with -1
    targets: np.ndarray | None = None  # (n, targets) float64, none missing
    groups: np.ndarray | None = None  # (n,) int64


@dataclass(frozen=True)
class Selection:
    """A random share of the examples, small enough for one task, without its features."""

    rows: np.ndarray  # (n,) int64 distinct row numbers
    pairs: np.ndarray  # (pairs, 2) int32 places in `rows`
    similar: np.ndarray  # (pairs,) bool
    labels: np.ndarray | None = None  # as in Similarity
    targets: np.ndarray | None = None  # standardised, unless the user gave `within`


@dataclass(frozen=True)
class Partition:
    """A selection with its features: (n, width) floats in the user's units, NaN if missing."""

    selection: Selection
    features: np.ndarray


class Outline(BaseModel, frozen=True):
    """The counts that learning needs before it reads any partition."""

    kind: Kind
    n_rows: int
    width: int
    n_partitions: int
    training_rows: int  # summed over the training partitions
    similar_pairs: int
    dissimilar_pairs: int
    semi_supervised: bool
    held_out: bool  # False when too few examples made the validation rows the training rows
    within: float | None = None  # for targets: the distance that counts as near
    warnings: list[str] = []

    @property
    def n_chunks(self) -> int:
        return -(-self.n_rows // rows_per_chunk(self.width))


@dataclass(frozen=True)
class Plan:
    """Which rows go where. Features are gathered afterwards, in memory or by workers."""

    outline: Outline
    training: list[Selection]
    validation: Selection  # has both similar and dissimilar pairs
    sample: np.ndarray  # int64 rows drawn evenly from all that are not held out, labelled or not
    held_out: np.ndarray  # int64 ascending rows that training must not see


class Examples(Protocol):
    """A plan with its features. On a cluster it is a small handle, and each call reads storage."""

    @property
    def outline(self) -> Outline: ...

    def partition(self, number: int) -> Partition:
        """One of `outline.n_partitions` training partitions."""

    def validation(self) -> Partition: ...

    def sample(self) -> np.ndarray:
        """The features of the plan's sample."""

    def chunk(self, number: int) -> np.ndarray:
        """The features of one of `outline.n_chunks` runs of all rows, less the held-out rows."""
