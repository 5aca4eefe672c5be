"""How sure `predict` may be, from what became of its held-out predictions."""

import numpy as np

from bsse.model.records import Confidence

_TAIL = 0.05
_FLOOR = 0.5  # of the usual spread. Neighbours that agree by luck must not make an interval vanish.


def of_votes(right: np.ndarray, signs: np.ndarray) -> Confidence:
    """A logistic curve. One more vote of each outcome keeps a clean record from being certainty."""
    from sklearn.linear_model import LogisticRegression

    usual = signs.mean(axis=0)
    curve = LogisticRegression(C=3, solver="newton-cholesky")
    curve.fit(np.vstack([signs, usual, usual]), np.append(right, [0, 1]))
    return Confidence(slopes=[*curve.coef_[0], *curve.intercept_])


def of_targets(misses: np.ndarray, spreads: np.ndarray, units: np.ndarray) -> Confidence:
    """Conformal intervals (Lei and others, 2018), from two arrays of (targets, queries)."""
    floors = _FLOOR * np.maximum(spreads.mean(axis=1), np.abs(misses).mean(axis=1)) + 1e-12
    ratios = misses / (spreads + floors[:, None])
    lows, highs = np.quantile(ratios, [_TAIL, 1 - _TAIL], axis=1, method="weibull")
    return Confidence(
        floors=(floors * units).tolist(),
        lows=np.minimum(lows, 0).tolist(),
        highs=np.maximum(highs, 0).tolist(),
    )
