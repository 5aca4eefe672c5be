"""`auto`: a race in which the code that learns least is the favourite.

A trial is noisy, so a rival takes over only by beating the favourite by more than luck would.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bsse.evaluation.intervals import NEGLIGIBLE, advantage, caution_for
from bsse.learning.recipes import CLOSED_FORMS, Configuration
from bsse.learning.selection.search_space import SearchSpace, note
from bsse.learning.selection.trials import Trials
from bsse.model.records import Trial

_MOST_TRIAL_BITS = 256
_CLOSED_CAUTION = 0.5  # standard errors
_SAFE_LEAD = 0.25  # of a network's remaining error, past which it is not worth training in full


@dataclass(frozen=True)
class Decision:
    entry: Configuration
    reason: str = ""
    trials: list[Trial] = field(default_factory=list)
    finalists: tuple[Configuration, ...] = ()
    """Where short trials cannot settle it: the favourite, and rivals to train in full."""


def race(entrants: SearchSpace, trials: Trials, folds: Sequence[int]) -> Decision:
    """Settle all that the settings leave to `auto`, on the queries of `folds` alone."""
    heat, units = entrants.first_heat(), trials.units_of(folds)
    favourite = heat[0]

    def run(entries: list[Configuration]) -> dict[Configuration, np.ndarray]:
        shorter = [entry.but(n_bits=min(entry.n_bits, _MOST_TRIAL_BITS)) for entry in entries]
        found = trials.scores(shorter, folds)
        return {entry: found[short] for entry, short in zip(entries, shorter, strict=True)}

    if len({*heat, *entrants.second_heat(favourite)}) == 1:
        return Decision(favourite)
    scores = run(heat)
    closed = [entry for entry in heat if entry.recipe.method in CLOSED_FORMS]
    learners = [entry for entry in heat if entry not in closed]
    leader = winner(learners or heat, scores, units)
    second = entrants.second_heat(leader)
    scores |= run(second)
    learners = [leader] * bool(learners) + second
    leaders = [winner(side, scores, units) for side in (closed, learners) if side]
    # Once the favourite is beaten, there is no reason to prefer any of those that beat it.
    best = winner([favourite, *scores], scores, units)
    finalists: tuple[Configuration, ...] = ()
    if not trials.bench.examples.outline.folded and learners:
        best = leaders[-1]  # A short trial on a few partitions understates it.
        rivals = [leader] * _may_catch_up(leader, best, scores) + [best]
        finalists = tuple(dict.fromkeys([favourite, leaders[0], *rivals] if closed else rivals))
    listed = [
        Trial(
            recipe=e.recipe, note=note(e, trials.bench.settings), score=s.mean(), chosen=e == best
        )
        for e, s in scores.items()
    ]
    return Decision(best, explain(best, favourite, scores, "in a short trial"), listed, finalists)


def winner(
    heat: list[Configuration], scores: dict[Configuration, np.ndarray], units: np.ndarray
) -> Configuration:
    """The best of those that clearly beat the first, or else the first."""
    held = scores[heat[0]]
    clear = [
        entry
        for entry in heat
        if advantage(scores[entry], held, _caution(entry, heat[0], held), units) > NEGLIGIBLE
    ]
    return max(clear, key=lambda entry: scores[entry].mean(), default=heat[0])


def _may_catch_up(
    network: Configuration, best: Configuration, scores: dict[Configuration, np.ndarray]
) -> bool:
    """Simpler learners are nearly done after a short trial, when a network has only begun."""
    if network.recipe.projection != "neural" or best.recipe.projection == "neural":
        return False
    return bool(1 - scores[best].mean() > (1 - _SAFE_LEAD) * (1 - scores[network].mean()))


def _caution(entry: Configuration, favourite: Configuration, scores: np.ndarray) -> float:
    """The nearer a code stays to the favourite's distance, the less a lucky win can cost."""
    if entry.recipe.method not in CLOSED_FORMS:
        return caution_for(scores)
    same_units = entry.recipe.scaling == favourite.recipe.scaling and not entry.own_units
    return 0.0 if entry.recipe.method == "plain" and same_units else _CLOSED_CAUTION


def explain(
    best: Configuration, favourite: Configuration, scores: dict[Configuration, np.ndarray], how: str
) -> str:
    name = "usual plain code" if favourite.recipe.method == "plain" else "usual recipe"
    if best == favourite:
        return f"No other recipe beat the {name} on held-out rows by more than luck would."
    return (
        f"The chosen recipe scored {scores[best].mean():.4f} {how}, "
        f"clearly above the {name}'s {scores[favourite].mean():.4f}."
    )
