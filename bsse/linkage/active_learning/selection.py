"""Choosing the pairs whose answers teach the most."""

import numpy as np

from bsse.linkage.active_learning.pool import QuestionPool
from bsse.storage.answers import AnsweredPairs

_SPAN = 1 / 2000, 1 / 2  # of the candidates, from the likeliest down
_CHOICE = 3  # doubtful pairs to choose each question from
_MOST_AVOIDED = 500
_FEWEST_OF_A_KIND = 3


def choose(
    survey: QuestionPool, answers: AnsweredPairs, n: int, spanning: bool, seed: int
) -> np.ndarray:
    """The places of up to `n` pairs, shuffled so that their order hints at no answer.

    Half of them span sure matches to sure non-matches if `spanning`, or if answers lack a kind.
    """
    rng, left = np.random.default_rng([seed, len(answers.pairs)]), survey.unanswered(answers)
    kinds = np.bincount(answers.decided.verdicts, minlength=2)
    chosen = np.zeros(0, np.int64)
    if spanning or (kinds.any() and kinds.min() < _FEWEST_OF_A_KIND):
        chosen = _spanning(survey, np.flatnonzero(left), -(-n // 2), rng)
        left[chosen] = False
    answered = survey.places(answers.pairs[-_MOST_AVOIDED:])
    avoided = np.append(answered[answered >= 0], chosen)
    doubtful = _doubtful(survey, np.flatnonzero(left), n - len(chosen), avoided, rng)
    return rng.permutation(np.append(chosen, doubtful))


def _spanning(
    survey: QuestionPool, places: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Evenly by the logarithm of their rank, as matches may be one in ten or one in a thousand."""
    if not len(places):
        return places
    order = places[np.argsort(-survey.odds[places], kind="stable")]
    passed = np.cumsum(survey.weights[order])
    marks = passed[-1] * np.geomspace(*_SPAN, n) * rng.uniform(0.9, 1.1, n)
    return np.unique(order[passed.searchsorted(marks)])


def _doubtful(
    survey: QuestionPool, places: np.ndarray, n: int, avoided: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Of the least sure, each time the one that is least like all that were asked."""
    sureness = np.abs(survey.odds[places]) + rng.exponential(0.2, len(places)) * survey.has_matcher
    places = places[np.argsort(sureness, kind="stable")]
    places = _new_rows_first(survey.pairs, places, _CHOICE * n)
    traits, gaps, chosen = survey.traits[places], np.full(len(places), np.inf), []

    def avoid(place: int) -> None:
        np.minimum(gaps, np.square(traits - survey.traits[place]).sum(axis=1), out=gaps)

    for place in avoided:
        avoid(place)
    for _ in range(min(n, len(places))):
        chosen.append(places[best := gaps.argmax()])
        avoid(chosen[-1])
        gaps[best] = -1
    return np.array(chosen, np.int64)


def _new_rows_first(pairs: np.ndarray, places: np.ndarray, n: int) -> np.ndarray:
    """The first `n`, passing over pairs that repeat a row while nearly as doubtful ones do not."""
    places, seen, repeats = places[: _CHOICE * n], set[int](), []
    for pair in pairs[places].tolist():
        repeats.append(not seen.isdisjoint(pair))
        seen.update(pair * (not repeats[-1]))
    return places[np.sort(np.argsort(repeats, kind="stable")[:n])]
