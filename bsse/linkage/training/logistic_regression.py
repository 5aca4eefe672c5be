"""Fitting the matcher's linear part."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from bsse.linkage.comparisons.record_pairs import WORD_SLOTS
from bsse.linkage.scoring.matcher import LinearModel

_MOST_STEPS = 60  # Later steps of L-BFGS hardly change a decision, and a matcher needs many fits.
_WORD_RIDGE = 1.0  # A word occurs in few pairs, so it needs a weak penalty to count at all.
_INTERCEPT_RIDGE = 0.02  # This only keeps the fit finite if all pairs are of one kind.
_FLATNESS = 100  # Most pairs are easy, so p (1 - p) is on average about 1 in this.
_UNTRAINED_SLOPE = 4  # All features together add so many log odds at one deviation each.


@dataclass(frozen=True)
class LogisticRegression:
    """Logistic regression that shrinks towards `prior`, by `ridge` times the squared distance."""

    scaled: np.ndarray  # float32 (pairs, features)
    words: sparse.csr_array
    prior: LinearModel
    ridge: float

    def log_odds(self, model: LinearModel) -> np.ndarray:
        return model.log_odds(self.scaled, self.words)

    def held_out(self, similar: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Each pair's log odds by a fit without its fold."""
        odds = np.zeros(len(similar))
        for held in (folds == fold for fold in np.unique(folds)):
            model = self.fit(similar, weights * ~held)
            odds[held] = model.log_odds(self.scaled[held], self.words[held])
        return odds

    def with_pairs(self, scaled: np.ndarray, words: sparse.csr_array) -> "LogisticRegression":
        both = np.vstack([self.scaled, scaled])
        return replace(self, scaled=both, words=sparse.vstack([self.words, words]))

    def without_words(self) -> "LogisticRegression":
        return replace(self, words=sparse.csr_array(self.words.shape, dtype=np.float32))

    def fit(self, similar: np.ndarray, weights: np.ndarray) -> LinearModel:
        """Fit to the pairs that have any weight. `similar` may hold probabilities."""
        used = np.flatnonzero(weights)
        scaled, words = self.scaled[used], self.words[used]
        truth, weights = similar[used], weights[used]
        start = self.prior.log_odds(scaled, words)
        slots, places = np.unique(words.indices, return_inverse=True)
        words = sparse.csr_array((words.data, places, words.indptr), (len(used), len(slots)))
        width = scaled.shape[1]
        ridges = np.repeat([self.ridge, _WORD_RIDGE, _INTERCEPT_RIDGE], [width, len(slots), 1])
        # Steps in these units have about equal effect, without which L-BFGS crawls.
        support = np.concatenate(
            [np.full(width, weights.sum()), words.T @ weights, [weights.sum()]]
        )
        units = 1 / np.sqrt(ridges + support / _FLATNESS)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            steps = flat * units
            odds = start + scaled @ steps[:width].astype(np.float32) + words @ steps[width:-1]
            odds += steps[-1]
            # One exponential serves the loss and its gradient, at a third of `logaddexp`'s cost.
            smaller = np.exp(-np.abs(odds))
            errors = weights * (np.where(odds > 0, 1, smaller) / (1 + smaller) - truth)
            gradient = np.concatenate(
                [errors.astype(np.float32) @ scaled, errors @ words, [errors.sum()]]
            )
            total = weights @ (np.maximum(odds, 0) + np.log1p(smaller) - truth * odds)
            total += ridges @ steps**2 / 2
            return total, (gradient + ridges * steps) * units

        options = {"maxiter": _MOST_STEPS, "ftol": 1e-5}
        steps = units * minimize(loss, 0 * units, jac=True, method="L-BFGS-B", options=options).x
        word_slopes = self.prior.word_slopes.copy()
        word_slopes[slots] += steps[width:-1]
        slopes = self.prior.slopes + steps[:width]
        return LinearModel(slopes, word_slopes, self.prior.intercept + steps[-1])


def untrained(trends: np.ndarray) -> LinearModel:
    """The model in which every feature counts a little, in its own direction."""
    slopes = _UNTRAINED_SLOPE * trends / np.abs(trends).sum()
    return LinearModel(slopes, np.zeros(WORD_SLOTS, np.float32), -1.0)
