"""Summing up the folds' held-out pairs: the ROC curve, and the probabilities of a pair."""

import numpy as np

from bsse.evaluation.calibration import calibrate_pairs
from bsse.evaluation.distance_calibration import from_random_pairs
from bsse.evaluation.distances import L1, STANDARDISED_L1
from bsse.evaluation.intervals import FEW_QUERIES, roc_area_interval
from bsse.evaluation.metrics import (
    ACCURACY,
    SQUARED_ERROR,
    roc_area,
    roc_curve,
    share_below,
    variance_explained,
)
from bsse.learning.examples.types import Fold
from bsse.learning.selection.fold_results import FoldResults, prefix_lengths
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.embedding import Embedding
from bsse.model.metadata import Curve, PairMetrics, TaskMetrics

_CURVE_POINTS = 101  # enough to draw a smooth curve, and few enough to store as JSON
_HISTOGRAM_BINS = 40  # likewise
_NEAR_CHANCE = 0.6  # a ROC area that gets four comparisons in ten wrong, where guessing gets five


def pair_metrics(
    embedding: Embedding, results: FoldResults, grade: TaskMetrics | None, importance: np.ndarray
) -> PairMetrics:
    """Measure the code as a judge of the test folds' pairs. No `grade` means none was held out."""
    baselines = [results.plain[fold] for fold in results.test_folds]
    nested = [results.nested[fold] for fold in results.test_folds]
    final = [results.final[fold] for fold in results.test_folds]
    folds = [baseline.fold for baseline in baselines]
    similar = np.concatenate([fold.similar for fold in folds])

    ranks_by_length = {
        length: _pooled_ranks([result.prefix_distances[prefix] for result in nested], folds)
        for prefix, length in enumerate(prefix_lengths(embedding.n_bits))
    }
    areas = [roc_area(ranks, similar) for ranks in ranks_by_length.values()]
    ranks = ranks_by_length[embedding.n_bits]
    interval = None
    if grade:
        pairs = np.vstack([fold.pairs for fold in folds])
        interval = roc_area_interval(ranks, similar, pairs, _units_of(pairs[similar], folds))

    l1 = _pooled_ranks([result.pair_distances[L1] for result in baselines], folds)
    standardised = _pooled_ranks([r.pair_distances[STANDARDISED_L1] for r in baselines], folds)
    l1_area, standardised_area = roc_area(l1, similar), roc_area(standardised, similar)

    distances = _as_distances([result.prefix_distances[-1] for result in final], embedding)
    edges = _histogram_edges(distances, embedding.weights)
    return PairMetrics(
        calibration=calibrate_pairs(distances, similar),
        held_out=grade is not None,
        similar_pairs=int(similar.sum()),
        dissimilar_pairs=int((~similar).sum()),
        roc_area=areas[-1],
        roc_area_interval=interval,
        l1_roc_area=l1_area,
        standardised_l1_roc_area=standardised_area,
        roc=_roc_points(ranks, similar),
        l1_roc=_roc_points(l1 if l1_area >= standardised_area else standardised, similar),
        similar_distances=_histogram(distances[similar], edges),
        dissimilar_distances=_histogram(distances[~similar], edges),
        roc_area_by_bits=Curve(x=list(ranks_by_length), y=areas),
        prediction=_prediction_quality(grade) if grade else None,
        feature_importance=importance.tolist(),
        warnings=_warnings(areas[-1], grade, embedding.n_bits),
    )


def calibrate_on_random_pairs(
    embedding: Embedding, results: FoldResults, prior: float
) -> DistanceCalibration:
    """Calibrate `join`, where a share `prior` of all pairs is similar: enough to be drawn."""
    folds = [baseline.fold for baseline in results.plain]
    shares = [result.random_distances for result in results.final]
    similar = np.concatenate([fold.random_similar for fold in folds])
    if not similar.any():  # The pairs that were drawn for being similar make up for a small prior.
        shares += [result.partner_distances for result in results.final]
        similar = np.arange(sum(map(len, shares))) >= len(similar)
    n_rows = sum(len(fold.queries) for fold in folds)
    distances = _as_distances(shares, embedding)
    return from_random_pairs(distances, similar, prior, embedding.weights, n_rows)


def partner_distances(embedding: Embedding, results: FoldResults) -> np.ndarray:
    """Return the distances of all held-out similar pairs, on the scale of the final code."""
    return _as_distances([result.partner_distances for result in results.final], embedding)


def _as_distances(shares: list[np.ndarray], embedding: Embedding) -> np.ndarray:
    """Join shares of a code's weight as its distances, rounded so that equal ones stay equal."""
    return (np.concatenate(shares) * embedding.weights.sum()).round(9)


def _pooled_ranks(distances: list[np.ndarray], folds: list[Fold]) -> np.ndarray:
    """Rank each pair among its fold's dissimilar ones, since each fold has a model of its own."""
    by_fold = zip(distances, folds, strict=True)
    return np.concatenate([share_below(values, values[~fold.similar]) for values, fold in by_fold])


def _units_of(pairs: np.ndarray, folds: list[Fold]) -> np.ndarray:
    """Return the unit in which each pair was held out, or NaN if neither row is a query."""
    units: dict[int, int] = {}
    for fold in folds:
        units.update(zip(fold.queries, fold.units, strict=True))
    return np.array([units.get(left, units.get(right, np.nan)) for left, right in pairs])


def _prediction_quality(grade: TaskMetrics) -> float | None:
    if grade.variance and SQUARED_ERROR in grade.figures:
        return float(variance_explained(grade.figures[SQUARED_ERROR].value, grade.variance))
    return grade.figures[ACCURACY].value if ACCURACY in grade.figures else None


def _roc_points(distances: np.ndarray, similar: np.ndarray) -> Curve:
    false_rate, true_rate, _ = roc_curve(distances, similar, corners_only=True)
    length = false_rate + true_rate  # Even steps along the curve keep its steep start.
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _CURVE_POINTS)))
    return Curve(x=false_rate[kept].tolist(), y=true_rate[kept].tolist())


def _histogram_edges(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    largest = distances.max() or 1
    distinct_weights = np.unique(weights[weights > 0])
    if len(distinct_weights) != 1:
        return np.linspace(0, largest, _HISTOGRAM_BINS + 1)
    # Equal weights allow only their multiples, and bins that held unequal numbers would spike.
    (weight,) = distinct_weights
    step = np.ceil(largest / _HISTOGRAM_BINS / weight) * weight
    return np.arange(-weight / 2, distances.max() + step, step)


def _histogram(distances: np.ndarray, edges: np.ndarray) -> Curve:
    counts, _ = np.histogram(distances, edges)
    return Curve(x=((edges[1:] + edges[:-1]) / 2).tolist(), y=(counts / len(distances)).tolist())


def _warnings(area: float, grade: TaskMetrics | None, n_bits: int) -> list[str]:
    warnings = []
    # Noise in a target caps the ROC area, however well the target is predicted.
    if area < _NEAR_CHANCE and not (grade and grade.task == "targets"):
        warnings.append(
            f"The code is near chance (ROC area {area:.3f}, where guessing gives 0.5). "
            "Check that the features bear on this idea of similar."
        )
    if grade and grade.lost:
        figure = grade.best[grade.lost]
        warnings.append(
            f"At {n_bits} bits the code is worse than {grade.plain_distance} distance "
            f"({grade.lost.replace('_', ' ')} {figure.value:.3g} against {figure.plain:.3g}). "
            + grade.remedy
        )
    if grade and grade.queries < FEW_QUERIES:
        warnings.append(f"The figures rest on only {grade.queries} queries, so they are rough.")
    return warnings
