"""Examples whose features are in the calling process."""

from dataclasses import replace

import numpy as np

from bsse.learning.examples.types import (
    ExamplePlan,
    Examples,
    ExampleSummary,
    Fold,
    Partition,
    Selection,
    Validation,
    rows_per_chunk,
)
from bsse.model.embedding import dense

_MOST_ROWS_PER_LABELLED = 2  # A subset only has to show a learner that many rows are unlabelled.


class MemoryExamples:
    """A plan over (n_rows, width) `features`. Sparse ones are made dense a few rows at a time.

    `plain` holds the gallery's features without learned token weights, where those differ.
    """

    def __init__(
        self, features: np.ndarray, plan: ExamplePlan, plain: np.ndarray | None = None
    ) -> None:
        self._features = features
        self._plan = plan
        self._plain = plain
        self.summary = plan.summary

    def with_summary(self, summary: ExampleSummary) -> "MemoryExamples":
        return MemoryExamples(self._features, replace(self._plan, summary=summary), self._plain)

    def partition(self, number: int) -> Partition:
        selection = self._plan.training[number]
        return Partition(selection, dense(self._features[selection.rows]))

    def gallery(self) -> Partition:
        assert self._plan.gallery is not None
        return Partition(self._plan.gallery, dense(self._features[self._plan.gallery.rows]))

    def plain_gallery(self) -> Partition:
        gallery = self.gallery()
        return gallery if self._plain is None else Partition(gallery.selection, self._plain)

    def fold(self, number: int) -> Fold:
        return self._plan.folds[number]

    def fold_training(self, number: int) -> Selection:
        return self._plan.fold_training[number]

    def sample(self) -> np.ndarray:
        return dense(self._features[self._plan.sample])

    def chunk(self, number: int) -> np.ndarray:
        step = rows_per_chunk(self.summary.width)
        rows = np.arange(number * step, min((number + 1) * step, self.summary.n_rows))
        return dense(self._features[rows[~np.isin(rows, self._plan.held_out)]])


class TrainingSubset:
    """What one task can train on: a few partitions, and a sample that stands for all rows."""

    def __init__(
        self, whole: ExampleSummary, partitions: list[Partition], sample: np.ndarray
    ) -> None:
        self._partitions = partitions
        self._sample = sample
        summary = whole.trained_on([partition.selection for partition in partitions])
        ratio = float(np.clip(whole.n_rows / whole.training_rows, 1, _MOST_ROWS_PER_LABELLED))
        self.summary = summary.model_copy(update={"n_rows": round(summary.training_rows * ratio)})

    def partition(self, number: int) -> Partition:
        return self._partitions[number]

    def sample(self) -> np.ndarray:
        return self._sample

    def chunk(self, number: int) -> np.ndarray:
        step = rows_per_chunk(self.summary.width)
        return self._sample[number * step : (number + 1) * step]


def training_subset(
    examples: Examples, gallery: Partition, fold: int, n_partitions: int
) -> TrainingSubset:
    """Take examples that share no row with `fold`: its own, or else the first partitions."""
    summary = examples.summary
    sample = examples.sample()
    if summary.validation is not Validation.K_FOLD:
        numbers = range(min(n_partitions, summary.n_partitions))
        return TrainingSubset(summary, [examples.partition(number) for number in numbers], sample)
    selection = examples.fold_training(fold)
    partition = Partition(selection, gallery.features[gallery.positions(selection.rows)])
    seen = np.delete(sample, examples.fold(fold).unseen, axis=0)
    return TrainingSubset(summary, [partition], seen if len(seen) > 1 else partition.features)
