"""How likely a pair of the index's rows is to be similar, given how rare such pairs are."""

import numpy as np
from pydantic import BaseModel


class DistanceCalibration(BaseModel, frozen=True):
    """A table by distance. Bin i holds the pairs over `distances[i - 1]`, up to `distances[i]`."""

    distances: list[float]
    shares: list[float]  # of all pairs of rows
    probabilities: list[float]  # that a pair in the bin is similar; never rising
    rows: int | None = None
    """Where a row has a few partners however many rows there are: the rows that were counted."""
    partners_guessed: bool = False  # whether rows may have more partners than the examples show

    @property
    def prior(self) -> float:
        """The share of all pairs that are similar."""
        return float(np.dot(self.shares, self.probabilities))

    @property
    def may_be_too_low(self) -> bool:
        """Unlisted rows as near as partners are look-alikes or partners, and no count tells."""
        return self.partners_guessed and self.probabilities[0] < 0.5

    def among(self, n_rows: int) -> "DistanceCalibration":
        """For the index after appends."""
        return (
            self
            if self.rows is None
            else self.with_prior(min(self.prior * self.rows / n_rows, 0.5))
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

    def precision_and_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """With each of `distances` as the radius."""
        found, returned = (
            np.multiply(self.shares, self.probabilities).cumsum(),
            np.cumsum(self.shares),
        )
        precision = np.divide(found, returned, out=np.array(self.probabilities), where=returned > 0)
        return precision, found / found[-1]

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
