"""Projections on offer in a round, and the bit that is chosen from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bsse.model.projections import Axis, Linear, Polynomial

Weak = Axis | Linear | Polynomial

# The three sides whose weights are boosted, as places in arrays of three.
SIMILAR, DISSIMILAR, ROWS = 0, 1, 2


@dataclass(frozen=True)
class Proposals:
    projection: Weak  # with k outputs
    edges: np.ndarray  # (k, edges) float32 ascending: the thresholds on offer


@dataclass(frozen=True)
class Step:
    """A chosen bit, with all that a worker needs to update its weights."""

    projection: Weak  # with one output
    threshold: float
    weight: float
    share_below: float  # of all rows: the CDF at the threshold
    totals: np.ndarray  # (3,) each side's weight before this step, which the update divides out
    round: int
    candidate: int


def take(projection: Weak, outputs: Sequence[int] | np.ndarray) -> Weak:
    arrays = vars(projection).values()
    return type(projection)(*(np.take(array, outputs, axis=-1) for array in arrays))


def join(projections: Sequence[Weak]) -> Weak:
    """One projection with the outputs of all, which are of one family."""
    fields = zip(*(vars(projection).values() for projection in projections), strict=True)
    return type(projections[0])(*(np.concatenate(arrays, axis=-1) for arrays in fields))


def count_outputs(projection: Weak) -> int:
    return int(next(iter(vars(projection).values())).shape[-1])


def quick_values(projection: Weak, scaled: np.ndarray) -> np.ndarray:
    """(outputs, n) float32 values of (n, width) rows: rounded, where `project` is exact."""
    if isinstance(projection, Linear):
        return projection.coefficients.T @ scaled.T
    return np.ascontiguousarray(projection.project(scaled).T, np.float32)
