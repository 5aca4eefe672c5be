"""Partners that the examples leave out, which must not be learned as dissimilar.

Of the candidates that are as alike as the better partners, some share is listed. If that share is
the same for all partners, it says how many others are hidden (Elkan and Noto, 2008).
"""

import numpy as np
from scipy.special import expit

from bsse.linkage.training.logistic_regression import LogisticRegression
from bsse.linkage.training.training_pairs import TrainingPairs

_SURE, _DOUBTFUL = 0.6, 0.03  # quantiles of the listed partners' log odds
_ROUNDS = 4
_LEAST_LISTED, _MOST_LISTED = 0.005, 0.999
_NEARLY_ALL = 0.95


def hidden_partners(
    problem: LogisticRegression, lessons: TrainingPairs, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each lesson's probability of being similar, and the share of partners that are listed."""
    problem, similar = problem.without_words(), lessons.similar
    odds = problem.log_odds(problem.prior)
    # Look-alikes lower the share, and a fit that has seen a pair would raise it.
    listed = _listed_share(odds, lessons, weights)
    if listed < _NEARLY_ALL:
        held_out = problem.held_out(similar, weights * _are_clear(odds, lessons, listed), folds)
        listed = max(listed, _listed_share(held_out, lessons, weights))
    truth, trusted = 1.0 * similar, _are_clear(odds, lessons, listed)
    for _ in range(_ROUNDS if listed < _NEARLY_ALL else 1):
        odds = problem.log_odds(problem.fit(truth, weights * trusted))
        truth = np.where(lessons.known, similar, expit(odds + np.log1p(-listed)))
        trusted = np.ones(len(truth))
    return truth, listed


def _are_clear(odds: np.ndarray, lessons: TrainingPairs, listed: float) -> np.ndarray:
    """Weights for a first fit, which leave out as many unknown pairs as may be partners."""
    doubtful = ~lessons.known & (odds >= np.quantile(odds[lessons.similar], _DOUBTFUL))
    n_hidden = lessons.similar.sum() * (1 / listed - 1)
    order = np.flatnonzero(doubtful)[np.argsort(-odds[doubtful], kind="stable")]
    weights = np.where(lessons.similar, 1 / listed, 1)
    weights[order[: round(n_hidden)]] = 0
    return weights


def _listed_share(odds: np.ndarray, lessons: TrainingPairs, weights: np.ndarray) -> float:
    similar, unknown = lessons.similar, ~lessons.known
    sure = weights * (odds >= np.quantile(odds[similar], _SURE))
    hidden, denied = sure @ unknown, lessons.known & ~similar
    if lessons.labelled and weights @ denied:  # Labelled rows show how many are look-alikes.
        hidden -= (sure @ denied) * (weights @ unknown) / (weights @ denied)
    share = (sure @ similar + 1) / (sure @ similar + 1 + max(hidden, 0))
    return float(np.clip(share, _LEAST_LISTED, _MOST_LISTED))
