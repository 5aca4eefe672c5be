"""What planning asks of each kind of example. `listed` and `drawn` are the two kinds."""

from typing import NamedTuple, Protocol

import numpy as np

from bsse.evaluation.distance_calibration import Anchors
from bsse.learning.examples.types import Selection

PARTITION_VALUES = 2**22  # 16 MB of float32, so that a worker can keep many partitions
HELD_OUT_PAIRS = 4096  # of each kind in a fold; the error of drawing them is under 0.01 of ROC area
MOST_QUERIES = 1024  # in a fold; a share is then known to within 3 points
MOST_ANCHORS = 1024  # More would steady `join`'s calibration, and take longer in proportion.


class HeldOutExamples(NamedTuple):
    """The queries and pairs of some held-out rows. The pairs and their flags are as in `Fold`."""

    queries: np.ndarray  # positions
    partners: np.ndarray  # positions
    pairs: np.ndarray
    similar: np.ndarray
    random_pairs: np.ndarray
    random_similar: np.ndarray

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.similar.any() and not self.similar.all())


class PairSampler(Protocol):
    """Makes the pairs of a `Similarity`. Each `positions` is an ascending array of its positions.

    The three properties are as in `ExampleSummary`.
    """

    @property
    def semi_supervised(self) -> bool: ...

    @property
    def prior(self) -> float | None: ...

    @property
    def target_units(self) -> tuple[float, ...]: ...

    def subset(self, positions: np.ndarray, most_rows: int) -> np.ndarray:
        """Choose at most `most_rows` of `positions`, so that similar rows stay together."""

    def partitions(self, positions: np.ndarray) -> tuple[list[Selection], list[str]]:
        """Make the training partitions, and warnings about the examples that they leave out."""

    def selection(self, positions: np.ndarray) -> Selection:
        """Make one training partition."""

    def held_out_examples(self, positions: np.ndarray) -> HeldOutExamples: ...

    def gallery(self, rows: np.ndarray) -> Selection:
        """Attach their labels or targets to ascending row numbers."""

    def anchors(self, positions: np.ndarray) -> Anchors | None:
        """Choose rows with known partners, unless similar pairs are common enough to be drawn."""

    def why_one_kind(self, any_similar: bool) -> str:
        """Tell the user why the examples hold only similar pairs, or none."""


def sample_rows(
    n_rows: int, excluded: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw up to `count` ascending row numbers that are not among the ascending `excluded`."""
    n_free = n_rows - len(excluded)
    drawn = np.sort(rng.choice(n_free, min(n_free, count), replace=False))
    return drawn + np.searchsorted(excluded - np.arange(len(excluded)), drawn, side="right")
