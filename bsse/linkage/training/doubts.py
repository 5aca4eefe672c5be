"""Checking a guess against the table, for the signs that it has collapsed."""

import numpy as np
from scipy.special import logit

from bsse.linkage.training.decoys import corrected_by_decoys
from bsse.linkage.training.guess import GUESSING_THRESHOLD, Guess, Guesser
from bsse.model.matching import Doubt

_IDENTIFYING = {"birth date", "address", "phone", "latitude"}  # These tell namesakes apart.
_UNCLEAR_LOSS = 0.5  # The guesses that went wrong in the benchmarks had a higher loss.
_FEWEST_MATCHES = 30  # The loss of fewer sampled matches says little.
_GIANT = 0.25  # If this share of random pairs match, one cluster holds half of the rows.
_FEWEST_FOR_GIANT = 50  # A smaller table may well be about a few entities.
_MANY_ROWS = 0.4  # A column may name the entity if this share of the rows repeat its values.
_NEARLY_NOTHING = 0.05  # Rows with fewer matches than this, on average, are nearly all alone.
_BEYOND_CHANCE = np.log(
    8
)  # A name is one thing's if it is so much commoner than its words predict.


def checked_guess(guesser: Guesser) -> tuple[Guess, list[Doubt]]:
    """The guess to use, and the reasons not to trust it.

    Where equal names would plainly do better, that is the guess.
    """
    table, guess, doubts = guesser.table, guesser.best, list[Doubt]()
    least_odds = logit(GUESSING_THRESHOLD)
    if not any(field.form in _IDENTIFYING for field in guesser.agreement.fields):
        for field, vectors in table.repeating_columns(_MANY_ROWS):
            if (guess.matcher.log_odds(vectors) >= least_odds).mean() > 1 / 2:
                continue
            if field.form == "name" and _are_proper_names(vectors.of_column(field.name)):
                return guesser.by_column(field.name), [Doubt(kind="by name", column=field.name)]
            if guess.matches < _NEARLY_NOTHING and not doubts:
                doubts.append(Doubt(kind="shared values", column=field.name))
    if guess.loss > _UNCLEAR_LOSS and guess.matches * len(table.keys) >= _FEWEST_MATCHES:
        doubts.append(Doubt(kind="unclear"))
    by_chance = (guess.matcher.log_odds(table.random.vectors) >= least_odds).mean()
    if by_chance > _GIANT and table.comparer.n_rows >= _FEWEST_FOR_GIANT:
        doubts.append(Doubt(kind="giant cluster"))
    matcher = corrected_by_decoys(guess.matcher, table, GUESSING_THRESHOLD)
    return guess._replace(matcher=matcher), doubts


def _are_proper_names(features: dict[str, np.ndarray]) -> bool:
    """Whether equal cells are far commoner than if their words were drawn independently."""
    if "rarity explained" not in features:
        return False
    of_words = np.expm1(features["rarity explained"])
    return bool(np.median(of_words - features["rarity if equal"]) > _BEYOND_CHANCE)
