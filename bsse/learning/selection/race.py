"""`auto`: a short race between scalings, then between methods and projection families.

The favourite is what most often wins in full. A short trial is noisy, and flatters whatever
learns fast, so a rival takes over only by beating the favourite by more than luck would.
"""

from dataclasses import dataclass, field

import numpy as np

from bsse.learning.examples.records import Examples, Outline
from bsse.learning.joint.inputs import COMPONENTS
from bsse.learning.recipes import Entry
from bsse.learning.runner import Runner
from bsse.learning.selection.exam import NEGLIGIBLE, advantage, caution_for
from bsse.learning.selection.trials import run_trials
from bsse.model.records import Recipe, Trial
from bsse.settings import LearnSettings

_SCALINGS = ("standard", "shared", "quantile")
_FAMILIES = (  # in order of preference
    ("joint", "neural"),
    ("joint", "linear"),
    ("boostpro", "linear"),
    ("boostpro", "axis"),
    ("boostpro", "polynomial"),
    ("psh", "axis"),
)
_MOST_TRIAL_BITS = 128
_ROWS_TO_TELL_UNITS = 10_000  # With fewer, a trial is too noisy to overturn a wrong guess.
_POLYNOMIAL_WIDTH = 32  # Wider rows have too many products for a few random ones to matter.
_MORE_GEOMETRY = 32.0
_MORE_NOISE = 0.35


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    reason: str = ""
    trials: list[Trial] = field(default_factory=list)


def favourite(settings: LearnSettings, n_bits: int) -> Entry:
    """The first choice among those that the settings allow."""
    method, projection = _allowed_families(settings)[0]
    scaling = _SCALINGS[0] if settings.scaling == "auto" else settings.scaling
    recipe = Recipe(method=method, projection=projection, scaling=scaling)
    return Entry(recipe=recipe, n_bits=n_bits, geometry=settings.keep_geometry)


def has_rivals(first: Entry, outline: Outline, settings: LearnSettings) -> bool:
    return bool(_other_scalings(first, outline, settings) or _rivals(first, outline, settings))


def race(first: Entry, examples: Examples, settings: LearnSettings, runner: Runner) -> Outcome:
    outline = examples.outline
    wide = outline.width > COMPONENTS and outline.training_rows >= _ROWS_TO_TELL_UNITS
    if wide and _other_scalings(first, outline, settings):
        # Wide rows mostly have one unit. Where they do not, this loses its heat by a long way.
        first = _with_recipe(first, scaling="shared")
    leader = start = first.model_copy(update={"n_bits": min(first.n_bits, _MOST_TRIAL_BITS)})
    scores: dict[Entry, np.ndarray] = {}
    with runner.progress("racing", 2, "heat") as bar:
        for challengers in (_other_scalings, _rivals):
            heat = [leader, *challengers(leader, outline, settings)]
            if fresh := [entry for entry in heat if entry not in scores and len(heat) > 1]:
                scores |= zip(fresh, run_trials(fresh, examples, settings, runner), strict=True)
                leader = _winner(heat, scores)
            bar.update()
    trials = [
        Trial(recipe=entry.recipe, note=_note(entry, start), score=s.mean(), chosen=entry == leader)
        for entry, s in scores.items()
    ]
    reason = "No other recipe beat the usual one on the held-out rows by more than luck would."
    if leader != start:
        reason = (
            f"The chosen recipe scored {scores[leader].mean():.4f} in a short trial, "
            f"clearly above the usual recipe's {scores[start].mean():.4f}."
        )
    return Outcome(leader.model_copy(update={"n_bits": first.n_bits}), reason, trials)


def _winner(heat: list[Entry], scores: dict[Entry, np.ndarray]) -> Entry:
    held = scores[heat[0]]
    margins = {entry: advantage(scores[entry], held, caution_for(held)) for entry in heat}
    best = max(heat, key=margins.__getitem__)
    return best if margins[best] > NEGLIGIBLE else heat[0]


def _allowed_families(settings: LearnSettings) -> list[tuple[str, str]]:
    return [
        (method, projection)
        for method, projection in _FAMILIES
        if settings.method in ("auto", method) and settings.projection in ("auto", projection)
    ]


def _with_recipe(entry: Entry, **changes: str) -> Entry:
    return entry.model_copy(update={"recipe": entry.recipe.model_copy(update=changes)})


def _other_scalings(leader: Entry, outline: Outline, settings: LearnSettings) -> list[Entry]:
    # A threshold on one feature cuts the same rows under any scaling.
    if settings.scaling != "auto" or leader.recipe.projection == "axis":
        return []
    return [
        _with_recipe(leader, scaling=scaling)
        for scaling in _SCALINGS
        if scaling != leader.recipe.scaling
    ]


def _rivals(leader: Entry, outline: Outline, settings: LearnSettings) -> list[Entry]:
    families = _allowed_families(settings)[1:]
    if settings.method == settings.projection == "auto":
        # PSH is boosting's baseline, and one family of learned projections is enough to try.
        spare = "linear" if outline.width <= _POLYNOMIAL_WIDTH else "polynomial"
        families = [f for f in families if f not in (("psh", "axis"), ("boostpro", spare))]
    rivals = [_with_recipe(leader, method=method, projection=family) for method, family in families]
    if settings.method == "auto" and leader.recipe.method == "joint":
        changes: list[dict[str, float]] = [{"noise": _MORE_NOISE}]
        if outline.kind == "target" and settings.keep_geometry is None:
            changes.append({"geometry": _MORE_GEOMETRY})
        if outline.width > COMPONENTS:
            changes.append({"all_features": True})
        rivals += [leader.model_copy(update=change) for change in changes]
    return rivals


def _note(entry: Entry, start: Entry) -> str:
    if entry.noise is not None:
        return "with more input noise"
    if entry.geometry != start.geometry:
        return "mostly keeping the features' geometry"
    return "on all features, not their main components" if entry.all_features else ""
