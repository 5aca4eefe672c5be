"""How good a matcher is on held-out candidate pairs, beside a threshold on the token cosine.

`probabilities` are the matcher's, and each pair has a weight: the number of candidates that it
stands for. `truth` is as `bsse.evaluation.metrics.match_counts` takes it.
"""

import numpy as np

from bsse.evaluation.intervals import estimate_match_metrics
from bsse.evaluation.metrics import match_counts, match_metrics
from bsse.model.matching import ExamplePair, PairQuality

_CURVE_THRESHOLDS = np.linspace(0.02, 0.98, 49)  # steps of 0.02, for the report's curve
_LOWEST_THRESHOLD = 0.3  # A weak matcher's best F1 would otherwise accept very unlikely pairs.
_DISPUTED_BELOW = 0.1  # An answer is disputed when the matcher's odds against it are over 9 to 1.
_MOST_DISPUTED = 10  # few enough for a person to check again


def best_threshold(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """Return the probability from which to call a pair a match.

    For calibrated probabilities, F1 peaks at a threshold of half that F1 (Lipton and others, 2014).
    """
    f1 = match_metrics(match_counts(probabilities >= 0.5, truth, weights).sum(axis=0)).f1
    return round(float(np.clip(f1 / 2, _LOWEST_THRESHOLD, 0.5)), 2)


def disputed(
    pairs: np.ndarray, similar: np.ndarray, probabilities: np.ndarray
) -> list[ExamplePair]:
    """Return the pairs whose answer, `similar`, the matcher finds least likely."""
    of_answers = np.where(similar, probabilities, 1 - probabilities)
    return [
        ExamplePair(left=pairs[pair, 0], right=pairs[pair, 1], probability=probabilities[pair])
        for pair in np.argsort(of_answers, kind="stable")[:_MOST_DISPUTED]
        if of_answers[pair] < _DISPUTED_BELOW
    ]


def pair_quality(
    probabilities: np.ndarray,
    cosines: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    threshold: float,
) -> PairQuality:
    """Measure the matcher at `threshold`, and the cosine at its best threshold in hindsight.

    `units` is equal for pairs that were held out together.
    """
    unit_numbers = np.unique(units, return_inverse=True)[1]

    def counts_by_unit(predicted: np.ndarray) -> np.ndarray:
        counts = match_counts(predicted, truth, weights)
        return np.column_stack([np.bincount(unit_numbers, column) for column in counts.T])

    figures = estimate_match_metrics(
        counts_by_unit(probabilities >= threshold),
        counts_by_unit(cosines >= _best_cut(cosines, truth, weights)),
        match_weight=weights @ truth,
    )
    totals = [
        match_counts(probabilities >= cut, truth, weights).sum(axis=0) for cut in _CURVE_THRESHOLDS
    ]
    curve = match_metrics(np.array(totals))
    return PairQuality(
        pairs=int(np.count_nonzero(weights)),
        figures=figures,
        thresholds=_CURVE_THRESHOLDS.round(2).tolist(),
        precisions=curve.precision.tolist(),
        recalls=curve.recall.tolist(),
    )


def _best_cut(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """Return the score from which to accept pairs for the highest F1."""
    descending = np.argsort(-scores, kind="stable")
    running = match_counts(np.ones(len(scores), bool), truth, weights)[descending].cumsum(axis=0)
    running[:, 2] = weights @ truth  # The true matches are the same wherever the cut is.
    return scores[descending[match_metrics(running).f1.argmax()]]
