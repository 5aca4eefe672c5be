"""From examples to a finished model. This runs on the driver, which reads no features."""

from dataclasses import dataclass
from functools import partial

from bsse.learning.assessment import assess
from bsse.learning.examples import Examples
from bsse.learning.joint.regime import choose_regime
from bsse.learning.joint.training import fit_joint
from bsse.learning.runner import Runner
from bsse.learning.scoring import Exam
from bsse.model.embedding import Embedding
from bsse.model.records import Assessment, Neighbourhood, Recipe, Training
from bsse.model.scaling import Scaler, fit_scaler
from bsse.settings import LearnSettings


@dataclass(frozen=True)
class Learned:
    embedding: Embedding
    training: Training
    assessment: Assessment
    neighbourhood: Neighbourhood | None  # None for pairs, which leave nothing to predict


def fit_model(examples: Examples, settings: LearnSettings, runner: Runner) -> Learned:
    outline = examples.outline
    recipe = Recipe(
        method="joint",
        projection="linear" if settings.projection == "linear" else "neural",
        scaling="standard" if settings.scaling == "auto" else settings.scaling,
    )
    n_bits = 128 if settings.bits == "auto" else settings.bits
    (scaler,) = runner.map(partial(_fit_scaler, examples), [recipe.scaling])
    regime = choose_regime(
        outline, recipe.projection, n_bits, settings.keep_geometry, settings.seed
    )
    embedding = fit_joint(examples, scaler, regime, runner)
    ((assessment, neighbourhood),) = runner.map(partial(_examine, examples), [embedding])
    training = Training(
        kind=outline.kind,
        recipe=recipe,
        semi_supervised=outline.semi_supervised,
        similar_pairs=outline.similar_pairs,
        dissimilar_pairs=outline.dissimilar_pairs,
        warnings=outline.warnings,
    )
    return Learned(embedding, training, assessment, neighbourhood)


def _fit_scaler(examples: Examples, scaling: str) -> Scaler:
    return fit_scaler(examples.sample(), scaling)


def _examine(examples: Examples, embedding: Embedding) -> tuple[Assessment, Neighbourhood | None]:
    assessment = assess(embedding, examples)
    if examples.outline.kind == "pairs":
        return assessment, None
    return assessment, Exam(examples).choose_neighbourhood(embedding)
