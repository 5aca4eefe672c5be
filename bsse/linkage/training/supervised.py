"""Fitting a matcher, and calibrating it on entities that it was not fitted to."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bsse.learning.examples import split
from bsse.linkage.comparisons.library import CONTEXT
from bsse.linkage.scoring.matcher import CandidateSample, ComparisonVectors, Matcher, Standardiser
from bsse.linkage.training.logistic_regression import LogisticRegression, by_trends
from bsse.linkage.training.pu_learning import hidden_partners
from bsse.linkage.training.training_pairs import TrainingPairs

if TYPE_CHECKING:
    from lightgbm import Booster

_RIDGE = 30.0
_FOLDS = 4
_FEWEST_FOR_TREES = 100  # pairs of the rarer kind
_FEWEST_FOR_CONTEXT = 100
_CONTEXT_GAIN = 0.03  # of the held-out loss
_EASY, _MOST_EASY = 0.1, 16_000
_ROUNDS = 200
_TREES = {
    "objective": "cross_entropy",
    "learning_rate": 0.07,
    "num_leaves": 15,
    "min_data_in_leaf": 10,
    "feature_fraction": 0.3,
    "lambda_l2": 1,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
_BLEND_RIDGE = np.array([20.0, 20.0, 1.0])


class Fitted(NamedTuple):
    matcher: Matcher
    used: np.ndarray  # (comparisons,) bool
    held_out: np.ndarray | None = None  # each lesson's log odds by a matcher without its unit
    listed: float = 1.0  # the share of the true pairs among the lessons that are known to be
    shares: np.ndarray | float = 1.0  # weigh the lessons as their like occur among all candidates


def fit_matcher(
    lessons: TrainingPairs,
    evidence: ComparisonVectors,
    pool: CandidateSample,
    rng: np.random.Generator,
) -> Fitted:
    folds = split.deal(split.random_turns(lessons.units, rng), _FOLDS)
    similar, used = lessons.similar, evidence.fields != CONTEXT
    if lessons.answered and _context_pays(evidence, pool.evidence, similar, folds):
        used = used | True
    evidence, pooled = evidence.only(used), pool.evidence.only(used)
    standard, problem = _problem(evidence, pooled)
    # Thin rows are ruled out whatever they score, so their pairs would only confuse.
    weights, truth, listed = lessons.weights * ~evidence.thin, 1.0 * similar, 1.0
    if not all(_has_both(similar[(folds != fold) & (weights > 0)]) for fold in range(_FOLDS)):
        return Fitted(Matcher(standard, problem.fit(truth, weights)), used)
    if not lessons.answered:
        weights = _fewer_easy(problem.log_odds(problem.prior), similar, weights, rng)
    if not lessons.known.all():
        truth, listed = hidden_partners(problem, lessons, weights, folds)
    with_trees = min(similar.sum(), (~similar).sum()) >= _FEWEST_FOR_TREES
    held_out = np.zeros((len(similar), 2))
    held_out[:, 0] = problem.held_out(truth, weights, folds)
    for fold in np.unique(folds) if with_trees else ():
        trees, own = _fit_trees(evidence, truth, weights * (folds != fold)), folds == fold
        held_out[own, 1] = trees.predict(evidence.values[own], raw_score=True, num_threads=1)
    share, tree_share, shift = _blend(
        held_out, truth, weights, (0.4, 0.6) if with_trees else (1, 0)
    )
    text = _fit_trees(evidence, truth, weights).model_to_string() if with_trees else ""
    matcher = Matcher(standard, problem.fit(truth, weights).times(share, shift), text, tree_share)
    rarer = 1.0
    if not lessons.answered:
        taught = np.average(truth, weights=weights)
        rarer = _rarer_in(matcher.log_odds(pooled), pool.weights * ~pooled.thin, taught)
        matcher = replace(matcher, linear=matcher.linear.times(1, np.log(rarer)))
    odds = held_out @ [share, tree_share] + shift + np.log(rarer)
    return Fitted(matcher, used, odds, listed, 1 - (1 - rarer) * truth)


def _has_both(similar: np.ndarray) -> bool:
    return bool(similar.any() and not similar.all())


def _fewer_easy(
    odds: np.ndarray, similar: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Of the pairs that are less alike than nearly all partners, a sample stands for the rest."""
    easy = ~similar & (odds < np.quantile(odds[similar], _EASY))
    kept = min(_MOST_EASY / max(easy.sum(), 1), 1)
    return weights * np.where(easy, (rng.random(len(easy)) < kept) / kept, 1)


def _problem(
    evidence: ComparisonVectors, pooled: ComparisonVectors
) -> tuple[Standardiser, LogisticRegression]:
    standard = Standardiser.of(
        np.vstack([evidence.values[:: 1 + len(evidence.values) // 8192], pooled.values])
    )
    return standard, LogisticRegression(
        standard(evidence.values), evidence.words, by_trends(evidence.trends), _RIDGE
    )


def _context_pays(
    evidence: ComparisonVectors, pooled: ComparisonVectors, similar: np.ndarray, folds: np.ndarray
) -> bool:
    """Context counts a crowd against a pair, which is right only if entities are small."""
    if min(similar.sum(), (~similar).sum()) < _FEWEST_FOR_CONTEXT:
        return False
    losses = []
    for used in (evidence.fields != CONTEXT, np.ones(len(evidence.fields), bool)):
        problem = _problem(evidence.only(used), pooled.only(used))[1]
        odds = problem.held_out(similar, np.ones(len(similar)), folds)
        losses.append((np.logaddexp(0, odds) - similar * odds).sum())
    return bool(losses[1] < (1 - _CONTEXT_GAIN) * losses[0])


def _fit_trees(evidence: ComparisonVectors, similar: np.ndarray, weights: np.ndarray) -> "Booster":
    import lightgbm  # Slow to load, and few answers need no trees.

    used = weights > 0
    table = lightgbm.Dataset(evidence.values[used], similar[used], weight=weights[used])
    return lightgbm.train(_TREES, table, _ROUNDS)


def _blend(
    odds: np.ndarray, similar: np.ndarray, weights: np.ndarray, usual: tuple[float, float]
) -> np.ndarray:
    """The two parts' shares, and a shift, under which held-out probabilities come true."""
    columns, start = np.column_stack([odds, np.ones(len(odds))]), np.array([*usual, 0.0])

    def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
        total, pull = columns @ shares, _BLEND_RIDGE * (shares - start)
        value = weights @ (np.logaddexp(0, total) - similar * total) + pull @ (shares - start) / 2
        return value, (weights * (expit(total) - similar)) @ columns + pull

    return np.asarray(
        minimize(loss, start, jac=True, bounds=[(0, None), (0, None), (None, None)]).x
    )


def _rarer_in(odds: np.ndarray, weights: np.ndarray, taught: float) -> float:
    """By what factor the odds of a match are lower for random rows than for the examples.

    Examples tend to be rows that have a partner. By EM, after Saerens and others (2002).
    """
    factor = 1.0
    for _ in range(30 * bool(weights.any())):
        share = np.clip(np.average(expit(odds + np.log(factor)), weights=weights), 1e-9, 1 - 1e-9)
        factor = float(np.clip(share / (1 - share) * (1 - taught) / taught, 0.02, 1))
    return factor
