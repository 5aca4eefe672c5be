"""Settling what the user left on `auto`: the configuration, and then the number of bits.

The code that learns least is the baseline. A trial is noisy, so a challenger takes over only by
beating the baseline by more than luck would.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bsse.evaluation.intervals import advantage, errors_for_a_clear_win
from bsse.learning.examples.types import Validation
from bsse.learning.recipes import ClosedForm, Configuration, PlainCode, PlainThresholds
from bsse.learning.selection.search_space import SearchSpace
from bsse.learning.selection.trials import Scores, Trials
from bsse.model.metadata import Trial

_MOST_TRIAL_BITS = 256  # A longer code is tried at this length, which bounds the time of a trial.
_NEGLIGIBLE_GAIN = 2e-4  # A smaller gain in the mean score is no reason to change, however sure.
_CLOSED_FORM_ERRORS = 0.5  # A closed form overfits little, so it wins by this many standard errors.

# Tuned. A network is trained in full unless another learner's short trial leaves this much less
# error. A larger lead finds more networks that start slowly, and trains more in vain.
_SAFE_LEAD = 0.25

# The short lengths are cheap to try together. Each longer one is tried only if the last has won.
_LENGTH_ROUNDS = ((16, 32, 64, 128), (256,), (512,), (1024,))
_WORTHWHILE_SHARE = 0.02  # of the remaining error, which more bits must remove to repay their size
_LONGER_CODE_ERRORS = 0.5  # More bits seldom do harm, so they win by this many standard errors.


@dataclass(frozen=True)
class Decision:
    configuration: Configuration
    reason: str = ""
    trials: list[Trial] = field(default_factory=list)
    finalists: tuple[Configuration, ...] = ()
    """Where short trials cannot settle it: the baseline, and challengers to train in full."""


def race(space: SearchSpace, trials: Trials, folds: Sequence[int]) -> Decision:
    """Choose a configuration in two rounds of trials, on the queries of `folds` alone."""
    first_round = space.first_round()
    baseline = first_round[0]
    if len({*first_round, *space.second_round(baseline)}) == 1:
        return Decision(baseline)
    units = trials.units(folds)
    closed_forms: list[Configuration] = [c for c in first_round if isinstance(c, ClosedForm)]
    learners = [c for c in first_round if c not in closed_forms]

    scores = _run_round(first_round, trials, folds)
    leader = winner(learners or closed_forms, scores, units)
    second_round = space.second_round(leader)
    scores |= _run_round(second_round, trials, folds)
    learners = [leader, *second_round] if learners else second_round

    finalists = []
    if trials.summary.validation is Validation.HOLDOUT and learners:
        # A short trial on a few partitions understates a learner, so the best always goes on.
        best = winner(learners, scores, units)
        if closed_forms:
            finalists += [baseline, winner(closed_forms, scores, units)]
        if _may_catch_up(leader, best, scores):
            finalists.append(leader)
        finalists.append(best)
    else:
        best = winner(list(scores), scores, units)
    reason = explain(best, baseline, scores, "in a short trial")
    return Decision(best, reason, list_trials(scores, best), tuple(dict.fromkeys(finalists)))


def choose_length(decision: Decision, trials: Trials, folds: Sequence[int]) -> Decision:
    """Choose the shortest code that no longer one clearly beats, in the chosen configuration."""
    scores: dict[int, np.ndarray] = {}
    for lengths in _LENGTH_ROUNDS:
        resized = [replace(decision.configuration, n_bits=n_bits) for n_bits in lengths]
        scores |= zip(lengths, trials.scores(resized, folds).values(), strict=True)
        chosen = next(n_bits for n_bits in scores if _is_long_enough(n_bits, scores))
        if chosen < lengths[-1]:
            break
    recipe = decision.configuration.recipe
    length_trials = [
        Trial(recipe=recipe, note=f"{n_bits} bits", score=values.mean(), chosen=n_bits == chosen)
        for n_bits, values in scores.items()
    ]
    why = "More bits were not clearly better than" if chosen < max(scores) else "It tries at most"
    return Decision(
        replace(decision.configuration, n_bits=chosen),
        f"{decision.reason} {why} {chosen} bits.".strip(),
        decision.trials + length_trials,
        tuple(replace(finalist, n_bits=chosen) for finalist in decision.finalists),
    )


def winner(configurations: list[Configuration], scores: Scores, units: np.ndarray) -> Configuration:
    """Return the best of those that clearly beat the first configuration, or else the first."""
    baseline = configurations[0]

    def beats_baseline(challenger: Configuration) -> bool:
        n_errors = _errors_to_win(challenger, baseline, len(units))
        return advantage(scores[challenger], scores[baseline], n_errors, units) > _NEGLIGIBLE_GAIN

    better = filter(beats_baseline, configurations)
    return max(better, key=lambda challenger: scores[challenger].mean(), default=baseline)


def list_trials(scores: Scores, chosen: Configuration, note: str | None = None) -> list[Trial]:
    """Describe each configuration's result for the report, by its own note unless one is given."""
    return [
        Trial(
            recipe=configuration.recipe,
            note=note or configuration.note,
            score=values.mean(),
            chosen=configuration == chosen,
        )
        for configuration, values in scores.items()
    ]


def explain(best: Configuration, baseline: Configuration, scores: Scores, how: str) -> str:
    """Say in a sentence why `best` was chosen. `how` says how far the codes were trained."""
    name = "usual plain code" if isinstance(baseline, PlainCode) else "usual recipe"
    if best == baseline:
        return f"No other recipe beat the {name} on held-out rows by more than luck would."
    return (
        f"The chosen recipe scored {scores[best].mean():.4f} {how}, "
        f"clearly above the {name}'s {scores[baseline].mean():.4f}."
    )


def _run_round(configurations: list[Configuration], trials: Trials, folds: Sequence[int]) -> Scores:
    shortened = {c: replace(c, n_bits=min(c.n_bits, _MOST_TRIAL_BITS)) for c in configurations}
    scores = trials.scores(list(shortened.values()), folds)
    return {configuration: scores[short] for configuration, short in shortened.items()}


def _errors_to_win(challenger: Configuration, baseline: Configuration, n_scores: int) -> float:
    """The nearer a code stays to the baseline's distance, the less a lucky win can cost."""
    if not isinstance(challenger, ClosedForm):
        return errors_for_a_clear_win(n_scores)
    unscaled = isinstance(challenger, PlainThresholds) and challenger.original_units
    same_units = challenger.scaling == baseline.scaling and not unscaled
    return 0.0 if isinstance(challenger, PlainCode) and same_units else _CLOSED_FORM_ERRORS


def _may_catch_up(leader: Configuration, best: Configuration, scores: Scores) -> bool:
    """Simpler learners are nearly done after a short trial, when a network has only begun."""
    if leader.recipe.projection != "neural" or best.recipe.projection == "neural":
        return False
    return bool(1 - scores[best].mean() > (1 - _SAFE_LEAD) * (1 - scores[leader].mean()))


def _is_long_enough(n_bits: int, scores: dict[int, np.ndarray]) -> bool:
    worthwhile = max(_WORTHWHILE_SHARE * (1 - scores[n_bits].mean()), _NEGLIGIBLE_GAIN)
    return all(
        advantage(scores[length], scores[n_bits], _LONGER_CODE_ERRORS) <= worthwhile
        for length in scores
        if length > n_bits
    )
