"""Ridge regression from the features onto the classes or the targets, in closed form.

Rows with alike outputs are alike by the examples. That suits many classes with a few labels each,
which are too few for a network and say too little about how the rows of a class differ.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from bsse.execution.runner import Runner
from bsse.learning.closed.rotation import CountSketch, partition_shares
from bsse.learning.examples.types import ExampleSummary, Selection, TrainingExamples
from bsse.model.scaling import Scaler

MOST_OUTPUTS = 256
"""More classes get random signs in place of an output each, as an index stores a byte for each."""

_PLAIN_SHARE = 0.5  # of the outputs' variance, which a code keeps of the features' own layout

# Self-training. The values were tuned.
_ROUNDS = 3  # More rounds let the guesses drift further from the labels.
_SHARPNESS = 20.0  # log odds of a guess for each unit of its normalised output
_BALANCING_STEPS = 3  # of Sinkhorn's scaling, which keeps a class from swallowing its neighbours
_ROWS_PER_CLASS = 8.0  # All unlabelled rows together weigh as much as this many labels of a class.


class Sums(NamedTuple):
    """What a regression needs of its rows `x` and their answers `y`."""

    n: np.ndarray
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Sums":
        sums = len(x), x.sum(axis=0), y.sum(axis=0), x.T @ x, x.T @ y
        return cls(*(np.asarray(total, np.float64) for total in sums))

    def plus(self, other: "Sums", weight: float = 1.0) -> "Sums":
        return Sums(*(mine + weight * theirs for mine, theirs in zip(self, other, strict=True)))


class Regression(NamedTuple):
    """The outputs are `(rows - centre) @ coefficients`, for scaled rows in their `CountSketch`."""

    centre: np.ndarray
    coefficients: np.ndarray

    def mapping(self, rows: np.ndarray) -> np.ndarray:
        """Return a square map that adds the outputs' distance to a share of the rows' own."""
        outputs = (rows @ self.coefficients).var(axis=0).sum() or 1
        metric = self.coefficients @ self.coefficients.T / outputs
        metric += _PLAIN_SHARE / (rows.var(axis=0).sum() or 1) * np.eye(len(metric))
        return linalg.cholesky(metric / metric.diagonal().mean(), lower=True).astype(np.float32)


def sum_examples(examples: TrainingExamples, scaler: Scaler, seed: int, runner: Runner) -> Sums:
    shares = partition_shares(examples.summary.n_partitions)
    return reduce(Sums.plus, runner.map(partial(_sum_partitions, examples, scaler, seed), shares))


def fit_regression(sums: Sums, penalty: float, unlabelled: np.ndarray | None = None) -> Regression:
    """Solve for `sums`. `penalty` counts in rows of the usual length.

    With `unlabelled` rows, their classes are guessed in the labels' proportions, and learned too.
    """
    if unlabelled is None:
        return _solve(sums, penalty)
    weight = _ROWS_PER_CLASS * len(sums.y) / len(unlabelled)
    regression = _solve(sums, penalty)
    guessed = Sums.of(unlabelled, np.zeros((len(unlabelled), len(sums.y)), np.float32))
    for _ in range(_ROUNDS):
        outputs = (unlabelled - regression.centre) @ regression.coefficients
        outputs /= np.linalg.norm(outputs, axis=1, keepdims=True) + 1e-12
        guesses = special.softmax(_SHARPNESS * outputs, axis=1)
        for _ in range(_BALANCING_STEPS):
            guesses *= sums.y / (guesses.sum(axis=0) + 1e-30)
            guesses /= guesses.sum(axis=1, keepdims=True) + 1e-30
        guessed = guessed._replace(y=guesses.sum(axis=0), xy=unlabelled.T @ guesses)
        both = sums.plus(guessed, weight)
        regression = _solve(both, penalty * float(both.n / sums.n))
    return regression


def _solve(sums: Sums, penalty: float) -> Regression:
    centre = sums.x / sums.n
    scatter = sums.xx - np.outer(sums.x, centre)
    # The floor is above the rounding of the sums, which were taken in float32.
    ridge = max(penalty * np.trace(scatter) / sums.n, 1e-5 * np.trace(sums.xx), 1e-12)
    system = linalg.cho_factor(scatter + ridge * np.eye(len(scatter)))
    coefficients = linalg.cho_solve(system, sums.xy - np.outer(centre, sums.y))
    return Regression(centre.astype(np.float32), coefficients.astype(np.float32))


def _sum_partitions(
    examples: TrainingExamples, scaler: Scaler, seed: int, partitions: np.ndarray
) -> Sums:
    sketch = CountSketch(examples.summary.width, seed)

    def sums_of(number: int) -> Sums:
        partition = examples.partition(number)
        rows = sketch.transform(scaler.transform(partition.features))
        return Sums.of(rows, _answers(partition.selection, examples.summary, seed))

    return reduce(Sums.plus, map(sums_of, partitions))


def _answers(selection: Selection, summary: ExampleSummary, seed: int) -> np.ndarray:
    """Return float32 (rows, outputs): the targets, or a flag for each class."""
    if selection.labels is None:
        assert selection.targets is not None
        return (selection.targets - summary.target_centres).astype(np.float32)
    rows, slots = np.nonzero(selection.labels >= 0)
    places = rows, selection.labels[rows, slots]
    shape = len(selection.rows), summary.n_labels
    flags = sparse.csr_array((np.ones(len(rows), np.float32), places), shape)
    if summary.n_labels <= MOST_OUTPUTS:
        return flags.toarray()
    signs = np.random.default_rng([seed, 10]).integers(2, size=(shape[1], MOST_OUTPUTS), dtype="i1")
    return flags @ (2 * signs - 1)
