"""The types of the examples that learning sees, the same in one process and on a cluster."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from bsse.evaluation.distance_calibration import Anchors
from bsse.model.metadata import Kind, Task
from bsse.model.scaling import Block

_CHUNK_VALUES = 2**22  # 16 MB of float32: enough to repay a task, and little for a worker to hold


def rows_per_chunk(width: int) -> int:
    """Return the rows in a chunk of features: a power of 2, from 64 to 65,536.

    It depends on the data alone, so that the size of the cluster cannot change a model.
    """
    return 1 << int(np.clip(np.log2(_CHUNK_VALUES / width), 6, 16))


def no_rows() -> np.ndarray:
    return np.zeros(0, np.int64)


def no_pairs() -> np.ndarray:
    return np.zeros((0, 2), np.int32)


@dataclass(frozen=True)
class Similarity:
    """The user's idea of similar: pairs, labels or targets for some of the rows."""

    rows: np.ndarray  # (n,) int64 ascending row numbers; the other arrays refer to positions in it
    pairs: np.ndarray | None = None  # (pairs, 2) int64
    similar: np.ndarray | None = None  # (pairs,) bool
    labels: np.ndarray | None = None  # numbered, as in `bsse.evaluation.labels`
    targets: np.ndarray | None = None  # (n, targets) float64, none missing
    groups: np.ndarray | None = None  # (n,) int64
    labelled_rows: int | None = None  # how many there are, where `rows` is only a sample of them
    entities: bool = False  # whether the labels name entities, and not classes
    task_reason: str = ""  # why, as in `bsse.learning.task.Reading`
    unlabelled_apart: bool = True  # whether the unlabelled rows are known to have other labels
    weights: np.ndarray | None = None  # (pairs,) float64 above 0
    first_linked: int | None = None  # the row with which a second table starts, if there is one
    retrieval: bool = False  # whether that table holds queries, and the index their documents
    training_only: np.ndarray | None = None  # (n,) bool: rows that must never be held out
    unsure: np.ndarray | None = None  # (pairs, 2) rows, as in `bsse.ingest.pairs.Pairs`

    @property
    def picked(self) -> bool:
        """Whether the pairs answer `bsse suggest`, and so are no fair sample."""
        return self.unsure is not None


@dataclass(frozen=True)
class Selection:
    """A share of the examples that is small enough for one task, without its features."""

    rows: np.ndarray  # (n,) int64 ascending row numbers
    pairs: np.ndarray  # (pairs, 2) int32 positions in `rows`
    similar: np.ndarray  # (pairs,) bool
    labels: np.ndarray | None = None  # as in `Similarity`
    targets: np.ndarray | None = None  # standardised, unless the user gave `within`
    similar_elsewhere: np.ndarray = field(default_factory=no_pairs)
    """Similar pairs of these rows that another selection trains on. They are no negatives here."""

    @property
    def all_similar(self) -> np.ndarray:
        return np.vstack([self.pairs[self.similar], self.similar_elsewhere])


@dataclass(frozen=True)
class Partition:
    """A selection with its features: (n, width) floats in the user's units, NaN if missing."""

    selection: Selection
    features: np.ndarray

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return the positions in `features` of some of the selection's row numbers."""
        return self.selection.rows.searchsorted(rows)


@dataclass(frozen=True)
class Fold:
    """Held-out queries and pairs. Every array holds row numbers, unless it says otherwise."""

    queries: np.ndarray  # (queries,)
    partners: np.ndarray  # (queries,) the other row of each pair; empty unless the task is pairs
    units: np.ndarray  # (queries,) numbers that are equal for queries that were held out together
    graded: np.ndarray  # (queries,) bool: whether a fresh query could be like it
    relevant: np.ndarray  # held-out rows that the queries must be able to find
    distractors: np.ndarray  # further rows to search, in random order, so that any prefix is fair
    pairs: np.ndarray  # (pairs, 2) held-out pairs of both kinds, in about equal numbers
    similar: np.ndarray  # (pairs,) bool
    random_pairs: np.ndarray  # (pairs, 2) held-out pairs as they come; none if partners are rare
    random_similar: np.ndarray  # (pairs,) bool
    unseen: np.ndarray  # the positions in the plan's sample of the rows that this fold holds out


