"""Fitting a matcher to many examples, and calibrating it on entities that it was not fitted to."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bsse.learning.examples import split
from bsse.linkage.comparisons.vectors import ComparisonVectors
from bsse.linkage.scoring.matcher import Matcher, Standardiser
from bsse.linkage.training.augmentation import MadeUpPairs
from bsse.linkage.training.logistic_regression import LogisticRegression, untrained
from bsse.linkage.training.pu_learning import impute_hidden_partners
from bsse.linkage.training.samples import CandidateSample
from bsse.linkage.training.training_pairs import AnchorCandidates, TrainingPairs

_RIDGE = 30.0  # The features are many and correlated, so they are held near the untrained model.
_FOLDS = 4  # Each fold costs a fit of the trees, and each fit still sees most of the examples.
_FEWEST_FOR_TREES = 100  # With fewer pairs of either kind, trees overfit.
_FEWEST_FOR_CONTEXT = 100  # Fewer pairs of either kind could not show that context helps.
_CONTEXT_GAIN = 0.03  # Context costs a search for each row, so it must cut the loss by this share.
_EASY_QUANTILE = 0.1  # A dissimilar pair below this quantile of the partners teaches little.
_MOST_EASY = 16_000  # So many of those stand for all.
_SCALING_PAIRS = 8192  # So many pairs are enough to measure each feature's spread.
_TREE_ROUNDS = 200  # Many small trees on few features each, since the examples are few.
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
_USUAL_BLEND = 0.4, 0.6  # The shares of the linear part and of the trees, before calibration.
_BLEND_RIDGE = np.array([20.0, 20.0, 1.0])  # Few examples move the shift, but hardly the shares.
_PRIOR_ROUNDS = 30  # EM on one number converges slowly, and each round is cheap.
_LEAST_PRIOR_FACTOR = 0.02  # A sample with no match must not rule all matches out.


class Fitted(NamedTuple):
    matcher: Matcher
    held_out: np.ndarray | None = None  # Each pair's log odds by a matcher without its entity.
    listed: float = 1.0  # This share of the true pairs in training are known to be true.
    weights: np.ndarray | float = 1.0  # These weigh the pairs as their like occur in the sample.


def draw_folds(pairs: TrainingPairs, rng: np.random.Generator) -> np.ndarray:
    """Each pair's fold. An entity's pairs share one."""
    return split.assign_folds(split.shuffle_units(pairs.units, rng), _FOLDS)


def fit_matcher(
    pairs: TrainingPairs,
    vectors: ComparisonVectors,
    sample: CandidateSample,
    folds: np.ndarray,
    rng: np.random.Generator,
    made_up: MadeUpPairs = MadeUpPairs(),  # noqa: B008
) -> Fitted:
    """The `made_up` pairs teach, but calibrate nothing."""
    standardiser, regression = _regression(vectors, sample.vectors)
    # Unidentifiable rows are ruled out whatever they score, so their pairs would only confuse.
    weights = pairs.weights * vectors.open
    similar, truth, listed = pairs.similar, 1.0 * pairs.similar, 1.0
    if not all(_has_both(similar[(folds != fold) & (weights > 0)]) for fold in range(_FOLDS)):
        return Fitted(Matcher(standardiser, regression.fit(truth, weights)))
    if isinstance(pairs, AnchorCandidates):
        weights = _fewer_easy(regression.log_odds(regression.prior), similar, weights, rng)
        if not pairs.known.all():
            truth, listed = impute_hidden_partners(regression, pairs, weights, folds)

    with_trees = min(similar.sum(), (~similar).sum()) >= _FEWEST_FOR_TREES
    real = slice(len(similar))
    for made in made_up.vectors:
        regression = regression.with_pairs(standardiser(made.values), made.words)
    vectors = ComparisonVectors.joined([vectors, *made_up.vectors])
    weights, truth = made_up.weights(weights, truth), made_up.truth(truth)
    folds = made_up.folds(folds, _FOLDS)
    held_out = np.zeros((len(truth), 2))
    held_out[:, 0] = regression.held_out(truth, weights, folds)
    text = ""
    if with_trees:
        text, held_out[:, 1] = _fit_trees(vectors.values, truth, weights, folds)
    usual = _USUAL_BLEND if with_trees else (1, 0)
    share, tree_share, shift = _blend(held_out[real], truth[real], weights[real], usual)
    linear = regression.fit(truth, weights).rescaled(share, shift)
    matcher = Matcher(standardiser, linear, text, tree_share)

    factor, held_out, truth, weights = 1.0, held_out[real], truth[real], weights[real]
    if isinstance(pairs, AnchorCandidates):
        factor = _prior_factor(matcher, sample, np.average(truth, weights=weights))
        matcher = replace(matcher, linear=linear.rescaled(shift=np.log(factor)))
    odds = held_out @ [share, tree_share] + shift + np.log(factor)
    return Fitted(matcher, odds, listed, 1 - (1 - factor) * truth)


def context_helps(
    vectors: ComparisonVectors, sampled: ComparisonVectors, similar: np.ndarray, folds: np.ndarray
) -> bool:
    """Whether context, which must be the last comparison, lowers the held-out loss.

    It counts a crowd of near rows against a pair, which is right only if entities are small.
    """
    if min(similar.sum(), (~similar).sum()) < _FEWEST_FOR_CONTEXT:
        return False
    losses = []
    for count in (vectors.sources[-1], vectors.sources[-1] + 1):
        _, regression = _regression(vectors.of_first(count), sampled.of_first(count))
        odds = regression.held_out(similar, np.ones(len(similar)), folds)
        losses.append((np.logaddexp(0, odds) - similar * odds).sum())
    return bool(losses[1] < (1 - _CONTEXT_GAIN) * losses[0])


def _has_both(similar: np.ndarray) -> bool:
    return bool(similar.any() and not similar.all())


def _fewer_easy(
    odds: np.ndarray, similar: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Weights under which a sample of the easy dissimilar pairs stands for the rest."""
    easy = ~similar & (odds < np.quantile(odds[similar], _EASY_QUANTILE))
    kept = min(_MOST_EASY / max(easy.sum(), 1), 1)
    return weights * np.where(easy, (rng.random(len(easy)) < kept) / kept, 1)


