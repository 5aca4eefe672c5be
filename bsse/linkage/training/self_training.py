"""A matcher from few answers, or none: the unlabelled candidates teach it first.

A model of each pair's own chance does not mind that the pairs were picked for being hard. Their
share of matches, and any figure counted on them, say nothing of other pairs, so neither is used.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from bsse.linkage.comparisons.library import PLAIN_COSINE
from bsse.linkage.scoring.matcher import (
    CandidateSample,
    ComparisonVectors,
    LinearModel,
    Matcher,
    Standardiser,
)
from bsse.linkage.training.logistic_regression import LogisticRegression, by_trends

RIDGE = 6.0
GUESSING_THRESHOLD = 0.3  # Self-training errs towards no match.

_SEEDS = 0.2, 0.55  # of the way from a row's farthest candidate to a copy of it
_SELF_RIDGE, _SELF_ROUNDS, _MARGIN = 200.0, 8, 2.0
_SELF_TRUST = 0.5  # A model of its own guesses is about twice too sure.
_EASY, _EASY_STEP = -6.0, 8
_SLIPS, _SLIP_ROUNDS = 0.03, 4
_ANCHORS, _ANCHOR_DEPTH = 300, -4.0
_ANCHOR_WEIGHT, _ANCHOR_FADE = 200.0, 8.0  # in answers: of all anchors, and to cut that to 1/e
_FOLDS = 8
_SHARPNESS, _SHARPNESS_PULL, _SHARPNESS_BOUNDS = 1.25, 5.0, (0.5, 2.0)


def self_trained(pool: CandidateSample) -> Matcher:
    """From pairs that stand far above their row's other candidates, then from its surest calls."""
    evidence, lefts = pool.evidence, pool.pairs[:, 0]
    standard, cosines = Standardiser.of(evidence.values), evidence.values[:, PLAIN_COSINE]
    farthest = cosines[lefts.searchsorted(lefts, "right") - 1]
    background = np.minimum(farthest, min(np.quantile(farthest, 0.9), 0.9))
    lead = (cosines - background) / (1 - background)
    guessed, sure = lead > _SEEDS[1], (lead < _SEEDS[0]) | (lead > _SEEDS[1])
    problem = LogisticRegression(
        standard(evidence.values), evidence.words, by_trends(evidence.trends), _SELF_RIDGE
    ).without_words()
    weights = pool.weights * ~evidence.thin
    standing_in = _EASY_STEP * (np.arange(len(lefts)) % _EASY_STEP == 0)
    for _ in range(_SELF_ROUNDS):
        linear = problem.fit(1.0 * guessed, weights * sure)
        odds = problem.log_odds(linear)
        guessed, sure = odds > 0, np.where(odds < _EASY, standing_in, np.abs(odds) > _MARGIN)
    return Matcher(standard, linear.times(_SELF_TRUST))


def corrected(
    guess: Matcher,
    pool: CandidateSample,
    evidence: ComparisonVectors,
    similar: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Matcher, np.ndarray]:
    """Also gives each answer's log odds by a matcher that did not see it.

    A few answers show only that the boundary lies somewhere between them, so the guess's own calls
    hold it in place until there are many of each kind.
    """
    start = replace(guess, linear=guess.linear.times(1, -logit(GUESSING_THRESHOLD)))
    if similar.all():
        return start, start.log_odds(evidence)
    anchors, called = _anchors(start, pool, rng)
    both, n_answers = ComparisonVectors.joined([evidence, anchors]), len(similar)
    problem = LogisticRegression(
        start.standard(both.values), both.words, start.linear, RIDGE
    ).without_words()
    hold = _ANCHOR_WEIGHT * np.exp(-min(similar.sum(), (~similar).sum()) / _ANCHOR_FADE)
    weights = np.append(~evidence.thin, np.full(len(called), hold / _ANCHORS))
    said, folds = np.append(similar, called), np.full(len(weights), -1)
    folds[:n_answers], held_out = rng.permutation(n_answers) % _FOLDS, np.zeros(len(weights))
    for own in (folds == fold for fold in np.unique(folds[:n_answers])):
        held_out[own] = problem.log_odds(fit_despite_slips(problem, said, weights * ~own))[own]
    sharpness = _sharpness(held_out[:n_answers], similar, weights[:n_answers])
    linear = fit_despite_slips(problem, said, weights).times(sharpness)
    return replace(guess, linear=linear), sharpness * held_out[:n_answers]


def _anchors(
    guess: Matcher, pool: CandidateSample, rng: np.random.Generator
) -> tuple[ComparisonVectors, np.ndarray]:
    """Candidates that the guess calls clearly but not easily, and its calls."""
    odds = guess.log_odds(pool.evidence)
    shares = pool.weights * (~pool.evidence.thin & (np.abs(odds) > 1) & (odds > _ANCHOR_DEPTH))
    places = np.zeros(0, np.int64)
    if shares.any():
        places = rng.choice(len(odds), _ANCHORS, p=shares / shares.sum())
    return pool.evidence.take(places), odds[places] > 0


def fit_despite_slips(
    problem: LogisticRegression, similar: np.ndarray, weights: np.ndarray
) -> LinearModel:
    """By EM, in which an answer counts as far as the other answers make it believable."""
    said = np.where(similar, 1, -1) * logit(1 - _SLIPS)
    truth = expit(said)
    for _ in range(_SLIP_ROUNDS):
        linear = problem.fit(truth, weights)
        truth = expit(problem.log_odds(linear) + said)
    return linear


def _sharpness(odds: np.ndarray, similar: np.ndarray, weights: np.ndarray) -> float:
    """The factor that makes held-out odds come true. It starts above 1, as the ridge shrinks."""
    agreeing = np.where(similar, odds, -odds)

    def loss(factor: float) -> float:
        chances = _SLIPS + (1 - 2 * _SLIPS) * expit(factor * agreeing)
        return float(_SHARPNESS_PULL * (factor - _SHARPNESS) ** 2 - weights @ np.log(chances))

    return float(minimize_scalar(loss, bounds=_SHARPNESS_BOUNDS).x)
