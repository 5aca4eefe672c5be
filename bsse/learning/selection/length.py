"""`bits="auto"`: doubling the code until held-out quality stops rising."""

from collections.abc import Sequence

import numpy as np

from bsse.evaluation.intervals import NEGLIGIBLE, advantage
from bsse.learning.selection.race import Decision
from bsse.learning.selection.trials import Trials
from bsse.model.records import Trial

_HEATS = ((16, 32, 64, 128), (256,), (512,), (1024,))
_WORTHWHILE = 0.02  # the share of the remaining error that a longer code must remove


def choose_length(raced: Decision, trials: Trials, folds: Sequence[int]) -> Decision:
    """The shortest code that no longer one clearly beats, learned by the race's recipe."""
    scores: dict[int, np.ndarray] = {}
    for lengths in _HEATS:
        found = trials.scores([raced.entry.but(n_bits=n_bits) for n_bits in lengths], folds)
        scores |= {entry.n_bits: own for entry, own in found.items()}
        chosen = next(n_bits for n_bits in scores if _is_enough(n_bits, scores))
        if chosen < lengths[-1]:
            break
    listed = [
        Trial(recipe=raced.entry.recipe, note=f"{n} bits", score=s.mean(), chosen=n == chosen)
        for n, s in scores.items()
    ]
    why = "More bits were not clearly better than" if chosen < max(scores) else "It tries at most"
    return Decision(
        raced.entry.but(n_bits=chosen),
        f"{raced.reason} {why} {chosen} bits.".strip(),
        raced.trials + listed,
        tuple(entry.but(n_bits=chosen) for entry in raced.finalists),
    )


def _is_enough(n_bits: int, scores: dict[int, np.ndarray]) -> bool:
    margin = max(_WORTHWHILE * (1 - scores[n_bits].mean()), NEGLIGIBLE)
    longer = [score for length, score in scores.items() if length > n_bits]
    return all(advantage(score, scores[n_bits], 0.5) <= margin for score in longer)
