"""Measuring the chosen code and the plain distance on every fold, on the workers."""

from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np

from bsse.evaluation.distances import (
    COSINE,
    L1,
    STANDARDISED_L1,
    CodeDistance,
    PlainDistance,
    RealDistance,
    code_distances,
    plain_distances,
    plain_distances_of,
)
from bsse.evaluation.metrics import ACCURACY, mean_squared_error
from bsse.evaluation.scorers import Measures, TargetScorer
from bsse.execution.runner import Runner
from bsse.learning.blends import Blend
from bsse.learning.examples.types import Fold, Partition
from bsse.learning.recipes import Configuration
from bsse.learning.selection.neighbourhoods import quickest_neighbourhoods, ridge_baseline
from bsse.learning.selection.trials import TrialRunner
from bsse.model.embedding import Embedding
from bsse.model.metadata import TOKEN_COSINE
from bsse.model.rescorer import Rescorer
from bsse.model.scaling import Scaler, column_spreads, fit_scaler

_N_PREFIXES = 16  # the points of the report's curve of ROC area against bits
_SCALER_VALUES = 2**21  # Bounds the time of fitting the plain distances' scales.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A code and any rescorer. What is untrained is trained without the fold that tests it."""

    code: Configuration | Embedding
    rescorer: Blend | Rescorer | None = None


@dataclass(frozen=True)
class CodeResult:
    """A code on one fold. Distances are shares of its total weight, so that two folds compare."""

    measures: list[Measures]  # for each neighbourhood, and with any rescoring
    unrescored: dict[str, np.ndarray]  # the figures of search by the code alone; none for targets
    prefix_distances: np.ndarray  # (lengths, pairs) of the fold's pairs, by `prefix_lengths`
    partner_distances: np.ndarray
    random_distances: np.ndarray


@dataclass(frozen=True)
class PlainResult:
    """The baselines on one fold."""

    fold: Fold
    n_searched: int
    measures: list[Measures]  # of the best plain distance, for each neighbourhood
    pair_distances: dict[str, np.ndarray]  # of the fold's pairs, by both kinds of L1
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
    trial_runner: TrialRunner, final: list[Candidate], nested: dict[int, Candidate], runner: Runner
) -> FoldResults:
    """Measure each fold's `final`. `nested` gives each test fold what the others would choose."""
    summary = trial_runner.examples.summary
    folds = range(summary.n_folds)
    test_folds = list(nested)
    plain_name = TOKEN_COSINE
    if not summary.sketch:
        # The best of the plain distances, even if by luck, so that the verdict never flatters.
        totals = runner.map(partial(_total_plain_scores, trial_runner), test_folds)
        plain_name = max(totals[0], key=lambda name: sum(total[name] for total in totals))
    tasks: dict[tuple[str, int], partial] = {}
    for fold in folds:
        tasks["final", fold] = partial(measure_code, trial_runner, final[fold], fold)
    for fold in folds:
        tasks["plain", fold] = partial(_measure_plain, trial_runner, plain_name, fold)
    for fold, code in nested.items():
        if code is not final[fold]:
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


def measure_code(trial_runner: TrialRunner, candidate: Candidate, fold_number: int) -> CodeResult:
    gallery = trial_runner.examples.gallery()
    fold = trial_runner.examples.fold(fold_number)
    code, rescorer = candidate.code, candidate.rescorer
    if isinstance(code, Configuration) or isinstance(rescorer, Blend):
        learner = trial_runner.learner_without(fold_number, gallery)
        code = learner.with_spreads(
            learner.learn(code) if isinstance(code, Configuration) else code
        )
        rescorer = learner.rescorer(rescorer, code) if isinstance(rescorer, Blend) else rescorer
    scorer = trial_runner.scorer(gallery, fold_number)
    distance = RealDistance(rescorer, code) if rescorer else CodeDistance(code)
    measures = scorer.measure(distance, code.scaler, trial_runner.neighbourhoods(fold_number))
    unrescored = {}
    if not isinstance(scorer, TargetScorer):
        by_code = scorer.measure(CodeDistance(code), None) if rescorer else measures
        unrescored = {name: v for name, v in by_code[0].figures.items() if name != ACCURACY}
    partner_pairs = fold.pairs[fold.similar]
    if len(fold.partners):
        partner_pairs = np.column_stack([fold.queries, fold.partners])
    rows = np.union1d(np.vstack([fold.pairs, fold.random_pairs]), partner_pairs)
    codes = code.encode(gallery.features[gallery.positions(rows)])
    shares = code.weights / (code.weights.sum() or 1)
    pairs = rows.searchsorted(fold.pairs)
    return CodeResult(
        measures,
        unrescored,
        np.array([code_distances(codes, pairs, shares[:n]) for n in prefix_lengths(code.n_bits)]),
        code_distances(codes, rows.searchsorted(partner_pairs), shares),
        code_distances(codes, rows.searchsorted(fold.random_pairs), shares),
    )


def _total_plain_scores(trial_runner: TrialRunner, fold: int) -> dict[str, float]:
    """Return the sum of each plain distance's scores on a fold."""
    gallery = trial_runner.examples.plain_gallery()
    scorer = trial_runner.scorer(gallery, fold, quick=True)
    scaler, distances = _fit_plain_distances(trial_runner, gallery)
    summary = trial_runner.examples.summary
    neighbourhoods = quickest_neighbourhoods(summary, trial_runner.ridge_penalties[fold])
    return {
        name: scorer.measure(distance, scaler, neighbourhoods)[0].score.sum()
        for name, distance in distances.items()
    }


def _measure_plain(trial_runner: TrialRunner, name: str, fold_number: int) -> PlainResult:
    gallery = trial_runner.examples.plain_gallery()
    fold = trial_runner.examples.fold(fold_number)
    scorer = trial_runner.scorer(gallery, fold_number)
    scaler, distances = _fit_plain_distances(trial_runner, gallery)
    best = distances[COSINE if name == TOKEN_COSINE else name]
    measures = scorer.measure(best, scaler, trial_runner.neighbourhoods(fold_number))
    pairs = gallery.positions(fold.pairs)
    pair_distances = {
        name: plain_distances(distances[name], gallery.features, pairs)
        for name in (L1, STANDARDISED_L1)
    }
    ridge_errors = variance = None
    if isinstance(scorer, TargetScorer):
        ridge = ridge_baseline(gallery, scorer.searched, scorer.queries)
        ridge_errors = mean_squared_error(ridge.errors, scorer.units)
        variance = float(np.mean(scorer.targets.var(axis=0) * np.square(scorer.units)))
    return PlainResult(fold, len(scorer.searched), measures, pair_distances, ridge_errors, variance)


def _fit_plain_distances(
    trial_runner: TrialRunner, gallery: Partition
) -> tuple[Scaler, dict[str, PlainDistance]]:
    sample = gallery.features[:: 1 + gallery.features.size // _SCALER_VALUES]
    scaler = fit_scaler(sample, "standard")
    spreads = column_spreads(scaler.impute(sample))
    return scaler, plain_distances_of(scaler, spreads, trial_runner.examples.summary.blocks)
