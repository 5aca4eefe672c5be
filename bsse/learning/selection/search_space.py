"""The configurations that `auto` considers, from no learning to full learning.

Each is here because it wins on some kind of data that the others lose on. The race measures
which kind this is.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from bsse.learning.blends import Blend
from bsse.learning.closed.ridge import MOST_OUTPUTS
from bsse.learning.examples.types import ExampleSummary, Validation
from bsse.learning.joint.inputs import N_COMPONENTS
from bsse.learning.recipes import (
    BoostPro,
    ClosedForm,
    Configuration,
    Joint,
    PlainRotation,
    PlainThresholds,
    Psh,
    Ridge,
    SketchSigns,
    Whitened,
)
from bsse.settings import LearnSettings

_SCALINGS = ("standard", "quantile", "shared")
_WHITENINGS = (1.0, 0.1)  # the default regularisation, and one for examples that can be trusted
_WEAK_PENALTY = 0.3  # likewise, a tenth of a ridge regression's default
_FEW_LABELS = 32  # for each class. Beside more, guessed classes weigh too little to matter.
_PLAIN_SHARE = 0.35  # Tuned. This much of the plain distance still orders the rows of one class.
_WIDEST_STORED = 4096  # A byte for each of more features is no compact form.
_STRONG_GEOMETRY = 32.0  # so large that the features' own layout prevails
_STRONG_NOISE = 0.35  # about twice the most that the joint learner adds by default
_POLYNOMIAL_WIDTH = 32  # Wider rows have too many products for a few random ones to matter.

_Kind = TypeVar("_Kind", bound=Configuration)


class SearchSpace:
    """The configurations of the race's two rounds, less those that the settings rule out.

    `is_vector` says whether the rows are many features in one unit, as embeddings are.
    """

    def __init__(
        self, summary: ExampleSummary, settings: LearnSettings, is_vector: bool, n_bits: int
    ) -> None:
        self._summary = summary
        self._settings = settings
        self.is_vector = is_vector
        self._n_bits = n_bits
        self._scaling: str = settings.scaling
        if settings.scaling == "auto":
            self._scaling = "shared" if is_vector or summary.blocks else "standard"
        self._all_auto = settings.method == settings.projection == "auto"

    def first_round(self) -> list[Configuration]:
        """Return the baseline, which is the one that learns least, and then its challengers."""
        sketch = self._summary.sketch
        if sketch and self._is_allowed(
            signs := SketchSigns(self._n_bits, "standard", sketch.width)
        ):
            challengers = [*self._whitened(), *self._joints()] if sketch.beside_numbers else []
            return [signs, *self._allowed(challengers)]
        closed = [*self._plain(), *self._whitened(), *self._ridges(), *self._in_other_units()]
        usual = [*closed, *self._joints()]
        if allowed := self._allowed(usual):
            return allowed
        return self._under_each_scaling(self._allowed(self._boosted(self._scaling))[0])

    def second_round(self, leader: Configuration) -> list[Configuration]:
        """Return further learners, with the scaling of the first round's `leader`."""
        summary, settings = self._summary, self._settings
        few_rows = summary.validation is Validation.K_FOLD
        if few_rows and self._all_auto:
            return []  # Few rows could not tell so many configurations apart.
        if isinstance(leader, SketchSigns):
            return []
        joint = self._joint(leader.scaling)
        configurations = [replace(joint, projection="linear"), *self._boosted(leader.scaling)]
        if settings.method == "auto" and not few_rows:
            configurations.append(replace(joint, warm_start=True))
            configurations.append(replace(joint, noise=_STRONG_NOISE))
            if summary.kind == "target" and settings.keep_geometry is None:
                configurations.append(replace(joint, geometry=_STRONG_GEOMETRY))
            if summary.width > N_COMPONENTS:
                configurations.append(replace(joint, all_features=True))
        return self._allowed(configurations)

    def blends(self, chosen: Configuration) -> list[Blend]:
        """Return the real-valued distances that may rescore the `chosen` code."""
        summary = self._summary
        if summary.sketch:  # The matcher rescores records.
            return []
        plain = Blend(self._scaling, self.is_vector, plain=1.0)
        if self._settings.method == "plain" or summary.task == "none":
            return [plain] if summary.width <= _WIDEST_STORED else []
        empty = Blend(chosen.scaling, self.is_vector)
        blends = [plain, *(replace(empty, whitened=1.0, regularisation=r) for r in _WHITENINGS)]
        ridges = [
            replace(empty, ridge=1.0, regularisation=r.penalty, self_training=r.self_training)
            for r in self._ridges()
        ]
        blends += [replace(ridge, plain=_PLAIN_SHARE) for ridge in ridges]
        if not isinstance(chosen, ClosedForm):  # A closed form's margins only repeat the above.
            blends.append(replace(empty, code=1.0, plain=_PLAIN_SHARE))
            blends.append(replace(ridges[0] if ridges else blends[1], code=1.0))
            blends.append(replace(empty, code=1.0))
        if summary.width > _WIDEST_STORED:
            return [blend for blend in blends if not (blend.plain or blend.whitened)]
        return blends

    def _plain(self) -> list[Configuration]:
        rotation = PlainRotation(self._n_bits, self._scaling)
        thresholds = PlainThresholds(self._n_bits, self._scaling)
        if not self.is_vector:
            return [thresholds, rotation]
        configurations: list[Configuration] = [rotation, thresholds, replace(rotation, itq=False)]
        if self._summary.task in ("pairs", "entities", "retrieval"):
            # The largest components say what kind of thing a row is, which its look-alikes share.
            configurations.insert(0, replace(rotation, flatten_spectrum=True))
        return configurations

    def _whitened(self) -> list[Configuration]:
        return [Whitened(self._n_bits, self._scaling, strength) for strength in _WHITENINGS]

    def _ridges(self) -> list[Ridge]:
        summary = self._summary
        if summary.task not in ("classes", "targets") and self._settings.method != "ridge":
            return []
        ridge = Ridge(self._n_bits, self._scaling)
        ridges = [ridge, replace(ridge, penalty=_WEAK_PENALTY)]
        are_few = summary.training_rows <= _FEW_LABELS * summary.n_labels
        if are_few and summary.n_labels <= MOST_OUTPUTS and summary.partly_labelled:
            ridges.append(replace(ridge, self_training=True))
        return ridges

    def _in_other_units(self) -> list[Configuration]:
        """The features' spreads only hint at whether their units matter. Examples can tell."""
        if self._settings.scaling != "auto" or self._summary.task == "none":
            return []
        if self._summary.blocks:  # Their weights have been chosen by examples already.
            return []
        if self.is_vector:
            return [PlainRotation(self._n_bits, "standard"), Whitened(self._n_bits, "standard")]
        return [PlainThresholds(self._n_bits, self._scaling, original_units=True)]

    def _joint(self, scaling: str) -> Joint:
        projection = "linear" if self._settings.projection == "linear" else "neural"
        # Few examples cannot teach a geometry from nothing. Many can, and are then freer without.
        return Joint(self._n_bits, scaling, projection, warm_start=self._summary.few_examples)

    def _joints(self) -> list[Joint]:
        first, *others = self._under_each_scaling(self._joint(self._scaling))
        if self._summary.validation is not Validation.K_FOLD or not others:
            return [first, *others]
        # Every fold runs every trial, so two must cover the ground. A vector seldom has useless
        # features, and pairs that whitening does not explain are learned faster from nothing.
        return [
            replace(first, sparsity=0.0) if self.is_vector else first,
            replace(others[0], warm_start=self._summary.kind != "pairs"),
        ]

    def _boosted(self, scaling: str) -> list[Configuration]:
        if self._settings.method == "psh":  # It is boosting's baseline, so it runs only on request.
            return [Psh(self._n_bits, scaling)]
        families = ["linear", "axis", "polynomial"]
        if self._all_auto:  # One family of learned projections is enough to try.
            families.remove("linear" if self._summary.width <= _POLYNOMIAL_WIDTH else "polynomial")
        return [BoostPro(self._n_bits, scaling, family) for family in families]

    def _under_each_scaling(self, configuration: _Kind) -> list[_Kind]:
        """Return `configuration`, and then the same under the other scalings."""
        # A threshold on one feature cuts the same rows under any scaling.
        if self._settings.scaling != "auto" or configuration.recipe.projection == "axis":
            return [configuration]
        if self._summary.mostly_vectors:  # Any other scaling would blow up the weakest topics.
            return [configuration]
        others = [scaling for scaling in _SCALINGS if scaling != configuration.scaling]
        return [configuration, *(replace(configuration, scaling=scaling) for scaling in others)]

    def _allowed(self, configurations: Sequence[Configuration]) -> list[Configuration]:
        return list(filter(self._is_allowed, configurations))

    def _is_allowed(self, configuration: Configuration) -> bool:
        recipe, settings = configuration.recipe, self._settings
        has_method = settings.method in ("auto", recipe.method)
        return has_method and settings.projection in ("auto", recipe.projection)
