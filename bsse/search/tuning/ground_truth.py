"""Held-out queries and their exact nearest neighbours, on which keys and cells are tuned."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from bsse.execution.runner import Runner
from bsse.search.scan import CodeIndex
from bsse.storage.codes import CodeStore

K = 10
"""The recall that an index states is recall at this many neighbours."""

LISTED = 32  # Neighbours kept for each query, so that ties at the K-th distance can count.
_MAX_QUERIES = 2000  # Trades the error of the measured recall against the exact search's time.
MIN_QUERIES = 200  # With fewer held-out rows the recall is too uncertain, so others join them.
_MIN_HARD_QUERIES = 30  # The usual least sample for a normal approximation.
_SAMPLE_ROWS = 1 << 18  # Trades the quality of centroids and bucket sizes against time.
_SAMPLE_BYTES = 1 << 24  # Bounds that sample when codes are long, as it is sent to workers.
_STANDARD_ERRORS = 2  # The measured recall must exceed the target by this, so luck seldom does.
_MAX_SEARCH_TASKS = 64  # Bounds the results that the driver holds before it merges them.

_NearestCodes = tuple[np.ndarray, np.ndarray]
"""The codes of each query's neighbours (queries, listed, bytes), and their distances."""


@dataclass(frozen=True)
class GroundTruth:
    """Queries with their exact neighbours, and a sample of the index. All are uint8 codes."""

    queries: np.ndarray
    neighbours: np.ndarray
    """(queries, listed, bytes), nearest first."""
    distances: np.ndarray
    """(queries, listed)."""
    sample: np.ndarray
    """Random rows of the index, in random order."""
    n_rows: int
    excluded: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The rows that could not be neighbours."""

    @property
    def k(self) -> int:
        return min(K, self.distances.shape[1])

    @property
    def kth_distances(self) -> np.ndarray:
        """The distance of each query's k-th neighbour, as (queries, 1)."""
        return self.distances[:, self.k - 1 : self.k]

    def recall(self, retrieved: np.ndarray) -> tuple[float, float]:
        """The recall of a method, and a lower confidence bound on it.

        `retrieved` (queries, listed) says which neighbours it returns. Any neighbour that ties with
        the k-th counts.
        """
        n_hits = (retrieved & (self.distances <= self.kth_distances)).sum(axis=1)
        recalls = np.minimum(n_hits, self.k) / self.k
        # Any key finds a query's exact copies. Queries from a new source have fewer of them, so
        # the bound rests on the queries that need more than copies.
        hard = recalls[self.kth_distances[:, 0] > 0]
        counted = hard if len(hard) >= _MIN_HARD_QUERIES else recalls
        error = counted.std() / len(counted) ** 0.5
        return float(recalls.mean()), float(counted.mean() - _STANDARD_ERRORS * error)

    def half(self, which: int) -> "GroundTruth":
        """Keep the even (0) or the odd (1) queries. A single query is in both halves."""
        kept = slice(which % len(self.queries), None, 2)
        return replace(
            self,
            queries=self.queries[kept],
            neighbours=self.neighbours[kept],
            distances=self.distances[kept],
        )


def find_ground_truth(
    store: CodeStore,
    weights: np.ndarray,
    held_out: np.ndarray,
    rng: np.random.Generator,
    runner: Runner,
) -> GroundTruth:
    """Draw queries from the `held_out` rows, and find their neighbours among the other rows.

    No held-out row can be a neighbour, since a fresh query's own group is not in the index. If
    those rows are too few or too many, random rows are held out with a few of them.
    """
    n_random = min(_MAX_QUERIES, -(-store.n_rows // 4))
    min_queries = min(MIN_QUERIES, n_random)
    if not min_queries <= len(held_out) <= store.n_rows // 2:
        random_rows = rng.choice(store.n_rows, n_random, replace=False)
        held_out = np.union1d(held_out[:min_queries], random_rows)
    query_rows = rng.permutation(held_out)[:_MAX_QUERIES]
    sample_rows = _sample_rows(store, rng)
    excluded = held_out if len(held_out) < store.n_rows else held_out[:0]
    queries, sample = runner.map(store.codes.take, (query_rows, sample_rows), "tune")
    spans = store.parallel_spans()
    step = -(-len(spans) // _MAX_SEARCH_TASKS)
    tasks = [spans[start : start + step] for start in range(0, len(spans), step)]
    search = partial(find_neighbours, store, weights, queries, excluded)
    neighbours, distances = reduce(merge_nearest, runner.map(search, tasks, "tune"))
    return GroundTruth(queries, neighbours, distances, sample, store.n_rows, excluded)


def sample_codes(store: CodeStore, rng: np.random.Generator) -> np.ndarray:
    return store.codes.take(_sample_rows(store, rng))


def _sample_rows(store: CodeStore, rng: np.random.Generator) -> np.ndarray:
    size = min(store.n_rows, _SAMPLE_ROWS, _SAMPLE_BYTES // store.codes.width)
    return rng.choice(store.n_rows, size, replace=False)


def find_neighbours(
    store: CodeStore,
    weights: np.ndarray,
    queries: np.ndarray,
    excluded: np.ndarray,
    spans: list[range],
) -> _NearestCodes:
    def search(span: range) -> _NearestCodes:
        codes = store.codes.read_rows(span.start, span.stop)
        codes = codes[np.isin(np.arange(span.start, span.stop), excluded, invert=True)]
        distances, rows = CodeIndex(codes, weights).search(queries, LISTED)
        return codes[rows], distances

    return reduce(merge_nearest, map(search, spans))


def merge_nearest(earlier: _NearestCodes, later: _NearestCodes) -> _NearestCodes:
    """Ties stay in row order, so the result does not depend on how the rows were split."""
    codes, distances = map(np.hstack, zip(earlier, later, strict=True))
    best = np.arange(len(codes))[:, None], np.argsort(distances, kind="stable")[:, :LISTED]
    return codes[best], distances[best]
