"""Shrinking the directions in which similar rows differ."""

from functools import partial, reduce

import numpy as np
from scipy import linalg

from bsse.execution.runner import Runner
from bsse.learning.closed.rotation import CountSketch, partition_shares
from bsse.learning.examples.types import TrainingExamples
from bsse.model.scaling import Scaler

_BATCH_PAIRS = 4096  # Bounds the differences that are held at one time.


def pair_scatter(
    examples: TrainingExamples, scaler: Scaler, seed: int, runner: Runner
) -> np.ndarray:
    """Sum the outer products of the similar pairs' differences, in the rows' `CountSketch`."""
    shares = partition_shares(examples.summary.n_partitions)
    return reduce(np.add, runner.map(partial(_scatter, examples, scaler, seed), shares))


def whitening(scatter: np.ndarray, regularisation: float) -> np.ndarray:
    """Return the map (C + λI)^(-1/2), where C is the covariance that `scatter` sums.

    λ is `regularisation` times C's mean eigenvalue: 0 trusts the examples fully, and infinity
    ignores them.
    """
    identity = np.eye(len(scatter))
    covariance = scatter / (scatter.diagonal().mean() or 1) + regularisation * identity
    # Only distances matter, so any square root will do, and this one is the cheapest.
    return linalg.solve_triangular(linalg.cholesky(covariance), identity).astype(np.float32)


def _scatter(
    examples: TrainingExamples, scaler: Scaler, seed: int, partitions: np.ndarray
) -> np.ndarray:
    sketch = CountSketch(examples.summary.width, seed)
    scatter = np.zeros((sketch.width, sketch.width))
    for number in partitions:
        partition = examples.partition(number)
        rows = sketch.transform(scaler.transform(partition.features))
        pairs = partition.selection.pairs[partition.selection.similar]
        for start in range(0, len(pairs), _BATCH_PAIRS):
            left, right = pairs[start : start + _BATCH_PAIRS].T
            differences = rows[left] - rows[right]
            scatter += differences.T @ differences
    return scatter
