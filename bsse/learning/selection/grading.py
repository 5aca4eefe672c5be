"""Summing up the folds' searches and predictions: the verdict's figures, and how to predict.

The figures come from folds that took no part in choosing the code or the neighbourhood that they
measure, as in nested cross-validation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bsse.evaluation.calibration import calibrate_residuals, calibrate_votes
from bsse.evaluation.intervals import FOLDS_WIDENING, advantage, estimate_mean
from bsse.evaluation.metrics import K, higher_is_better
from bsse.evaluation.scorers import Measures, Residuals, Votes
from bsse.execution.runner import Runner
from bsse.learning.examples.types import ExampleSummary, Validation
from bsse.learning.recipes import ClosedForm, Configuration, Whitened
from bsse.learning.selection.fold_results import (
    Candidate,
    CodeResult,
    FoldResults,
    PlainResult,
    measure_code,
)
from bsse.learning.selection.neighbourhoods import best_neighbourhood, candidate_neighbourhoods
from bsse.learning.selection.trials import TrialRunner
from bsse.model.metadata import Confidence, Estimate, Neighbourhood, TaskMetrics
from bsse.settings import MAX_BITS

_QUERIES_FOR_A_LENGTH = 400  # The length is only advice, so it is found on just enough folds.
_LEVEL_ERRORS = 0.5  # A code counts as level once it is behind by under this many standard errors.

_Results = Sequence[CodeResult] | Sequence[PlainResult]


def task_metrics(summary: ExampleSummary, results: FoldResults, rescored: bool) -> TaskMetrics:
    """Estimate each of the task's figures on the test folds, beside the plain distance's."""
    code = _test_measures(summary, results.nested, results.test_folds).figures
    plain = _test_measures(summary, results.plain, results.test_folds).figures
    baselines = [results.plain[fold] for fold in results.test_folds]
    graded = np.concatenate([baseline.fold.graded for baseline in baselines])
    units = np.concatenate([baseline.fold.units for baseline in baselines])[graded]
    ridge_errors = [b.ridge_errors for b in baselines if b.ridge_errors is not None]
    is_k_fold = summary.validation is Validation.K_FOLD
    widening = FOLDS_WIDENING if is_k_fold else 1.0

    def estimate(name: str, values: np.ndarray) -> Estimate:
        both = values[graded], plain[name][graded]
        return estimate_mean(name, *both, units, widening, summary.fold_share)

    n_searched = max(baseline.n_searched for baseline in baselines)
    if (
        summary.task == "classes"
        and summary.partly_labelled
        and n_searched < 2 * K * summary.n_labels
    ):
        # The labelled rows of a class cannot fill ten places, which its unlabelled ones would.
        del code["precision_at_10"]
    figures = {name: estimate(name, values) for name, values in code.items()}
    by_code = [results.nested[fold].unrescored for fold in results.test_folds]
    of_search = [name for name in figures if name in by_code[0]]
    unrescored = {
        name: estimate(name, np.concatenate([part[name] for part in by_code])) for name in of_search
    }
    return TaskMetrics(
        task=summary.task,
        plain_distance=results.plain_distance,
        queries=len(units),
        rows=n_searched,
        folds=len(results.test_folds) if is_k_fold else 0,
        figures=figures | unrescored,
        rescored={name: figures[name] for name in of_search if rescored},
        linear_error=float(np.concatenate(ridge_errors).mean()) if ridge_errors else None,
        variance=baselines[0].target_variance,
    )


def choose_neighbourhood(trial_runner: TrialRunner, results: FoldResults) -> Neighbourhood | None:
    """Choose how the index will predict. Pairs give it nothing to predict."""
    summary = trial_runner.examples.summary
    candidates = candidate_neighbourhoods(summary, float(np.median(trial_runner.ridge_penalties)))
    return candidates[_best_on(results.final, summary.validation_folds)] if candidates else None


def fit_confidence(summary: ExampleSummary, results: FoldResults) -> Confidence | None:
    """Calibrate `predict --details` on every held-out prediction of the chosen neighbourhood."""
    if summary.validation is Validation.NONE:
        return None
    best = _best_on(results.final, summary.validation_folds)
    outcomes = Measures.concatenate([result.measures[best] for result in results.final]).outcomes
    if isinstance(outcomes, Votes):
        return calibrate_votes(outcomes)
    if isinstance(outcomes, Residuals):
        return calibrate_residuals(outcomes, np.array(summary.target_units))
    return None


def bits_to_match(
    trial_runner: TrialRunner,
    results: FoldResults,
    configuration: Configuration,
    figure: str,
    runner: Runner,
) -> int | None:
    """Double the bits of a closed form until it is level with the plain distance by `figure`."""
    if not isinstance(configuration, ClosedForm):  # The race tries this one too, and it is quick.
        configuration = Whitened(configuration.n_bits, configuration.scaling)
    n_queries = np.cumsum([len(results.plain[fold].fold.queries) for fold in results.test_folds])
    folds = results.test_folds[: 1 + n_queries.searchsorted(_QUERIES_FOR_A_LENGTH)]

    def values_of(fold_results: _Results) -> np.ndarray:
        by_default = Measures.concatenate([result.measures[0] for result in fold_results])
        return higher_is_better(figure, by_default.figures[figure])

    plain = values_of([results.plain[fold] for fold in folds])
    while configuration.n_bits < MAX_BITS:
        configuration = replace(configuration, n_bits=min(2 * configuration.n_bits, MAX_BITS))
        code = values_of(
            runner.map(partial(measure_code, trial_runner, Candidate(configuration)), folds)
        )
        if advantage(plain, code, _LEVEL_ERRORS) <= 0:
            return configuration.n_bits
    return None


def _best_on(results: _Results, folds: list[int]) -> int:
    return best_neighbourhood([results[fold].measures for fold in folds])


def _test_measures(summary: ExampleSummary, results: _Results, test_folds: list[int]) -> Measures:
    """Join the test folds' measures, each under the neighbourhood that the other folds choose."""
    parts = []
    for fold in test_folds:
        others = [other for other in summary.validation_folds if other != fold]
        parts.append(results[fold].measures[_best_on(results, others)])
    return Measures.concatenate(parts)
