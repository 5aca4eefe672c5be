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

from bsse.execution.runner import Runner
from bsse.kernels.pair_loss import add_byte_slopes, sum_byte_weights
from bsse.kernels.thresholds import add_cuts, bin_values
from bsse.learning.boosting.histograms import FIXED_UNIT, fixed_point
from bsse.learning.boosting.parts import partition_weights
from bsse.learning.examples.records import Partition, TrainingExamples
from bsse.learning.pair_calibration import calibrate, code_distances
from bsse.learning.sessions import open_session
from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights

_REACH = np.linspace(-0.08, 0.08, 9)  # how far a threshold may move, in shares of the rows
_DEVIATIONS = 1.5
_MOST_TRIPS = 12
_STIFFNESS = 0.1  # the penalty, relative to the loss, for changing each weight by its own size
_PATTERNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")


@dataclass(frozen=True)
class _Pairs:
    ends: np.ndarray  # (pairs, 2) uint32
    signs: np.ndarray  # +1 if similar, else -1
    weights: np.ndarray

    def loss(self, log_odds: np.ndarray) -> np.ndarray:
        return self.weights * np.logaddexp(0, -self.signs * log_odds)


@dataclass(frozen=True)
class _Start:
    """What one partition says: log odds are `slope * (radius - distance)`."""

    slope: float
    radius: float
    edges: np.ndarray  # (bits, edges), with the present threshold in the middle


def refine(embedding: Embedding, examples: TrainingExamples, runner: Runner) -> Embedding:
    """The same projections with better thresholds and weights, as the training pairs judge."""
    (start,) = runner.map(partial(_find_start, examples), [embedding])
    if start is None:
        return embedding
    parts = range(examples.outline.n_partitions)
    answers = runner.spread(partial(_cut_costs, examples, embedding, start), parts)
    histograms, squares = (np.sum(sums, axis=0) for sums in zip(*answers, strict=True))
    # A move must gain more than chance would, given the share of pairs that it changes.
    noise = np.sqrt(np.outer(squares / FIXED_UNIT, 2 * np.abs(_REACH)))
    costs = histograms.cumsum(axis=1)[:, :-1] / FIXED_UNIT + _DEVIATIONS * noise
    moved = replace(embedding, thresholds=start.edges[np.arange(len(costs)), costs.argmin(axis=1)])
    return replace(moved, weights=round_weights(_fit_weights(moved, examples, start, runner)))


def _read(examples: TrainingExamples, number: int) -> tuple[Partition, _Pairs]:
    partition = examples.partition(number)
    rng = np.random.default_rng([3, number])
    sides = partition_weights(partition.selection, examples.outline, True, rng)
    signs = np.repeat([1.0, -1.0], [len(pairs) for pairs in sides.pairs])
    return partition, _Pairs(np.vstack(sides.pairs), signs, np.concatenate(sides.of_pairs) / 2)


