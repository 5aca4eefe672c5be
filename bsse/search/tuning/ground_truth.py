"""Held-out queries with their exact neighbours: what every tuning is measured on."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from bsse.execution.runner import Runner
from bsse.search.scan import CodeIndex
from bsse.storage.codes import CodeStore

K = 10
_LISTED = 32  # Neighbours kept for each query, so that ties at the K-th distance can count.
_MOST_QUERIES = 2000
_FEWEST_QUERIES = 200
_FEWEST_HARD_QUERIES = 30
_SAMPLE_BYTES = 1 << 24
_SAMPLE_ROWS = 1 << 18
_STANDARD_ERRORS = 2
_FEWEST_SPLIT_ROWS = 1 << 15
_MOST_SEARCH_TASKS = 64

_Found = tuple[np.ndarray, np.ndarray]
"""Each query's neighbours' codes (queries, listed, bytes), and their distances."""


@dataclass(frozen=True)
class RecallTrial:
    """Codes are uint8 (..., bytes)."""

    queries: np.ndarray
    neighbours: np.ndarray
    """(queries, listed, bytes), nearest first."""
    distances: np.ndarray
    """(queries, listed)."""
    sample: np.ndarray
    """Random rows of the index, in random order."""
    n_rows: int

    @property
    def k(self) -> int:
        return min(K, self.distances.shape[1])

    @property
    def kth(self) -> np.ndarray:
        """(queries, 1): the distance of the k-th neighbour."""
        return self.distances[:, self.k - 1 : self.k]

    def recall(self, found: np.ndarray) -> tuple[float, float]:
        """The recall if the neighbours `found` (queries, listed) are, and a safe bound under it."""
        recalls = np.minimum((found & (self.distances <= self.kth)).sum(axis=1), self.k) / self.k
        # Any key finds a query's exact copies. Queries from a new source have fewer of them, so
        # the bound rests on the queries that need more than copies.
        hard = recalls[self.kth[:, 0] > 0]
        telling = hard if len(hard) >= _FEWEST_HARD_QUERIES else recalls
        error = telling.std() / len(telling) ** 0.5
        return float(recalls.mean()), float(telling.mean() - _STANDARD_ERRORS * error)

    def half(self, which: int) -> "RecallTrial":
        """Every second query."""
        own = slice(which % len(self.queries), None, 2)
        parts = self.queries[own], self.neighbours[own], self.distances[own]
        return RecallTrial(*parts, self.sample, self.n_rows)


def draw_trial(
    store: CodeStore,
    weights: np.ndarray,
    held_out: np.ndarray,
    rng: np.random.Generator,
    runner: Runner,
) -> RecallTrial:
    """No held-out row can be a neighbour: a fresh query's own group is not in the index."""
    fewest = min(_MOST_QUERIES, -(-store.n_rows // 4))
    if not min(_FEWEST_QUERIES, fewest) <= len(held_out) <= store.n_rows // 2:
        kept = held_out[: min(_FEWEST_QUERIES, fewest)]
        held_out = np.union1d(kept, rng.choice(store.n_rows, fewest, replace=False))
    query_rows = rng.permutation(held_out)[:_MOST_QUERIES]
    sample_size = min(store.n_rows, _SAMPLE_ROWS, _SAMPLE_BYTES // store.codes.width)
    sample_rows = rng.choice(store.n_rows, sample_size, replace=False)
    hidden = held_out if len(held_out) < store.n_rows else held_out[:0]
    queries, sample = runner.map(store.codes.take, (query_rows, sample_rows), "tune")
    spans = store.spans()
    if len(spans) == 1 and store.n_rows > _FEWEST_SPLIT_ROWS:
        spans = [spans[0][: store.n_rows // 2], spans[0][store.n_rows // 2 :]]
    step = -(-len(spans) // _MOST_SEARCH_TASKS)
    search = partial(_find_neighbours, store, weights, queries, hidden)
    found = runner.map(search, [spans[at : at + step] for at in range(0, len(spans), step)], "tune")
    neighbours, distances = reduce(_nearest_of, found)
    return RecallTrial(queries, neighbours, distances, sample, store.n_rows)


def _find_neighbours(
    store: CodeStore,
    weights: np.ndarray,
    queries: np.ndarray,
    hidden: np.ndarray,
    spans: list[range],
) -> _Found:
    def search(span: range) -> _Found:
        codes = store.codes.read_rows(span.start, span.stop)
        codes = codes[np.isin(np.arange(span.start, span.stop), hidden, invert=True)]
        distances, rows = CodeIndex(codes, weights).search(queries, _LISTED)
        return codes[rows], distances

    return reduce(_nearest_of, map(search, spans))


def _nearest_of(earlier: _Found, later: _Found) -> _Found:
    """Ties stay in row order, so the result does not depend on how the rows were split."""
    codes, distances = map(np.hstack, zip(earlier, later, strict=True))
    best = np.arange(len(codes))[:, None], np.argsort(distances, kind="stable")[:, :_LISTED]
    return codes[best], distances[best]
