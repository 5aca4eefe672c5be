"""Learning from positive and unlabelled pairs: partners that the examples leave out.

Such partners must not be learned as dissimilar. Of the candidates that are as alike as the better
partners, some share is listed. If that share is the same for all partners, it says how many others
are hidden (Elkan and Noto, 2008).
"""

import numpy as np
from scipy.special import expit

from bsse.linkage.training.logistic_regression import LogisticRegression
from bsse.linkage.training.training_pairs import AnchorCandidates

_SURE_QUANTILE = 0.6  # A candidate above this quantile of the listed partners is surely one.
_DOUBTFUL_QUANTILE = 0.03  # A candidate below this quantile of them is surely none.
_EM_ROUNDS = 4  # Each round is a fit, and later ones change little.
_LEAST_LISTED = 0.005  # Each listed partner stands for 1 / share, which must stay bounded.
_MOST_LISTED = 0.999  # An unknown pair must keep some chance of being a partner.
_NEARLY_ALL = 0.95  # With this share listed, the few hidden partners need no careful fit.


def impute_hidden_partners(
    regression: LogisticRegression, pairs: AnchorCandidates, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each pair's probability of being similar, and the share of partners that are listed."""
    regression, similar = regression.without_words(), pairs.similar
    odds = regression.log_odds(regression.prior)
    # Look-alikes lower the share, and a fit that has seen a pair would raise it.
    listed = _listed_share(odds, pairs, weights)
    if listed < _NEARLY_ALL:
        held_out = regression.held_out(similar, weights * _clear_pairs(odds, pairs, listed), folds)
        listed = max(listed, _listed_share(held_out, pairs, weights))
    truth, trusted = 1.0 * similar, _clear_pairs(odds, pairs, listed)
    for _ in range(_EM_ROUNDS if listed < _NEARLY_ALL else 1):
        odds = regression.log_odds(regression.fit(truth, weights * trusted))
        truth = np.where(pairs.known, similar, expit(odds + np.log1p(-listed)))
        trusted = np.ones(len(truth))
    return truth, listed


def _clear_pairs(odds: np.ndarray, pairs: AnchorCandidates, listed: float) -> np.ndarray:
    """Weights for a first fit, which leave out as many unknown pairs as may be partners."""
    doubtful = ~pairs.known & (odds >= np.quantile(odds[pairs.similar], _DOUBTFUL_QUANTILE))
    n_hidden = pairs.similar.sum() * (1 / listed - 1)
    order = np.flatnonzero(doubtful)[np.argsort(-odds[doubtful], kind="stable")]
    weights = np.where(pairs.similar, 1 / listed, 1)
    weights[order[: round(n_hidden)]] = 0
    return weights


def _listed_share(odds: np.ndarray, pairs: AnchorCandidates, weights: np.ndarray) -> float:
    similar, unknown = pairs.similar, ~pairs.known
    sure = weights * (odds >= np.quantile(odds[similar], _SURE_QUANTILE))
    hidden, denied = sure @ unknown, pairs.known & ~similar
    if pairs.from_labels and weights @ denied:  # Labelled rows show how many are look-alikes.
        hidden -= (sure @ denied) * (weights @ unknown) / (weights @ denied)
    share = (sure @ similar + 1) / (sure @ similar + 1 + max(hidden, 0))
    return float(np.clip(share, _LEAST_LISTED, _MOST_LISTED))
