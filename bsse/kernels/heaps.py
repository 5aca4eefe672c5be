"""One heap for each query, in the rows of two (queries, k) arrays, with its worst row on top."""

import numpy as np

from bsse.kernels.jit import inlined


@inlined
def comes_before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inlined
def replace_top(
    distances: np.ndarray, rows: np.ndarray, query: int, size: int, distance: float, row: int
) -> None:
    """Put a row in place of the worst in a query's heap of `size` rows, and sift it down."""
    parent = 0
    while 2 * parent + 1 < size:
        left, right = 2 * parent + 1, min(2 * parent + 2, size - 1)
        child = left + comes_before(
            distances[query, left], rows[query, left], distances[query, right], rows[query, right]
        )
        if not comes_before(distance, row, distances[query, child], rows[query, child]):
            break
        distances[query, parent], rows[query, parent] = distances[query, child], rows[query, child]
        parent = child
    distances[query, parent], rows[query, parent] = distance, row


@inlined
def sort_heaps(distances: np.ndarray, rows: np.ndarray) -> None:
    """Sort every heap in place, nearest first and ties in row order."""
    for query in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            distance, row = distances[query, last], rows[query, last]
            distances[query, last], rows[query, last] = distances[query, 0], rows[query, 0]
            replace_top(distances, rows, query, last, distance, row)
