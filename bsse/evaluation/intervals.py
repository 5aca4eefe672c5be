"""Telling a real difference from a lucky one, and putting a 95% interval round a figure.

Several functions take `units`, which has one entry for each value. It is equal for values that
were held out together, such as the rows of one entity. Those tend to succeed or fail together, so
they count as one observation.
"""

from typing import Literal

import numpy as np
from scipy import linalg, special

from bsse.evaluation.metrics import SQUARED_ERROR, match_metrics, share_below
from bsse.model.metadata import Estimate

FEWEST_UNITS = 3  # With fewer, nothing can be said of how units differ.
FEW_QUERIES = 30  # the usual rule of thumb for a mean to be near normal

FOLDS_WIDENING = 1.5
"""Folds share training rows, and grade other models than the final one. For five folds, Nadeau and
Bengio (2003) put the true error at this many times the one that their scores show."""

# An error seldom falls faster than the root of the examples, and part of it does not fall at all.
_LEARNING_EXPONENT = 0.4
_LEVEL = 0.95
_TAILS = (0.025, 0.975)  # the quantiles that enclose `_LEVEL`
_FEW_SCORES = 300  # Tuned. A higher limit lets fewer lucky wins through, and fewer real ones.
_RESAMPLES = 400  # leaves ten draws in each tail
_JEFFREYS_COUNT = 0.5  # the errors of each kind that Jeffreys' prior adds to those observed


def standard_error(values: np.ndarray, units: np.ndarray | None = None) -> tuple[float, int]:
    """Return the standard error of the mean, and the number of independent units behind it."""
    deviations = values - values.mean()
    if units is not None:
        distinct, numbers = np.unique(units, return_inverse=True)
        if len(distinct) >= FEWEST_UNITS:
            deviations = np.bincount(numbers, deviations)
    n_units = len(deviations)
    length = linalg.norm(deviations, check_finite=False)  # BLAS's norm does not overflow.
    return float(length * np.sqrt(n_units / max(n_units - 1, 1)) / len(values)), n_units


def advantage(
    scores: np.ndarray, baseline: np.ndarray, n_errors: float, units: np.ndarray | None = None
) -> float:
    """Return the mean gain of `scores` over `baseline`, less `n_errors` of its standard errors."""
    gains = scores - baseline
    return float(gains.mean() - n_errors * standard_error(gains, units)[0])


def errors_for_a_clear_win(n_scores: int) -> float:
    """Return the standard errors by which to win. Few scores estimate their own error badly."""
    return 1.5 if n_scores < _FEW_SCORES else 1.0


def half_width(values: np.ndarray, units: np.ndarray | None) -> float:
    """Return half the width of Student's interval of the mean."""
    error, n_units = standard_error(values, units)
    return error * _t_quantile(n_units)


def share_interval(
    values: np.ndarray, units: np.ndarray | None, widening: float = 1.0
) -> tuple[float, float]:
    """Return Wilson's interval for the mean of values from 0 to 1.

    Its sample size is the number of coin tosses that would have the same standard error.
    """
    share = float(values.mean())
    error, n_units = standard_error(values, units)
    sample_size = share * (1 - share) / error**2 if error > 1e-9 else n_units
    shrinkage = (widening * _t_quantile(n_units)) ** 2 / sample_size
    centre = share + shrinkage / 2
    reach = float(np.sqrt(max(shrinkage * share * (1 - share), 0) + shrinkage**2 / 4))
    low = max((centre - reach) / (1 + shrinkage), 0)
    high = min((centre + reach) / (1 + shrinkage), 1)
    return min(low, share), max(high, share)  # Rounding must not leave the share itself out.


def squared_error_interval(
    values: np.ndarray, units: np.ndarray | None, widening: float = 1.0
) -> tuple[float, float]:
    """Return an interval for a mean of squares, which is symmetric on a log scale.

    A few large terms make such a mean likelier to be too low than too high.
    """
    mean = float(values.mean())
    log_factor = widening * half_width(values / mean, units) if mean > 0 else 0.0
    factor = float(np.exp(min(log_factor, 50)))  # The limit keeps the factor finite.
    return mean / factor, mean * factor


