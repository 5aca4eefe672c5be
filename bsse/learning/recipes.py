"""One type for each way to learn a code, and the `Learner` that runs any of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from bsse.execution.runner import Result, Runner
from bsse.learning.boosting.boostpro import boost
from bsse.learning.closed.plain import fit_thresholds
from bsse.learning.closed.psh import fit_psh
from bsse.learning.closed.rotation import fit_rotation
from bsse.learning.closed.whitened import fit_whitened
from bsse.learning.examples.types import TrainingExamples
from bsse.learning.joint.hyperparameters import MOST_WORK, choose_hyperparameters
from bsse.learning.joint.inputs import N_COMPONENTS, NetworkInputs, principal_inputs
from bsse.learning.joint.training import Validator, fit_joint
from bsse.model.embedding import Embedding
from bsse.model.metadata import Recipe
from bsse.model.projections import Axis
from bsse.model.scaling import Scaler, fit_scaler
from bsse.settings import LearnSettings


@dataclass(frozen=True)
class Configuration(ABC):
    """A method with all of its options set. The race compares these."""

    n_bits: int
    scaling: str

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """The method, projection and scaling, as the user's settings name them."""

    @property
    def note(self) -> str:
        """What sets this configuration apart from others of its recipe, for the report."""
        return ", ".join(text for text, applies in self._notes().items() if applies)

    def _notes(self) -> dict[str, bool]:
        return {}


class ClosedForm(Configuration):
    """A code that needs no iterative training, so that a trial shows its full quality."""


class PlainCode(ClosedForm):
    """A code of a plain distance, which needs no examples."""

    @abstractmethod
    def fit(self, sample: np.ndarray, scaler: Scaler, seed: int) -> Embedding: ...


@dataclass(frozen=True)
class PlainRotation(PlainCode):
    """Keeps the angles between centred rows. `fit_rotation` explains the options."""

    itq: bool = True
    flatten_spectrum: bool = False

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="plain", projection="linear", scaling=self.scaling)

    def fit(self, sample: np.ndarray, scaler: Scaler, seed: int) -> Embedding:
        return fit_rotation(
            sample, scaler, self.n_bits, seed, itq=self.itq, flatten_spectrum=self.flatten_spectrum
        )

    def _notes(self) -> dict[str, bool]:
        return {
            "with the largest components evened out": self.flatten_spectrum,
            "with a random rotation": not self.itq,
        }


@dataclass(frozen=True)
class PlainThresholds(PlainCode):
    """Keeps the L1 distance, by thresholds on single features."""

    original_units: bool = False  # whether that is the distance before scaling

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="plain", projection="axis", scaling=self.scaling)

    def fit(self, sample: np.ndarray, scaler: Scaler, seed: int) -> Embedding:
        return fit_thresholds(sample, scaler, self.n_bits, self.original_units)

    def _notes(self) -> dict[str, bool]:
        return {"in the features' own units": self.original_units}


@dataclass(frozen=True)
class SketchSigns(PlainCode):
    """For records: the signs of their token sketch, which is their last `sketch_width` features."""

    sketch_width: int

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="plain", projection="linear", scaling=self.scaling)

    def fit(self, sample: np.ndarray, scaler: Scaler, seed: int) -> Embedding:
        columns = sample.shape[1] - self.sketch_width + np.arange(self.n_bits)
        return Embedding(scaler, Axis(columns), np.zeros(self.n_bits), np.ones(self.n_bits))

    def _notes(self) -> dict[str, bool]:
        return {"of the weighted tokens": True}


@dataclass(frozen=True)
class Whitened(ClosedForm):
    regularisation: float = 1.0  # as `fit_whitened` takes it

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="whitened", projection="linear", scaling=self.scaling)

    def _notes(self) -> dict[str, bool]:
        return {"trusting the examples more": self.regularisation < 1}


