"""The plain distance, after shrinking the directions in which similar rows differ."""

from functools import partial

import numpy as np
from scipy import linalg

from bsse.execution.runner import Runner
from bsse.learning.closed.rotation import Sketch, rotated_code
from bsse.learning.examples.records import TrainingExamples
from bsse.model.embedding import Embedding
from bsse.model.scaling import Scaler

_MOST_TASKS = 16  # Each returns a square matrix to the driver.
_BATCH_PAIRS = 4096


def fit_whitened(
    examples: TrainingExamples, scaler: Scaler, n_bits: int, doubt: float, seed: int, runner: Runner
) -> Embedding:
    """Rows are mapped by (C + λI)^(-1/2), where C is the covariance of similar rows' differences.

    λ is `doubt` times C's mean eigenvalue: 0 trusts the examples fully, and infinity not at all.
    """
    n_partitions = examples.outline.n_partitions
    shares = np.array_split(np.arange(n_partitions), min(n_partitions, _MOST_TASKS))
    scatter = sum(runner.map(partial(_scatter, examples, scaler, seed), shares))
    return runner.map(partial(_code, examples, scaler, n_bits, doubt, seed), [scatter])[0]


def _scatter(
    examples: TrainingExamples, scaler: Scaler, seed: int, numbers: np.ndarray
) -> np.ndarray:
    sketch = Sketch(examples.outline.width, seed)
    scatter = np.zeros((sketch.width, sketch.width))
    for number in numbers:
        partition = examples.partition(number)
        rows = sketch.of(scaler.transform(partition.features))
        pairs = partition.selection.pairs[partition.selection.similar]
        for start in range(0, len(pairs), _BATCH_PAIRS):
            left, right = pairs[start : start + _BATCH_PAIRS].T
            differences = rows[left] - rows[right]
            scatter += differences.T @ differences
    return scatter


def _code(
    examples: TrainingExamples,
    scaler: Scaler,
    n_bits: int,
    doubt: float,
    seed: int,
    scatter: np.ndarray,
) -> Embedding:
    identity = np.eye(len(scatter))
    shrunk = scatter / (scatter.diagonal().mean() or 1) + doubt * identity
    # A rotation follows, so any square root will do, and this one is the cheapest.
    mapping = linalg.solve_triangular(linalg.cholesky(shrunk), identity).astype(np.float32)
    sketch = Sketch(examples.outline.width, seed)
    return rotated_code(examples.sample(), scaler, sketch, mapping, n_bits, seed)
