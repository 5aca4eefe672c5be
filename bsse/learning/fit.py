"""From examples to a finished model: choose, train, measure and calibrate.

This runs on the driver, which reads no features.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bsse.errors import InputError
from bsse.evaluation.importance import feature_importance
from bsse.evaluation.intervals import FEWEST_UNITS, advantage
from bsse.execution.runner import Runner
from bsse.learning.blends import Blend
from bsse.learning.boosting.refine import refine
from bsse.learning.closed.plain import holds_vectors
from bsse.learning.examples.types import Examples, ExampleSummary, Validation
from bsse.learning.recipes import Joint, Learner, SketchSigns
from bsse.learning.selection import grading
from bsse.learning.selection.column_weights import weigh_columns
from bsse.learning.selection.fold_results import Candidate, FoldResults, measure_folds
from bsse.learning.selection.pair_metrics import (
    calibrate_on_random_pairs,
    pair_metrics,
    partner_distances,
)
from bsse.learning.selection.race import Decision, choose_length, explain, list_trials, race, winner
from bsse.learning.selection.rescoring import BlendScores, best_blend, score_blends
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
from bsse.model.rescorer import Rescorer
from bsse.settings import LearnSettings

_TOKEN_RECIPE = Recipe(method="weighted tokens", projection="hashed", scaling="standard")
_SCORE_NAMES: dict[Task, str] = {
    "pairs": "how near the top a held-out row's partner ranks, on a log scale (1 is first)",
    "retrieval": "mean average precision of held-out queries (higher is better)",
    "entities": "mean average precision of held-out entities (higher is better)",
    "classes": "mean average precision of held-out rows (higher is better)",
    "new classes": "mean average precision among held-out classes (higher is better)",
    "targets": "share of the held-out targets' variance predicted (higher is better)",
    "none": "share of the plain distance's ten nearest rows that the code finds",
}

_RACE_BITS = 128  # With `bits="auto"`, the race runs at the default length.
_FEWEST_QUERIES_TO_REFINE = 1000  # Refining gains little, and fewer could not show that it gains.
_REFINING_ERRORS = 2.0  # Unequal weights must win by this many standard errors to be kept.


@dataclass(frozen=True)
class Learned:
    embedding: Embedding
    rescorer: Rescorer | None
    training: TrainingInfo
    grade: TaskMetrics | None  # None if there were too few rows to hold any out
    assessment: PairMetrics | None = None  # None without examples
    neighbourhood: Neighbourhood | None = None  # None without labels or targets
    confidence: Confidence | None = None  # likewise
    distance_calibration: DistanceCalibration | None = None  # where similar pairs are common
    partner_distances: np.ndarray | None = None  # where they are rare, for `from_neighbour_counts`


def fit_model(
    examples: Examples,
    settings: LearnSettings,
    runner: Runner,
    rescore: bool = False,
    unit_mean: bool = False,
) -> Learned:
    """Learn a code from `examples`, and measure it on those that it did not learn from.

    With `rescore`, it also learns a real-valued distance, if held-out rows say that one helps.
    With `unit_mean`, the mean distance of two rows is 1, so that it can be mixed with others.
    """
    if settings.method == "ridge" and examples.summary.kind == "pairs":
        raise InputError("method ridge learns from labels or targets; for pairs, use whitened")
    examples = weigh_columns(examples, settings, runner)
    summary = examples.summary
    is_vector = summary.mostly_vectors
    if is_vector is None:
        is_vector = runner.call(partial(_holds_vectors, examples))
    n_bits = _RACE_BITS if settings.bits == "auto" else settings.bits
    space = SearchSpace(summary, settings, is_vector, n_bits)
    learner = Learner(examples, settings, runner)
    if summary.task == "none":
        fit = partial(fit_without_examples, examples, space, settings, rescore)
        decision, embedding, blend, grade = runner.call(fit)
        rescorer = learner.rescorer(blend, None) if blend else None
        training = _training_info(summary, decision, blend)
        embedding = learner.with_unit_mean(embedding) if unit_mean else embedding
        return Learned(learner.with_spreads(embedding), rescorer, training, grade)

    trials = Trials(examples, settings, runner)
    decision = _decide(space, trials, summary.validation_folds)
    if summary.validation is Validation.HOLDOUT:
        decision, embedding = _train_with_holdout(learner, decision, trials, runner)
    else:
        embedding = learner.learn(decision.configuration)
    embedding = learner.with_spreads(embedding)

    by_fold = {}
    if rescore and (blends := space.blends(decision.configuration)):
        code = decision.configuration if summary.validation is Validation.K_FOLD else embedding
        by_fold = score_blends(trials.trial_runner, blends, code, summary.validation_folds, runner)
    blend = best_blend(list(by_fold.values()))
    rescorer = learner.rescorer(blend, embedding) if blend else None

    if summary.validation is Validation.K_FOLD:
        results = _measure_nested(space, trials, decision, by_fold, runner)
    else:
        # With nothing to choose and no early stopping, the validation rows can be test rows too.
        folds, final = range(summary.n_folds), Candidate(embedding, rescorer)
        has_chosen = decision.trials or by_fold or isinstance(decision.configuration, Joint)
        nested = dict.fromkeys(folds[-1:] if has_chosen else folds, final)
        results = measure_folds(trials.trial_runner, [final] * len(folds), nested, runner)
    training = _training_info(summary, decision, blend)
    grade = None
    if summary.validation is not Validation.NONE:
        grade = _grade(trials, results, decision, blend is not None, runner)
        training.warnings.extend(_warn_of_few_groups(trials.units(results.test_folds)))
    # The folds' distances are shares of their code's weight, so they take this unit from here on.
    embedding = learner.with_unit_mean(embedding) if unit_mean else embedding
    importance = runner.call(partial(_importance, examples, embedding))
    learned = Learned(
        embedding,
        rescorer,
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


def _measure_nested(
    space: SearchSpace,
    trials: Trials,
    decision: Decision,
    by_fold: dict[int, BlendScores],
    runner: Runner,
) -> FoldResults:
    """Test each fold on what would have been chosen from the other folds' scores."""
    folds, chosen = trials.summary.validation_folds, decision.configuration
    blend = best_blend(list(by_fold.values()))
    final = [Candidate(by_fold[fold].code if by_fold else chosen, blend) for fold in folds]
    nested = {}
    for fold in folds:
        configuration = _decide(space, trials, [n for n in folds if n != fold]).configuration
        its_blend = best_blend([scores for number, scores in by_fold.items() if number != fold])
        code = final[fold].code if configuration == chosen else configuration
        is_final = configuration == chosen and its_blend == blend
        nested[fold] = final[fold] if is_final else Candidate(code, its_blend)
    return measure_folds(trials.trial_runner, final, nested, runner)


