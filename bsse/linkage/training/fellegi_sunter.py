"""Fellegi and Sunter's (1969) model of agreement, fitted without labels by EM.

Each column's agreement has a level. A pair's log odds add up, over the columns, how much likelier
that level is for a match than for a random pair. Agreement on a rare value counts for more.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from bsse.linkage.comparisons.agreement import Agreement
from bsse.text.fields import Field, Records
from bsse.text.sketcher import Sketcher
from bsse.text.words import words_of

_EDGES = 0.3, 0.5, 0.7, 0.85  # These part the levels of likeness.
_NEARLY_EQUAL, _EQUAL, _EMPTY = len(_EDGES) + np.arange(3)
_USUAL_MATCH = np.array([0.02, 0.02, 0.02, 0.04, 0.1, 0.8])  # EM starts from these shares.
_USUAL_WEIGHT = 5  # They go on counting as so many pairs, so that no level becomes impossible.
_LEAST_EQUAL = 0.6  # In each column, at least this share of the matches are taken to be equal.
_ROUNDS = 25  # EM has settled by then.
_MOST_MATCHING = 0.4  # Were more of all pairs to match, random pairs would not show chance.


@dataclass(frozen=True)
class FellegiSunter:
    of_matches: np.ndarray  # (columns, levels): the share of matches at each level.
    of_random: np.ndarray  # The same for random pairs.
    independence: np.ndarray  # (columns,): see `independence`.
    prior: float  # This share of all pairs match.
    n_rows: int

    @classmethod
    def untrained(cls, random: Agreement, independence: np.ndarray, n_rows: int) -> Self:
        """The model in which matches agree as they usually do, and every other row has one."""
        of_random = _shares(_counts(_levels(random), None) + 0.5)
        of_matches = np.tile(_USUAL_MATCH, (len(of_random), 1))
        return cls(of_matches, of_random, independence, 0.5 / max(n_rows, 2), n_rows)

    def fitted(self, pairs: Agreement, weights: np.ndarray, n_sampled: int) -> Self:
        """Fit to pairs that, with their `weights`, hold all matches of `n_sampled` random rows."""
        model, levels, rarity = self, _levels(pairs), pairs.rarity @ self.independence
        for _ in range(_ROUNDS):
            matches = weights * expit(model._of_levels(levels) + rarity)
            of_matches = _shares(_counts(levels, matches) + _USUAL_WEIGHT * _USUAL_MATCH)
            of_matches = _mostly_equal(of_matches)
            prior = min(max(matches.sum(), 1) / (n_sampled * self.n_rows), _MOST_MATCHING)
            model = replace(model, of_matches=of_matches, prior=prior)
        return model

    def log_odds(self, pairs: Agreement) -> np.ndarray:
        return self._of_levels(_levels(pairs)) + pairs.rarity @ self.independence

    def _of_levels(self, levels: np.ndarray) -> np.ndarray:
        evidence = np.zeros((len(self.of_random), _EMPTY + 1))
        # No level is taken to be rarer by chance than an equal value that only two rows have.
        evidence[:, :_EMPTY] = np.log(self.of_matches / np.maximum(self.of_random, 2 / self.n_rows))
        evidence[:, _EQUAL] = np.log(self.of_matches[:, _EQUAL])  # The value's rarity is added.
        by_column = evidence[np.arange(len(evidence)), levels]
        return by_column @ self.independence + logit(self.prior)


def independence(records: Records, fields: tuple[Field, ...], sketcher: Sketcher) -> np.ndarray:
    """For each of `fields`, 1 over the number of columns that repeat its words in the same row.

    The model takes columns to be independent, so a full name would count a surname twice.
    """
    rows, cells = np.arange(len(records), dtype=np.uint64), []
    for field in fields:
        words = words_of(records.texts[records.fields.index(field)])
        in_row = words.hashes + rows.repeat(np.diff(words.cell_starts))
        cells.append((in_row, sketcher.rarities(words.hashes)))
    keys, counts = np.unique(np.concatenate([np.unique(k) for k, _ in cells]), return_counts=True)
    repeats = [r @ counts[keys.searchsorted(k)] / max(r.sum(), 1e-9) for k, r in cells]
    return 1 / np.maximum(repeats, 1)


def _mostly_equal(of_matches: np.ndarray) -> np.ndarray:
    """The nearest shares under which most matches are equal in each column.

    Left free, EM finds any group of columns that go together, such as a city and its postcodes.
    """
    equal = np.maximum(of_matches[:, _EQUAL:], _LEAST_EQUAL)
    return np.hstack([_shares(of_matches[:, :_EQUAL]) * (1 - equal), equal])


def _levels(pairs: Agreement) -> np.ndarray:
    levels = np.where(pairs.rarity > 0, _EQUAL, np.searchsorted(_EDGES, pairs.likeness))
    return np.where(np.isnan(pairs.likeness), _EMPTY, levels)


def _counts(levels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.array([np.bincount(column, weights, _EMPTY + 1)[:_EMPTY] for column in levels.T])


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=1, keepdims=True)
