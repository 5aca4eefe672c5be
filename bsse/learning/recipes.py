"""Learning a code by any one method."""

from dataclasses import replace
from functools import partial

from pydantic import BaseModel

from bsse.learning.boosting.boostpro import boost
from bsse.learning.closed.psh import fit_psh
from bsse.learning.examples.records import Examples
from bsse.learning.joint.inputs import Inputs, condense
from bsse.learning.joint.regime import MOST_WORK, choose_regime
from bsse.learning.joint.training import fit_joint
from bsse.learning.runner import Runner
from bsse.model.embedding import Embedding
from bsse.model.records import Recipe
from bsse.model.scaling import fit_scaler
from bsse.settings import LearnSettings


class Entry(BaseModel, frozen=True):
    """A recipe, with the few further choices that the race may make."""

    recipe: Recipe
    n_bits: int
    geometry: float | None = None  # None leaves these two to the joint learner
    noise: float | None = None
    all_features: bool = False  # whether to forbid reading wide rows by their main components


def learn(
    entry: Entry,
    examples: Examples,
    settings: LearnSettings,
    runner: Runner,
    most_work: float = MOST_WORK,
) -> Embedding:
    """`most_work` bounds the joint learner's multiply-adds."""
    recipe = entry.recipe
    (inputs,) = runner.map(partial(_fit_inputs, examples), [entry])
    if recipe.method == "psh":
        return fit_psh(examples, inputs.scaler, entry.n_bits, settings, runner)
    if recipe.method == "boostpro":
        return boost(examples, inputs.scaler, recipe.projection, entry.n_bits, settings, runner)
    regime = choose_regime(
        examples.outline, inputs.width, recipe.projection, entry.n_bits, settings.seed, most_work
    )
    chosen = entry.model_dump(include={"geometry", "noise"}, exclude_none=True)
    return fit_joint(examples, inputs, replace(regime, within=settings.within, **chosen), runner)


def _fit_inputs(examples: Examples, entry: Entry) -> Inputs:
    sample = examples.sample()
    scaler = fit_scaler(sample, entry.recipe.scaling)
    if entry.recipe.method != "joint" or entry.all_features:
        return Inputs(scaler)
    return condense(sample, scaler)
