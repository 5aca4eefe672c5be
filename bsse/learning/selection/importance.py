"""Which features a code depends on."""

import numpy as np

from bsse.model.embedding import Embedding
from bsse.model.projections import Axis, Linear, Neural, Polynomial

_ROWS = 1024


def feature_importance(embedding: Embedding, features: np.ndarray) -> np.ndarray:
    """(width,) shares summing to 1: how far each feature moves the bits, on these rows."""
    scaled, projection = embedding.scaler.transform(features[:_ROWS]), embedding.projection
    variances = scaled.var(axis=0)
    if isinstance(projection, Neural):
        importance = variances * _squared_slopes(projection, embedding.weights, scaled)
    else:
        influence = variances[:, None] * _squared_coefficients(projection, *variances.shape)
        totals = influence.sum(axis=0)
        importance = influence @ (embedding.weights / np.where(totals > 0, totals, np.inf))
    if not importance.any():
        importance = np.ones(len(variances))
    return importance / importance.sum()


def _squared_coefficients(projection: Axis | Linear | Polynomial, width: int) -> np.ndarray:
    """(width, bits)."""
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


def _squared_slopes(network: Neural, weights: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """(width,) the weighted sum over bits of the mean squared slope by each feature.

    With random signs on the bits their cross terms cancel, so one backward pass serves them all.
    """
    rng = np.random.default_rng(0)
    layers, active = (network.hidden_coefficients, *network.inner_coefficients), []
    values = np.resize(scaled, (_ROWS, scaled.shape[1]))
    for coefficients, bias in zip(layers, network.hidden_bias, strict=True):
        values = np.maximum(values @ coefficients + bias.astype(np.float32), 0)
        active.append(values > 0)
    variances = network.project(scaled).var(axis=0)
    sizes = np.sqrt(weights / np.where(variances > 0, variances, np.inf))
    signed = rng.choice([-1, 1], (_ROWS, len(sizes))) * sizes
    slopes = signed @ network.coefficients.T
    for coefficients, is_active in zip(layers[::-1], active[::-1], strict=True):
        slopes = (slopes * is_active) @ coefficients.T
    if network.direct_coefficients is not None:
        slopes += signed @ network.direct_coefficients.T
    return np.square(slopes).mean(axis=0)
