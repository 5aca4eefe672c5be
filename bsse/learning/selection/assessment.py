"""The code as a judge of held-out pairs: its ROC curve, its radius and its probability."""

import numpy as np

from bsse.evaluation.distance_calibration import from_random_pairs
from bsse.evaluation.intervals import margin, share_interval
from bsse.learning.examples.records import ExampleSummary, Fold
from bsse.learning.pair_calibration import calibrate
from bsse.learning.selection.evidence import prefix_lengths
from bsse.learning.selection.fold_scorer import ACCURACY, ERROR
from bsse.learning.selection.grading import Results
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.embedding import Embedding
from bsse.model.records import Curve, PairMetrics, TaskMetrics
from bsse.model.spaces import L1, STANDARDISED_L1

_CURVE_POINTS = 101
_DISTANCE_BINS = 40
_NEAR_CHANCE = 0.6
_FEW_QUERIES = 30


def roc_area(distances: np.ndarray, similar: np.ndarray) -> float:
    """The chance that a similar pair is nearer than a dissimilar one; a tie counts half."""
    from scipy.stats import rankdata

    n_similar, n_dissimilar = int(similar.sum()), int((~similar).sum())
    wins = rankdata(distances)[~similar].sum() - n_dissimilar * (n_dissimilar + 1) / 2
    return float(wins / (n_similar * n_dissimilar))


def assess(
    embedding: Embedding,
    outline: ExampleSummary,
    results: Results,
    grade: TaskMetrics | None,
    importance: np.ndarray,
) -> PairMetrics:
    baselines = [results.plain[fold] for fold in results.graded]
    flags = [evidence.fold.similar for evidence in baselines]
    similar = np.concatenate(flags)

    def pooled(distances: list[np.ndarray]) -> np.ndarray:
        """Each fold has its own model, so its distances are first turned into ranks."""
        return np.concatenate(
            [_share_under(d, d[~s]) for d, s in zip(distances, flags, strict=True)]
        )

    lengths, prefixes = np.unique(prefix_lengths(embedding.n_bits)[::-1], return_index=True)
    by_length = [
        pooled([results.independent[fold].prefix_distances[-1 - at] for fold in results.graded])
        for at in prefixes
    ]
    areas = [roc_area(ranks, similar) for ranks in by_length]
    l1, standardised = (
        pooled([evidence.pair_distances[name] for evidence in baselines])
        for name in (L1, STANDARDISED_L1)
    )
    l1_area, standardised_area = roc_area(l1, similar), roc_area(standardised, similar)
    shares = np.concatenate([results.final[fold].prefix_distances[-1] for fold in results.graded])
    distances = _in_bits(shares, embedding)
    bins = _distance_bins(distances, embedding.weights)
    folds = [evidence.fold for evidence in baselines]
    return PairMetrics(
        calibration=calibrate(distances, similar),
        held_out=outline.held_out,
        similar_pairs=int(similar.sum()),
        dissimilar_pairs=int((~similar).sum()),
        roc_area=areas[-1],
        roc_area_interval=_roc_interval(by_length[-1], similar, folds) if grade else None,
        l1_roc_area=l1_area,
        standardised_l1_roc_area=standardised_area,
        roc=_roc(by_length[-1], similar),
        l1_roc=_roc(l1 if l1_area >= standardised_area else standardised, similar),
        similar_distances=_shares(distances[similar], bins),
        dissimilar_distances=_shares(distances[~similar], bins),
        roc_area_by_bits=Curve(x=lengths.tolist(), y=areas),
        prediction=_prediction(grade),
        feature_importance=importance.tolist(),
        warnings=_warnings(areas[-1], grade, embedding.n_bits),
    )


def common_chances(
    embedding: Embedding, outline: ExampleSummary, results: Results
) -> DistanceCalibration | None:
    """None where similar pairs are too rare to be drawn at random."""
    if outline.prior is None:
        return None
    folds = [evidence.fold for evidence in results.plain]
    # The pairs that were drawn for being similar make up for a small prior.
    shares = [evidence.random_distances for evidence in results.final]
    flags = [fold.random_similar for fold in folds]
    if not any(map(np.any, flags)):
        shares += [evidence.partner_distances for evidence in results.final]
        flags += [np.ones(len(evidence.partner_distances), bool) for evidence in results.final]
    distances = _in_bits(np.concatenate(shares), embedding)
    n_rows = sum(len(fold.queries) for fold in folds)
    return from_random_pairs(
        distances, np.concatenate(flags), outline.prior, embedding.weights, n_rows
    )


