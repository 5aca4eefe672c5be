"""The code against plain distance on held-out pairs, and its radius and probability."""

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from bsse.kernels.hamming import as_words, paired_distances
from bsse.learning.examples.records import Examples
from bsse.learning.selection.importance import feature_importance
from bsse.model.calibration import Calibration
from bsse.model.embedding import Embedding
from bsse.model.records import Assessment, Curve

_CURVE_POINTS = 101
_DISTANCE_BINS = 40
_NEAR_CHANCE = 0.6
_NEAR_PERFECT = 0.999
_FEW_PAIRS = 30
_BATCH_VALUES = 2**18


def roc_area(distances: np.ndarray, similar: np.ndarray) -> float:
    """The chance that a similar pair is nearer than a dissimilar one; a tie counts half."""
    n_similar, n_dissimilar = int(similar.sum()), int((~similar).sum())
    wins = rankdata(distances)[~similar].sum() - n_dissimilar * (n_dissimilar + 1) / 2
    return float(wins / (n_similar * n_dissimilar))


def pair_distances(embedding: Embedding, features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(pairs,) weighted Hamming distances between rows of `features`."""
    return _code_distances(embedding.encode(features), pairs, embedding.weights)


def _code_distances(codes: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    words = as_words(codes)
    padded = np.pad(weights, (0, 64 * words.shape[1] - len(weights)))
    return paired_distances(words[pairs[:, 0]], words[pairs[:, 1]], padded)


def l1_distances(
    features: np.ndarray, pairs: np.ndarray, scale: np.ndarray | float = 1.0
) -> np.ndarray:
    """(pairs,) L1 distances between rows of `features`, each column times its `scale`."""
    batches = np.array_split(pairs, 1 + len(pairs) * features.shape[1] // _BATCH_VALUES)
    gaps = (features[batch[:, 0]].astype(np.float64) - features[batch[:, 1]] for batch in batches)
    return np.concatenate([(np.abs(gap) * scale).sum(axis=1) for gap in gaps])


def assess(embedding: Embedding, examples: Examples) -> Assessment:
    validation = examples.validation()
    pairs, similar = validation.selection.pairs, validation.selection.similar
    codes = embedding.encode(validation.features)
    lengths = np.unique(np.geomspace(1, embedding.n_bits, 16).round().astype(int))
    areas = []
    for length in lengths:
        distances = _code_distances(codes, pairs, embedding.weights[:length])
        areas.append(roc_area(distances, similar))

    features = embedding.scaler.impute(validation.features)
    spread = features.std(axis=0, dtype=np.float64)
    l1 = l1_distances(features, pairs)
    standardised = l1_distances(features, pairs, 1 / np.where(spread > 0, spread, np.inf))
    l1_area, standardised_area = roc_area(l1, similar), roc_area(standardised, similar)
    bins = _distance_bins(distances, embedding.weights)
    return Assessment(
        calibration=calibrate(distances, similar),
        held_out=examples.outline.held_out,
        similar_pairs=int(similar.sum()),
        dissimilar_pairs=int((~similar).sum()),
        roc_area=areas[-1],
        l1_roc_area=l1_area,
        standardised_l1_roc_area=standardised_area,
        roc=_roc(distances, similar),
        l1_roc=_roc(l1 if l1_area >= standardised_area else standardised, similar),
        similar_distances=_shares(distances[similar], bins),
        dissimilar_distances=_shares(distances[~similar], bins),
        roc_area_by_bits=Curve(x=lengths.tolist(), y=areas),
        feature_importance=feature_importance(embedding, validation.features).tolist(),
        warnings=_warnings(areas[-1], l1_area, standardised_area, int(similar.sum())),
    )


def calibrate(distances: np.ndarray, similar: np.ndarray) -> Calibration:
    """The radius with the widest gap between true and false positives, and a logistic curve."""
    false_rate, true_rate, negated = roc_curve(similar, -distances, drop_intermediate=False)
    best = int(np.argmax((true_rate - false_rate)[1:])) + 1
    # Midway to the next distance, so that rounding cannot move a held-out pair across it.
    radius = abs(float(negated[best : best + 2].mean()))
    spread = distances.std()
    if spread == 0 or distances[similar].mean() >= distances[~similar].mean():
        return Calibration(radius=radius, intercept=0, slope=0)
    curve = LogisticRegression(C=10, class_weight="balanced", solver="newton-cholesky")
    curve.fit((distances[:, None] - radius) / spread, similar)
    slope = min(float(curve.coef_[0, 0] / spread), 0)
    return Calibration(radius=radius, intercept=curve.intercept_[0] - slope * radius, slope=slope)


def _roc(distances: np.ndarray, similar: np.ndarray) -> Curve:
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


def _warnings(area: float, l1_area: float, standardised_area: float, n_similar: int) -> list[str]:
    warnings = []
    plain, name = max((l1_area, "plain"), (standardised_area, "standardised"), key=lambda x: x[0])
    if area < _NEAR_CHANCE:
        warnings.append(
            f"The code is near chance (ROC area {area:.3f}, where guessing gives 0.5). "
            "Check that the features bear on this idea of similar."
        )
    elif area <= plain and area < _NEAR_PERFECT:
        warnings.append(
            f"The code is no better than {name} L1 distance (ROC area {area:.3f} against "
            f"{plain:.3f}). More examples or more bits may help."
        )
    if n_similar < _FEW_PAIRS:
        warnings.append(f"The figures rest on only {n_similar} similar pairs, so they are rough.")
    return warnings
