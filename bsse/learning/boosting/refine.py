"""Refining a finished code over all partitions: first its thresholds, then its weights.

Both lower one loss: that of a logistic curve from distance to similar, with the two kinds of
pair weighted equally. As in boosting, workers return fixed-point sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bsse.evaluation.calibration import calibrate_pairs
from bsse.evaluation.distances import code_distances
from bsse.execution.runner import Runner
from bsse.kernels.pair_loss import add_byte_slopes, sum_byte_weights
from bsse.kernels.thresholds import add_cuts, bin_values
from bsse.learning.boosting.histograms import FIXED_UNIT, fixed_point
from bsse.learning.boosting.weights import partition_weights
from bsse.learning.examples.types import Partition, TrainingExamples
from bsse.learning.sessions import open_session
from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights

# The moves that a threshold may make, in shares of the rows. They are small, since all bits move
# at once and each is judged as if the others stayed.
_MOVES = np.linspace(-0.08, 0.08, 9)
_NO_MOVE = len(_MOVES) // 2
_MOVE_DEVIATIONS = 1.5  # Tuned. A higher bar lets fewer lucky moves through, and fewer real ones.
_QUANTILE_ROWS = 2048  # These place a step of 2% of the rows with about 40 rows in it.
_PROJECTED_PIECES = 8  # A partition is projected in pieces, to bound the float64 values.

_MOST_TRIPS = 12  # Each evaluation of the loss is a trip to the workers.
_WEIGHT_PENALTY = 0.1  # of the first loss, for changing each weight by its own size. Tuned.
_LOG_CHANGE_BOUNDS = (-4, 2)  # A weight may nearly vanish, but not come to outweigh all others.
_RADIUS_CHANGE_BOUNDS = (-10, 10)  # in log odds, past which every probability is about 0 or 1

_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")


@dataclass(frozen=True)
class _WeightedPairs:
    ends: np.ndarray  # (pairs, 2) uint32
    signs: np.ndarray  # +1 if similar, else -1
    weights: np.ndarray

    def loss(self, log_odds: np.ndarray) -> np.ndarray:
        return self.weights * np.logaddexp(0, -self.signs * log_odds)


@dataclass(frozen=True)
class _Start:
    """What the first partition says: the log odds of similar are `slope * (radius - distance)`."""

    slope: float
    radius: float
    edges: np.ndarray  # (bits, moves) each bit's threshold after each move


def refine(embedding: Embedding, examples: TrainingExamples, runner: Runner) -> Embedding:
    """Return the same projections with the thresholds and weights that suit the training pairs."""
    start = runner.call(partial(_find_start, examples, embedding))
    if start is None:
        return embedding
    moved = replace(embedding, thresholds=_fit_thresholds(embedding, examples, start, runner))
    return replace(moved, weights=round_weights(_fit_weights(moved, examples, start, runner)))


def _read(examples: TrainingExamples, number: int) -> tuple[Partition, _WeightedPairs]:
    partition = examples.partition(number)
    rng = np.random.default_rng([3, number])
    sides = partition_weights(partition.selection, examples.summary, True, rng)
    signs = np.repeat([1.0, -1.0], [len(pairs) for pairs in sides.pairs])
    weights = np.concatenate(sides.of_pairs) / 2
    return partition, _WeightedPairs(np.vstack(sides.pairs), signs, weights)


def _find_start(examples: TrainingExamples, embedding: Embedding) -> _Start | None:
    """Return None if the code's distance says nothing of the first partition's pairs."""
    partition, pairs = _read(examples, 0)
    if len(np.unique(pairs.signs)) < 2:
        return None
    codes = embedding.encode(partition.features)
    curve = calibrate_pairs(code_distances(codes, pairs.ends, embedding.weights), pairs.signs > 0)
    if curve.slope == 0:
        return None
    scaled = embedding.scaler.transform(partition.features[:_QUANTILE_ROWS])
    ascending = np.sort(embedding.projection.project(scaled).T, axis=1)
    thresholds = embedding.thresholds[:, None]
    ranks = (ascending <= thresholds).sum(axis=1, keepdims=True) + _MOVES * len(scaled)
    ranks = np.clip(ranks, 1, len(scaled) - 1).astype(int)
    below = np.take_along_axis(ascending, ranks - 1, axis=1)
    above = np.take_along_axis(ascending, ranks, axis=1)
    edges = (below + above) / 2
    edges = np.where(_MOVES < 0, np.minimum(edges, thresholds), np.maximum(edges, thresholds))
    edges[:, _NO_MOVE] = embedding.thresholds
    return _Start(-curve.slope, -curve.intercept / curve.slope, edges)


def _fit_thresholds(
    embedding: Embedding, examples: TrainingExamples, start: _Start, runner: Runner
) -> np.ndarray:
    parts = range(examples.summary.n_partitions)
    replies = runner.spread(partial(_cut_costs, examples, embedding, start), parts)
    histograms, squares = (np.sum(sums, axis=0) for sums in zip(*replies, strict=True))
    # A move must gain more than chance would, given the share of pairs that it changes.
    noise = np.sqrt(np.outer(squares / FIXED_UNIT, 2 * np.abs(_MOVES)))
    costs = histograms.cumsum(axis=1)[:, :-1] / FIXED_UNIT + _MOVE_DEVIATIONS * noise
    return start.edges[np.arange(len(costs)), costs.argmin(axis=1)]


def _cut_costs(
    examples: TrainingExamples, embedding: Embedding, start: _Start, parts: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Run the histogram scan, where a pair weighs what cutting it costs with the other bits fixed.

    Return each bit's histogram, and its sum of squared costs.
    """
    squares = np.zeros(embedding.n_bits, np.int64)
    costs = np.zeros((embedding.n_bits, len(_MOVES) + 1), np.int64)
    one_bit = start.slope * embedding.weights.mean()
    for number in parts:
        partition, pairs = _read(examples, number)
        pieces = np.array_split(embedding.scaler.transform(partition.features), _PROJECTED_PIECES)
        values = (embedding.projection.project(piece).T.copy() for piece in pieces)
        bins = np.hstack([bin_values(piece, start.edges) for piece in values])
        bits = (bins <= _NO_MOVE).view(np.uint8)
        codes = np.packbits(bits.T.copy(), axis=1, bitorder="little")
        distances = code_distances(codes, pairs.ends, embedding.weights)
        log_odds = start.slope * (start.radius - distances)
        loss = pairs.loss(log_odds)
        if_together = fixed_point(pairs.loss(log_odds - one_bit) - loss)
        if_cut = fixed_point(loss - pairs.loss(log_odds + one_bit))
        left, right = pairs.ends.T.astype(np.intp, order="C")
        for bit, row_bits in enumerate(bits):
            is_cut = row_bits.take(left) ^ row_bits.take(right)
            cost = if_together + is_cut * (if_cut - if_together)  # faster than `np.where`
            add_cuts(costs[bit : bit + 1], bins[bit : bit + 1], pairs.ends, cost)
            squares[bit] += int(np.square(cost, dtype=np.float64).sum() / FIXED_UNIT)
    return costs, squares


