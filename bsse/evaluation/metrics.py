"""The definition of each metric, as a function of plain arrays.

Metrics of search and prediction give one value for each query. Their mean is the figure that a
user sees, and their spread gives its interval. `hits` is a bool array of shape (queries, ranks)
that says whether each query's first, second, ... nearest row is relevant to it.
"""

from typing import NamedTuple, Self

import numpy as np

K = 10  # The depth of a search that figures describe. Stored names such as `recall_at_10` fix it.

ACCURACY = "accuracy"
SQUARED_ERROR = "mean_squared_error"

_TINY_WEIGHT = 1e-12  # Keeps a ratio defined when no pair is predicted, or none is a match.


def higher_is_better(name: str, values: np.ndarray) -> np.ndarray:
    """Negate the values of an error, and leave those of any other metric as they are."""
    return -values if name == SQUARED_ERROR else values


# Search


def precision_at(k: int, hits: np.ndarray, per_query: bool = True) -> np.ndarray:
    """Return the share of the `k` nearest rows that are relevant, for each query or over all."""
    return hits[:, :k].mean(axis=1 if per_query else None)


def recall_at(k: int, hits: np.ndarray, n_relevant: np.ndarray | int) -> np.ndarray:
    """Return the share of each query's relevant rows among its `k` nearest, or 0 if it has none."""
    return hits[:, :k].sum(axis=1) / np.maximum(n_relevant, 1)


def average_precision(hits: np.ndarray) -> np.ndarray:
    """Return each query's mean precision at the ranks of its hits. `hits` must rank every row."""
    queries, ranks = np.nonzero(hits)
    n_relevant = np.bincount(queries, minlength=len(hits))
    hits_so_far = np.arange(1, len(queries) + 1) - (n_relevant.cumsum() - n_relevant)[queries]
    return np.bincount(queries, hits_so_far / (ranks + 1), len(hits)) / np.maximum(n_relevant, 1)


class PartnerRanks(NamedTuple):
    """Where each query's one relevant row, its partner, ranks among the searched rows.

    Codes give many equal distances. Ties count as they would on average in a random order.
    """

    nearer: np.ndarray  # the number of rows that are strictly nearer than the partner
    tied: np.ndarray  # the number at the partner's distance, the partner included
    n_rows: int

    @classmethod
    def of(cls, distances: np.ndarray, partners: np.ndarray) -> Self:
        """Rank the partners, which are column numbers of the (queries, rows) `distances`."""
        to_partner = distances[np.arange(len(distances)), partners][:, None]
        nearer = np.count_nonzero(distances < to_partner, axis=1)
        tied = np.count_nonzero(distances == to_partner, axis=1)
        return cls(nearer, tied, distances.shape[1])

    def expected_recall_at(self, k: int) -> np.ndarray:
        """Return the chance that each partner is among the `k` nearest rows."""
        return np.clip((k - self.nearer) / self.tied, 0, 1)

    def log_rank_score(self) -> np.ndarray:
        """Return 1 - log(rank) / log(rows), which is 1 for the first row and 0 for the last.

        It tells rank 1 from 2 as well as rank 100 from 200, so it does not saturate.
        """
        return 1 - np.log(self.nearer + (self.tied + 1) / 2) / np.log(max(self.n_rows, 2))


# Prediction


def mean_squared_error(errors: np.ndarray, units: np.ndarray | float = 1.0) -> np.ndarray:
    """Average the squared `errors` over their last axis, after multiplying them by `units`."""
    return (errors**2 * np.square(units)).mean(axis=-1)


def variance_explained(
    squared_error: np.ndarray | float, variance: np.ndarray | float
) -> np.ndarray:
    """Return R², which is 1 for no error and 0 for the error of always predicting the mean."""
    return 1 - np.divide(squared_error, variance)


# Pairs, judged by their distance


def roc_area(distances: np.ndarray, similar: np.ndarray) -> float:
    """Return the chance that a similar pair is nearer than a dissimilar one. A tie counts half."""
    wins = _count_below(distances[~similar], distances[similar]).sum()
    return float(wins / (similar.sum() * (~similar).sum()))


def roc_curve(
    distances: np.ndarray, similar: np.ndarray, corners_only: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the false and the true positive rate within each radius, and those radii.

    The radii ascend, from minus infinity through every distance.
    """
    from sklearn import metrics  # Imported late, as it is slow to load.

    false_rate, true_rate, scores = metrics.roc_curve(
        similar, -distances, drop_intermediate=corners_only
    )
    return false_rate, true_rate, -scores


def share_below(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the share of `reference` that is below each value. A tie counts half."""
    return _count_below(values, reference) / len(reference)


def _count_below(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    ascending = np.sort(reference)
    return (ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / 2


# Pairs, judged as matches or not


class MatchMetrics(NamedTuple):
    f1: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


def match_counts(predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each pair's weight as a true positive, as a predicted match and as a true match.

    The shape is (pairs, 3). Sum it over any set of pairs, and pass the sum to `match_metrics`.
    `truth` may be a probability, and is above 1 for a match that also stands for unlisted ones.
    """
    return np.column_stack([predicted * truth, predicted, truth]) * weights[:, None]


def match_metrics(counts: np.ndarray) -> MatchMetrics:
    """Compute F1, precision and recall from sums of `match_counts`, of shape (..., 3)."""
    correct, predicted, true = np.moveaxis(counts, -1, 0)
    correct = np.minimum(correct, predicted)  # An estimate of unlisted matches may overshoot.
    return MatchMetrics(
        f1=2 * correct / (predicted + true + _TINY_WEIGHT),
        precision=(correct + _TINY_WEIGHT) / (predicted + _TINY_WEIGHT),
        recall=correct / (true + _TINY_WEIGHT),
    )
