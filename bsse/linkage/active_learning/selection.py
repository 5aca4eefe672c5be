"""Choosing the pairs whose answers teach the most: uncertain ones, each unlike those before."""

import numpy as np

from bsse.linkage.active_learning.pool import QuestionPool
from bsse.storage.answers import AnsweredPairs

_SPAN = 1 / 2000, 1 / 2  # Matches may be as rare as the first share of the candidates, or the last.
_CHOICE = 3  # Each question is the most novel of so many uncertain pairs.
_MOST_AVOIDED = 500  # New questions differ from so many of the latest answers.
_FEWEST_OF_A_KIND = 3  # With fewer of yes or of no, the boundary may be anywhere.
_JITTER = 0.2  # Noise of so many log odds keeps near-identical pairs from filling the choice.


def choose_questions(
    pool: QuestionPool, answers: AnsweredPairs, n: int, explore: bool, seed: int
) -> np.ndarray:
    """The places of up to `n` pairs, shuffled so that their order hints at no answer.

    Half of them span sure matches to sure non-matches if `explore`, or if the answers lack a kind.
    """
    rng, available = np.random.default_rng([seed, len(answers.pairs)]), pool.unanswered(answers)
    kinds = np.bincount(answers.decided.verdicts, minlength=2)
    chosen = np.zeros(0, np.int64)
    if explore or (kinds.any() and kinds.min() < _FEWEST_OF_A_KIND):
        chosen = _spanning(pool, np.flatnonzero(available), -(-n // 2), rng)
        available[chosen] = False
    answered = pool.places(answers.pairs[-_MOST_AVOIDED:])
    avoided = np.append(answered[answered >= 0], chosen)
    uncertain = _uncertain(pool, np.flatnonzero(available), n - len(chosen), avoided, rng)
    return rng.permutation(np.append(chosen, uncertain))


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
