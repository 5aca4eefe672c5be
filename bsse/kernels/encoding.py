"""The steps of encoding that work on one value at a time.

They use only operations that IEEE 754 rounds the same way everywhere, in a fixed order.
"""

import numpy as np

from bsse.kernels.jit import kernel

# Scaled features are rounded to a fixed-point grid, so that sums of their products are exact.
# Stored models rely on all three values.
GRID_LIMIT = 64.0  # Trades the range of the grid against its resolution.
GRID_STEPS = 2.0**16  # In each unit. With the limit that makes 22 bits, which float32 holds.
TAIL_START = 4.0  # In standard deviations. Further values are damped, as they are outliers.


@kernel
def _onto_grid(value: float) -> float:
    return np.rint(min(max(value, -GRID_LIMIT), GRID_LIMIT) * GRID_STEPS) * (1 / GRID_STEPS)


@kernel
def standardise(
    features: np.ndarray, fill: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Turn (n, width) features into float32 z-scores on the grid, with `fill` for missing ones.

    Past TAIL_START, a score grows only as a square root.
    """
    scaled = np.empty(features.shape, np.float32)
    for row in range(features.shape[0]):
        for column in range(features.shape[1]):
            value = np.float64(features[row, column])
            stand_in = fill[column]
            score = ((stand_in if np.isnan(value) else value) - centre[column]) * scale[column]
            tail = TAIL_START - 2 + 2 * np.sqrt(1 + max(abs(score) - TAIL_START, 0.0))
            scaled[row, column] = _onto_grid(np.copysign(min(abs(score), tail), score))
    return scaled


@kernel
def amplify(scaled: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Multiply each column of `standardise`'s result by its gain, in place and onto the grid."""
    for row in range(scaled.shape[0]):
        for column in range(scaled.shape[1]):
            scaled[row, column] = _onto_grid(scaled[row, column] * gains[column])
    return scaled


@kernel
def resize_rows(values: np.ndarray, gains: np.ndarray, length: float) -> np.ndarray:
    """Multiply each column by its gain, and bring each row to `length` unless that is 0.

    Gives float32. A row of zeros stays as it is.
    """
    resized = np.empty(values.shape, np.float32)
    for row in range(values.shape[0]):
        squares = 0.0
        for column in range(values.shape[1]):
            squares += (values[row, column] * gains[column]) ** 2
        factor = length / np.sqrt(squares) if length and squares else 1.0
        for column in range(values.shape[1]):
            resized[row, column] = values[row, column] * gains[column] * factor
    return resized


@kernel
def interpolate(
    features: np.ndarray, fill: np.ndarray, knots: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Map each column through the line that joins its (knots, levels), flat beyond the ends.

    Both are (width, 2**p + 1), ascending, and equal knots have equal levels. Gives float32.
    """
    mapped = np.empty(features.shape, np.float32)
    n_spans = knots.shape[1] - 1
    for row in range(features.shape[0]):
        for column in range(features.shape[1]):
            value = np.float64(features[row, column])
            value = fill[column] if np.isnan(value) else value
            at = 0
            step = n_spans // 2  # A binary search without branches.
            while step:
                at += step * (knots[column, at + step] <= value)
                step //= 2
            low, span = knots[column, at], knots[column, at + 1] - knots[column, at]
            along = min(max((value - low) / span, 0.0), 1.0) if span > 0 else 0.0
            rise = levels[column, at + 1] - levels[column, at]
            mapped[row, column] = levels[column, at] + along * rise
    return mapped


@kernel
def rectify(values: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Replace float64 (n, units) `values` by max(values + bias, 0), rounded to the grid."""
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            values[row, unit] = _onto_grid(max(values[row, unit] + bias[unit], 0.0))
    return values


@kernel
def sparse_product(inputs: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """`inputs @ coefficients` in float64. It reads no coefficient of an input that is 0."""
    values = np.zeros((len(inputs), coefficients.shape[1]))
    for row in range(len(inputs)):
        sums = values[row]
        for place in range(inputs.shape[1]):
            value = np.float64(inputs[row, place])
            input_coefficients = coefficients[place]
            if value != 0:
                for output in range(len(sums)):
                    sums[output] += value * input_coefficients[output]
    return values


@kernel
def pack_bits(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Threshold (n, bits) values, and pack the bits into uint8 (n, bytes), lowest bit first.

    A bit is 1 if its value is at most its threshold.
    """
    whole_bytes = len(thresholds) // 8
    codes = np.zeros((len(values), (len(thresholds) + 7) // 8), np.uint8)
    for row in range(len(values)):
        for byte in range(whole_bytes):
            packed = 0
            for bit in range(8):
                place = np.uint64(8 * byte + bit)
                packed |= (values[row, place] <= thresholds[place]) << bit
            codes[row, byte] = packed
        for last in range(8 * whole_bytes, len(thresholds)):
            codes[row, whole_bytes] |= (values[row, last] <= thresholds[last]) << (last & 7)
    return codes


@kernel
def all_within(features: np.ndarray, limit: float) -> bool:
    """Whether none of (n, width) features is missing, or further than `limit` from 0."""
    within = True
    for value in features.flat:
        within &= abs(value) <= limit
    return within


@kernel
def polynomial_values(
    scaled: np.ndarray, columns: np.ndarray, powers: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Evaluate a `bsse.model.projections.Polynomial` on each row, as float64 (n, outputs)."""
    n_terms, n_outputs = coefficients.shape
    values = np.zeros((len(scaled), n_outputs))
    places = (3 * columns + powers).astype(np.uint64)
    raised = np.ones(3 * scaled.shape[1])
    for row in range(len(scaled)):
        for column in range(scaled.shape[1]):
            value = np.float64(scaled[row, column])
            raised[3 * column + 1] = value
            raised[3 * column + 2] = value * value
        for term in range(n_terms):
            for output in range(n_outputs):
                first, second = places[0, term, output], places[1, term, output]
                values[row, output] += coefficients[term, output] * raised[first] * raised[second]
    return values
