"""How near is a match, for a code with no matcher and no fair sample of examples."""

import numpy as np
from scipy.optimize import minimize

from bsse.linkage.records import code_distances
from bsse.linkage.stored_records import POOL_ROWS, StoredRows
from bsse.model.calibration import LogisticCalibration
from bsse.storage.answers import AnsweredPairs
from bsse.storage.versions import Version

_NEAREST = 20
_APART = 3.0  # standard deviations. Two halves of one bell are less far apart.
_STARTS = 0.02, 0.2, 0.5  # shares of the near group
_PULL = np.array([0.05, 0.5])  # of the guess's centre and width, against the answers


def guessed_curve(version: Version) -> LogisticCalibration:
    """A logistic curve, from the gap among the candidates' distances and then from any answers."""
    stored, weights = StoredRows(version), version.embedding.weights
    near = stored.candidates(stored.sample(POOL_ROWS, 0), _NEAREST).distance.astype(float)
    bit = weights.mean() or 1.0
    centre, width = _gap(near, bit) or (bit / 2, bit / 4)
    pairs, verdicts = AnsweredPairs.stored(version).decided
    if len(pairs):
        rows, places = np.unique(pairs, return_inverse=True)
        distances = code_distances(stored.cards(rows, context=False), places, weights)
        centre, width = _answered(distances, verdicts > 0, centre, max(distances.std(), bit) / 4)
    return LogisticCalibration(radius=max(centre, 0), intercept=centre / width, slope=-1 / width)


def _gap(distances: np.ndarray, bit: float) -> tuple[float, float] | None:
    """Where a mixture of two bells changes sides, and how quickly. None if there is only one."""
    from sklearn.mixture import GaussianMixture

    if len(np.unique(distances)) < 2:
        return None
    fits = [
        GaussianMixture(
            2,
            covariance_type="tied",
            reg_covar=bit**2 / 4,
            tol=1e-4,
            max_iter=500,
            weights_init=[share, 1 - share],
            means_init=np.quantile(distances, [share / 4, 0.5 + share / 2])[:, None],
            random_state=0,
        ).fit(distances[:, None])
        for share in _STARTS
    ]
    best = max(fits, key=lambda fit: fit.lower_bound_)
    order, variance = best.means_[:, 0].argsort(), best.covariances_.item()
    (near, far), shares = best.means_[order, 0], best.weights_[order]
    if far - near < _APART * np.sqrt(variance) or near > far / 2:
        return None
    width = variance / (far - near)
    return (near + far) / 2 + width * np.log(shares[0] / shares[1]), width


def _answered(
    distances: np.ndarray, similar: np.ndarray, centre: float, width: float
) -> tuple[float, float]:
    def moved(steps: np.ndarray) -> tuple[float, float]:
        return centre + 4 * width * steps[0], width * np.exp(steps[1])

    def loss(steps: np.ndarray) -> float:
        middle, spread = moved(steps)
        odds = (middle - distances) / spread
        return float((np.logaddexp(0, odds) - similar * odds).sum() + _PULL @ steps**2)

    return moved(minimize(loss, np.zeros(2), bounds=[(None, None), (-5, 5)]).x)
