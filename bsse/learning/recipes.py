"""One type for each way to learn a code, and the `Learner` that runs any of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from bsse.execution.runner import Result, Runner
from bsse.learning.blends import Blend, code_part, cosine_part, join_parts, linear_part, plain_part
from bsse.learning.boosting.boostpro import boost
from bsse.learning.closed.plain import fit_thresholds
from bsse.learning.closed.psh import fit_psh
from bsse.learning.closed.ridge import Regression, Sums, fit_regression, sum_examples
from bsse.learning.closed.rotation import CountSketch, fit_rotation, sketched_sample
from bsse.learning.closed.whitened import pair_scatter, whitening
from bsse.learning.examples.types import TrainingExamples
from bsse.learning.joint.hyperparameters import MOST_WORK, choose_hyperparameters
from bsse.learning.joint.inputs import N_COMPONENTS, NetworkInputs, principal_inputs
from bsse.learning.joint.training import Validator, fit_joint
from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights
from bsse.model.metadata import Recipe
from bsse.model.projections import Axis
from bsse.model.rescorer import Part, Rescorer
from bsse.model.scaling import Scaler, column_spreads, fit_scaler
from bsse.settings import LearnSettings

USUAL_PENALTY = 3.0  # Tuned. A higher one makes a ridge regression's outputs the classes' means.
_SPREAD_ROWS = 1024  # These give each projection's spread to within a few percent.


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
    regularisation: float = 1.0  # as `whitening` takes it

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="whitened", projection="linear", scaling=self.scaling)

    def _notes(self) -> dict[str, bool]:
        return {"trusting the examples more": self.regularisation < 1}


@dataclass(frozen=True)
class Ridge(ClosedForm):
    penalty: float = USUAL_PENALTY  # as `fit_regression` takes it
    self_training: bool = False

    @property
    def recipe(self) -> Recipe:
        return Recipe(method="ridge", projection="linear", scaling=self.scaling)

    def _notes(self) -> dict[str, bool]:
        return {
            "trusting the examples more": self.penalty < USUAL_PENALTY,
            "with guessed classes for unlabelled rows": self.self_training,
        }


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
    """Learns codes and rescorers from one set of examples. They share their closed forms."""

    def __init__(self, examples: TrainingExamples, settings: LearnSettings, runner: Runner) -> None:
        self._examples = examples
        self._settings = settings
        self._runner = runner
        self._scaler = cache(self._fit_scaler)
        self._scatter = cache(self._sum_scatter)
        self._sums = cache(self._sum_examples)
        self._whitening = cache(self._fit_whitening)
        self._regression = cache(self._fit_regression)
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
            case Ridge(penalty=penalty, self_training=self_training):
                regression = self._regression(configuration.scaling, penalty, self_training)
                fit = partial(_ridge_code, regression, scaler, n_bits, settings.seed)
                return self._on_sample(fit)
            case Joint():
                return self._fit_joint(configuration, scaler, most_work, validate)
            case BoostPro():
                return boost(examples, scaler, configuration.projection, n_bits, settings, runner)
            case Psh():
                return fit_psh(examples, scaler, n_bits, settings, runner)
        raise TypeError(f"no learner for {configuration!r}")

    def with_spreads(self, code: Embedding) -> Embedding:
        """Measure how far each of a code's projections varies, which gives its margins a unit."""
        return code if code.spreads is not None else self._on_sample(partial(_with_spreads, code))

    def with_unit_mean(self, code: Embedding) -> Embedding:
        """Scale a code's weights so that the mean distance of two rows is 1."""
        return self._on_sample(partial(_with_unit_mean, code))

    def rescorer(self, blend: Blend, code: Embedding | None) -> Rescorer:
        """Fit a real-valued distance. It needs a `code` only if the blend has a share of one."""
        summary, scaler = self._examples.summary, self._scaler(blend.scaling)
        sketch = CountSketch(summary.width, self._settings.seed)
        shares: list[tuple[float, Part]] = []
        if blend.plain and blend.by_angle and not summary.blocks:
            shares.append((blend.plain, self._on_sample(partial(cosine_part, scaler))))
        elif blend.plain:
            shares.append((blend.plain, plain_part(scaler, blend.by_angle)))
        if blend.whitened:
            matrix = sketch.widen(self._whitening(blend.scaling, blend.regularisation))
            part = linear_part(scaler, matrix, np.zeros(sketch.width), blend.by_angle)
            shares.append((blend.whitened, part))
        if blend.ridge:
            centre, matrix = self._regression(
                blend.scaling, blend.regularisation, blend.self_training
            )
            # A class is a direction of the outputs, whereas a target is their size.
            part = linear_part(
                scaler, sketch.widen(matrix), centre @ matrix, summary.kind == "label"
            )
            shares.append((blend.ridge, part))
        if blend.code:
            assert code is not None
            shares.append((blend.code, code_part(code)))
        return self._on_sample(partial(join_parts, shares, code if blend.code else None))

    def _fit_scaler(self, scaling: str) -> Scaler:
        blocks = self._examples.summary.blocks
        return self._on_sample(partial(fit_scaler, kind=scaling, blocks=blocks))

    def _sum_scatter(self, scaling: str) -> np.ndarray:
        seed = self._settings.seed
        return pair_scatter(self._examples, self._scaler(scaling), seed, self._runner)

    def _sum_examples(self, scaling: str) -> Sums:
        seed = self._settings.seed
        return sum_examples(self._examples, self._scaler(scaling), seed, self._runner)

    def _fit_whitening(self, scaling: str, regularisation: float) -> np.ndarray:
        return self._runner.call(partial(whitening, self._scatter(scaling), regularisation))

    def _fit_regression(self, scaling: str, penalty: float, self_training: bool) -> Regression:
        fit = partial(fit_regression, self._sums(scaling), penalty)
        if not self_training:
            return self._runner.call(fit)
        sketch = partial(sketched_sample, scaler=self._scaler(scaling), seed=self._settings.seed)
        return self._on_sample(lambda sample: fit(sketch(sample)))

    def _fit_whitened(self, whitened: Whitened) -> Embedding:
        fit = partial(
            fit_rotation,
            scaler=self._scaler(whitened.scaling),
            n_bits=whitened.n_bits,
            seed=self._settings.seed,
            mapping=self._whitening(whitened.scaling, whitened.regularisation),
        )
        return self._on_sample(fit)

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


def _ridge_code(
    regression: Regression, scaler: Scaler, n_bits: int, seed: int, sample: np.ndarray
) -> Embedding:
    mapping = regression.mapping(sketched_sample(sample, scaler, seed))
    return fit_rotation(sample, scaler, n_bits, seed, mapping)


def _with_spreads(code: Embedding, sample: np.ndarray) -> Embedding:
    spreads = column_spreads(code.margins(sample[:: -(-len(sample) // _SPREAD_ROWS)]))
    return replace(code, spreads=np.where(spreads > 0, spreads, 1))


def _with_unit_mean(code: Embedding, sample: np.ndarray) -> Embedding:
    bits = np.unpackbits(code.encode(sample), axis=1, count=code.n_bits, bitorder="little")
    ones = bits.mean(axis=0)
    mean = np.sum(code.weights * 2 * ones * (1 - ones))
    return replace(code, weights=round_weights(code.weights / mean)) if mean > 0 else code
