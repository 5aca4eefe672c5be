"""The recipes that `auto` considers, from no learning to full learning.

Each is here because it wins on some kind of data that the others lose on. The race measures
which kind this is.
"""

from bsse.learning.examples.records import ExampleSummary
from bsse.learning.joint.inputs import COMPONENTS
from bsse.learning.recipes import Configuration
from bsse.model.records import Recipe
from bsse.settings import LearnSettings

_SCALINGS = ("standard", "quantile", "shared")
_LITTLE_DOUBT = 0.1
_MORE_GEOMETRY = 32.0
_MORE_NOISE = 0.35
_POLYNOMIAL_WIDTH = 32  # Wider rows have too many products for a few random ones to matter.


class SearchSpace:
    """`is_vector` says whether the rows are many features in one unit."""

    def __init__(
        self, outline: ExampleSummary, settings: LearnSettings, is_vector: bool, n_bits: int
    ) -> None:
        self._outline, self._settings, self._is_vector = outline, settings, is_vector
        scaling = settings.scaling
        if scaling == "auto":
            scaling = "shared" if is_vector else "standard"
        recipe = Recipe(method="plain", projection="linear", scaling=scaling)
        self._base = Configuration(recipe=recipe, n_bits=n_bits)
        # Few examples cannot teach a geometry from nothing. Many can, and are then freer without.
        self._joint = self._base.but(
            method="joint",
            projection="linear" if settings.projection == "linear" else "neural",
            started=outline.few_examples,
            geometry=settings.keep_geometry,
        )

    def first_heat(self) -> list[Configuration]:
        """The favourite, which is the one that learns least, and its rivals."""
        if signs := self._allowed(self._signs()):
            rivals = [*self._whitened(), *self._joints()] if self._outline.measured else []
            return signs + self._allowed(rivals)
        entries = [*self._plain(), *self._whitened(), *self._in_other_units(), *self._joints()]
        return self._allowed(entries) or self._scaled(self._allowed(self._boosted(self._base))[0])

    def second_heat(self, learner: Configuration) -> list[Configuration]:
        """Variations with the scaling of the first heat's best learner."""
        outline, settings = self._outline, self._settings
        if outline.folded and settings.method == settings.projection == "auto":
            return []  # Few rows could not tell so many recipes apart.
        if learner.sketch:
            return []
        joint = self._joint.but(scaling=learner.recipe.scaling)
        entries = [joint.but(projection="linear"), *self._boosted(joint)]
        if settings.method == "auto" and not outline.folded:
            entries += [joint.but(started=True), joint.but(noise=_MORE_NOISE)]
            if outline.kind == "target" and settings.keep_geometry is None:
                entries.append(joint.but(geometry=_MORE_GEOMETRY))
            if outline.width > COMPONENTS:
                entries.append(joint.but(all_features=True))
        return self._allowed(entries)

    def _signs(self) -> list[Configuration]:
        sketch = self._outline.sketch
        return [self._base.but(sketch=sketch, scaling="standard")] if sketch else []

    def _plain(self) -> list[Configuration]:
        angles, levels = self._base, self._base.but(projection="axis")
        if not self._is_vector:
            return [levels, angles]
        entries = [angles, levels, angles.but(aligned=False)]
        # The largest components say what kind of thing a row is, which its near rivals share.
        return [angles.but(evened=True)] * (self._outline.task in ("pairs", "entities")) + entries

    def _whitened(self) -> list[Configuration]:
        whitened = self._base.but(method="whitened")
        return [whitened, whitened.but(doubt=_LITTLE_DOUBT)]

    def _in_other_units(self) -> list[Configuration]:
        """Spreads only hint at whether units matter. Examples can tell."""
        if self._settings.scaling != "auto" or self._outline.task == "none":
            return []
        if not self._is_vector:
            return [self._base.but(projection="axis", own_units=True)]
        standard = self._base.but(scaling="standard")
        return [standard, standard.but(method="whitened")]

    def _joints(self) -> list[Configuration]:
        first, *others = self._scaled(self._joint)
        if not self._outline.folded or not others:
            return [first, *others]
        # Every fold runs every trial, so two must cover the ground. A vector seldom has useless
        # features, and pairs that whitening does not explain are learned faster from nothing.
        return [
            first.but(sparsity=0.0) if self._is_vector else first,
            others[0].but(started=self._outline.kind != "pairs"),
        ]

    def _boosted(self, like: Configuration) -> list[Configuration]:
        boosted = self._base.but(method="boostpro", scaling=like.recipe.scaling)
        families = ["linear", "axis", "polynomial"]
        if self._settings.method == self._settings.projection == "auto":
            # One family of learned projections is enough to try.
            families.remove("linear" if self._outline.width <= _POLYNOMIAL_WIDTH else "polynomial")
        entries = [boosted.but(projection=family) for family in families]
        # PSH is boosting's baseline, so it runs only when asked for.
        return entries + [boosted.but(method="psh", projection="axis")] * (
            self._settings.method == "psh"
        )

    def _scaled(self, entry: Configuration) -> list[Configuration]:
        """`entry`, and then the same under other scalings."""
        # A threshold on one feature cuts the same rows under any scaling.
        if self._settings.scaling != "auto" or entry.recipe.projection == "axis":
            return [entry]
        others = [scaling for scaling in _SCALINGS if scaling != entry.recipe.scaling]
        return [entry, *(entry.but(scaling=scaling) for scaling in others)]

    def _allowed(self, entries: list[Configuration]) -> list[Configuration]:
        method, projection = self._settings.method, self._settings.projection
        return [
            entry
            for entry in entries
            if method in ("auto", entry.recipe.method)
            and projection in ("auto", entry.recipe.projection)
        ]


def note(entry: Configuration, settings: LearnSettings) -> str:
    """What sets an entry apart from others of its recipe."""
    notes = {
        "of the weighted tokens": bool(entry.sketch),
        "with the largest components evened out": entry.evened,
        "with a random rotation": not entry.aligned,
        "in the features' own units": entry.own_units,
        "trusting the examples more": entry.doubt == _LITTLE_DOUBT,
        "from the whitened code": entry.started,
        "with no input switched off": entry.sparsity == 0,
        "with more input noise": entry.noise is not None,
        "mostly keeping the features' geometry": entry.geometry
        not in (None, settings.keep_geometry),
        "on all features, not their main components": entry.all_features,
    }
    return ", ".join(text for text, applies in notes.items() if applies)
