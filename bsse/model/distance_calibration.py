"""How likely a pair of the index's rows is to be similar, given how rare such pairs are."""

import numpy as np
from pydantic import BaseModel, Field

from bsse.model.calibration import LogisticCalibration, log_odds_of

_NONE_SEEN = 1e-11  # A bin without a similar example is stored with less than this, in place of 0.


class DistanceCalibration(BaseModel, frozen=True):
    """A table by distance. Bin i holds the pairs over `distances[i - 1]`, up to `distances[i]`."""

    distances: list[float]
    shares: list[float]  # of all pairs of rows
    probabilities: list[float]  # that a pair in the bin is similar; never rising
    rows: int | None = None
    """Where a row has a few partners however many rows there are: the rows that were counted."""
    partners_guessed: bool = False  # whether rows may have more partners than the examples show

    tail: LogisticCalibration | None = Field(default=None, exclude=True)
    """A curve at even odds, which applies past its radius."""

    @property
    def prior(self) -> float:
        """The share of all pairs that are similar."""
        return float(np.dot(self.shares, self.probabilities))

    @property
    def may_be_too_low(self) -> bool:
        """Whether many near pairs were not listed, so that they may be partners after all."""
        return self.partners_guessed and self.probabilities[0] < 0.5

    def among(self, n_rows: int) -> "DistanceCalibration":
        """This calibration for an index that has grown or shrunk to `n_rows`."""
        return (
            self
            if self.rows is None
            else self.with_prior(min(self.prior * self.rows / max(n_rows, 1), 0.5))
        )

    def with_prior(self, prior: float) -> "DistanceCalibration":
        """The same two distributions of distance, mixed in another proportion."""
        shares, probabilities = np.array(self.shares), np.array(self.probabilities)
        for_it = probabilities * prior / self.prior
        either = for_it + (1 - probabilities) * (1 - prior) / (1 - self.prior)
        changes = {
            "shares": (shares * either).tolist(),
            "probabilities": (for_it / either).tolist(),
        }
        return self.model_copy(update=changes)

    def probability(self, distances: np.ndarray) -> np.ndarray:
        return np.array(self.probabilities)[np.searchsorted(self.distances[:-1], distances)]

    def log_odds(self, distances: np.ndarray) -> np.ndarray:
        odds = log_odds_of(self.probability(distances))
        if self.tail is None:
            return odds
        # No similar example lay further out, which makes such pairs unlikely but not impossible.
        extended = self.tail.log_odds(distances) + log_odds_of(self.prior)
        least = log_odds_of(self.probability(np.array(self.tail.radius)))
        return np.where(distances > self.tail.radius, np.minimum(extended, least), odds)

    def with_tail(self, curve: LogisticCalibration) -> "DistanceCalibration":
        """This table, continued by `curve` past the last bin that held a similar example."""
        seen = np.flatnonzero(np.array(self.probabilities) > _NONE_SEEN)
        if not len(seen):
            return self
        tail = curve.model_copy(update={"radius": self.distances[seen[-1]]})
        return self.model_copy(update={"tail": tail})

    def precision_and_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """The expected precision and recall with each of `distances` as the radius."""
        hits = np.multiply(self.shares, self.probabilities).cumsum()
        returned = np.cumsum(self.shares)
        precision = np.divide(hits, returned, out=np.array(self.probabilities), where=returned > 0)
        return precision, hits / hits[-1]

    def expected(self, radius: float) -> tuple[float, float]:
        """The precision and recall of the pairs within `radius`."""
        precision, recall = (
            np.interp(radius, self.distances, y) for y in self.precision_and_recall()
        )
        return float(precision), float(recall)

    @property
    def radius(self) -> float:
        """The radius with the best expected F1."""
        precision, recall = self.precision_and_recall()
        return self.distances[int(np.argmax(precision * recall / (precision + recall)))]
