"""The examples that learning sees, the same in one process and on a cluster."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from bsse.model.records import Kind, Task

_CHUNK_VALUES = 2**22


def rows_per_chunk(width: int) -> int:
    """Rows in a chunk of features. Fixed by the data, so that the cluster cannot change a model."""
    return 1 << int(np.clip(np.log2(_CHUNK_VALUES / width), 6, 16))


def no_pairs() -> np.ndarray:
    return np.zeros((0, 2), np.int32)


@dataclass(frozen=True)
class Similarity:
    """The user's idea of similar: pairs, labels or targets for some of the rows."""

    rows: np.ndarray  # (n,) int64 ascending row numbers; the other arrays refer to places in it
    pairs: np.ndarray | None = None  # (pairs, 2) int64
    similar: np.ndarray | None = None  # (pairs,) bool
    labels: np.ndarray | None = None  # (n, most labels of a row) int32 from 0, padded with -1
    targets: np.ndarray | None = None  # (n, targets) float64, none missing
    groups: np.ndarray | None = None  # (n,) int64
    labelled_rows: int | None = None  # of all rows, where `rows` is only a sample of those
    entities: bool = False  # whether the labels are known to name entities
    spent: np.ndarray | None = None  # (n,) bool: rows that chose the features, so grade nothing
    unsure: np.ndarray | None = None  # (pairs, 2) rows, as in `Pairs`

    @property
    def picked(self) -> bool:
        """Whether the pairs answer `bsse suggest`, and so are no fair sample."""
        return self.unsure is not None


@dataclass(frozen=True)
class Selection:
    """A share of the examples, small enough for one task, without its features."""

    rows: np.ndarray  # (n,) int64 ascending row numbers
    pairs: np.ndarray  # (pairs, 2) int32 places in `rows`
    similar: np.ndarray  # (pairs,) bool
    labels: np.ndarray | None = None  # as in Similarity
    targets: np.ndarray | None = None  # standardised, unless the user gave `within`
    known: np.ndarray = field(default_factory=no_pairs)
    """Similar pairs of these rows that another selection trains on. They are not dissimilar."""

    @property
    def all_similar(self) -> np.ndarray:
        return np.vstack([self.pairs[self.similar], self.known])


@dataclass(frozen=True)
class Partition:
    """A selection with its features: (n, width) floats in the user's units, NaN if missing."""

    selection: Selection
    features: np.ndarray

    def places(self, rows: np.ndarray) -> np.ndarray:
        return self.selection.rows.searchsorted(rows)


@dataclass(frozen=True)
class Fold:
    """A test on held-out rows. Every array holds row numbers of the gallery, unless it says so."""

    queries: np.ndarray  # (queries,)
    partners: np.ndarray  # (queries,) the other row of each listed pair; empty for other kinds
    units: np.ndarray  # (queries,) equal for queries that were held out together
    needed: np.ndarray  # rows that the queries must be able to find
    rivals: np.ndarray  # further rows to search, in random order, as many as can be afforded
    pairs: np.ndarray  # (pairs, 2) held-out pairs of both kinds, in about equal numbers
    similar: np.ndarray  # (pairs,) bool
    random_pairs: np.ndarray  # (pairs, 2) held-out pairs as they come; none if partners are rare
    random_similar: np.ndarray  # (pairs,) bool
    unseen: np.ndarray  # places in the plan's sample of the rows that this fold holds out


@dataclass(frozen=True)
class Anchors:
    """Rows whose partners are known, from which `join` learns how many other rows come as near."""

    rows: np.ndarray  # (n,) int64
    pairs: np.ndarray  # (pairs, 2): a place in `rows`, and the row number of one of its partners
    least_partners: np.ndarray  # (): the known partners of the average row of the index
    unlisted: np.ndarray  # () bool: whether the examples show that anchors have further partners
    complete: np.ndarray  # () bool: whether every row's partners are known


class ExampleSummary(BaseModel, frozen=True):
    """The counts that learning needs before it reads any partition."""

    kind: Kind
    task: Task
    n_rows: int
    width: int
    n_partitions: int = 0
    training_rows: int = 0  # summed over the training partitions
    similar_pairs: int = 0
    dissimilar_pairs: int = 0
    semi_supervised: bool = False
    picked: bool = False  # as in `Similarity`
    n_folds: int = 0
    folded: bool = False
    """Each fold has a model of its own, and the final one trains on all examples. Otherwise two
    folds are held out of one model: the first chooses, and the second grades."""
    held_out: bool = False  # False when too few examples made the one fold the training rows
    prior: float | None = None  # the share of random pairs that are similar, unless that is rare
    target_units: list[float] = []  # what 1 in a selection's targets is in the user's units
    sketch: int = 0  # for records: the last features, whose signs are a code already
    measured: bool = False  # whether records also have so many numbers that a learner may win
    warnings: list[str] = []

    @property
    def n_chunks(self) -> int:
        return -(-self.n_rows // rows_per_chunk(self.width))

    @property
    def choosing_folds(self) -> list[int]:
        return list(range(self.n_folds if self.folded else int(self.held_out)))

    @property
    def few_examples(self) -> bool:
        return self.folded or not self.held_out

    def trained_on(self, selections: list[Selection]) -> "ExampleSummary":
        similar = np.concatenate([selection.similar for selection in selections])
        counts = {
            "n_partitions": len(selections),
            "training_rows": sum(len(selection.rows) for selection in selections),
            "similar_pairs": int(similar.sum()),
            "dissimilar_pairs": int((~similar).sum()),
            "semi_supervised": self.semi_supervised or bool(similar.all()),
        }
        return self.model_copy(update=counts)


@dataclass(frozen=True)
class ExamplePlan:
    """Which rows go where. Features are gathered afterwards, in memory or by workers."""

    outline: ExampleSummary
    sample: np.ndarray  # int64 rows drawn evenly from all that are not held out, labelled or not
    held_out: np.ndarray  # int64 ascending rows that the final model must not see
    training: list[Selection] = field(default_factory=list)
    gallery: Selection | None = None  # every row that a fold names
    folds: list[Fold] = field(default_factory=list)
    fold_training: list[Selection] = field(default_factory=list)  # one for each fold, if folded
    anchors: Anchors | None = None  # where similar pairs are rare


class TrainingExamples(Protocol):
    """What a learner reads. On a cluster it is a small handle, and each call reads storage."""

    @property
    def outline(self) -> ExampleSummary: ...

    def partition(self, number: int) -> Partition:
        """One of `outline.n_partitions` training partitions."""

    def sample(self) -> np.ndarray:
        """The features of the plan's sample."""

    def chunk(self, number: int) -> np.ndarray:
        """The features of one of `outline.n_chunks` runs of all rows, less the held-out rows."""


class Examples(TrainingExamples, Protocol):
    """A whole plan with its features."""

    def gallery(self) -> Partition: ...

    def plain_gallery(self) -> Partition:
        """The same rows, with features that owe nothing to the examples."""

    def fold(self, number: int) -> Fold: ...

    def fold_training(self, number: int) -> Selection: ...
