"""Examples whose features are in the calling process."""

import numpy as np

from bsse.learning.examples.records import (
    ExamplePlan,
    Examples,
    ExampleSummary,
    Fold,
    Partition,
    Selection,
    rows_per_chunk,
)
from bsse.model.embedding import dense


class MemoryExamples:
    """A plan over (n_rows, width) `features`. Sparse ones are made dense a few rows at a time."""

    def __init__(
        self, features: np.ndarray, plan: ExamplePlan, plain: np.ndarray | None = None
    ) -> None:
        """`plain` holds the gallery's features without learning, where those differ."""
        self._features, self._plan, self._plain = features, plan, plain
        self.outline = plan.outline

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
        step = rows_per_chunk(self.outline.width)
        rows = np.arange(number * step, min((number + 1) * step, self.outline.n_rows))
        return dense(self._features[rows[~np.isin(rows, self._plan.held_out)]])


class Excerpt:
    """A few partitions, with a sample that stands for all rows: what one task can train on."""

    def __init__(self, whole: ExampleSummary, parts: list[Partition], sample: np.ndarray) -> None:
        self._parts, self._sample = parts, sample
        outline = whole.trained_on([part.selection for part in parts])
        unlabelled = float(np.clip(whole.n_rows / whole.training_rows, 1, 2))
        n_rows = round(outline.training_rows * unlabelled)
        self.outline = outline.model_copy(update={"n_rows": n_rows})

    def partition(self, number: int) -> Partition:
        return self._parts[number]

    def sample(self) -> np.ndarray:
        return self._sample

    def chunk(self, number: int) -> np.ndarray:
        step = rows_per_chunk(self.outline.width)
        return self._sample[number * step : (number + 1) * step]


def excerpt_for(examples: Examples, gallery: Partition, fold: int, n_partitions: int) -> Excerpt:
    """Examples that share no row with `fold`: its own, or else the first partitions."""
    outline, sample = examples.outline, examples.sample()
    if not outline.folded:
        numbers = range(min(n_partitions, outline.n_partitions))
        return Excerpt(outline, [examples.partition(number) for number in numbers], sample)
    selection = examples.fold_training(fold)
    part = Partition(selection, gallery.features[gallery.places(selection.rows)])
    seen = np.delete(sample, examples.fold(fold).unseen, axis=0)
    return Excerpt(outline, [part], seen if len(seen) > 1 else part.features)
