"""A matcher from a few answers, which correct one that was trained without any.

A model of each pair's own chance does not mind that the pairs were picked for being hard. Their
share of matches, and any figure counted on them, say nothing of other pairs, so neither is used.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from bsse.linkage.comparisons.vectors import ComparisonVectors
from bsse.linkage.scoring.matcher import LinearModel, Matcher
from bsse.linkage.training.doubts import checked_guess
from bsse.linkage.training.guess import ALIKE, GUESSING_THRESHOLD, Guesser
from bsse.linkage.training.logistic_regression import LogisticRegression
from bsse.linkage.training.samples import CandidateSample

RIDGE = 6.0  # A few dozen answers can then move the model, but a single one cannot.

_SURE_ODDS = 1.5  # A guess is sure of a pair this far from its threshold.
_BETTER_SHARE = 0.5  # Another guess must be contradicted by under this share as many answers.
_ODD_CASES = 2  # It must also beat that by so many, as a user lists the odd cases first.
_SLIP_RATE = 0.03  # People are taken to answer this share of the pairs wrongly.
_SLIP_ROUNDS = 4  # EM has settled by then.
_PSEUDO_LABELS = 300  # So many of the first model's own calls are learned beside the answers.
_LEAST_PSEUDO_ODDS = -4.0  # Calls below these log odds are too easy to hold the boundary.
_PSEUDO_NO_SHARE = 0.1  # At least so many calls of no are used for each of yes.
_PSEUDO_WEIGHT = 200.0  # Together they weigh as much as so many answers, at first.
_PSEUDO_FADE = 8.0  # So many answers of the rarer kind cut that weight to 1/e.
_FOLDS = 8  # Answers are few, so each held-out fit should see nearly all.
_USUAL_SHARPNESS = 1.25  # The ridge shrinks the log odds, so they usually need enlarging.
_SHARPNESS_STRENGTH = 5.0  # It takes many answers to move the factor from there.
_SHARPNESS_BOUNDS = 0.5, 2.0  # Separable answers would otherwise ask for certainty.


def guess_that_fits(guesser: Guesser, vectors: ComparisonVectors, similar: np.ndarray) -> Matcher:
    """The usual guess, unless the answers plainly contradict it and another explains them.

    Questions are picked where a guess is unsure, so only the calls that it is sure of test it.
    """

    def n_contradicted(matcher: Matcher) -> int:
        odds = matcher.log_odds(vectors) - logit(GUESSING_THRESHOLD)
        return int((np.where(similar, -odds, odds)[vectors.open] > _SURE_ODDS).sum())

    usual = checked_guess(guesser)[0].matcher
    allowed = _BETTER_SHARE * n_contradicted(usual) - _ODD_CASES
    if allowed < 0 or similar.all():
        return usual
    alike = guesser.agreement(vectors).likeness >= ALIKE
    telling = guesser.agreement.fields[(alike == similar[:, None]).sum(axis=0).argmax()]
    others = guesser.by_lead, guesser.by_levels, guesser.by_column(telling.name)
    best = min((guess.matcher for guess in others), key=n_contradicted)
    return best if n_contradicted(best) <= allowed else usual


def correct(
    guess: Matcher,
    sample: CandidateSample,
    vectors: ComparisonVectors,
    similar: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Matcher, np.ndarray]:
    """The corrected matcher, and each answer's log odds by a matcher that did not see it.

    A few answers show only that the boundary lies somewhere between them, so the guess's own calls
    hold it in place until there are many of each kind.
    """
    start = replace(guess, linear=guess.linear.rescaled(shift=-logit(GUESSING_THRESHOLD)))
    if similar.all():
        return start, start.log_odds(vectors)
    pseudo_vectors, pseudo_labels = _pseudo_labels(start, sample, rng)
    both, n_answers = ComparisonVectors.joined([vectors, pseudo_vectors]), len(similar)
    scaled = start.standardiser(both.values)
    regression = LogisticRegression(scaled, both.words, start.linear, RIDGE).without_words()
    fade = np.exp(-min(similar.sum(), (~similar).sum()) / _PSEUDO_FADE)
    pseudo_weights = np.full(len(pseudo_labels), _PSEUDO_WEIGHT * fade / _PSEUDO_LABELS)
    weights = np.append(vectors.open, pseudo_weights)
    labels = np.append(similar, pseudo_labels)

    folds, held_out = np.full(len(weights), -1), np.zeros(len(weights))
    folds[:n_answers] = rng.permutation(n_answers) % _FOLDS
    for held in (folds == fold for fold in np.unique(folds[:n_answers])):
        model = fit_despite_slips(regression, labels, weights * ~held)
        held_out[held] = regression.log_odds(model)[held]
    sharpness = _sharpness(held_out[:n_answers], similar, weights[:n_answers])
    linear = fit_despite_slips(regression, labels, weights).rescaled(sharpness)
    return replace(guess, linear=linear), sharpness * held_out[:n_answers]


def fit_despite_slips(
    regression: LogisticRegression, similar: np.ndarray, weights: np.ndarray
) -> LinearModel:
    """Fit by EM, in which an answer counts as far as the other answers make it believable."""
    said = np.where(similar, 1, -1) * logit(1 - _SLIP_RATE)
    truth = expit(said)
    for _ in range(_SLIP_ROUNDS):
        linear = regression.fit(truth, weights)
        truth = expit(regression.log_odds(linear) + said)
    return linear


def _pseudo_labels(
    guess: Matcher, sample: CandidateSample, rng: np.random.Generator
) -> tuple[ComparisonVectors, np.ndarray]:
    """Candidates that the guess calls clearly but not easily, and its calls."""
    odds = guess.log_odds(sample.vectors)
    clear = sample.vectors.open & (np.abs(odds) > 1)
    # In a clean table all other pairs are easy, and some of them must hold the odds down.
    hardest = np.argsort(np.where(clear & (odds < 0), -odds, np.inf), kind="stable")
    usable = odds > _LEAST_PSEUDO_ODDS
    usable[hardest[: round(_PSEUDO_NO_SHARE * (clear & (odds > 0)).sum())]] = True
    usable &= clear
    shares, places = sample.weights * usable, np.zeros(0, np.int64)
    if shares.any():
        places = rng.choice(len(odds), _PSEUDO_LABELS, p=shares / shares.sum())
    return sample.vectors.take(places), odds[places] > 0


def _sharpness(odds: np.ndarray, similar: np.ndarray, weights: np.ndarray) -> float:
    """The factor that makes held-out log odds come true."""
    agreeing = np.where(similar, odds, -odds)

    def loss(factor: float) -> float:
        chances = _SLIP_RATE + (1 - 2 * _SLIP_RATE) * expit(factor * agreeing)
        pull = _SHARPNESS_STRENGTH * (factor - _USUAL_SHARPNESS) ** 2
        return float(pull - weights @ np.log(chances))

    return float(minimize_scalar(loss, bounds=_SHARPNESS_BOUNDS).x)
