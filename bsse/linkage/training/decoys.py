"""Correcting a guess by the pairs that `--one-per` forbids, which are known not to match.

This is target-decoy competition (Elias and Gygi, 2007). A row with no partner finds its best
candidate among forbidden rows as often as chance says. So those rows count the wrong matches.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from bsse.linkage.rules import EMPTY, RuleValues
from bsse.linkage.scoring.matcher import Matcher
from bsse.linkage.training.samples import SampledTable

_FEWEST_FORBIDDEN = 0.1  # If a smaller share of random pairs is forbidden, decoys are too rare.
_MOST_SHIFT = 3.5  # Pairs with lower log odds are too unlike for the guess's order to be trusted.
_SPARE_DECOYS = 2  # So many are added to those seen, so that a handful of rows moves nothing.


def corrected_by_decoys(guess: Matcher, table: SampledTable, threshold: float) -> Matcher:
    """Raise the odds as far as the matches that this adds are true at the rate `threshold`."""
    fields, sample = table.comparer.sketcher.fields, table.candidates
    # Rows that differ where they must agree score lower for that, so they are no fair decoys.
    if {field.rule for field in fields} - {""} != {"one per"}:
        return guess
    if not (forbidden := (table.random.vectors.ceiling == 0).mean()) >= _FEWEST_FORBIDDEN:
        return guess
    keys, places = np.unique(sample.candidates.pairs, return_inverse=True)
    (rows, others), is_decoy = places.T, sample.vectors.ceiling == 0
    shortfalls = logit(threshold) - guess.log_odds(sample.vectors)
    matched = sample.vectors.open & (shortfalls <= 0)

    # A row that has a partner from one source can take no other from there.
    free, n_taken = np.ones(len(rows), bool), np.zeros(len(keys))
    for values in RuleValues.of(fields, table.source.take(keys).values).hashes:
        slots = np.unique(values, return_inverse=True)[1][others] * len(keys) + rows
        taken = np.unique(slots[matched & (values[others] != EMPTY)])
        free &= ~np.isin(slots, taken)
        n_taken = np.maximum(n_taken, np.bincount(taken % len(keys), minlength=len(keys)))
    chances = np.maximum((1 - forbidden) / forbidden - n_taken, 0)  # Of a free row, to a decoy.

    order = np.argsort(shortfalls, kind="stable")
    order = order[((sample.vectors.open & free & ~matched) | is_decoy)[order]]
    best = order[np.sort(np.unique(rows[order], return_index=True)[1])]
    best = best[(shortfalls[best] > 0) & (shortfalls[best] <= _MOST_SHIFT)]
    wrong = (is_decoy[best] * chances[rows[best]]).cumsum() + _SPARE_DECOYS * chances.max()
    gains = (1 - threshold) * (~is_decoy[best]).cumsum() - wrong
    if gains.max(initial=0) <= 0:
        return guess
    return replace(guess, linear=guess.linear.rescaled(shift=shortfalls[best[gains.argmax()]]))
