"""The plain code, after shrinking the directions in which similar rows differ."""

from functools import partial, reduce

import numpy as np
from scipy import linalg

from bsse.execution.runner import Runner
from bsse.learning.closed.rotation import CountSketch, fit_rotation
from bsse.learning.examples.types import TrainingExamples
from bsse.model.embedding import Embedding
from bsse.model.scaling import Scaler

_MOST_TASKS = 16  # Each returns a square matrix to the driver.
_BATCH_PAIRS = 4096  # Bounds the differences that are held at one time.


def fit_whitened(
    examples: TrainingExamples,
    scaler: Scaler,
    n_bits: int,
    regularisation: float,
    seed: int,
    runner: Runner,
) -> Embedding:
    """Map rows by (C + λI)^(-1/2), where C is the covariance of similar rows' differences.

    λ is `regularisation` times C's mean eigenvalue: 0 trusts the examples fully, and infinity
    ignores them.
    """
    n_partitions = examples.summary.n_partitions
    shares = np.array_split(np.arange(n_partitions), min(n_partitions, _MOST_TASKS))
    scatter = reduce(np.add, runner.map(partial(_scatter, examples, scaler, seed), shares))
    return runner.call(partial(_fit_code, examples, scaler, n_bits, regularisation, seed, scatter))


def _scatter(
    examples: TrainingExamples, scaler: Scaler, seed: int, partitions: np.ndarray
) -> np.ndarray:
    """Sum the outer products of the similar pairs' differences, over some partitions."""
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


def _fit_code(
    examples: TrainingExamples,
    scaler: Scaler,
    n_bits: int,
    regularisation: float,
    seed: int,
    scatter: np.ndarray,
) -> Embedding:
    identity = np.eye(len(scatter))
    covariance = scatter / (scatter.diagonal().mean() or 1) + regularisation * identity
    # A rotation follows, so any square root will do, and this one is the cheapest.
    mapping = linalg.solve_triangular(linalg.cholesky(covariance), identity).astype(np.float32)
    return fit_rotation(examples.sample(), scaler, n_bits, seed, mapping)
