"""Choosing the cells' centroids, and how far a query probes."""

import numpy as np

from bsse.kernels.hamming import as_words, paired_distances
from bsse.search.cells import EXACT_MARGIN
from bsse.search.scan import CodeIndex
from bsse.search.tuning.trial import RecallTrial
from bsse.storage.layout import CellLayout

FEWEST_ROWS = 4096
_MOST_CELLS = 1 << 14
ROWS_PER_CENTROID = 64
_ROUNDS = 6
_SHARD_ROWS = 1 << 20
_MOST_SHARDS = 256
_COSTED_QUERIES = 128


def tune_cells(trial: RecallTrial, weights: np.ndarray, recall: float) -> CellLayout:
    """About 1.5 sqrt(rows) cells, and the smallest margin that reaches `recall`."""
    wanted = 1 if trial.n_rows < FEWEST_ROWS else min(int(1.5 * trial.n_rows**0.5), _MOST_CELLS)
    sample = trial.sample[: wanted * ROWS_PER_CENTROID]
    codes = fit_centroids(sample, wanted, weights)
    centroids = CodeIndex(codes, weights)

    home_gaps, _ = centroids.search(trial.queries, 1)
    _, cells = centroids.search(trial.neighbours.reshape(-1, codes.shape[1]), 1)
    queries = np.repeat(as_words(trial.queries), trial.distances.shape[1], axis=0)
    gaps = paired_distances(queries, as_words(codes)[cells[:, 0]], centroids.metric.weights)
    detours = gaps.reshape(trial.distances.shape) - home_gaps
    # A search probes by its k-th distance so far, which is at least the true one used here.
    # Codes that collapse need no margin on held-out rows, but queries unlike them do.
    least = recall / 2 if recall < 1 else EXACT_MARGIN
    for margin in np.linspace(0, EXACT_MARGIN, 201).clip(least):
        measured, assured = trial.recall(detours <= margin * trial.kth)
        if assured >= recall:
            break

    shares = np.bincount(centroids.search(sample, 1)[1][:, 0], minlength=len(codes)) / len(sample)
    gaps, cells = centroids.search(trial.queries[:_COSTED_QUERIES], len(codes))
    probed = gaps - gaps[:, :1] <= margin * trial.kth[:_COSTED_QUERIES]
    return CellLayout(
        centroids=codes.tobytes().hex(),
        count=len(codes),
        shards=min(-(-trial.n_rows // _SHARD_ROWS), _MOST_SHARDS, len(codes)),
        margin=margin,
        recall=measured,
        touched=(shares[cells] * probed).sum(axis=1).mean(),
    )


def fit_centroids(sample: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """At most `count` different codes, by k-means in which a centroid is its rows' majority."""
    centroids = np.unique(sample[:count], axis=0)
    for _ in range(_ROUNDS):
        cells = CodeIndex(centroids, weights).search(sample, 1)[1][:, 0]
        order = np.argsort(cells)
        _, starts, sizes = np.unique(cells[order], return_index=True, return_counts=True)
        members = sample[order]
        majority = np.zeros((len(starts), sample.shape[1]), np.uint8)
        for bit in range(8):
            ones = np.add.reduceat(members >> bit & 1, starts, dtype=np.int32)
            majority |= (2 * ones > sizes[:, None]).astype(np.uint8) << bit
        centroids = np.unique(majority, axis=0)
    return centroids
