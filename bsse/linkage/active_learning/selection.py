"""Choosing the pairs whose answers teach the most: uncertain ones, each unlike those before."""

from itertools import zip_longest

import numpy as np

from bsse.linkage.active_learning.pool import QuestionPool
from bsse.storage.answers import AnsweredPairs

_SPAN = 1 / 2000, 1 / 2  # Matches may be as rare as the first share of the candidates, or the last.
_CHOICE = 3  # Each question is the most novel of so many uncertain pairs.
_FURTHER_SHARE = 0.1  # This share of the questions lie further from the boundary, on each side.
_FURTHEST = 10  # They come from up to so many times as many pairs as the uncertain ones do.
_MOST_AVOIDED = 500  # New questions differ from so many of the latest answers.
_FEWEST_OF_A_KIND = 3  # With fewer of yes or of no, the boundary may be anywhere.
_COLUMNS_SHARE = 0.35  # At most this share of the first questions try single columns.
_MOST_OF_A_COLUMN = 6  # So many answers show whether one column decides.
_AGREEING = 0.9  # Cells of this likeness are equal but for a typo.
_REJECTED_ODDS = -3.0  # A yes to a pair below these log odds plainly contradicts the matcher.
_JITTER = 0.2  # Noise of so many log odds keeps near-identical pairs from filling the choice.


def choose_questions(
    pool: QuestionPool, answers: AnsweredPairs, n: int, explore: bool, seed: int
) -> np.ndarray:
    """The places of up to `n` pairs, shuffled so that their order hints at no answer.

    If `explore`, or if the answers lack a kind, some try each column by itself, and some span sure
    matches to sure non-matches.
    """
    rng, available = np.random.default_rng([seed, len(answers.pairs)]), _new(pool, answers)
    kinds = np.bincount(answers.decided.verdicts, minlength=2)
    chosen = np.zeros(0, np.int64)
    if explore or (kinds.any() and kinds.min() < _FEWEST_OF_A_KIND):
        chosen = _by_each_column(pool, available, int(_COLUMNS_SHARE * n), rng)
        available[chosen] = False
        spanning = _spanning(pool, np.flatnonzero(available), -(-(n - len(chosen)) // 2), rng)
        chosen = np.append(chosen, spanning)
    elif pool.has_matcher:
        chosen = _further_out(pool, np.flatnonzero(available), n)
    available[chosen] = False
    answered = pool.places(answers.pairs[-_MOST_AVOIDED:])
    avoided = np.append(answered[answered >= 0], chosen)
    uncertain = _uncertain(pool, np.flatnonzero(available), n - len(chosen), avoided, rng)
    return rng.permutation(np.append(chosen, uncertain))


def _new(pool: QuestionPool, answers: AnsweredPairs) -> np.ndarray:
    """Which pairs are unanswered, and are not copies of another pair or of an answered one."""
    answered = pool.places(answers.pairs)
    places = np.flatnonzero(
        pool.unanswered(answers) & ~np.isin(pool.questions, pool.questions[answered[answered >= 0]])
    )
    firsts = places[np.unique(pool.questions[places], return_index=True)[1]]
    return np.isin(np.arange(len(pool.pairs)), firsts)


def _by_each_column(
    pool: QuestionPool, available: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `n` pairs that agree in one column, and that the matcher is sure do not match.

    If that column names the entity, their answers are what shows it.
    """
    rejected = available & (pool.odds < _REJECTED_ODDS)
    turns = [
        rng.permutation(np.flatnonzero(rejected & (likeness >= _AGREEING)))[:_MOST_OF_A_COLUMN]
        for likeness in pool.likeness.T
    ]
    in_turn = [place for turn in zip_longest(*turns) for place in turn if place is not None]
    return np.array(list(dict.fromkeys(in_turn))[:n], np.int64)


def _spanning(
    pool: QuestionPool, places: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Pairs spread evenly over the logarithm of their rank by probability."""
    if not len(places):
        return places
    order = places[np.argsort(-pool.odds[places], kind="stable")]
    ranks = np.cumsum(pool.weights[order])
    marks = ranks[-1] * np.geomspace(*_SPAN, n) * rng.uniform(0.9, 1.1, n)
    return np.unique(order[ranks.searchsorted(marks)])


def _further_out(pool: QuestionPool, places: np.ndarray, n: int) -> np.ndarray:
    """A few of `n` questions, from beyond the least sure pairs on each side of the boundary.

    If the boundary is misplaced, the pairs near it all get one answer. These show where it lies.
    """
    chosen, count = [np.zeros(0, np.int64)], int(_FURTHER_SHARE * n)
    for side in (places[pool.odds[places] > 0], places[pool.odds[places] <= 0]):
        ranks = (np.geomspace(1, _FURTHEST, count) * _CHOICE * n / 2).astype(int)
        chosen.append(side[np.argsort(np.abs(pool.odds[side]))][ranks[ranks < len(side)]])
    return np.concatenate(chosen)


def _uncertain(
    pool: QuestionPool, places: np.ndarray, n: int, avoided: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Among the least sure pairs, each time the one that is least like all that were asked."""
    jitter = rng.exponential(_JITTER, len(places))
    sureness = np.abs(pool.odds[places]) + (jitter if pool.has_matcher else 0)
    places = _new_rows_first(pool.pairs, places[np.argsort(sureness, kind="stable")], _CHOICE * n)
    features, gaps, chosen = pool.features[places], np.full(len(places), np.inf), []

    def avoid(place: int) -> None:
        np.minimum(gaps, np.square(features - pool.features[place]).sum(axis=1), out=gaps)

    for place in avoided:
        avoid(place)
    for _ in range(min(n, len(places))):
        best = gaps.argmax()
        chosen.append(places[best])
        avoid(places[best])
        gaps[best] = -1
    return np.array(chosen, np.int64)


def _new_rows_first(pairs: np.ndarray, places: np.ndarray, n: int) -> np.ndarray:
    """The first `n` places, passing over pairs that repeat a row while others do not."""
    places, seen, repeats = places[: _CHOICE * n], set[int](), []
    for pair in pairs[places].tolist():
        repeats.append(not seen.isdisjoint(pair))
        if not repeats[-1]:
            seen.update(pair)
    return places[np.sort(np.argsort(repeats, kind="stable")[:n])]