def partner_distances(embedding: Embedding, results: Results) -> np.ndarray:
    return _in_bits(np.concatenate([e.partner_distances for e in results.final]), embedding)


def _in_bits(shares: np.ndarray, embedding: Embedding) -> np.ndarray:
    """Shares of a code's weight as its distances, rounded so that equal ones stay equal."""
    return (shares * embedding.weights.sum()).round(9)


def _share_under(distances: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (others.searchsorted(distances) + others.searchsorted(distances, "right")) / (
        2 * len(others)
    )


def _roc_interval(ranks: np.ndarray, similar: np.ndarray, folds: list[Fold]) -> tuple[float, float]:
    """From each row's influence on the area: pairs that share a row rise and fall together."""
    pairs = np.vstack([fold.pairs for fold in folds])
    wins = 1 - _share_under(ranks[similar], ranks[~similar])
    losses = _share_under(ranks[~similar], ranks[similar])
    area = wins.mean()
    pulls = np.concatenate([(wins - area) / len(wins), (losses - area) / len(losses)])
    rows = np.unique(np.vstack([pairs[similar], pairs[~similar]]), return_inverse=True)[1].ravel()
    influence = np.bincount(rows, pulls.repeat(2))
    # Every pair is counted under both its rows, so its own square is there once too often.
    variance = max(influence @ influence - pulls @ pulls, pulls @ pulls)
    scale = len(influence) * np.sqrt(variance / (influence @ influence or 1))
    low, high = share_interval(area + scale * influence, None)
    # So do the pairs of one group, and a few groups may differ by far more.
    unit_of = {row: unit for f in folds for row, unit in zip(f.queries, f.units, strict=True)}
    units = np.array([unit_of.get(a, unit_of.get(b, np.nan)) for a, b in pairs[similar]])
    known = ~np.isnan(units)
    reach = margin(wins[known], units[known]) if known.sum() >= _FEW_QUERIES else 0.0
    return max(min(low, area - reach), 0), min(max(high, area + reach), 1)


def _prediction(grade: TaskMetrics | None) -> float | None:
    if grade and grade.variance and ERROR in grade.figures:
        return 1 - grade.figures[ERROR].value / grade.variance
    return grade.figures[ACCURACY].value if grade and ACCURACY in grade.figures else None


def _roc(distances: np.ndarray, similar: np.ndarray) -> Curve:
    from sklearn.metrics import roc_curve

    false_rate, true_rate, _ = roc_curve(similar, -distances)
    along = false_rate + true_rate  # Even steps along the curve keep its steep start.
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _CURVE_POINTS)))
    return Curve(x=false_rate[kept].tolist(), y=true_rate[kept].tolist())


def _distance_bins(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    step, sizes = (distances.max() or 1) / _DISTANCE_BINS, np.unique(weights[weights > 0])
    if len(sizes) != 1:
        return np.linspace(0, distances.max() or 1, _DISTANCE_BINS + 1)
    # Equal weights allow only their multiples, and bins that held unequal numbers would spike.
    step = np.ceil(step / sizes[0]) * sizes[0]
    return np.arange(-sizes[0] / 2, distances.max() + step, step)


def _shares(distances: np.ndarray, bins: np.ndarray) -> Curve:
    counts, _ = np.histogram(distances, bins)
    return Curve(x=((bins[1:] + bins[:-1]) / 2).tolist(), y=(counts / len(distances)).tolist())


def _warnings(area: float, grade: TaskMetrics | None, n_bits: int) -> list[str]:
    warnings = []
    # Noise in a target caps the ROC area, however well the target is predicted.
    if area < _NEAR_CHANCE and not (grade and grade.task == "targets"):
        warnings.append(
            f"The code is near chance (ROC area {area:.3f}, where guessing gives 0.5). "
            "Check that the features bear on this idea of similar."
        )
    if grade and grade.lost:
        figure = grade.figures[grade.lost]
        warnings.append(
            f"At {n_bits} bits the code is worse than {grade.plain_distance} distance "
            f"({grade.lost.replace('_', ' ')} {figure.value:.3g} against {figure.plain:.3g}). "
            + grade.remedy
        )
    if grade and grade.queries < _FEW_QUERIES:
        warnings.append(f"The figures rest on only {grade.queries} queries, so they are rough.")
    return warnings
