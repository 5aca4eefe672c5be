"""Choosing the cells' centroids, and the margin within which a query probes further cells."""

import numpy as np

from bsse.kernels.hamming import as_words, paired_distances
from bsse.search.cells import EXACT_MARGIN
from bsse.search.scan import CodeIndex
from bsse.search.tuning.ground_truth import GroundTruth
from bsse.storage.layout import CellLayout

MIN_CLUSTERED_ROWS = 4096
"""Fewer rows stay in one cell, as scanning them all is quicker than choosing among cells."""
ROWS_PER_CENTROID = 64
"""The sample that k-means gets for each centroid. It trades their quality against time."""

_CELLS_PER_ROOT_OF_ROWS = 1.5  # More cells are smaller to scan, but take longer to choose among.
_MAX_CELLS = 1 << 14  # Every query scans all centroids, and the manifest holds them.
_K_MEANS_ROUNDS = 6  # Trades the centroids' quality against the build's time.
_N_MARGINS = 201  # From 0 to EXACT_MARGIN in steps of 0.01.
_SHARD_ROWS = 1 << 20  # Trades the size of a shard's files against their number.
_MAX_SHARDS = 256  # Every sorting task writes a file for each shard.
_COST_QUERIES = 128  # These estimate the share of rows probed. Each ranks every centroid.


def tune_cells(truth: GroundTruth, weights: np.ndarray, recall: float) -> CellLayout:
    """Fit about 1.5 sqrt(rows) centroids, and choose the least margin that reaches `recall`."""
    n_cells = 1
    if truth.n_rows >= MIN_CLUSTERED_ROWS:
        n_cells = min(int(_CELLS_PER_ROOT_OF_ROWS * truth.n_rows**0.5), _MAX_CELLS)
    sample = truth.sample[: n_cells * ROWS_PER_CENTROID]
    codes = fit_centroids(sample, n_cells, weights)
    margin, measured_recall = _tune_margin(truth, codes, weights, recall)
    return CellLayout(
        centroids=codes.tobytes().hex(),
        count=len(codes),
        shards=min(-(-truth.n_rows // _SHARD_ROWS), _MAX_SHARDS, len(codes)),
        margin=margin,
        recall=measured_recall,
        touched=_share_probed(truth, sample, CodeIndex(codes, weights), margin),
    )


def fit_centroids(sample: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """Fit at most `count` different centroids by k-means, with the majority bit for the mean."""
    centroids = np.unique(sample[:count], axis=0)
    for _ in range(_K_MEANS_ROUNDS):
        cells = CodeIndex(centroids, weights).nearest_rows(sample)
        order = np.argsort(cells)
        _, starts, sizes = np.unique(cells[order], return_index=True, return_counts=True)
        members = sample[order]
        majority = np.zeros((len(starts), sample.shape[1]), np.uint8)
        for bit in range(8):
            ones = np.add.reduceat(members >> bit & 1, starts, dtype=np.int32)
            majority |= (2 * ones > sizes[:, None]).astype(np.uint8) << bit
        centroids = np.unique(majority, axis=0)
    return centroids


def _tune_margin(
    truth: GroundTruth, centroid_codes: np.ndarray, weights: np.ndarray, recall: float
) -> tuple[float, float]:
    """Return the least margin that reaches `recall`, and the recall that was measured with it."""
    centroids = CodeIndex(centroid_codes, weights)
    home_distances, _ = centroids.search(truth.queries, 1)
    cells = centroids.nearest_rows(truth.neighbours.reshape(-1, centroids.n_bytes))
    queries = np.repeat(as_words(truth.queries), truth.distances.shape[1], axis=0)
    distances = paired_distances(queries, as_words(centroid_codes)[cells], centroids.metric.weights)
    # How much further from its query each neighbour's centroid is than the query's nearest one.
    excess = distances.reshape(truth.distances.shape) - home_distances
    # Codes that collapse need no margin on held-out rows, but queries unlike them do.
    least = recall / 2 if recall < 1 else EXACT_MARGIN
    for margin in np.linspace(0, EXACT_MARGIN, _N_MARGINS).clip(least):
        # A search probes by its k-th distance so far, which is at least the true one used here.
        measured_recall, recall_bound = truth.recall(excess <= margin * truth.kth_distances)
        if recall_bound >= recall:
            break
    return margin, measured_recall


def _share_probed(
    truth: GroundTruth, sample: np.ndarray, centroids: CodeIndex, margin: float
) -> float:
    """Estimate the share of all rows that are in the cells which a query probes."""
    shares = np.bincount(centroids.nearest_rows(sample), minlength=len(centroids)) / len(sample)
    distances, cells = centroids.search(truth.queries[:_COST_QUERIES], len(centroids))
    probed = distances - distances[:, :1] <= margin * truth.kth_distances[:_COST_QUERIES]
    return (shares[cells] * probed).sum(axis=1).mean()
