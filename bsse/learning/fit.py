"""From examples to a finished model. This runs on the driver, which reads no features."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bsse.evaluation.intervals import FEWEST_UNITS, advantage
from bsse.execution.runner import Runner
from bsse.learning.boosting.refine import refine
from bsse.learning.closed.plain import is_vector
from bsse.learning.examples.records import Examples, ExampleSummary
from bsse.learning.recipes import Configuration, Learner
from bsse.learning.selection import grading
from bsse.learning.selection.assessment import assess, common_chances, partner_distances
from bsse.learning.selection.fidelity import most_faithful
from bsse.learning.selection.fold_scorer import SCORE_NAMES
from bsse.learning.selection.importance import feature_importance
from bsse.learning.selection.length import choose_length
from bsse.learning.selection.race import Decision, explain, race, winner
from bsse.learning.selection.search_space import SearchSpace, note
from bsse.learning.selection.trials import Trials
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.embedding import Embedding
from bsse.model.records import (
    Confidence,
    Neighbourhood,
    PairMetrics,
    Recipe,
    TaskMetrics,
    TrainingInfo,
    Trial,
)
from bsse.model.scaling import fit_scaler
from bsse.model.spaces import COSINE, STANDARDISED_L1, TOKENS
from bsse.settings import LearnSettings

TOKEN_RECIPE = Recipe(method="weighted tokens", projection="hashed", scaling="standard")
_USUAL_BITS = 128
_FEWEST_TO_REFINE_ON = 1000  # Refining gains little, and fewer could not show that it gains at all.
_REFINING_CAUTION = 2.0
_SHAPE_VALUES = 2**20  # of the sample, which are enough to tell a vector from a table


@dataclass(frozen=True)
class Learned:
    embedding: Embedding
    training: TrainingInfo
    grade: TaskMetrics | None  # None if there were too few rows to hold any out
    assessment: PairMetrics | None = None  # None without examples
    neighbourhood: Neighbourhood | None = None  # None without labels or targets
    chances: DistanceCalibration | None = None  # where similar pairs are common
    partner_distances: np.ndarray | None = None  # where they are rare
    confidence: Confidence | None = None


def fit_model(examples: Examples, settings: LearnSettings, runner: Runner) -> Learned:
    outline = examples.outline
    (vector,) = runner.map(_holds_vectors, [examples])
    field = SearchSpace(
        outline, settings, vector, _USUAL_BITS if settings.bits == "auto" else settings.bits
    )
    if outline.task == "none":
        return runner.map(partial(_fit_without_examples, examples, settings, vector), [field])[0]
    trials = Trials(examples, settings, runner)
    decision, embedding = _train(_decide(field, trials, outline.choosing_folds), trials, runner)
    results = _examine(field, trials, decision, embedding, runner)
    grade = grading.grade(trials.bench, results) if outline.held_out else None
    if grade and grade.lost and not outline.sketch:
        bits = grading.bits_to_match(trials.bench, results, decision.entry, grade.lost, runner)
        grade = grade.model_copy(update={"bits_to_match": bits})
    (importance,) = runner.map(partial(_importance, examples), [embedding])
    training = _training(outline, decision)
    n_units = len(np.unique(trials.units_of(results.graded)))
    if outline.held_out and n_units < FEWEST_UNITS:
        training.warnings.append(
            f"The held-out rows come from {n_units} group(s). The figures compare those rows with "
            "each other, so matching a new group with the indexed ones may do worse."
        )
    return Learned(
        embedding,
        training,
        grade,
        assess(embedding, outline, results, grade, importance),
        grading.choose_neighbourhood(trials.bench, results),
        common_chances(embedding, outline, results),
        partner_distances(embedding, results) if outline.prior is None else None,
        grading.measure_confidence(trials.bench, results),
    )


def _decide(field: SearchSpace, trials: Trials, folds: list[int]) -> Decision:
    if not folds:
        reason = "Too few examples could be held out for a race, so this is the first choice."
        return Decision(field.first_heat()[0], reason)
    decision = race(field, trials, folds)
    return (
        choose_length(decision, trials, folds) if trials.bench.settings.bits == "auto" else decision
    )


def _train(decision: Decision, trials: Trials, runner: Runner) -> tuple[Decision, Embedding]:
    """The final model. With one split it can still be tried on the choosing fold."""
    bench = trials.bench
    examples, outline = bench.examples, bench.examples.outline
    referee = bench.scores if outline.held_out and not outline.folded else None
    learner = Learner(examples, bench.settings, runner)
    codes = {
        entry: learner.learn(entry, referee=referee)
        for entry in decision.finalists or [decision.entry]
    }
    if len(codes) > 1:
        scores = dict(zip(codes, runner.map(bench.scores, [*codes.values()]), strict=True))
        best = winner([*codes], scores, trials.units[0])
        finals = [
            Trial(recipe=entry.recipe, note="trained in full", score=s.mean(), chosen=entry == best)
            for entry, s in scores.items()
        ]
        heats = [trial.model_copy(update={"chosen": False}) for trial in decision.trials]
        reason = explain(best, decision.finalists[0], scores, "when trained in full")
        decision = Decision(best, reason, heats + finals)
    embedding = codes[decision.entry]
    refinable = decision.entry.recipe.method == "joint"
    if referee and refinable and len(trials.units[0]) >= _FEWEST_TO_REFINE_ON:
        refined = refine(embedding, examples, runner)
        before, after = runner.map(referee, [embedding, refined])
        if advantage(after, before, _REFINING_CAUTION) > 0:
            gain = f"from {before.mean():.4f} to {after.mean():.4f}"
            reason = f"{decision.reason} Refining the bits raised the score {gain}."
            return replace(decision, reason=reason.strip()), refined
    return decision, embedding


def _examine(
    field: SearchSpace, trials: Trials, decision: Decision, embedding: Embedding, runner: Runner
) -> grading.Results:
    outline = trials.bench.examples.outline
    folds = list(range(outline.n_folds))
    without: dict[int, Configuration | Embedding]
    if outline.folded:
        # Each fold grades what the whole race would have chosen from the other folds' scores.
        without = {f: _decide(field, trials, [o for o in folds if o != f]).entry for f in folds}
        return grading.examine(trials.bench, decision.entry, without, runner)
    # With no race, and no early stopping, the first fold has chosen nothing either.
    has_chosen = bool(decision.trials) or decision.entry.recipe.method == "joint"
    without = dict.fromkeys(folds[-1:] if has_chosen else folds, embedding)
    return grading.examine(trials.bench, embedding, without, runner)


def _fit_without_examples(
    examples: Examples, settings: LearnSettings, vector: bool, field: SearchSpace
) -> Learned:
    distance = COSINE if vector else STANDARDISED_L1
    entries, sample = field.first_heat(), examples.sample()
    if sketch := examples.outline.sketch:  # It speaks for the other features too.
        distance, sample = TOKENS, sample * (np.arange(sample.shape[1])[::-1] < sketch)
    best, embedding, scores, grade = most_faithful(
        entries, sample, distance, settings.seed, graded=not examples.outline.picked
    )
    trials = [
        Trial(recipe=entry.recipe, note=note(entry, settings), score=score, chosen=entry == best)
        for entry, score in scores.items()
    ]
    rows = "many features of like spread" if vector else "few features, or in mixed units"
    reason = f"The rows are {rows}, so the code keeps their {distance} distance."
    if sketch:
        reason = "The rows are records, so the code keeps the cosine of their tokens."
    return Learned(embedding, _training(examples.outline, Decision(best, reason, trials)), grade)


def _training(outline: ExampleSummary, decision: Decision) -> TrainingInfo:
    return TrainingInfo(
        **outline.model_dump(include=set(TrainingInfo.model_fields)),
        recipe=TOKEN_RECIPE if decision.entry.sketch else decision.entry.recipe,
        trials=decision.trials,
        measure=SCORE_NAMES[outline.task],
        reason=decision.reason,
    )


def _holds_vectors(examples: Examples) -> bool:
    sample = examples.sample()
    some = sample[:: max(min(sample.size // _SHAPE_VALUES, len(sample) // 256), 1)]
    return is_vector(fit_scaler(some, "standard").impute(some))


def _importance(examples: Examples, embedding: Embedding) -> np.ndarray:
    return feature_importance(embedding, examples.sample())