def _regression(
    vectors: ComparisonVectors, sampled: ComparisonVectors
) -> tuple[Standardiser, LogisticRegression]:
    some = vectors.values[:: 1 + len(vectors.values) // _SCALING_PAIRS]
    standardiser = Standardiser.of(np.vstack([some, sampled.values]))
    scaled = standardiser(vectors.values)
    return standardiser, LogisticRegression(
        scaled, vectors.words, untrained(vectors.trends), _RIDGE
    )


def _fit_trees(
    values: np.ndarray, similar: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[str, np.ndarray]:
    """The trees in LightGBM's format, and each pair's log odds by trees without its fold."""
    import lightgbm  # It is slow to load, and few answers need no trees.

    used, odds = weights > 0, np.zeros(len(values))
    table = lightgbm.Dataset(values[used], similar[used], weight=weights[used], params=_TREES)
    held = [folds == fold for fold in np.unique(folds)]
    # The features are binned once. No other task runs meanwhile, so the fits may take all cores.
    tables = [table.subset(np.flatnonzero(~some[used]).tolist()).construct() for some in held]
    with ThreadPoolExecutor(1 + len(held)) as threads:
        fit = partial(lightgbm.train, _TREES, num_boost_round=_TREE_ROUNDS)
        whole, *by_fold = threads.map(fit, [table, *tables])
    for some, trees in zip(held, by_fold, strict=True):
        odds[some] = trees.predict(values[some], raw_score=True, num_threads=1)
    return whole.model_to_string(), odds


def _blend(
    odds: np.ndarray, similar: np.ndarray, weights: np.ndarray, usual: tuple[float, float]
) -> np.ndarray:
    """The two parts' shares, and a shift, under which held-out probabilities come true."""
    columns, start = np.column_stack([odds, np.ones(len(odds))]), np.array([*usual, 0.0])

    def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
        total, pull = columns @ shares, _BLEND_RIDGE * (shares - start)
        value = weights @ (np.logaddexp(0, total) - similar * total) + pull @ (shares - start) / 2
        return value, (weights * (expit(total) - similar)) @ columns + pull

    bounds = [(0, None), (0, None), (None, None)]
    return np.asarray(minimize(loss, start, jac=True, bounds=bounds).x)


def _prior_factor(matcher: Matcher, sample: CandidateSample, training_share: float) -> float:
    """The factor by which the odds of a match are lower for random rows than for the examples.

    Examples tend to be rows that have a partner. It is found by EM (Saerens and others, 2002).
    """
    odds, weights = (
        matcher.log_odds(sample.vectors),
        sample.weights * sample.vectors.open,
    )
    factor = 1.0
    for _ in range(_PRIOR_ROUNDS if weights.any() else 0):
        share = np.clip(np.average(expit(odds + np.log(factor)), weights=weights), 1e-9, 1 - 1e-9)
        ratio = share / (1 - share) * (1 - training_share) / training_share
        factor = float(np.clip(ratio, _LEAST_PRIOR_FACTOR, 1))
    return factor
