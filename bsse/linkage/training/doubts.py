"""Checking a guess against the table, for the signs that it has collapsed."""

from itertools import pairwise

import numpy as np
from scipy.special import logit

from bsse.linkage.training.decoys import corrected_by_decoys
from bsse.linkage.training.guess import GUESSING_THRESHOLD, Guess, Guesser
from bsse.linkage.training.samples import SampledTable
from bsse.model.matching import Doubt
from bsse.text.fields import Field
from bsse.text.words import words_of

_IDENTIFYING = {"birth date", "address", "phone", "latitude"}  # These tell namesakes apart.
_UNCLEAR_LOSS = 0.5  # The guesses that went wrong in the benchmarks had a higher loss.
_FEWEST_MATCHES = 30  # The loss of fewer sampled matches says little.
_GIANT = 0.25  # If this share of random pairs match, one cluster holds half of the rows.
_FEWEST_FOR_GIANT = 50  # A smaller table may well be about a few entities.
_MANY_ROWS = 0.3  # A column may name the entity if this share of the rows repeat its values.
_NEARLY_NOTHING = 0.05  # Rows with fewer matches than this, on average, are nearly all alone.
_BEYOND_CHANCE = 0.5  # It is 0 if a name's words are independent, and 1 if one decides the rest.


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
            if field.form == "name" and _are_proper_names(table, field):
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


def _are_proper_names(table: SampledTable, field: Field) -> bool:
    """Whether cells that share their rarest word share another too, far more often than by chance.

    Then equal names are one thing's. Where any given name goes with any surname, they are not.
    """
    words = words_of(table.records.text(field))
    rarities = table.comparer.sketcher.rarities(words.hashes)
    cells = [
        (words.hashes[start + rarities[start:stop].argmax()], set(words.hashes[start:stop]))
        for start, stop in pairwise(words.cell_starts)
        if stop - start > 1
    ]
    by_rarest = sorted(cells, key=lambda cell: cell[0])
    shared = [
        len(one[1] & other[1]) > 1 for one, other in pairwise(by_rarest) if one[0] == other[0]
    ]
    if len(shared) < _MANY_ROWS * len(table.keys):
        return False
    shuffled = (cells[place][1] for place in table.rng.spawn(1)[0].permutation(len(cells)))
    by_chance = np.mean([not one.isdisjoint(other) for one, other in pairwise(shuffled)])
    return bool(np.mean(shared) - by_chance > _BEYOND_CHANCE * (1 - by_chance))
