"""From examples to a finished model: choose, train, measure and calibrate.

This runs on the driver, which reads no features.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bsse.evaluation.importance import feature_importance
from bsse.evaluation.intervals import FEWEST_UNITS, advantage
from bsse.execution.runner import Runner
from bsse.learning.boosting.refine import refine
from bsse.learning.closed.plain import is_vector
from bsse.learning.examples.types import Examples, ExampleSummary, Validation
from bsse.learning.recipes import Joint, Learner, SketchSigns
from bsse.learning.selection import grading
from bsse.learning.selection.fold_results import Code, FoldResults, measure_folds
from bsse.learning.selection.pair_metrics import (
    calibrate_on_random_pairs,
    pair_metrics,
    partner_distances,
)
from bsse.learning.selection.race import Decision, choose_length, explain, list_trials, race, winner
from bsse.learning.selection.search_space import SearchSpace
from bsse.learning.selection.trials import Trials
from bsse.learning.selection.unsupervised import fit_without_examples
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.embedding import Embedding
from bsse.model.metadata import (
    Confidence,
    Neighbourhood,
    PairMetrics,
    Recipe,
    Task,
    TaskMetrics,
    TrainingInfo,
)
from bsse.model.scaling import fit_scaler
from bsse.settings import LearnSettings

_TOKEN_RECIPE = Recipe(method="weighted tokens", projection="hashed", scaling="standard")
_SCORE_NAMES: dict[Task, str] = {
    "pairs": "how near the top a held-out row's partner ranks, on a log scale (1 is first)",
    "entities": "mean average precision of held-out entities (higher is better)",
    "classes": "mean average precision of held-out rows (higher is better)",
    "new classes": "mean average precision among held-out classes (higher is better)",
    "targets": "share of the held-out targets' variance predicted (higher is better)",
    "none": "share of the plain distance's ten nearest rows that the code finds",
}

_RACE_BITS = 128  # With `bits="auto"`, the race runs at the default length.
_FEWEST_QUERIES_TO_REFINE = 1000  # Refining gains little, and fewer could not show that it gains.
_REFINING_ERRORS = 2.0  # Unequal weights must win by this many standard errors to be kept.
_SHAPE_VALUES = 2**20  # of the sample; enough to tell a vector from a table by its spreads
_FEWEST_SHAPE_ROWS = 256  # Very wide rows still need this many for their spreads.


@dataclass(frozen=True)
class Learned:
    embedding: Embedding
    training: TrainingInfo
    grade: TaskMetrics | None  # None if there were too few rows to hold any out
    assessment: PairMetrics | None = None  # None without examples
    neighbourhood: Neighbourhood | None = None  # None without labels or targets
    confidence: Confidence | None = None  # likewise
    distance_calibration: DistanceCalibration | None = None  # where similar pairs are common
    partner_distances: np.ndarray | None = None  # where they are rare, for `from_neighbour_counts`


def fit_model(examples: Examples, settings: LearnSettings, runner: Runner) -> Learned:
    """Learn a code from `examples`, and measure it on those that it did not learn from."""
    summary = examples.summary
    holds_vectors = runner.call(partial(_holds_vectors, examples))
    n_bits = _RACE_BITS if settings.bits == "auto" else settings.bits
    space = SearchSpace(summary, settings, holds_vectors, n_bits)
    if summary.task == "none":
        decision, embedding, grade = runner.call(
            partial(
                fit_without_examples, examples, space.first_round(), holds_vectors, settings.seed
            )
        )
        return Learned(embedding, _training_info(summary, decision), grade)

    trials = Trials(examples, settings, runner)
    learner = Learner(examples, settings, runner)
    decision = _decide(space, trials, summary.validation_folds)
    if summary.validation is Validation.HOLDOUT:
        decision, embedding = _train_with_holdout(learner, decision, trials, runner)
    else:
        embedding = learner.learn(decision.configuration)

    results = _measure(space, trials, decision, embedding, runner)
    training = _training_info(summary, decision)
    grade = None
    if summary.validation is not Validation.NONE:
        grade = _grade(trials, results, decision, runner)
        training.warnings.extend(_warn_of_few_groups(trials.units(results.test_folds)))
    importance = runner.call(partial(_importance, examples, embedding))
    learned = Learned(
        embedding,
        training,
        grade,
        pair_metrics(embedding, results, grade, importance),
        grading.choose_neighbourhood(trials.trial_runner, results),
        grading.fit_confidence(summary, results),
    )
    if summary.prior is None:
        return replace(learned, partner_distances=partner_distances(embedding, results))
    calibration = calibrate_on_random_pairs(embedding, results, summary.prior)
    return replace(learned, distance_calibration=calibration)


def _decide(space: SearchSpace, trials: Trials, folds: list[int]) -> Decision:
    """Choose a configuration on the queries of `folds`."""
    if not folds:
        reason = "Too few examples could be held out for a race, so this is the first choice."
        return Decision(space.first_round()[0], reason)
    decision = race(space, trials, folds)
    if trials.trial_runner.settings.bits == "auto":
        return choose_length(decision, trials, folds)
    return decision


def _train_with_holdout(
    learner: Learner, decision: Decision, trials: Trials, runner: Runner
) -> tuple[Decision, Embedding]:
    """Train each finalist in full. The validation rows stop it early, and choose the winner."""
    validate = trials.trial_runner.validate
    units = trials.units(trials.summary.validation_folds)
    finalists = list(decision.finalists or [decision.configuration])
    codes = {finalist: learner.learn(finalist, validate=validate) for finalist in finalists}
    if len(finalists) > 1:
        scores = dict(zip(finalists, runner.map(validate, list(codes.values())), strict=True))
        best = winner(finalists, scores, units)
        short_trials = [trial.model_copy(update={"chosen": False}) for trial in decision.trials]
        decision = Decision(
            best,
            explain(best, finalists[0], scores, "when trained in full"),
            short_trials + list_trials(scores, best, note="trained in full"),
        )
    embedding = codes[decision.configuration]
    if isinstance(decision.configuration, Joint) and len(units) >= _FEWEST_QUERIES_TO_REFINE:
        refined = refine(embedding, trials.trial_runner.examples, runner)
        before, after = runner.map(validate, [embedding, refined])
        if advantage(after, before, _REFINING_ERRORS) > 0:
            gain = f"from {before.mean():.4f} to {after.mean():.4f}"
            reason = f"{decision.reason} Refining the bits raised the score {gain}."
            return replace(decision, reason=reason.strip()), refined
    return decision, embedding


def _measure(
    space: SearchSpace, trials: Trials, decision: Decision, embedding: Embedding, runner: Runner
) -> FoldResults:
    folds = list(range(trials.summary.n_folds))
    nested: dict[int, Code] = {}
    if trials.summary.validation is Validation.K_FOLD:
        # Each fold tests what the whole race would have chosen from the other folds' scores.
        for fold in folds:
            others = [other for other in folds if other != fold]
            nested[fold] = _decide(space, trials, others).configuration
        return measure_folds(trials.trial_runner, decision.configuration, nested, runner)
    # With no race and no early stopping, the validation rows can serve as test rows too.
    used_validation = bool(decision.trials) or isinstance(decision.configuration, Joint)
    nested = dict.fromkeys(folds[-1:] if used_validation else folds, embedding)
    return measure_folds(trials.trial_runner, embedding, nested, runner)


def _grade(trials: Trials, results: FoldResults, decision: Decision, runner: Runner) -> TaskMetrics:
    """Sum up the test folds. If the plain distance wins, seek a length that draws level."""
    grade = grading.task_metrics(trials.summary, results)
    if not grade.lost or trials.summary.sketch:
        return grade
    n_bits = grading.bits_to_match(
        trials.trial_runner, results, decision.configuration, grade.lost, runner
    )
    return grade.model_copy(update={"bits_to_match": n_bits})


def _warn_of_few_groups(units: np.ndarray) -> list[str]:
    n_units = len(np.unique(units))
    if n_units >= FEWEST_UNITS:
        return []
    return [
        f"The held-out rows come from {n_units} group(s). The figures compare those rows with "
        "each other, so matching a new group with the indexed ones may do worse."
    ]


def _training_info(summary: ExampleSummary, decision: Decision) -> TrainingInfo:
    configuration = decision.configuration
    return TrainingInfo(
        **summary.model_dump(include=set(TrainingInfo.model_fields)),
        recipe=_TOKEN_RECIPE if isinstance(configuration, SketchSigns) else configuration.recipe,
        trials=decision.trials,
        measure=_SCORE_NAMES[summary.task],
        reason=decision.reason,
    )


def _holds_vectors(examples: Examples) -> bool:
    sample = examples.sample()
    step = min(sample.size // _SHAPE_VALUES, len(sample) // _FEWEST_SHAPE_ROWS)
    sample = sample[:: max(step, 1)]
    return is_vector(fit_scaler(sample, "standard").impute(sample))


def _importance(examples: Examples, embedding: Embedding) -> np.ndarray:
    return feature_importance(embedding, examples.sample())
