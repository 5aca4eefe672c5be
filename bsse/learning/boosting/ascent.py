"""Soft gradient ascent: many candidates climb a smooth form of BoostPro's r side by side.

With h = 1 / (1 + exp(f - T)), the soft agreement 4 (h - 1/2)(h' - 1/2) of two rows is the
product of their tanh((f - T) / 2), which is what is computed here.
"""

import numpy as np

from bsse.kernels.thresholds import pull_partners
from bsse.learning.boosting.sorted_scan import PairSample

_STEPS = 8
_RATE = 0.25
_MOMENTUM = 0.6
_SHARPNESS = 2.0


def soft_gradient(margins: np.ndarray, sample: PairSample) -> np.ndarray:
    """The gradient of the soft r by the (n, k) margins (f - T) / 2."""
    soft_bits = np.tanh(margins)
    slopes = pull_partners(soft_bits, sample.pairs, sample.pair_weights)
    if sample.row_weights.any():
        # A row's mean agreement with all rows is its soft bit times the mean soft bit.
        even = np.full_like(sample.row_weights, 1 / len(margins))
        weights = np.stack([sample.row_weights, even])
        slopes -= weights.T @ (weights @ soft_bits)[::-1]
    soft_bits *= soft_bits
    slopes *= 1 - soft_bits
    return slopes


def climb(
    terms: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    sample: PairSample,
    pace: np.ndarray | float = 1,
) -> np.ndarray:
    """Improve (terms, k) coefficients, from thresholds `offsets` deviations off the mean.

    `terms` is float32 with a spread near 1: (n, terms) for all candidates, or (k, n, terms).
    `pace` (terms, 1) slows the terms that are more likely to fit noise.
    Coefficients keep unit length, since a longer vector only hardens the same bit.
    """
    shared = terms.ndim == 2
    centre = np.full(terms.shape[-2], 1 / terms.shape[-2], np.float32) @ terms
    centre = centre[:, None] if shared else centre.T
    ones = np.ones(terms.shape[-2], np.float32)
    point = np.vstack([_unit(starts), offsets]).astype(np.float32)
    velocity = np.zeros_like(point)
    for step in range(_STEPS):
        coefficients = _SHARPNESS * point[:-1]
        margins = terms @ coefficients if shared else (terms @ coefficients.T[..., None])[..., 0].T
        shift = (centre * coefficients).sum(axis=0) + _SHARPNESS * point[-1]
        slopes = soft_gradient(np.subtract(margins, shift, order="C"), sample)
        total = ones @ slopes
        along = terms.T @ slopes if shared else (slopes.T[:, None].copy() @ terms)[:, 0].T
        along = along - centre * total
        along -= point[:-1] * (along * point[:-1]).sum(axis=0)
        along *= pace
        velocity = _MOMENTUM * velocity + _unit(np.vstack([along, -total]))
        point += _RATE * (1 - step / _STEPS) * velocity
        point[:-1] = _unit(point[:-1])
    return point[:-1]


def _unit(columns: np.ndarray) -> np.ndarray:
    return columns / (np.sqrt((columns * columns).sum(axis=0)) + 1e-20)
