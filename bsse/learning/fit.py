"""From examples to a finished model. This runs on the driver, which reads no features."""

from dataclasses import dataclass
from functools import partial

from bsse.learning.assessment import assess
from bsse.learning.examples import Examples
from bsse.learning.length import choose_length
from bsse.learning.race import Outcome, favourite, has_rivals, race
from bsse.learning.recipes import learn
from bsse.learning.runner import Runner
from bsse.learning.scoring import Exam
from bsse.model.embedding import Embedding
from bsse.model.records import Assessment, Neighbourhood, Training
from bsse.settings import LearnSettings

_USUAL_BITS = 128
_FEWEST_TO_RACE_ON = 30  # held-out rows or similar pairs


@dataclass(frozen=True)
class Learned:
    embedding: Embedding
    training: Training
    assessment: Assessment
    neighbourhood: Neighbourhood | None  # None for pairs, which leave nothing to predict


def fit_model(examples: Examples, settings: LearnSettings, runner: Runner) -> Learned:
    outline = examples.outline
    outcome, measure = _choose(examples, settings, runner)
    embedding = learn(outcome.entry, examples, settings, runner)
    ((assessment, neighbourhood),) = runner.map(partial(_examine, examples), [embedding])
    training = Training(
        kind=outline.kind,
        recipe=outcome.entry.recipe,
        semi_supervised=outline.semi_supervised,
        similar_pairs=outline.similar_pairs,
        dissimilar_pairs=outline.dissimilar_pairs,
        trials=outcome.trials,
        measure=measure,
        reason=outcome.reason,
        warnings=outline.warnings,
    )
    return Learned(embedding, training, assessment, neighbourhood)


def _choose(examples: Examples, settings: LearnSettings, runner: Runner) -> tuple[Outcome, str]:
    """Settle all that the settings leave to `auto`, and say what measure was used."""
    first = favourite(settings, _USUAL_BITS if settings.bits == "auto" else settings.bits)
    outcome, contested = Outcome(first), has_rivals(first, examples.outline, settings)
    if not contested and settings.bits != "auto":
        return outcome, ""
    ((n_scores, measure),) = runner.map(_describe_exam, [examples])
    if n_scores < _FEWEST_TO_RACE_ON or not examples.outline.held_out:
        return Outcome(
            first, "Too few examples were held out to race on: this is the usual recipe."
        ), ""
    if contested:
        outcome = race(first, examples, settings, runner)
    if settings.bits == "auto":
        outcome = choose_length(outcome, examples, settings, runner)
    return outcome, measure


def _describe_exam(examples: Examples) -> tuple[int, str]:
    exam = Exam(examples)
    return exam.n_scores, exam.measure


def _examine(examples: Examples, embedding: Embedding) -> tuple[Assessment, Neighbourhood | None]:
    assessment = assess(embedding, examples)
    if examples.outline.kind == "pairs":
        return assessment, None
    return assessment, Exam(examples).choose_neighbourhood(embedding)
