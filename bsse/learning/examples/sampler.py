"""What planning asks of each kind of example. Places are ascending places of a Similarity."""

from typing import NamedTuple, Protocol

import numpy as np

from bsse.learning.examples.records import Anchors, Selection

PARTITION_VALUES = 2**22
HELD_OUT_PAIRS = 4096  # of each kind, in a fold
MOST_QUERIES = 1024  # in a fold: a share is then known to within 3 points
MOST_ANCHORS = 1024


class Questions(NamedTuple):
    """What some held-out rows can be asked."""

    queries: np.ndarray  # places
    partners: np.ndarray  # places
    pairs: np.ndarray  # these four as in Fold
    similar: np.ndarray
    random_pairs: np.ndarray
    random_similar: np.ndarray


class PairSampler(Protocol):
    @property
    def semi_supervised(self) -> bool: ...

    @property
    def prior(self) -> float | None: ...

    @property
    def target_units(self) -> tuple[float, ...]: ...

    def subset(self, places: np.ndarray, most_rows: int) -> np.ndarray:
        """At most `most_rows` of `places`, in which similar rows still meet."""

    def partitions(self, places: np.ndarray) -> tuple[list[Selection], list[str]]:
        """Training partitions, and warnings about the examples that they leave out."""

    def selection(self, places: np.ndarray) -> Selection:
        """One training partition."""

    def questions(self, places: np.ndarray) -> Questions: ...

    def gallery(self, rows: np.ndarray) -> Selection:
        """Ascending row numbers, with their labels or targets."""

    def anchors(self, places: np.ndarray) -> Anchors | None: ...

    def why_one_kind(self, any_similar: bool) -> str:
        """Why the examples hold only similar pairs, or none."""


def both_kinds(similar: np.ndarray, dissimilar: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.vstack([similar, dissimilar])
    return pairs, np.arange(len(pairs)) < len(similar)


def sample_rows(
    n_rows: int, excluded: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` ascending row numbers that are not among the ascending `excluded`."""
    free = n_rows - len(excluded)
    picks = np.sort(rng.choice(free, min(free, count), replace=False))
    return picks + np.searchsorted(excluded - np.arange(len(excluded)), picks, side="right")