def _grade(
    trials: Trials, results: FoldResults, decision: Decision, rescored: bool, runner: Runner
) -> TaskMetrics:
    """Sum up the test folds. If the plain distance wins, seek a length that draws level."""
    grade = grading.task_metrics(trials.summary, results, rescored)
    if not grade.lost or rescored or trials.summary.sketch:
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


def _training_info(
    summary: ExampleSummary, decision: Decision, blend: Blend | None
) -> TrainingInfo:
    configuration = decision.configuration
    fields = summary.model_dump(include=set(TrainingInfo.model_fields))
    if summary.task == "pairs":  # They are graded alike, whatever they join.
        fields["task"] = "entities" if summary.are_entities else "classes"
    total = sum(block.weight for block in summary.blocks)
    return TrainingInfo(
        **fields,
        column_weights={block.name: block.weight / total for block in summary.blocks},
        rescoring=blend.name if blend else "",
        recipe=_TOKEN_RECIPE if isinstance(configuration, SketchSigns) else configuration.recipe,
        trials=decision.trials,
        measure=_SCORE_NAMES[summary.task],
        reason=decision.reason,
    )


def _holds_vectors(examples: Examples) -> bool:
    return holds_vectors(examples.sample())


def _importance(examples: Examples, embedding: Embedding) -> np.ndarray:
    return feature_importance(embedding, examples.sample())
