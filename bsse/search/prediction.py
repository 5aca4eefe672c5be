"""A query's label or target, read from its nearest rows.

Both functions take the distances to each query's `neighbourhood.k` nearest labelled rows (or to
all of them, if there are fewer) as (queries, k), ascending.
"""

import numpy as np

from bsse.kernels.votes import heaviest_labels
from bsse.model.records import Neighbourhood

WITNESSES = 16
"""The nearest rows that show how sure a prediction is."""


def neighbour_weights(distances: np.ndarray, decay: float) -> np.ndarray:
    """(queries, k) weights that sum to 1, and fall by exp(-decay) from nearest to farthest."""
    gaps = (distances - distances[:, :1]).astype(np.float64)
    reach = gaps[:, -1:]
    weights = np.exp(-decay * gaps / np.where(reach > 0, reach, 1.0))
    return weights / weights.sum(axis=1, keepdims=True)


def vote(distances: np.ndarray, labels: np.ndarray, neighbourhood: Neighbourhood) -> np.ndarray:
    """The labels that win a weighted vote.

    `labels` is (queries, k, most labels of a row): integers from 0, padded with -1. The result is
    (queries, most labels of a row), padded alike: the label with the most weight, then any other
    that more than half of the weight holds. A tie goes to the smaller label.
    """
    n_queries, _, most = labels.shape
    weights = neighbour_weights(distances, neighbourhood.decay)
    if most == 1:
        return heaviest_labels(labels[:, :, 0].astype(np.int64), weights)[:, None]
    query, neighbour, _ = held = np.nonzero(labels >= 0)
    n_labels = int(labels.max(initial=0)) + 1
    ballots, ballot = np.unique(query * n_labels + labels[held], return_inverse=True)
    shares = np.bincount(ballot, weights[query, neighbour])
    order = np.lexsort((-shares, ballots // n_labels))
    query, label = np.divmod(ballots[order], n_labels)
    rank = np.arange(len(query)) - np.searchsorted(query, query)
    wins = (rank == 0) | ((shares[order] > 0.5) & (rank < most))
    winners = np.full((n_queries, most), -1, labels.dtype)
    winners[query[wins], rank[wins]] = label[wins]
    return winners


def regress(
    distances: np.ndarray,
    targets: np.ndarray,
    neighbourhood: Neighbourhood,
    offsets: np.ndarray | None = None,
) -> np.ndarray:
    """Locally weighted regression: (queries, k, targets) to float64 (queries, targets).

    `offsets` is (queries, k, width): each neighbour's scaled features less its query's. It is
    needed only if `neighbourhood.needs_features`; otherwise the result is a weighted mean.
    """
    weights = neighbour_weights(distances, neighbourhood.decay)[:, None, :]
    means = weights @ targets
    if neighbourhood.ridge is None:
        return means[:, 0]
    if offsets is None:
        raise TypeError("this neighbourhood regresses on the neighbours' features")
    centre = weights @ offsets
    roots = np.sqrt(weights).mT
    design, residuals = roots * (offsets - centre), roots * (targets - means)
    k, width = design.shape[1:]
    # The penalty counts in rows, so that it fades as the neighbourhood grows.
    penalty = neighbourhood.ridge * (weights @ weights.mT) * np.eye(min(k, width))
    if width <= k:
        influence = design @ np.linalg.solve(design.mT @ design + penalty, centre.mT)
    else:
        influence = np.linalg.solve(design @ design.mT + penalty, design @ centre.mT)
    predictions = (means - influence.mT @ residuals)[:, 0]
    # A plane through a few rows can shoot far off; the neighbours' range bounds the damage.
    return np.clip(predictions, targets.min(axis=1), targets.max(axis=1))


def vote_signs(distances: np.ndarray, agrees: np.ndarray) -> np.ndarray:
    """(queries, signs) of whether a vote is right, from which of the nearest rows agree with it.

    None depends on the distances' scale, so that they compare between models.
    """
    relative = distances / np.maximum(distances[:, -1:], 1e-9)
    share = (neighbour_weights(distances, 2.0) * agrees).sum(axis=1)
    ally, rival = (np.where(side, relative, 1).min(axis=1) for side in (agrees, ~agrees))
    odds = np.log((share + 0.02) / (1.02 - share)) / 4
    return np.column_stack([share, odds, agrees[:, 0], rival - ally, relative[:, 0]])


def local_spread(distances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(queries, targets): how much the nearest rows' targets vary."""
    weights = neighbour_weights(distances, 2.0)[:, None, :]
    return np.sqrt(weights @ (targets - weights @ targets) ** 2)[:, 0]
