"""Plain distances between rows of floats."""

import numpy as np

from bsse.kernels.jit import kernel

_TILE = 512  # rows, whose running sums stay in the first-level cache


@kernel
def l1_matrix(queries: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The L1 distance from every query to every row, as float32 (queries, rows).

    `queries` are float32 (queries, width), and `columns` are the rows transposed: (width, rows).
    """
    distances = np.zeros((len(queries), columns.shape[1]), np.float32)
    for start in range(0, columns.shape[1], _TILE):
        for query in range(len(queries)):
            sums = distances[query, start : start + _TILE]
            for feature in range(len(columns)):
                value = queries[query, feature]
                others = columns[feature, start : start + _TILE]
                for row in range(len(sums)):
                    sums[row] += abs(others[row] - value)
    return distances
