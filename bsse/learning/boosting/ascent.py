"""Soft gradient ascent: many candidates improve a smooth form of the gap side by side.

With h = 1 / (1 + exp(f - T)), the soft agreement 4 (h - 1/2)(h' - 1/2) of two rows is the
product of their tanh((f - T) / 2), which is what is computed here.
"""

import numpy as np

from bsse.kernels.thresholds import partner_sums
from bsse.learning.boosting.sorted_scan import WeightedSample

# All were tuned. An ascent only has to give the scan a good direction, so it is short and bold.
_STEPS = 8  # More find better candidates, and slow every round.
_STEP_SIZE = 0.25  # on coefficients of length 1. Larger steps go further, and overshoot more.
_MOMENTUM = 0.6  # More carries past shallow optima, and settles less in so few steps.
_SHARPNESS = 2.0  # A sharper soft bit is truer to the hard one, but fewer rows give it a gradient.


def soft_gradient(margins: np.ndarray, sample: WeightedSample) -> np.ndarray:
    """Return the gradient of the soft gap by the (n, k) margins (f - T) / 2."""
    soft_bits = np.tanh(margins)
    by_margin = partner_sums(soft_bits, sample.pairs, sample.pair_weights)
    if sample.row_weights.any():
        # A row's mean agreement with all rows is its soft bit times the mean soft bit.
        even = np.full_like(sample.row_weights, 1 / len(margins))
        weights = np.stack([sample.row_weights, even])
        by_margin -= weights.T @ (weights @ soft_bits)[::-1]
    soft_bits *= soft_bits
    by_margin *= 1 - soft_bits
    return by_margin


def ascend(
    terms: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    sample: WeightedSample,
    rates: np.ndarray | float = 1,
) -> np.ndarray:
    """Improve (terms, k) coefficients, from thresholds `offsets` deviations off the mean.

    `terms` is float32 with a spread near 1: (n, terms) for all candidates, or (k, n, terms).
    `rates` (terms, 1) slows the terms that are more likely to fit noise.
    Coefficients keep unit length, since a longer vector only hardens the same bit.
    """
    shared = terms.ndim == 2
    n_rows = terms.shape[-2]
    centre = np.full(n_rows, 1 / n_rows, np.float32) @ terms
    centre = centre[:, None] if shared else centre.T
    ones = np.ones(n_rows, np.float32)
    # Each column is one candidate: its coefficients, and last its threshold.
    point = np.vstack([_unit_length(starts), offsets]).astype(np.float32)
    velocity = np.zeros_like(point)
    for step in range(_STEPS):
        coefficients = _SHARPNESS * point[:-1]
        values = terms @ coefficients if shared else (terms @ coefficients.T[..., None])[..., 0].T
        shift = (centre * coefficients).sum(axis=0) + _SHARPNESS * point[-1]
        by_margin = soft_gradient(np.subtract(values, shift, order="C"), sample)
        total = ones @ by_margin
        by_term = terms.T @ by_margin if shared else (by_margin.T[:, None].copy() @ terms)[:, 0].T
        by_term = by_term - centre * total
        by_term -= point[:-1] * (by_term * point[:-1]).sum(axis=0)  # Keeps their length.
        by_term *= rates
        velocity = _MOMENTUM * velocity + _unit_length(np.vstack([by_term, -total]))
        point += _STEP_SIZE * (1 - step / _STEPS) * velocity
        point[:-1] = _unit_length(point[:-1])
    return point[:-1]


def _unit_length(columns: np.ndarray) -> np.ndarray:
    return columns / (np.sqrt((columns * columns).sum(axis=0)) + 1e-20)
