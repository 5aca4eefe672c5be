"""Telling a real difference from a lucky one, and putting an interval round a mean.

`units` is equal for entries that were held out together, which tend to succeed or fail together.
"""

import numpy as np
from scipy import linalg, special

NEGLIGIBLE = 2e-4  # a difference of mean scores
FEWEST_UNITS = 3  # With fewer, nothing can be said of how units differ.

FOLDS_WIDENING = 1.5
"""Folds share training rows, and grade other models than the final one. For five folds, Nadeau and
Bengio (2003) put the true error at this many times the one that their scores show."""

_LEVEL = 0.95
_FEW_SCORES = 300


def standard_error(values: np.ndarray, units: np.ndarray | None = None) -> tuple[float, int]:
    """Of the mean of `values`, with the number of independent units that it rests on."""
    sums = values - values.mean()
    if units is not None:
        names, numbers = np.unique(units, return_inverse=True)
        if len(names) >= FEWEST_UNITS:
            sums = np.bincount(numbers, sums)
    count = len(sums)
    size = linalg.norm(sums, check_finite=False)  # BLAS's, which does not overflow
    return float(size * np.sqrt(count / max(count - 1, 1)) / len(values)), count


def advantage(
    scores: np.ndarray, rival: np.ndarray, caution: float, units: np.ndarray | None = None
) -> float:
    """By how much `scores` beats `rival` on average, less `caution` standard errors."""
    gains = scores - rival
    return float(gains.mean() - caution * standard_error(gains, units)[0])


def caution_for(scores: np.ndarray) -> float:
    """The standard errors that make a win clear. Few scores estimate their own error badly."""
    return 1.5 if len(scores) < _FEW_SCORES else 1.0


def margin(values: np.ndarray, units: np.ndarray | None) -> float:
    """Half the width of the 95% interval of the mean."""
    error, count = standard_error(values, units)
    return error * _quantile(count)


def share_interval(
    values: np.ndarray, units: np.ndarray | None, widening: float = 1.0
) -> tuple[float, float]:
    """Wilson's interval, with the number of coin tosses that would have the same error."""
    share, (error, count) = float(values.mean()), standard_error(values, units)
    tosses = share * (1 - share) / error**2 if error > 1e-9 else count
    pull = (widening * _quantile(count)) ** 2 / tosses
    reach = float(np.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4))
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return min(max(low, 0), share), max(min(high, 1), share)  # Rounding must not leave it out.


def size_interval(
    values: np.ndarray, units: np.ndarray | None, widening: float = 1.0
) -> tuple[float, float]:
    """For a mean of squares, whose few large terms make it likelier too low than too high."""
    mean = float(values.mean())
    factor = float(np.exp(min(widening * margin(values / mean, units), 50))) if mean > 0 else 1.0
    return mean / factor, mean * factor


def _quantile(count: int) -> float:
    return float(special.stdtrit(max(count - 1, 1), (1 + _LEVEL) / 2))
