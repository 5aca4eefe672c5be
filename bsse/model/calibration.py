"""From a distance to a verdict and a probability."""

from typing import Any

import numpy as np
from pydantic import BaseModel


class LogisticCalibration(BaseModel, frozen=True):
    """A logistic curve, fitted on held-out pairs with both kinds weighted equally."""

    radius: float  # pairs at most this far apart are called similar
    intercept: float
    slope: float  # never positive
    prior: float = 0.5  # the share of similar pairs that a probability assumes

    def log_odds(self, distances: np.ndarray) -> np.ndarray:
        """The log odds that a pair at each distance is similar, under `prior`."""
        return self.intercept + self.slope * distances + log_odds_of(self.prior)

    def probability(self, distances: np.ndarray) -> np.ndarray:
        return probability_of(self.log_odds(distances))


def log_odds_of(probability: Any) -> Any:
    return np.log(probability) - np.log1p(-probability)


def probability_of(log_odds: np.ndarray) -> np.ndarray:
    """The logistic function. It is not SciPy's, which a query would have to wait for."""
    return np.exp(-np.logaddexp(0, -log_odds))