@dataclass(frozen=True)
class Joint(Configuration):
    projection: str  # "linear" or "neural"
    warm_start: bool = False  # whether training starts from the whitened code
    all_features: bool = False  # whether wide rows are read whole, and not by principal components
    # Each of these replaces the default of `Hyperparameters` unless it is None.
    geometry: float | None = None
    sparsity: float | None = None
    noise: float | None = None

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="joint", projection=self.projection, scaling=self.scaling)

    def _notes(self) -> dict[str, bool]:
        return {
            "from the whitened code": self.warm_start,
            "with no input switched off": self.sparsity == 0,
            "with more input noise": self.noise is not None,
            "mostly keeping the features' geometry": self.geometry is not None,
            "on all features, not their main components": self.all_features,
        }


@dataclass(frozen=True)
class BoostPro(Configuration):
    projection: str  # "axis", "linear" or "polynomial"

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="boostpro", projection=self.projection, scaling=self.scaling)


class Psh(Configuration):
    @property
    def recipe(self) -> Recipe:
        return Recipe(method="psh", projection="axis", scaling=self.scaling)


class Learner:
    """Learns codes from one set of examples. They share their scalers and whitened codes."""

    def __init__(self, examples: TrainingExamples, settings: LearnSettings, runner: Runner) -> None:
        self._examples = examples
        self._settings = settings
        self._runner = runner
        self._scaler = cache(self._fit_scaler)
        self._whitened = cache(self._fit_whitened)

    def learn(
        self,
        configuration: Configuration,
        most_work: float = MOST_WORK,
        validate: Validator | None = None,
    ) -> Embedding:
        """Train a code. A joint one stops after `most_work` multiply-adds, or by `validate`."""
        examples, settings, runner = self._examples, self._settings, self._runner
        scaler = self._scaler(configuration.scaling)
        n_bits = configuration.n_bits
        match configuration:
            case PlainCode():
                fit = partial(configuration.fit, scaler=scaler, seed=settings.seed)
                return self._on_sample(fit)
            case Whitened():
                return self._whitened(configuration)
            case Joint():
                return self._fit_joint(configuration, scaler, most_work, validate)
            case BoostPro():
                return boost(examples, scaler, configuration.projection, n_bits, settings, runner)
            case Psh():
                return fit_psh(examples, scaler, n_bits, settings, runner)
        raise TypeError(f"no learner for {configuration!r}")

    def _fit_scaler(self, scaling: str) -> Scaler:
        return self._on_sample(partial(fit_scaler, kind=scaling))

    def _fit_whitened(self, whitened: Whitened) -> Embedding:
        return fit_whitened(
            self._examples,
            self._scaler(whitened.scaling),
            whitened.n_bits,
            whitened.regularisation,
            self._settings.seed,
            self._runner,
        )

    def _fit_joint(
        self, joint: Joint, scaler: Scaler, most_work: float, validate: Validator | None
    ) -> Embedding:
        summary, settings = self._examples.summary, self._settings
        inputs = NetworkInputs(scaler)
        if not joint.all_features and summary.width > N_COMPONENTS:
            inputs = self._on_sample(partial(principal_inputs, scaler=scaler))
        if joint.warm_start:
            inputs = replace(inputs, start=self._whitened(Whitened(joint.n_bits, joint.scaling)))
        defaults = choose_hyperparameters(
            summary,
            inputs.width,
            joint.projection,
            joint.n_bits,
            settings.seed,
            most_work,
            joint.warm_start,
        )
        overrides: dict[str, Any] = {
            "geometry": settings.keep_geometry if joint.geometry is None else joint.geometry,
            "sparsity": joint.sparsity,
            "noise": joint.noise,
            "within": settings.within,
        }
        overrides = {name: value for name, value in overrides.items() if value is not None}
        hyperparameters = replace(defaults, **overrides)
        return fit_joint(self._examples, inputs, hyperparameters, self._runner, validate)

    def _on_sample(self, function: Callable[[np.ndarray], Result]) -> Result:
        """Call `function` on the sample's features, on a worker."""
        return self._runner.call(partial(_call_on_sample, self._examples, function))


def _call_on_sample(examples: TrainingExamples, function: Callable[[np.ndarray], Result]) -> Result:
    return function(examples.sample())
