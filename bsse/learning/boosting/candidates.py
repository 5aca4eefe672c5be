"""The candidate projections of a round, and the bit that is chosen from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bsse.model.projections import Axis, Linear, Polynomial

WeakProjection = Axis | Linear | Polynomial

# The three sides whose weights are boosted, as indices into arrays of three.
SIMILAR, DISSIMILAR, ROWS = range(3)


@dataclass(frozen=True)
class Candidates:
    projection: WeakProjection  # with k outputs
    edges: np.ndarray  # (k, edges) float32 ascending: the candidate thresholds


@dataclass(frozen=True)
class ChosenBit:
    """A chosen bit, with all that a worker needs to update its weights."""

    projection: WeakProjection  # with one output
    threshold: float
    weight: float
    share_below: float  # of all rows: the CDF at the threshold
    totals: np.ndarray  # (3,) each side's weight before this bit, which the update divides out
    round_number: int
    candidate: int  # its number among that round's candidates


def take(projection: WeakProjection, outputs: Sequence[int] | np.ndarray) -> WeakProjection:
    """Return a projection with only some of the outputs."""
    arrays = vars(projection).values()
    return type(projection)(*(np.take(array, outputs, axis=-1) for array in arrays))


def concatenate(projections: Sequence[WeakProjection]) -> WeakProjection:
    """Return one projection with the outputs of all, which are of one family."""
    fields = zip(*(vars(projection).values() for projection in projections), strict=True)
    return type(projections[0])(*(np.concatenate(arrays, axis=-1) for arrays in fields))


def count_outputs(projection: WeakProjection) -> int:
    return int(next(iter(vars(projection).values())).shape[-1])


def quick_values(projection: WeakProjection, scaled: np.ndarray) -> np.ndarray:
    """Return the rows' (outputs, n) values in float32. `project` is exact, and slower."""
    if isinstance(projection, Linear):
        return projection.coefficients.T @ scaled.T
    return np.ascontiguousarray(projection.project(scaled).T, np.float32)
