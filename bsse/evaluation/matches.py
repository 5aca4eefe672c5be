"""How good a matcher is on held-out candidates, beside a threshold on the token cosine."""

import numpy as np

from bsse.evaluation.intervals import FOLDS_WIDENING
from bsse.model.matching import ExamplePair, PairQuality
from bsse.model.records import Estimate

_THRESHOLDS = np.linspace(0.02, 0.98, 49)
_RESAMPLES = 400
_DISPUTED, _MOST_DISPUTED = 0.1, 10  # the chance of an answer under which it is listed
_NAMES = "f1", "precision", "recall"


def best_threshold(found: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """For calibrated probabilities F1 peaks at half of itself (Lipton and others, 2014)."""
    f1 = _figures(_tally(found >= 0.5, truth, weights).sum(axis=0))[0]
    return round(float(np.clip(f1 / 2, 0.3, 0.5)), 2)


def disputed(pairs: np.ndarray, similar: np.ndarray, found: np.ndarray) -> list[ExamplePair]:
    """The answers that `found` makes least likely."""
    chances = np.where(similar, found, 1 - found)
    return [
        ExamplePair(left=pairs[p, 0], right=pairs[p, 1], probability=found[p])
        for p in np.argsort(chances, kind="stable")[:_MOST_DISPUTED]
        if chances[p] < _DISPUTED
    ]


def pair_quality(
    found: np.ndarray,
    cosines: np.ndarray,
    similar: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    threshold: float,
) -> PairQuality:
    """Intervals come from resampling whole units. The cosine gets its best threshold for free."""
    order = np.argsort(-cosines, kind="stable")
    running = _figures(
        _tally(np.ones(len(order), bool), similar, weights)[order].cumsum(axis=0) * [1, 1, 0]
        + [0, 0, weights @ similar]
    )
    plain = cosines >= cosines[order[running[0].argmax()]]
    numbers = np.unique(units, return_inverse=True)[1]
    tallies = [
        np.column_stack([np.bincount(numbers, own) for own in _tally(said, similar, weights).T])
        for said in (found >= threshold, plain)
    ]
    # Smooth weights, so that a few units without an error do not pass for certainty.
    rng = np.random.default_rng(0)
    draws = rng.exponential(size=(_RESAMPLES, len(tallies[0])))
    slips = rng.gamma(
        0.5, weights @ similar / max(np.count_nonzero(tallies[0][:, 2]), 1), (_RESAMPLES, 3)
    ) * [0, 1, 1]
    own, theirs = (_figures(draws @ tally + slips) for tally in tallies)
    figures = {}
    for place, name in enumerate(_NAMES):
        value, rival = (_figures(tally.sum(axis=0))[place] for tally in tallies)
        low, high = value + FOLDS_WIDENING * (np.quantile(own[place], [0.025, 0.975]) - value)
        least, most = np.quantile(own[place] - theirs[place], [0.025, 0.975])
        figures[name] = Estimate(
            value=value,
            low=np.clip(low, 0, value),
            high=np.clip(high, value, 1),
            plain=rival,
            standing="better" if least > 0 else "worse" if most < 0 else "level",
        )
    curve = _figures(
        np.array([_tally(found >= t, similar, weights).sum(axis=0) for t in _THRESHOLDS])
    )
    return PairQuality(
        pairs=int(np.count_nonzero(weights)),
        figures=figures,
        thresholds=_THRESHOLDS.round(2).tolist(),
        precisions=curve[1].tolist(),
        recalls=curve[2].tolist(),
    )


def _tally(said: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(pairs, 3): the weight that is rightly matched, that is matched, and that should be.

    `truth` is above 1 for a pair that also stands for hidden ones.
    """
    return np.column_stack([said * truth, said, truth]) * weights[:, None]


def _figures(tallies: np.ndarray) -> np.ndarray:
    right, said, true = np.moveaxis(tallies, -1, 0)
    right = np.minimum(right, said)  # An estimate of hidden pairs may overshoot.
    precision = (right + 1e-12) / (said + 1e-12)
    return np.array([2 * right / (said + true + 1e-12), precision, right / (true + 1e-12)])
