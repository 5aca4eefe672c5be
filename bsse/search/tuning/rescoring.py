"""Choosing how many cells a rescored search probes, and how many rows it rescores."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from bsse.execution.runner import Runner
from bsse.kernels.rescoring import Lookups, propose_among, unrounded_lookups
from bsse.model.rescorer import squared_distances
from bsse.search.rescoring import Unrounded
from bsse.search.scan import CodeIndex
from bsse.search.tuning.ground_truth import LISTED, GroundTruth, merge_nearest, sample_codes
from bsse.storage.arrays import StoredArray
from bsse.storage.codes import CodeStore
from bsse.storage.layout import CellLayout, RescoringLayout

QUERIES = 1024  # Trades the error of the measured recall against the exact search's time.

_MOST_DEPTH = 4096  # A code that needs more proposes too badly for more to help.
_GRID_STEP = 1.12  # Each setting that is tried is this many times the last.
_MOST_TASKS = 64  # Bounds the results that the driver holds before it merges them.
_BLOCK_ROWS = 4096  # Bounds the distances that are held at one time, to 16 MB.
_NEARLY = 0.005  # A recall that is out of reach is approached this closely, as the rest is costly.

# The costs of a search, in the time that it takes to scan a byte of code.
_CELL_COST = 4000
_PROPOSAL_COST = 1000
_DIMENSION_COST = 3


def tune_rescoring(
    store: CodeStore,
    vectors: StoredArray,
    steps: np.ndarray,
    weights: np.ndarray,
    cells: CellLayout,
    queries: Unrounded,
    excluded: np.ndarray,
    recall: float,
    runner: Runner,
) -> RescoringLayout:
    """Find the cheapest setting that reaches `recall` of the exact nearest rows by their vectors.

    The `excluded` rows are nobody's neighbours.
    """
    tasks = np.array_split(np.arange(store.n_chunks), min(store.n_chunks, _MOST_TASKS))
    search = partial(_find_neighbours, store, vectors, steps, queries.vectors, excluded)
    neighbours, distances = reduce(merge_nearest, runner.map(search, tasks, "tune"))
    truth = GroundTruth(queries.codes, neighbours, distances, queries.codes[:0], store.n_rows)
    choose = partial(_choose, store, truth, queries.margins, weights, cells, vectors.width, recall)
    return runner.call(choose, "tune")


def _find_neighbours(
    store: CodeStore,
    vectors: StoredArray,
    steps: np.ndarray,
    queries: np.ndarray,
    excluded: np.ndarray,
    chunks: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    # Centred, so that float32 keeps the differences of long vectors.
    centre = queries.mean(axis=0)
    points = (queries - centre) * steps
    best = np.zeros((len(queries), 0, store.codes.width), np.uint8), np.zeros((len(queries), 0))
    for chunk in chunks:
        kept = np.flatnonzero(np.isin(np.array(store.rows_of(chunk)), excluded, invert=True))
        codes, values = store.read_codes(chunk), vectors.read_chunk(chunk)
        for start in range(0, len(kept), _BLOCK_ROWS):
            rows = kept[start : start + _BLOCK_ROWS]
            distances = squared_distances(points, (values[rows] - centre) * steps)
            columns = np.argpartition(distances, min(LISTED, len(rows)) - 1, axis=1)[:, :LISTED]
            nearest = codes[rows[columns]], np.take_along_axis(distances, columns, axis=1)
            best = merge_nearest(best, nearest)
    return best


def _choose(
    store: CodeStore,
    truth: GroundTruth,
    margins: np.ndarray,
    weights: np.ndarray,
    cells: CellLayout,
    width: int,
    recall: float,
) -> RescoringLayout:
    """A neighbour is found if its cell is among those probed, and its code among those proposed."""
    centroids = CodeIndex(cells.centroid_codes(), weights)
    lookups = unrounded_lookups(margins, centroids.metric.weights)
    cell_ranks = _cell_ranks(truth, lookups, centroids)
    code_ranks = _code_ranks(store, truth, lookups, weights)
    cell_cost = _CELL_COST + store.codes.width * store.n_rows / cells.count
    depths = _grid(truth.k, min(_MOST_DEPTH, store.n_rows))
    if store.n_rows > depths[-1]:
        recall = min(recall, truth.recall(code_ranks < depths[-1])[1] - _NEARLY)
    best = np.inf, cells.count, depths[-1]
    for probes in _grid(1, cells.count) if recall < 1 else ():
        is_probed = cell_ranks < probes
        while depths and truth.recall(is_probed & (code_ranks < depths[-1]))[1] >= recall:
            depth = depths.pop()
            cost = probes * cell_cost + depth * (_PROPOSAL_COST + _DIMENSION_COST * width)
            best = min(best, (cost, probes, depth))
    _, probes, depth = best
    measured, _ = truth.recall((cell_ranks < probes) & (code_ranks < depth))
    return RescoringLayout(probes=probes, depth=depth, recall=measured)


def _cell_ranks(truth: GroundTruth, lookups: Lookups, centroids: CodeIndex) -> np.ndarray:
    """Count the cells that a query probes before each neighbour's."""
    homes = centroids.nearest_rows(truth.neighbours.reshape(-1, centroids.n_bytes))
    order = propose_among(centroids.blocks, lookups, len(centroids)).rows
    return np.take_along_axis(order.argsort(axis=1), homes.reshape(truth.distances.shape), axis=1)


def _code_ranks(
    store: CodeStore, truth: GroundTruth, lookups: Lookups, weights: np.ndarray
) -> np.ndarray:
    """Estimate, from a sample, the rows that a query proposes before each neighbour."""
    sample = sample_codes(store, np.random.default_rng(0))
    scale = store.n_rows / len(sample)
    depth = min(int(_MOST_DEPTH / scale) + 2, len(sample))
    nearest = propose_among(CodeIndex(sample, weights).blocks, lookups, depth).sums
    queries, places = np.arange(len(nearest))[:, None, None], np.arange(store.codes.width)
    low = lookups.tables[queries, places, truth.neighbours & 15]
    high = lookups.tables[queries, places, 16 + (truth.neighbours >> 4)]
    sums = (low + high).sum(axis=2, dtype=np.int32)
    # A row may come last among those with its sum.
    ranks = [among.searchsorted(own, "right") for among, own in zip(nearest, sums, strict=True)]
    return np.array(ranks) * scale - 1


def _grid(least: int, most: int) -> list[int]:
    n_steps = int(np.log(max(most / least, 1)) / np.log(_GRID_STEP)) + 2
    return np.unique(np.geomspace(min(least, most), most, n_steps).round().astype(int)).tolist()
