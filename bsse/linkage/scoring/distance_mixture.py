"""How near a match is, for a code that has no fair sample of examples to calibrate on.

If the distances to rows' nearest neighbours fall into two clear groups, the nearer group is taken
to be the matches. Answers to `suggest` then move the boundary.
"""

import numpy as np
from scipy.optimize import minimize

from bsse.linkage.blocking.nearest_codes import SampledCandidates
from bsse.linkage.records import StoredRecords
from bsse.model.calibration import LogisticCalibration
from bsse.storage.answers import AnsweredPairs
from bsse.storage.versions import Version

_SAMPLED_ROWS = 1000  # Their distances show two groups plainly, if there are two.
_NEAREST = 20  # Enough of each row's neighbours that most are not matches.
_LEAST_SEPARATION = 3.0  # In standard deviations. Two halves of one bell are less far apart.
_STARTING_SHARES = 0.02, 0.2, 0.5  # Matches may be rare or common, and EM finds a local optimum.
_PRIOR_STRENGTH = np.array([0.05, 0.5])  # Answers may move the centre freely, and the width less.


def fit_curve(version: Version) -> LogisticCalibration:
    """A logistic curve, from the gap among the candidates' distances and then from any answers."""
    blocker, weights = SampledCandidates(version), version.aspect.embedding.weights
    keys = blocker.sample(blocker.affordable(_SAMPLED_ROWS), seed=0)
    one_bit = weights.mean() or 1.0
    boundary = _boundary(blocker.of(keys, _NEAREST).distance.astype(float), one_bit)
    centre, width = boundary or (one_bit / 2, one_bit / 4)  # Then only equal codes match.
    pairs, verdicts = AnsweredPairs.stored(version).decided
    if len(pairs):
        keys, places = np.unique(pairs, return_inverse=True)
        distances = StoredRecords(version).take(keys).distances(places, weights)
        width = max(distances.std(), one_bit) / 4
        centre, width = _moved_by_answers(distances, verdicts > 0, centre, width)
    return LogisticCalibration(radius=max(centre, 0), intercept=centre / width, slope=-1 / width)


def _boundary(distances: np.ndarray, one_bit: float) -> tuple[float, float] | None:
    """Where a mixture of two Gaussians changes sides, and how quickly. None if there is but one."""
    from sklearn.mixture import GaussianMixture

    if len(np.unique(distances)) < 2:
        return None
    fits = [
        GaussianMixture(
            2,
            covariance_type="tied",
            reg_covar=one_bit**2 / 4,
            tol=1e-4,
            max_iter=500,
            weights_init=[share, 1 - share],
            means_init=np.quantile(distances, [share / 4, 0.5 + share / 2])[:, None],
            random_state=0,
        ).fit(distances[:, None])
        for share in _STARTING_SHARES
    ]
    best = max(fits, key=lambda fit: fit.lower_bound_)
    order, variance = best.means_[:, 0].argsort(), best.covariances_.item()
    (near, far), shares = best.means_[order, 0], best.weights_[order]
    if far - near < _LEAST_SEPARATION * np.sqrt(variance) or near > far / 2:
        return None
    width = variance / (far - near)
    return (near + far) / 2 + width * np.log(shares[0] / shares[1]), width


def _moved_by_answers(
    distances: np.ndarray, similar: np.ndarray, centre: float, width: float
) -> tuple[float, float]:
    """A logistic regression on the answers, with the guessed centre and width as its prior."""

    def moved(steps: np.ndarray) -> tuple[float, float]:
        return centre + 4 * width * steps[0], width * np.exp(steps[1])

    def loss(steps: np.ndarray) -> float:
        middle, spread = moved(steps)
        odds = (middle - distances) / spread
        return float((np.logaddexp(0, odds) - similar * odds).sum() + _PRIOR_STRENGTH @ steps**2)

    return moved(minimize(loss, np.zeros(2), bounds=[(None, None), (-5, 5)]).x)
