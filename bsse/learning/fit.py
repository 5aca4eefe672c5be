"""From examples to a finished model. This runs on the driver, which reads no features."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bsse.learning.boosting.refine import refine
from bsse.learning.examples.records import Examples
from bsse.learning.recipes import learn
from bsse.learning.runner import Runner
from bsse.learning.selection.assessment import assess
from bsse.learning.selection.exam import Exam, advantage
from bsse.learning.selection.length import choose_length
from bsse.learning.selection.race import Outcome, favourite, has_rivals, race
from bsse.model.embedding import Embedding
from bsse.model.records import Assessment, Neighbourhood, Training
from bsse.settings import LearnSettings

_USUAL_BITS = 128
_FEWEST_TO_RACE_ON = 30  # held-out rows or similar pairs
_FEWEST_TO_REFINE_ON = 1000  # Refining gains little, and fewer could not show that it gains at all.
_REFINING_CAUTION = 2.0


@dataclass(frozen=True)
class Learned:
    embedding: Embedding
    training: Training
    assessment: Assessment
    neighbourhood: Neighbourhood | None  # None for pairs, which leave nothing to predict


def fit_model(examples: Examples, settings: LearnSettings, runner: Runner) -> Learned:
    outline = examples.outline
    ((n_scores, measure),) = runner.map(_describe_exam, [examples])
    outcome = _choose(examples, settings, runner, n_scores)
    embedding, reason = learn(outcome.entry, examples, settings, runner), outcome.reason
    if outcome.entry.recipe.method == "joint" and n_scores >= _FEWEST_TO_REFINE_ON:
        refined = refine(embedding, examples, runner)
        before, after = runner.map(partial(_scores, examples), [embedding, refined])
        if advantage(after, before, _REFINING_CAUTION) > 0:
            gain = f"from {before.mean():.4f} to {after.mean():.4f}"
            embedding, reason = refined, f"{reason} Refining the bits raised the score {gain}."
    ((assessment, neighbourhood),) = runner.map(partial(_examine, examples), [embedding])
    training = Training(
        kind=outline.kind,
        recipe=outcome.entry.recipe,
        semi_supervised=outline.semi_supervised,
        similar_pairs=outline.similar_pairs,
        dissimilar_pairs=outline.dissimilar_pairs,
        trials=outcome.trials,
        measure=measure,
        reason=reason.strip(),
        warnings=outline.warnings,
    )
    return Learned(embedding, training, assessment, neighbourhood)


def _choose(examples: Examples, settings: LearnSettings, runner: Runner, n_scores: int) -> Outcome:
    """Settle all that the settings leave to `auto`."""
    first = favourite(settings, _USUAL_BITS if settings.bits == "auto" else settings.bits)
    outcome, contested = Outcome(first), has_rivals(first, examples.outline, settings)
    if n_scores < _FEWEST_TO_RACE_ON and (contested or settings.bits == "auto"):
        return Outcome(
            first, "Too few examples were held out for a race, so this is the usual one."
        )
    if contested:
        outcome = race(first, examples, settings, runner)
    if settings.bits == "auto":
        outcome = choose_length(outcome, examples, settings, runner)
    return outcome


def _describe_exam(examples: Examples) -> tuple[int, str]:
    exam = Exam(examples)
    return exam.n_scores if examples.outline.held_out else 0, exam.measure


def _scores(examples: Examples, embedding: Embedding) -> np.ndarray:
    return Exam(examples).scores(embedding)


def _examine(examples: Examples, embedding: Embedding) -> tuple[Assessment, Neighbourhood | None]:
    assessment = assess(embedding, examples)
    if examples.outline.kind == "pairs":
        return assessment, None
    exam = Exam(examples)
    neighbourhood = exam.choose_neighbourhood(embedding)
    if examples.outline.held_out and exam.task != "pairs":
        score = float(exam.prediction_scores(embedding, [neighbourhood]).mean())
        assessment = assessment.model_copy(update={"prediction": score})
    return assessment, neighbourhood
