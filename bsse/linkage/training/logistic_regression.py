"""Fitting the matcher's linear part."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from bsse.linkage.comparisons.library import WORD_SLOTS
from bsse.linkage.scoring.matcher import LinearModel

_STEPS = 60
_WORD_RIDGE = 1.0
_INTERCEPT_RIDGE = 0.02


@dataclass(frozen=True)
class LogisticRegression:
    """Logistic regression that shrinks towards `prior`, by `ridge` times the squared distance."""

    scaled: np.ndarray  # float32 (pairs, comparisons)
    words: sparse.csr_array
    prior: LinearModel
    ridge: float

    def log_odds(self, model: LinearModel) -> np.ndarray:
        return model.log_odds(self.scaled, self.words)

    def held_out(self, similar: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Each pair's log odds by a fit without its fold."""
        odds = np.zeros(len(similar))
        for own in (folds == fold for fold in np.unique(folds)):
            odds[own] = self.fit(similar, weights * ~own).log_odds(
                self.scaled[own], self.words[own]
            )
        return odds

    def without_words(self) -> "LogisticRegression":
        return replace(self, words=sparse.csr_array(self.words.shape, dtype=np.float32))

    def fit(self, similar: np.ndarray, weights: np.ndarray) -> LinearModel:
        """`similar` may hold probabilities."""
        used = np.flatnonzero(weights)
        scaled, words, truth, weights = (
            self.scaled[used],
            self.words[used],
            similar[used],
            weights[used],
        )
        start = self.prior.log_odds(scaled, words)
        slots, places = np.unique(words.indices, return_inverse=True)
        words = sparse.csr_array((words.data, places, words.indptr), (len(used), len(slots)))
        width = scaled.shape[1]
        ridges = np.repeat([self.ridge, _WORD_RIDGE, _INTERCEPT_RIDGE], [width, len(slots), 1])
        # Steps of about equal effect, without which L-BFGS crawls.
        busy = np.append(
            np.full(width, weights.sum() / 100),
            np.append(words.T @ weights / 100, weights.sum() / 100),
        )
        units = 1 / np.sqrt(ridges + busy)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            steps = flat * units
            odds = (
                start
                + scaled @ steps[:width].astype(np.float32)
                + words @ steps[width:-1]
                + steps[-1]
            )
            errors = weights * (expit(odds) - truth)
            gradient = np.concatenate(
                [errors.astype(np.float32) @ scaled, errors @ words, [errors.sum()]]
            )
            total = weights @ (np.logaddexp(0, odds) - truth * odds) + ridges @ steps**2 / 2
            return total, (gradient + ridges * steps) * units

        options = {"maxiter": _STEPS, "ftol": 1e-5}
        steps = units * minimize(loss, 0 * units, jac=True, method="L-BFGS-B", options=options).x
        word_slopes = self.prior.word_slopes.copy()
        word_slopes[slots] += steps[width:-1]
        return LinearModel(
            self.prior.slopes + steps[:width], word_slopes, self.prior.intercept + steps[-1]
        )


def by_trends(trends: np.ndarray) -> LinearModel:
    """With nothing learned, every comparison counts a little, in its own direction."""
    slopes = 4 * trends / np.abs(trends).sum()
    return LinearModel(slopes, np.zeros(WORD_SLOTS, np.float32), -1.0)
