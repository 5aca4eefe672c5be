"""`bits="auto"`: doubling the code until held-out quality stops rising."""

import numpy as np

from bsse.learning.examples.records import Examples
from bsse.learning.runner import Runner
from bsse.learning.selection.exam import NEGLIGIBLE, advantage
from bsse.learning.selection.race import Outcome
from bsse.learning.selection.trials import run_trials
from bsse.model.records import Trial
from bsse.settings import LearnSettings

_HEATS = ((16, 32, 64, 128), (256,), (512,), (1024,))
_WORTHWHILE = 0.02  # the share of the remaining error that a longer code must remove


def choose_length(
    raced: Outcome, examples: Examples, settings: LearnSettings, runner: Runner
) -> Outcome:
    """The shortest code that no longer one clearly beats, learned by the race's recipe."""
    scores: dict[int, np.ndarray] = {}
    for lengths in _HEATS:
        entries = [raced.entry.model_copy(update={"n_bits": n_bits}) for n_bits in lengths]
        scores |= zip(lengths, run_trials(entries, examples, settings, runner), strict=True)
        chosen = next(n_bits for n_bits in scores if _is_enough(n_bits, scores))
        if chosen < lengths[-1]:
            break
    trials = [
        Trial(recipe=raced.entry.recipe, note=f"{n} bits", score=s.mean(), chosen=n == chosen)
        for n, s in scores.items()
    ]
    why = "No longer code was clearly better than" if chosen < max(scores) else "It tries at most"
    entry = raced.entry.model_copy(update={"n_bits": chosen})
    return Outcome(entry, f"{raced.reason} {why} {chosen} bits.".strip(), raced.trials + trials)


def _is_enough(n_bits: int, scores: dict[int, np.ndarray]) -> bool:
    margin = max(_WORTHWHILE * (1 - scores[n_bits].mean()), NEGLIGIBLE)
    longer = [score for length, score in scores.items() if length > n_bits]
    return all(advantage(score, scores[n_bits], 0.5) <= margin for score in longer)
