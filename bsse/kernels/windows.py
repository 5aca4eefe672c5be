"""The nearest codes among a row's neighbours in some sorted order."""

import numpy as np

from bsse.kernels.intrinsics import count_ones
from bsse.kernels.jit import kernel


@kernel
def nearest_in_windows(
    queries: np.ndarray, centres: np.ndarray, rows: np.ndarray, reach: int, k: int, inside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Places in `rows` and counts of differing bits, (queries, k), nearest first and -1 if none.

    Codes are uint64 (rows, words). A query meets the rows within `reach` places of its centre.
    With `inside`, the row at the centre is the query itself.
    """
    places = np.full((len(queries), k), -1)
    counts = np.full((len(queries), k), 64 * rows.shape[1] + 1)
    for query in range(len(queries)):
        centre, code = centres[query], queries[query]
        for place in range(max(centre - reach, 0), min(centre + reach + 1, len(rows))):
            count, other = 0, rows[place]
            for word in range(len(code)):
                count += count_ones(code[word] ^ other[word])
            if count >= counts[query, k - 1] or (inside and place == centre):
                continue
            slot = k - 1
            while slot and counts[query, slot - 1] > count:
                counts[query, slot], places[query, slot] = (
                    counts[query, slot - 1],
                    places[query, slot - 1],
                )
                slot -= 1
            counts[query, slot], places[query, slot] = count, place
    return places, counts
