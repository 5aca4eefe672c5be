"""Learning a code by any one method."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from pydantic import BaseModel

from bsse.execution.runner import Result, Runner
from bsse.learning.boosting.boostpro import boost
from bsse.learning.closed.plain import fit_angles, fit_levels
from bsse.learning.closed.psh import fit_psh
from bsse.learning.closed.whitened import fit_whitened
from bsse.learning.examples.records import TrainingExamples
from bsse.learning.joint.inputs import COMPONENTS, Inputs, condense
from bsse.learning.joint.regime import MOST_WORK, choose_regime
from bsse.learning.joint.training import Referee, fit_joint
from bsse.model.embedding import Embedding
from bsse.model.projections import Axis
from bsse.model.records import Recipe
from bsse.model.scaling import Scaler, fit_scaler
from bsse.settings import LearnSettings

CLOSED_FORMS = ("plain", "whitened")


class Configuration(BaseModel, frozen=True):
    """A recipe, with the few further choices that the race may make."""

    recipe: Recipe
    n_bits: int
    aligned: bool = True  # whether a plain rotation is fitted to the rows, or random
    evened: bool = False  # whether a plain code shrinks the largest components
    own_units: bool = False  # whether plain thresholds keep L1 before scaling
    doubt: float = 1.0  # how far whitening stays from trusting the examples
    started: bool = False  # whether the joint learner starts from the whitened code
    geometry: float | None = None  # None leaves these three to the joint learner
    sparsity: float | None = None
    noise: float | None = None
    all_features: bool = False  # whether to forbid reading wide rows by their main components
    sketch: int = 0  # if not 0, the code is the signs of the first of this many last features

    def but(self, **changes: object) -> "Configuration":
        own = {key: changes.pop(key) for key in Recipe.model_fields if key in changes}
        return self.model_copy(update=changes | {"recipe": self.recipe.model_copy(update=own)})


class Learner:
    """Learns codes from one set of examples, and does what they have in common once."""

    def __init__(self, examples: TrainingExamples, settings: LearnSettings, runner: Runner) -> None:
        self._examples, self._settings, self._runner = examples, settings, runner
        self._scaler, self._whitened = cache(self._fit_scaler), cache(self._fit_whitened)

    def learn(
        self, entry: Configuration, most_work: float = MOST_WORK, referee: Referee | None = None
    ) -> Embedding:
        """`most_work` bounds the joint learner's multiply-adds, and `referee` may stop it early."""
        examples, settings, runner = self._examples, self._settings, self._runner
        (method, family, scaling), n_bits = dict(entry.recipe).values(), entry.n_bits
        scaler = self._scaler(scaling)
        if method == "plain":
            return self._on_sample(partial(fit_plain, entry, scaler=scaler, seed=settings.seed))
        if method == "whitened":
            return self._whitened(scaling, n_bits, entry.doubt)
        if method == "psh":
            return fit_psh(examples, scaler, n_bits, settings, runner)
        if method == "boostpro":
            return boost(examples, scaler, family, n_bits, settings, runner)
        inputs = Inputs(scaler)
        if not entry.all_features and examples.outline.width > COMPONENTS:
            inputs = self._on_sample(partial(condense, scaler=scaler))
        if entry.started:
            inputs = replace(inputs, start=self._whitened(scaling, n_bits, entry.doubt))
        regime = choose_regime(
            examples.outline, inputs.width, family, n_bits, settings.seed, most_work, entry.started
        )
        chosen = entry.model_dump(include={"geometry", "sparsity", "noise"}, exclude_none=True)
        regime = replace(regime, within=settings.within, **chosen)
        return fit_joint(examples, inputs, regime, runner, referee)

    def _fit_scaler(self, scaling: str) -> Scaler:
        return self._on_sample(partial(fit_scaler, kind=scaling))

    def _fit_whitened(self, scaling: str, n_bits: int, doubt: float) -> Embedding:
        scaler, seed = self._scaler(scaling), self._settings.seed
        return fit_whitened(self._examples, scaler, n_bits, doubt, seed, self._runner)

    def _on_sample(self, function: Callable[[np.ndarray], Result]) -> Result:
        return self._runner.map(partial(_call_on_sample, self._examples), [function])[0]


def fit_plain(entry: Configuration, sample: np.ndarray, scaler: Scaler, seed: int) -> Embedding:
    if entry.sketch:
        columns = sample.shape[1] - entry.sketch + np.arange(entry.n_bits)
        return Embedding(scaler, Axis(columns), np.zeros(entry.n_bits), np.ones(entry.n_bits))
    if entry.recipe.projection == "axis":
        return fit_levels(sample, scaler, entry.n_bits, entry.own_units)
    return fit_angles(sample, scaler, entry.n_bits, seed, entry.aligned, entry.evened)


def _call_on_sample(examples: TrainingExamples, function: Callable[[np.ndarray], Result]) -> Result:
    return function(examples.sample())
