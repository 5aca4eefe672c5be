"""Nearest-neighbour classification and regression, and measures of how sure they are.

Every function takes the distances to each query's nearest labelled rows as (queries, k), ascending.
"""

import numpy as np

from bsse.kernels.neighbours import heaviest_labels
from bsse.model.metadata import Neighbourhood

CONFIDENCE_NEIGHBOURS = 16
"""The neighbours from which a prediction's confidence is estimated."""

# Stored confidence models were fitted with these and with WITNESSES, so none may change.
_CONFIDENCE_DECAY = 2.0  # The farthest of those neighbours weighs e^-2 of the nearest.
_SHARE_SMOOTHING = 0.02  # Keeps the log odds of a unanimous vote finite.
_LOG_ODDS_SCALE = 4  # Brings those log odds to between -1 and 1, like the other features.


def neighbour_weights(distances: np.ndarray, decay: float) -> np.ndarray:
    """Weigh each query's neighbours, to a sum of 1. The farthest has exp(-decay) of the first."""
    gaps = (distances - distances[:, :1]).astype(np.float64)
    reach = gaps[:, -1:]
    weights = np.exp(-decay * gaps / np.where(reach > 0, reach, 1.0))
    return weights / weights.sum(axis=1, keepdims=True)


def vote(distances: np.ndarray, labels: np.ndarray, neighbourhood: Neighbourhood) -> np.ndarray:
    """Choose each query's labels by a weighted vote of its neighbours.

    `labels` is (queries, k, most labels of a row): integers from 0, padded with -1. The result is
    (queries, most labels of a row), padded alike: the label with the most weight, then any other
    that more than half of the weight holds. A tie goes to the smaller label.
    """
    n_queries, _, max_labels = labels.shape
    weights = neighbour_weights(distances, neighbourhood.decay)
    if max_labels == 1:
        return heaviest_labels(labels[:, :, 0].astype(np.int64), weights)[:, None]
    query, neighbour, _ = has_label = np.nonzero(labels >= 0)
    n_labels = int(labels.max(initial=0)) + 1
    # A ballot is one label for one query.
    ballots, ballot = np.unique(query * n_labels + labels[has_label], return_inverse=True)
    shares = np.bincount(ballot, weights[query, neighbour])
    order = np.lexsort((-shares, ballots // n_labels))
    query, label = np.divmod(ballots[order], n_labels)
    rank = np.arange(len(query)) - np.searchsorted(query, query)
    wins = (rank == 0) | ((shares[order] > 0.5) & (rank < max_labels))
    winners = np.full((n_queries, max_labels), -1, labels.dtype)
    winners[query[wins], rank[wins]] = label[wins]
    return winners


def regress(
    distances: np.ndarray,
    targets: np.ndarray,
    neighbourhood: Neighbourhood,
    offsets: np.ndarray | None = None,
) -> np.ndarray:
    """Locally weighted regression: from (queries, k, targets), predict (queries, targets).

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
    design = roots * (offsets - centre)
    residuals = roots * (targets - means)
    k, width = design.shape[1:]
    # The penalty counts in rows, so that it fades as the neighbourhood grows.
    penalty = neighbourhood.ridge * (weights @ weights.mT) * np.eye(min(k, width))
    if width <= k:  # The primal and the dual form agree, so solve the smaller system.
        influence = design @ np.linalg.solve(design.mT @ design + penalty, centre.mT)
    else:
        influence = np.linalg.solve(design @ design.mT + penalty, design @ centre.mT)
    predictions = (means - influence.mT @ residuals)[:, 0]
    # A plane through a few rows can shoot far off; the neighbours' range bounds the damage.
    return np.clip(predictions, targets.min(axis=1), targets.max(axis=1))


def confidence_features(distances: np.ndarray, agrees: np.ndarray) -> np.ndarray:
    """The five features from which a logistic model predicts whether a vote is right.

    `agrees` (queries, k) says which neighbours have the winning label. No feature depends on the
    distances' scale, so they mean the same under different codes.
    """
    relative = distances / np.maximum(distances[:, -1:], 1e-9)
    share = (neighbour_weights(distances, _CONFIDENCE_DECAY) * agrees).sum(axis=1)
    log_odds = np.log((share + _SHARE_SMOOTHING) / (1 + _SHARE_SMOOTHING - share)) / _LOG_ODDS_SCALE
    nearest_for = np.where(agrees, relative, 1).min(axis=1)
    nearest_against = np.where(agrees, 1, relative).min(axis=1)
    margin = nearest_against - nearest_for
    return np.column_stack([share, log_odds, agrees[:, 0], margin, relative[:, 0]])


def local_spread(distances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The weighted standard deviation of the neighbours' targets, as (queries, targets)."""
    weights = neighbour_weights(distances, _CONFIDENCE_DECAY)[:, None, :]
    return np.sqrt(weights @ (targets - weights @ targets) ** 2)[:, 0]
