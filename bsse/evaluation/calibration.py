"""Fitting the probabilities of `judge` and the confidence of `predict` to held-out outcomes."""

import numpy as np

from bsse.evaluation.metrics import roc_curve
from bsse.evaluation.scorers import Residuals, Votes
from bsse.model.calibration import LogisticCalibration
from bsse.model.metadata import Confidence

# scikit-learn's C, the inverse of a penalty. It keeps slopes finite when outcomes are separable.
_PAIR_INVERSE_PENALTY = 10
_VOTE_INVERSE_PENALTY = 3

_TAIL = 0.05  # on each side of the 90% interval that `predict --details` promises
_SPREAD_FLOOR = 0.5  # of the usual spread, so that neighbours that agree by luck leave an interval


def calibrate_pairs(distances: np.ndarray, similar: np.ndarray) -> LogisticCalibration:
    """Fit a radius, and a logistic curve from distance to the probability of being similar.

    The radius maximises the true less the false positive rate (Youden's J). The curve weighs
    similar and dissimilar pairs equally, whatever their numbers.
    """
    from sklearn.linear_model import LogisticRegression

    false_rate, true_rate, radii = roc_curve(distances, similar)
    best = int(np.argmax((true_rate - false_rate)[1:])) + 1
    # Midway to the next distance, so that rounding cannot move a held-out pair across it.
    radius = abs(float(radii[best : best + 2].mean()))
    spread = distances.std()
    if spread == 0 or distances[similar].mean() >= distances[~similar].mean():
        return LogisticCalibration(radius=radius, intercept=0, slope=0)
    curve = LogisticRegression(
        C=_PAIR_INVERSE_PENALTY, class_weight="balanced", solver="newton-cholesky"
    )
    curve.fit((distances[:, None] - radius) / spread, similar)
    slope = min(float(curve.coef_[0, 0] / spread), 0)
    intercept = curve.intercept_[0] - slope * radius
    return LogisticCalibration(radius=radius, intercept=intercept, slope=slope)


def calibrate_votes(votes: Votes) -> Confidence:
    """Fit a logistic curve from a vote's signals to the probability that it is correct.

    One right and one wrong vote are added, so that a clean record does not pass for certainty.
    """
    from sklearn.linear_model import LogisticRegression

    typical = votes.signals.mean(axis=0)
    curve = LogisticRegression(C=_VOTE_INVERSE_PENALTY, solver="newton-cholesky")
    curve.fit(np.vstack([votes.signals, typical, typical]), np.append(votes.correct, [0, 1]))
    return Confidence(slopes=[*curve.coef_[0], *curve.intercept_])


def calibrate_residuals(residuals: Residuals, units: np.ndarray) -> Confidence:
    """Fit conformal intervals that widen with the neighbours' spread (Lei and others, 2018).

    `units` converts each target of `residuals` to the user's units.
    """
    errors, spreads = residuals
    floors = _SPREAD_FLOOR * np.maximum(spreads.mean(axis=0), np.abs(errors).mean(axis=0)) + 1e-12
    ratios = errors / (spreads + floors)
    lows, highs = np.quantile(ratios, [_TAIL, 1 - _TAIL], axis=0, method="weibull")
    return Confidence(
        floors=(floors * units).tolist(),
        lows=np.minimum(lows, 0).tolist(),
        highs=np.maximum(highs, 0).tolist(),
    )
