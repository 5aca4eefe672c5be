"""The logistic loss of a weighted code on pairs, a byte of the code at a time."""

import numpy as np

from bsse.kernels.jit import kernel


@kernel
def sum_byte_weights(codes: np.ndarray, pairs: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each pair's distance, where (bytes, 256) `table` weighs each pattern of differing bits.

    It is several times faster than `paired_distances`, but it adds in another order. So it serves
    the loss alone and no distance that a user sees.
    """
    distances = np.zeros(len(pairs))
    for pair in range(len(pairs)):
        left, right = codes[pairs[pair, 0]], codes[pairs[pair, 1]]
        for byte in range(len(left)):
            distances[pair] += table[byte, left[byte] ^ right[byte]]
    return distances


@kernel
def add_byte_slopes(
    table: np.ndarray, codes: np.ndarray, pairs: np.ndarray, slopes: np.ndarray
) -> None:
    """Add each pair's int64 slope to its patterns of differing bits in (bytes, 256) `table`."""
    for pair in range(len(pairs)):
        left, right = codes[pairs[pair, 0]], codes[pairs[pair, 1]]
        for byte in range(len(left)):
            table[byte, left[byte] ^ right[byte]] += slopes[pair]