class _EncodedPartitions:
    """A worker's partitions, reduced to their codes and pairs."""

    def __init__(self, examples: TrainingExamples, embedding: Embedding) -> None:
        self._examples = examples
        self._embedding = embedding
        self._parts: dict[int, tuple[np.ndarray, _WeightedPairs]] = {}

    def loss_and_gradient(
        self, log: Sequence[Any], parts: list[int], *, weights: np.ndarray, radius: float
    ) -> np.ndarray:
        """Return, in fixed point, the loss and then its gradient by the radius and each weight."""
        byte_weights = np.pad(weights, (0, -len(weights) % 8)).reshape(-1, 8) @ _BYTE_BITS.T
        loss = 0
        by_byte = np.zeros(byte_weights.shape, np.int64)
        for number in parts:
            if number not in self._parts:
                partition, pairs = _read(self._examples, number)
                self._parts[number] = self._embedding.encode(partition.features), pairs
            codes, pairs = self._parts[number]
            log_odds = radius - sum_byte_weights(codes, pairs.ends, byte_weights)
            loss += fixed_point(pairs.loss(log_odds)).sum()
            by_distance = fixed_point(pairs.weights * pairs.signs * expit(-pairs.signs * log_odds))
            add_byte_slopes(by_byte, codes, pairs.ends, by_distance)
        by_weight = (by_byte @ _BYTE_BITS).ravel()[: len(weights)]
        return np.concatenate([[loss, -by_byte[0].sum()], by_weight])


def _fit_weights(
    embedding: Embedding, examples: TrainingExamples, start: _Start, runner: Runner
) -> np.ndarray:
    """Run L-BFGS on the log of each weight's change, which keeps weights from going negative."""
    parts = range(examples.summary.n_partitions)
    first_weights = start.slope * embedding.weights
    # The radius follows the weights' sum, or every weight would pull on it at once.
    radius_share = start.radius / embedding.weights.sum()
    first_loss = None
    with open_session(runner, partial(_EncodedPartitions, examples, embedding)) as session:

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal first_loss
            changes = point[1:]
            weights = first_weights * np.exp(changes)
            radius = point[0] + radius_share * weights.sum()
            work = partial(_EncodedPartitions.loss_and_gradient, weights=weights, radius=radius)
            sums = np.sum(session.call(work, parts), axis=0) / FIXED_UNIT
            if first_loss is None:
                first_loss = max(sums[0], 1e-9)
            loss, by_radius, by_weight = np.split(sums / first_loss, [1, 2])
            by_change = weights * (by_weight + radius_share * by_radius)
            by_change += 2 * _WEIGHT_PENALTY * changes / len(changes)
            return loss[0] + _WEIGHT_PENALTY * np.mean(changes**2), np.append(by_radius, by_change)

        result = minimize(
            objective,
            np.zeros(1 + embedding.n_bits),
            jac=True,
            method="L-BFGS-B",
            bounds=[_RADIUS_CHANGE_BOUNDS] + [_LOG_CHANGE_BOUNDS] * embedding.n_bits,
            options={"maxfun": _MOST_TRIPS},
        )
    return embedding.weights * np.exp(result.x[1:])