def _find_start(examples: TrainingExamples, embedding: Embedding) -> _Start | None:
    partition, pairs = _read(examples, 0)
    if len(np.unique(pairs.signs)) < 2:
        return None
    codes = embedding.encode(partition.features)
    curve = calibrate(code_distances(codes, pairs.ends, embedding.weights), pairs.signs > 0)
    if curve.slope == 0:
        return None
    values = embedding.projection.project(embedding.scaler.transform(partition.features[:2048]))
    ascending, thresholds = np.sort(values.T, axis=1), embedding.thresholds[:, None]
    ranks = (ascending <= thresholds).sum(axis=1, keepdims=True) + _REACH * len(values)
    above = np.clip(ranks, 1, len(values) - 1).astype(int)
    edges = (
        np.take_along_axis(ascending, above - 1, 1) + np.take_along_axis(ascending, above, 1)
    ) / 2
    edges = np.where(_REACH < 0, np.minimum(edges, thresholds), np.maximum(edges, thresholds))
    edges[:, len(_REACH) // 2] = embedding.thresholds
    return _Start(-curve.slope, -curve.intercept / curve.slope, edges)


def _byte_table(weights: np.ndarray) -> np.ndarray:
    return np.pad(weights, (0, -len(weights) % 8)).reshape(-1, 8) @ _PATTERNS.T


def _cut_costs(
    examples: TrainingExamples, embedding: Embedding, start: _Start, parts: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The histogram scan, where a pair weighs what cutting it costs with the other bits fixed.

    Also gives each bit's sum of squared costs.
    """
    squares = np.zeros(embedding.n_bits, np.int64)
    costs = np.zeros((embedding.n_bits, len(_REACH) + 1), np.int64)
    one_bit = start.slope * embedding.weights.mean()
    for number in parts:
        partition, pairs = _read(examples, number)
        bins = np.hstack(
            [
                bin_values(embedding.projection.project(rows).T.copy(), start.edges)
                for rows in np.array_split(embedding.scaler.transform(partition.features), 8)
            ]
        )
        bits = (bins <= len(_REACH) // 2).view(np.uint8)
        codes = np.packbits(bits.T.copy(), axis=1, bitorder="little")
        distances = code_distances(codes, pairs.ends, embedding.weights)
        log_odds = start.slope * (start.radius - distances)
        now = pairs.loss(log_odds)
        if_together = fixed_point(pairs.loss(log_odds - one_bit) - now)
        if_cut = fixed_point(now - pairs.loss(log_odds + one_bit))
        left, right = pairs.ends.T.astype(np.intp, order="C")
        for bit, values in enumerate(bits):
            cost = if_together + (values.take(left) ^ values.take(right)) * (if_cut - if_together)
            add_cuts(costs[bit : bit + 1], bins[bit : bit + 1], pairs.ends, cost)
            squares[bit] += int(np.square(cost, dtype=np.float64).sum() / FIXED_UNIT)
    return costs, squares


class _Codes:
    """A worker's partitions, reduced to their codes and pairs."""

    def __init__(self, examples: TrainingExamples, embedding: Embedding) -> None:
        self._examples, self._embedding = examples, embedding
        self._parts: dict[int, tuple[np.ndarray, _Pairs]] = {}

    def loss_and_slopes(
        self, log: Sequence[Any], parts: list[int], *, weights: np.ndarray, radius: float
    ) -> np.ndarray:
        """Fixed point: the loss, then its gradient by the radius and by each weight."""
        table = _byte_table(weights)
        loss, by_pattern = 0, np.zeros(table.shape, np.int64)
        for number in parts:
            if number not in self._parts:
                partition, pairs = _read(self._examples, number)
                self._parts[number] = self._embedding.encode(partition.features), pairs
            codes, pairs = self._parts[number]
            log_odds = radius - sum_byte_weights(codes, pairs.ends, table)
            loss += fixed_point(pairs.loss(log_odds)).sum()
            slopes = fixed_point(pairs.weights * pairs.signs * expit(-pairs.signs * log_odds))
            add_byte_slopes(by_pattern, codes, pairs.ends, slopes)
        by_weight = (by_pattern @ _PATTERNS).ravel()[: len(weights)]
        return np.concatenate([[loss, -by_pattern[0].sum()], by_weight])


def _fit_weights(
    embedding: Embedding, examples: TrainingExamples, start: _Start, runner: Runner
) -> np.ndarray:
    """L-BFGS on the log of each weight's change, which keeps weights from going negative."""
    parts, first = range(examples.outline.n_partitions), start.slope * embedding.weights
    # The radius follows the weights' sum, or every weight would pull on it at once.
    share = start.radius / embedding.weights.sum()
    first_loss: list[float] = []
    with open_session(runner, partial(_Codes, examples, embedding)) as session:

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            changes, weights = point[1:], first * np.exp(point[1:])
            work = partial(
                _Codes.loss_and_slopes, weights=weights, radius=point[0] + share * weights.sum()
            )
            sums = np.sum(session.call(work, parts), axis=0) / FIXED_UNIT
            first_loss.append(max(sums[0], 1e-9))
            loss, by_radius, by_weight = np.split(sums / first_loss[0], [1, 2])
            by_change = weights * (by_weight + share * by_radius)
            by_change += 2 * _STIFFNESS * changes / len(changes)
            return loss[0] + _STIFFNESS * np.mean(changes**2), np.append(by_radius, by_change)

        found = minimize(
            objective,
            np.zeros(1 + len(first)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-10, 10)] + [(-4, 2)] * len(first),
            options={"maxfun": _MOST_TRIPS},
        )
    return embedding.weights * np.exp(found.x[1:])
