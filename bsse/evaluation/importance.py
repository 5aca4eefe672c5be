"""Which features a code depends on."""

import numpy as np

from bsse.model.embedding import Embedding
from bsse.model.projections import Axis, Linear, Neural, Polynomial

_ROWS = 1024  # The shares are only shown in a report, so a small sample will do.


def feature_importance(embedding: Embedding, features: np.ndarray) -> np.ndarray:
    """Return how far each feature moves the bits on these rows, as shares that sum to 1."""
    scaled = embedding.scaler.transform(features[:_ROWS])
    variances = scaled.var(axis=0)
    projection = embedding.projection
    if isinstance(projection, Neural):
        importance = variances * _squared_gradients(projection, embedding.weights, scaled)
    else:
        influence = variances[:, None] * _squared_coefficients(projection, len(variances))
        totals = influence.sum(axis=0)
        importance = influence @ (embedding.weights / np.where(totals > 0, totals, np.inf))
    if not importance.any():
        importance = np.ones(len(variances))
    return importance / importance.sum()


def _squared_coefficients(projection: Axis | Linear | Polynomial, width: int) -> np.ndarray:
    """Return the (width, bits) squared coefficient of each feature in each bit."""
    if isinstance(projection, Linear):
        return projection.coefficients**2
    bits = np.arange(projection.columns.shape[-1])
    squares = np.zeros((width, len(bits)))
    if isinstance(projection, Axis):
        squares[projection.columns, bits] = 1
    else:
        used = (projection.powers > 0) * projection.coefficients**2
        np.add.at(squares, (projection.columns, bits), used)
    return squares


def _squared_gradients(network: Neural, weights: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """Return each feature's mean squared gradient, summed over the bits by their weights.

    With random signs on the bits their cross terms cancel, so one backward pass serves them all.
    """
    rng = np.random.default_rng(0)
    layers = (network.hidden_coefficients, *network.inner_coefficients)
    active = []
    values = np.resize(scaled, (_ROWS, scaled.shape[1]))
    for coefficients, bias in zip(layers, network.hidden_bias, strict=True):
        values = np.maximum(values @ coefficients + bias.astype(np.float32), 0)
        active.append(values > 0)
    variances = network.project(scaled).var(axis=0)
    sizes = np.sqrt(weights / np.where(variances > 0, variances, np.inf))
    signed = rng.choice([-1, 1], (_ROWS, len(sizes))) * sizes
    gradients = signed @ network.coefficients.T
    for coefficients, is_active in zip(layers[::-1], active[::-1], strict=True):
        gradients = (gradients * is_active) @ coefficients.T
    if network.direct_coefficients is not None:
        gradients += signed @ network.direct_coefficients.T
    return np.square(gradients).mean(axis=0)
