"""The radius and the probability with which a code judges pairs."""

import numpy as np

from bsse.kernels.hamming import as_words, paired_distances
from bsse.model.calibration import LogisticCalibration


def code_distances(codes: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(pairs,) weighted Hamming distances, by as many of the first bits as there are weights."""
    words = as_words(codes)
    padded = np.pad(weights, (0, 64 * words.shape[1] - len(weights)))
    return paired_distances(words[pairs[:, 0]], words[pairs[:, 1]], padded)


def calibrate(distances: np.ndarray, similar: np.ndarray) -> LogisticCalibration:
    """The radius with the widest gap between true and false positives, and a logistic curve."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_curve

    false_rate, true_rate, negated = roc_curve(similar, -distances, drop_intermediate=False)
    best = int(np.argmax((true_rate - false_rate)[1:])) + 1
    # Midway to the next distance, so that rounding cannot move a held-out pair across it.
    radius = abs(float(negated[best : best + 2].mean()))
    spread = distances.std()
    if spread == 0 or distances[similar].mean() >= distances[~similar].mean():
        return LogisticCalibration(radius=radius, intercept=0, slope=0)
    curve = LogisticRegression(C=10, class_weight="balanced", solver="newton-cholesky")
    curve.fit((distances[:, None] - radius) / spread, similar)
    slope = min(float(curve.coef_[0, 0] / spread), 0)
    return LogisticCalibration(
        radius=radius, intercept=curve.intercept_[0] - slope * radius, slope=slope
    )
