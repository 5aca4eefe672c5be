"""Brute-force loops around nearest neighbours: L1 distances, sorted windows, and the vote."""

import numpy as np

from bsse.kernels.intrinsics import count_ones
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


@kernel
def heaviest_labels(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The label with the most weight among each query's neighbours. A tie goes to the smaller.

    Both arrays are (queries, k). The label -1 stands for none, here and in the result.
    """
    winners = np.full(len(labels), -1)
    for query in range(len(labels)):
        most = 0.0
        for label in labels[query]:
            if label < 0 or label == winners[query]:
                continue
            total = 0.0
            for place in range(labels.shape[1]):
                total += weights[query, place] * (labels[query, place] == label)
            if total > most or (total == most and label < winners[query]):
                most = total
                winners[query] = label
    return winners