def roc_area_interval(
    distances: np.ndarray, similar: np.ndarray, pairs: np.ndarray, units: np.ndarray
) -> tuple[float, float]:
    """Return an interval for the ROC area of (n, 2) `pairs` of rows.

    Pairs that share a row rise and fall together, so the variance comes from each row's influence
    on the area. `units` has an entry for each similar pair, which is NaN where it is unknown.
    """
    wins = 1 - share_below(distances[similar], distances[~similar])
    losses = share_below(distances[~similar], distances[similar])
    area = wins.mean()
    by_pair = np.concatenate([(wins - area) / len(wins), (losses - area) / len(losses)])
    rows = np.unique(np.vstack([pairs[similar], pairs[~similar]]), return_inverse=True)[1].ravel()
    by_row = np.bincount(rows, by_pair.repeat(2))
    # Every pair is counted under both of its rows, so its own square is there once too often.
    variance = max(by_row @ by_row - by_pair @ by_pair, by_pair @ by_pair)
    scale = len(by_row) * np.sqrt(variance / (by_row @ by_row or 1))
    low, high = share_interval(area + scale * by_row, None)
    # The pairs of one group go together too, and a few groups may differ by far more than rows.
    known = ~np.isnan(units)
    reach = half_width(wins[known], units[known]) if known.sum() >= FEW_QUERIES else 0.0
    return max(min(low, area - reach), 0), min(max(high, area + reach), 1)


def estimate_mean(
    name: str,
    values: np.ndarray,
    plain: np.ndarray,
    units: np.ndarray,
    widening: float,
    share: float = 1.0,
) -> Estimate:
    """Summarise a code's metric `name`, beside the plain distance's on the same queries.

    The values are from models with a `share` of the final one's examples. So the interval also
    reaches as far as the other examples could cut the error.
    """
    remaining = share**_LEARNING_EXPONENT
    if name == SQUARED_ERROR:
        low, high = squared_error_interval(values, units, widening)
        low *= remaining
        gains = (plain - values) / (plain.mean() or 1)
    else:
        low, high = share_interval(values, units, widening)
        high = max(high, 1 - (1 - high) * remaining)
        gains = values - plain
    reach = half_width(gains, units)
    standing = _standing(gains.mean() - reach, gains.mean() + reach)
    return Estimate(value=values.mean(), low=low, high=high, plain=plain.mean(), standing=standing)


def estimate_match_metrics(
    counts: np.ndarray, plain_counts: np.ndarray, match_weight: float
) -> dict[str, Estimate]:
    """Summarise a cross-validated matcher's F1, precision and recall, beside a plain rule's.

    Both arrays hold each unit's sum of `match_counts`, and `match_weight` is the weight of all true
    matches. The intervals come from a Bayesian bootstrap of the units. Its prior adds some errors
    of each kind, so that a few units without an error do not pass for certainty.
    """
    rng = np.random.default_rng(0)
    unit_weights = rng.exponential(size=(_RESAMPLES, len(counts)))
    typical_weight = match_weight / max(int(np.count_nonzero(counts[:, 2])), 1)
    prior_errors = rng.gamma(_JEFFREYS_COUNT, typical_weight, (_RESAMPLES, 3))
    prior_errors[:, 0] = (
        0  # An error adds a predicted match or a true one, but never a correct one.
    )
    draws = match_metrics(unit_weights @ counts + prior_errors)._asdict()
    plain_draws = match_metrics(unit_weights @ plain_counts + prior_errors)._asdict()
    plain = match_metrics(plain_counts.sum(axis=0))._asdict()
    estimates = {}
    for name, value in match_metrics(counts.sum(axis=0))._asdict().items():
        low, high = value + FOLDS_WIDENING * (np.quantile(draws[name], _TAILS) - value)
        estimates[name] = Estimate(
            value=value,
            low=np.clip(low, 0, value),
            high=np.clip(high, value, 1),
            plain=plain[name],
            standing=_standing(*np.quantile(draws[name] - plain_draws[name], _TAILS)),
        )
    return estimates


def _standing(least_gain: float, most_gain: float) -> Literal["better", "level", "worse"]:
    """Name the side of zero on which the interval of a gain lies."""
    if least_gain > 0:
        return "better"
    return "worse" if most_gain < 0 else "level"


def _t_quantile(n_units: int) -> float:
    return float(special.stdtrit(max(n_units - 1, 1), (1 + _LEVEL) / 2))
