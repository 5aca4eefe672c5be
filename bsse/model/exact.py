"""Matrix products and sums with no rounding.

BLAS adds in an order that depends on the batch and the CPU, so a value on a threshold could
flip its bit and a row miss its own bucket. Here inputs have 22 significant bits (the grid of
`bsse.kernels.encoding`) and coefficients 15, so that float64 holds every sum of up to 2**16
products exactly, in any order.
"""

import numpy as np

from bsse.kernels.encoding import sparse_product

_COEFFICIENT_BITS = 15  # float64's 53, less 22 for an input and 16 for the sum
_FEW_ROWS = 4  # Widening the coefficients for BLAS would take longer than their products.


def round_coefficients(matrix: np.ndarray) -> np.ndarray:
    """Round each column of (inputs, outputs) to 15 bits below its largest entry, as float32."""
    _, exponent = np.frexp(np.abs(matrix).max(axis=0))
    step = np.ldexp(1.0, np.maximum(exponent, -100) - _COEFFICIENT_BITS)
    return (np.rint(matrix / step) * step).astype(np.float32)


def exact_product(inputs: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return `inputs @ coefficients` in float64. Both must have been rounded as above."""
    if len(inputs) <= _FEW_ROWS:
        return sparse_product(inputs, coefficients)
    return inputs.astype(np.float64, copy=False) @ coefficients.astype(np.float64, copy=False)


def round_weights(weights: np.ndarray) -> np.ndarray:
    """Round the bits' weights so that their sums are exact, in whatever order a scan adds them."""
    step = np.spacing(4 * np.sum(weights, dtype=np.float64) + 1e-300)
    return np.rint(weights / step) * step
