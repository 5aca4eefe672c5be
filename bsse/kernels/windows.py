"""The nearest codes among a row's neighbours in some sorted order."""

import numpy as np

from bsse.kernels.intrinsics import count_ones
from bsse.kernels.jit import kernel


@kernel
def nearest_in_windows(
    queries: np.ndarray, centres: np.ndarray, rows: np.ndarray, reach: int, k: int, inside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Find each query's k nearest among the rows within `reach` places of its centre.

    Codes are uint64 (rows, words). Returns places in `rows` (-1 if there are too few) and Hamming
    distances, both (queries, k) and nearest first. With `inside`, the row at the centre is the
    query itself, and is left out.
    """
    places = np.full((len(queries), k), -1)
    counts = np.full((len(queries), k), 64 * rows.shape[1] + 1)
    for query in range(len(queries)):
        centre, code = centres[query], queries[query]
        for place in range(max(centre - reach, 0), min(centre + reach + 1, len(rows))):
            other = rows[place]
            count = 0
            for word in range(len(code)):
                count += count_ones(code[word] ^ other[word])
            if count >= counts[query, k - 1] or (inside and place == centre):
                continue
            rank = k - 1
            while rank and counts[query, rank - 1] > count:
                counts[query, rank] = counts[query, rank - 1]
                places[query, rank] = places[query, rank - 1]
                rank -= 1
            counts[query, rank], places[query, rank] = count, place
    return places, counts
