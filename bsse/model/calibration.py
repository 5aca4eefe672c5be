"""From a distance to a verdict and a probability."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel


class LogisticCalibration(BaseModel, frozen=True):
    """A logistic curve, fitted on held-out pairs with both kinds weighted equally."""

    radius: float  # pairs at most this far apart are called similar
    intercept: float
    slope: float  # never positive
    prior: float = 0.5  # the share of similar pairs that a probability assumes

    def probability(self, distances: np.ndarray, prior: float | None = None) -> np.ndarray:
        """The chance that a pair at each distance is similar, if a share `prior` of all are."""
        share = self.prior if prior is None else prior
        log_odds = self.intercept + self.slope * distances + np.log(share / (1 - share))
        return 0.5 + 0.5 * np.tanh(log_odds / 2)


def no_probability(distances: np.ndarray) -> pa.Array:
    """What a code says that has seen no examples."""
    return pa.nulls(len(distances), pa.float64())
