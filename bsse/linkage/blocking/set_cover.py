"""Choosing blocking rules by greedy set cover (Bilenko, Kamath and Mooney, 2006).

A rule joins up to three predicates. Each round takes the rule that brings the most new matches
together for its cost, which is its share of the tables plus its share of the allowed pairs.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bsse.kernels.predicates import EMPTY, count_collisions, count_covered

MOST_TABLES = 32  # Each is one more entry for every row.

_MOST_PREDICATES = 96  # So many make about 150,000 rules.
_LEAST_GAIN = 5e-5  # A table must find this share of the matches, times its cost in tables.
_REFRESHED = 128  # So many of the most promising rules are measured at a time.
_NEGLIGIBLE = 0.1  # A rule that costs this share of a table is not worth making more selective.


class Matches(NamedTuple):
    """Which predicates some matching pairs agree on."""

    agrees: np.ndarray  # bool (predicates, pairs)
    weight: float  # The share of the gain that all these pairs make up.

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray, weight: float) -> "Matches":
        """From the (predicates, pairs) values of each side."""
        return cls((left == right) & (left != EMPTY), weight)


def choose_rules(
    matches: Sequence[Matches], strangers: np.ndarray, most_touched: float
) -> list[list[int]]:
    """The places of each chosen rule's predicates, with the best rule first.

    `strangers` holds the (predicates, rows) values of random rows. The shares of their pairs that
    each rule brings together add up to at most `most_touched`, unless one rule alone has more.
    """
    matches = [some for some in matches if some.agrees.size]
    useful = _useful_predicates(matches, strangers)
    cover = _Cover([Matches(m.agrees[useful], m.weight) for m in matches])
    pool = _Pool(strangers[useful], most_touched / MOST_TABLES, cover)
    chosen: list[list[int]] = []
    allowed = float(MOST_TABLES)
    while len(chosen) < MOST_TABLES:
        best = pool.best(allowed if chosen else np.inf)
        if best is None:
            break
        rule = pool.simplest(pool.rules[best])
        cover.add(rule)
        allowed -= pool.costs[best]
        chosen.append(useful[rule[rule >= 0]].tolist())
    return chosen


def _useful_predicates(matches: Sequence[Matches], strangers: np.ndarray) -> np.ndarray:
    """The predicates that say most about a match, without those that repeat another."""
    found = sum(some.weight * some.agrees.mean(axis=1) for some in matches)
    collisions = count_collisions(strangers, np.arange(len(strangers))[:, None])
    chance = (collisions + 1) / (_n_pairs(strangers) + 1)
    worth = found * np.log((found + 1e-9) / chance)
    # Where values are short, a long prefix is the value. The earlier predicate is the plainer.
    firsts = np.unique(np.column_stack([found, collisions]), axis=0, return_index=True)[1]
    firsts = firsts[np.argsort(-worth[firsts], kind="stable")[:_MOST_PREDICATES]]
    return np.sort(firsts[worth[firsts] > 0])


def _n_pairs(strangers: np.ndarray) -> int:
    return max(strangers.shape[1] * (strangers.shape[1] - 1) // 2, 1)


class _Cover:
    """The matches that no chosen rule has brought together yet."""

    def __init__(self, matches: Sequence[Matches]) -> None:
        self._agrees = [_with_ones(some.agrees) for some in matches]
        self._wanted = [agrees[-1].copy() for agrees in self._agrees]
        self._weights = [some.weight / some.agrees.shape[1] for some in matches]

    def gains(self, rules: np.ndarray) -> np.ndarray:
        parts = zip(self._weights, self._agrees, self._wanted, strict=True)
        gains = [weight * count_covered(agrees, rules, wanted) for weight, agrees, wanted in parts]
        return np.asarray(np.sum(gains, axis=0))

    def add(self, rule: np.ndarray) -> None:
        for agrees, wanted in zip(self._agrees, self._wanted, strict=True):
            wanted &= ~np.bitwise_and.reduce(agrees[rule])


def _with_ones(agrees: np.ndarray) -> np.ndarray:
    """Pack each row into uint64 words, and add the row that a rule's padding of -1 reads."""
    padded = np.zeros((len(agrees) + 1, -(-agrees.shape[1] // 64) * 64), bool)
    padded[:-1, : agrees.shape[1]], padded[-1, : agrees.shape[1]] = agrees, True
    return np.packbits(padded, axis=1).view(np.uint64)


class _Pool:
    """All rules, with hopeful gains and costs that are measured only when a rule looks best.

    A cost is in tables: 1 is a table's even share of the allowed pairs.
    """

    def __init__(self, strangers: np.ndarray, table_share: float, cover: _Cover) -> None:
        self._strangers, self._cover = strangers, cover
        self._unit = 1 / (_n_pairs(strangers) * table_share)
        places = range(len(strangers))
        singles, doubles, triples = (
            np.array([(*rule, -1, -1)[:3] for rule in combinations(places, n)], int).reshape(-1, 3)
            for n in (1, 2, 3)
        )
        alone = self._measure(singles)
        chances = alone / (self._unit * _n_pairs(strangers))
        paired = np.zeros((len(places), len(places)))
        paired[*doubles.T[:2]] = self._measure(doubles)
        one, two, three = triples.T
        without = np.array([paired[two, three], paired[one, three], paired[one, two]])
        needed = without.min(axis=0, initial=np.inf) > _NEGLIGIBLE
        # This takes one predicate to be independent of the others, which it seldom is.
        hopeful = (without * chances[triples.T]).max(axis=0, initial=0)
        self.rules = np.vstack([singles, doubles, triples[needed]])
        self.costs = np.concatenate([alone, paired[*doubles.T[:2]], hopeful[needed]])
        self._is_measured = self.rules[:, 2] < 0
        self._gains = cover.gains(self.rules)

    def best(self, most_cost: float) -> int | None:
        """The place of the best rule that costs at most so much. None if no rule is worth it."""
        scores = np.where(self.costs <= most_cost, self._gains / (1 + self.costs), 0)
        best, best_score, count = None, _LEAST_GAIN, _REFRESHED
        while len(hopeful := np.flatnonzero(scores > best_score)):
            if len(hopeful) > count:
                hopeful = np.sort(hopeful[np.argsort(-scores[hopeful], kind="stable")[:count]])
            gains = self._gains[hopeful] = self._cover.gains(self.rules[hopeful])
            scores[hopeful] = gains / (1 + self.costs[hopeful])
            for some in np.array_split(hopeful[np.argsort(-scores[hopeful], kind="stable")], 8):
                some = some[scores[some] > best_score]
                new = some[~self._is_measured[some]]
                self.costs[new], self._is_measured[new] = self._measure(self.rules[new]), True
                exact = (self.costs[some] <= most_cost) * self._gains[some] / (1 + self.costs[some])
                if exact.max(initial=0) > best_score:
                    best, best_score = int(some[exact.argmax()]), exact.max()
            scores[hopeful], count = 0, 4 * count
        return best

    def simplest(self, rule: np.ndarray) -> np.ndarray:
        """The rule without the predicates that keep no strangers apart, such as a lesser prefix."""
        for place in range(len(rule)):
            shorter = np.where(np.arange(len(rule)) == place, -1, rule)
            if shorter.max() >= 0 and np.ptp(self._measure(np.array([rule, shorter]))) == 0:
                rule = shorter
        return rule

    def _measure(self, rules: np.ndarray) -> np.ndarray:
        return count_collisions(self._strangers, rules) * self._unit