class Validation(StrEnum):
    """How examples are held out, to choose a code and to measure it."""

    K_FOLD = "k-fold"
    """Each fold has a model of its own, and the final model trains on all examples."""
    HOLDOUT = "holdout"
    """Two folds are held out of the one model: a validation set, and then a test set."""
    NONE = "none"
    """The examples are too few to hold any out. The only fold is made of training rows."""


class TokenSketch(BaseModel, frozen=True):
    """The last features of a record, which sketch its tokens. Their signs are a code already."""

    width: int
    beside_numbers: bool  # whether the records also have so many numbers that a learner may win


class ExampleSummary(BaseModel, frozen=True):
    """The counts that learning needs before it reads any partition."""

    kind: Kind
    task: Task
    task_reason: str = ""  # as in `Similarity`
    n_rows: int
    width: int
    n_partitions: int = 0
    training_rows: int = 0  # summed over the training partitions
    similar_pairs: int = 0
    dissimilar_pairs: int = 0
    semi_supervised: bool = False  # whether random pairs stand in for dissimilar ones
    picked: bool = False  # as in `Similarity`
    validation: Validation = Validation.NONE
    n_folds: int = 0
    prior: float | None = None  # the share of random pairs that are similar, unless that is rare
    target_units: list[float] = []  # what 1 in a selection's targets is in the user's units
    target_centres: list[float] = []  # the mean of each of a selection's targets
    n_labels: int = 0
    are_entities: bool = False  # as `Similarity.entities`
    partly_labelled: bool = False  # whether most rows have no example
    first_linked: int | None = None  # as in `Similarity`
    fold_share: float = 1.0  # of the examples that bear on a query, which its fold's model has
    sketch: TokenSketch | None = None  # None unless the rows are records
    blocks: list[Block] = []
    warnings: list[str] = []

    @property
    def n_chunks(self) -> int:
        return -(-self.n_rows // rows_per_chunk(self.width))

    @property
    def validation_folds(self) -> list[int]:
        """The folds whose scores may be used to choose."""
        if self.validation is Validation.K_FOLD:
            return list(range(self.n_folds))
        return [0] if self.validation is Validation.HOLDOUT else []

    @property
    def few_examples(self) -> bool:
        return self.validation is not Validation.HOLDOUT

    @property
    def mostly_vectors(self) -> bool | None:
        """Whether texts and vectors outweigh the other columns. None unless there are blocks."""
        signed = [block.weight * (-1 if block.kind == "table" else 1) for block in self.blocks]
        return sum(signed) > 0 if signed else None

    def trained_on(self, selections: list[Selection]) -> "ExampleSummary":
        """Return a copy that counts these training partitions."""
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
    """Which rows go where. Their features are gathered afterwards, in memory or by workers."""

    summary: ExampleSummary
    sample: np.ndarray  # int64 rows drawn evenly from all that are not held out, labelled or not
    held_out: np.ndarray  # int64 ascending rows that the final model must not see
    training: list[Selection] = field(default_factory=list)
    gallery: Selection | None = None  # every row that a fold names
    folds: list[Fold] = field(default_factory=list)
    fold_training: list[Selection] = field(default_factory=list)  # for each fold of a k-fold plan
    anchors: Anchors | None = None  # where similar pairs are rare


class TrainingExamples(Protocol):
    """What a learner reads. On a cluster it is a small handle, and each call reads storage."""

    @property
    def summary(self) -> ExampleSummary: ...

    def partition(self, number: int) -> Partition:
        """Read one of the `summary.n_partitions` training partitions."""

    def sample(self) -> np.ndarray:
        """Read the features of the plan's sample."""

    def chunk(self, number: int) -> np.ndarray:
        """Read the features of one of the `summary.n_chunks` chunks, less the held-out rows."""


class Examples(TrainingExamples, Protocol):
    """A whole plan with its features."""

    def with_summary(self, summary: ExampleSummary) -> "Examples": ...

    def gallery(self) -> Partition:
        """Read every row that a fold names: its queries, and the rows that they search."""

    def plain_gallery(self) -> Partition:
        """Read the same rows, with features that owe nothing to the examples."""

    def fold(self, number: int) -> Fold: ...

    def fold_training(self, number: int) -> Selection:
        """Read the examples on which one fold of a k-fold plan trains its model."""
