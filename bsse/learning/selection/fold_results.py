"""Measuring the chosen code and the plain distance on every fold, on the workers."""

from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np

from bsse.evaluation.distances import (
    COSINE,
    PLAIN_DISTANCES,
    CodeDistance,
    PlainDistance,
    code_distances,
    plain_distance,
    plain_distances,
)
from bsse.evaluation.metrics import mean_squared_error
from bsse.evaluation.scorers import Measures, TargetScorer
from bsse.execution.runner import Runner
from bsse.learning.examples.types import Fold, Partition
from bsse.learning.recipes import Configuration
from bsse.learning.selection.neighbourhoods import quickest_neighbourhoods, ridge_baseline
from bsse.learning.selection.trials import TrialRunner
from bsse.model.embedding import Embedding
from bsse.model.metadata import TOKEN_COSINE
from bsse.model.scaling import Scaler, column_spreads, fit_scaler

_N_PREFIXES = 16  # the points of the report's curve of ROC area against bits
_SCALER_VALUES = 2**21  # Bounds the time of fitting the plain distances' scales.

Code = Configuration | Embedding
"""A trained code, or a configuration to train without the fold that measures it."""


@dataclass(frozen=True)
class CodeResult:
    """A code on one fold. Distances are shares of its total weight, so that two folds compare."""

    measures: list[Measures]  # for each neighbourhood
    prefix_distances: np.ndarray  # (lengths, pairs) of the fold's pairs, by `prefix_lengths`
    partner_distances: np.ndarray
    random_distances: np.ndarray


@dataclass(frozen=True)
class PlainResult:
    """The baselines on one fold."""

    fold: Fold
    n_searched: int
    measures: list[Measures]  # of the best plain distance, for each neighbourhood
    pair_distances: dict[str, np.ndarray]  # of the fold's pairs, by each plain distance
    ridge_errors: np.ndarray | None  # each query's squared error under one ridge regression
    target_variance: float | None


@dataclass(frozen=True)
class FoldResults:
    """All that was measured. Each list of results has an entry for every fold."""

    test_folds: list[int]  # the folds that the figures come from
    final: list[CodeResult]  # of the code that was chosen
    nested: list[CodeResult]  # of the code that would have been chosen without that fold
    plain: list[PlainResult]
    plain_distance: str


def measure_folds(
    trial_runner: TrialRunner, final: Code, nested: dict[int, Code], runner: Runner
) -> FoldResults:
    """Measure every fold. `nested` gives, for each test fold, the code that the others choose."""
    summary = trial_runner.examples.summary
    folds = range(summary.n_folds)
    test_folds = list(nested)
    plain_name = TOKEN_COSINE
    if not summary.sketch:
        # The best of the plain distances, even if by luck, so that the verdict never flatters.
        totals = np.sum(runner.map(partial(_total_plain_scores, trial_runner), test_folds), axis=0)
        plain_name = PLAIN_DISTANCES[int(totals.argmax())]
    tasks: dict[tuple[str, int], partial] = {}
    for fold in folds:
        tasks["final", fold] = partial(measure_code, trial_runner, final, fold)
    for fold in folds:
        tasks["plain", fold] = partial(_measure_plain, trial_runner, plain_name, fold)
    for fold, code in nested.items():
        if isinstance(code, Configuration) and code != final:
            tasks["nested", fold] = partial(measure_code, trial_runner, code, fold)
    results = dict(zip(tasks, runner.map(call, list(tasks.values())), strict=True))
    return FoldResults(
        test_folds,
        final=[results["final", fold] for fold in folds],
        nested=[results.get(("nested", fold), results["final", fold]) for fold in folds],
        plain=[results["plain", fold] for fold in folds],
        plain_distance=plain_name,
    )


def prefix_lengths(n_bits: int) -> list[int]:
    """Return lengths from 1 to `n_bits`, evenly spaced on a log scale. Short ones may repeat."""
    return np.geomspace(1, n_bits, _N_PREFIXES).round().astype(int).tolist()


def measure_code(trial_runner: TrialRunner, code: Code, fold_number: int) -> CodeResult:
    gallery = trial_runner.examples.gallery()
    fold = trial_runner.examples.fold(fold_number)
    if isinstance(code, Configuration):
        code = trial_runner.fit_without(fold_number, code, gallery)
    measures = trial_runner.scorer(gallery, fold_number).measure(
        CodeDistance(code), code.scaler, trial_runner.neighbourhoods(fold_number)
    )
    partner_pairs = fold.pairs[fold.similar]
    if len(fold.partners):
        partner_pairs = np.column_stack([fold.queries, fold.partners])
    rows = np.union1d(np.vstack([fold.pairs, fold.random_pairs]), partner_pairs)
    codes = code.encode(gallery.features[gallery.positions(rows)])
    shares = code.weights / (code.weights.sum() or 1)
    pairs = rows.searchsorted(fold.pairs)
    return CodeResult(
        measures,
        np.array([code_distances(codes, pairs, shares[:n]) for n in prefix_lengths(code.n_bits)]),
        code_distances(codes, rows.searchsorted(partner_pairs), shares),
        code_distances(codes, rows.searchsorted(fold.random_pairs), shares),
    )


def _total_plain_scores(trial_runner: TrialRunner, fold: int) -> list[float]:
    """Return the sum of each plain distance's scores on a fold."""
    gallery = trial_runner.examples.plain_gallery()
    scorer = trial_runner.scorer(gallery, fold, quick=True)
    scaler, distances = _fit_plain_distances(gallery)
    summary = trial_runner.examples.summary
    neighbourhoods = quickest_neighbourhoods(summary, trial_runner.ridge_penalties[fold])
    return [
        scorer.measure(distance, scaler, neighbourhoods)[0].score.sum()
        for distance in distances.values()
    ]


def _measure_plain(trial_runner: TrialRunner, name: str, fold_number: int) -> PlainResult:
    gallery = trial_runner.examples.plain_gallery()
    fold = trial_runner.examples.fold(fold_number)
    scorer = trial_runner.scorer(gallery, fold_number)
    scaler, distances = _fit_plain_distances(gallery)
    best = distances[COSINE if name == TOKEN_COSINE else name]
    measures = scorer.measure(best, scaler, trial_runner.neighbourhoods(fold_number))
    pairs = gallery.positions(fold.pairs)
    pair_distances = {
        distance.name: plain_distances(distance, gallery.features, pairs)
        for distance in distances.values()
    }
    ridge_errors = variance = None
    if isinstance(scorer, TargetScorer):
        ridge = ridge_baseline(gallery, scorer.searched, scorer.queries)
        ridge_errors = mean_squared_error(ridge.errors, scorer.units)
        variance = float(np.mean(scorer.targets.var(axis=0) * np.square(scorer.units)))
    return PlainResult(fold, len(scorer.searched), measures, pair_distances, ridge_errors, variance)


def _fit_plain_distances(gallery: Partition) -> tuple[Scaler, dict[str, PlainDistance]]:
    sample = gallery.features[:: 1 + gallery.features.size // _SCALER_VALUES]
    scaler = fit_scaler(sample, "standard")
    spreads = column_spreads(scaler.impute(sample))
    return scaler, {name: plain_distance(name, scaler, spreads) for name in PLAIN_DISTANCES}
