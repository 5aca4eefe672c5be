"""Held-out queries with their exact neighbours: what every tuning is measured on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bsse.search.scan import CodeIndex
from bsse.storage.codes import CodeStore

K = 10
_LISTED = 32  # Neighbours kept for each query, so that ties at the K-th distance can count.
_MOST_QUERIES = 2000
_FEWEST_QUERIES = 200
_SAMPLE_BYTES = 1 << 24
_SAMPLE_ROWS = 1 << 18
_STANDARD_ERRORS = 2
_SEARCH_TASKS = 2

Run = Callable[[list[Callable[[], Any]]], list[Any]]
"""Makes some calls, wherever it likes, and returns their results in order."""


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
        mean = float(recalls.mean())
        return mean, mean - _STANDARD_ERRORS * float(recalls.std()) / len(recalls) ** 0.5

    def half(self, which: int) -> "RecallTrial":
        """Every second query."""
        own = slice(which % len(self.queries), None, 2)
        parts = self.queries[own], self.neighbours[own], self.distances[own]
        return RecallTrial(*parts, self.sample, self.n_rows)


def draw_trial(
    store: CodeStore, weights: np.ndarray, held_out: np.ndarray, rng: np.random.Generator, run: Run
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
    n_tasks = min(len(query_rows), _SEARCH_TASKS)
    searches = [
        partial(_find_neighbours, store, weights, rows, hidden)
        for rows in np.array_split(query_rows, n_tasks)
    ]
    *found, sample = run([*searches, partial(store.codes.take, sample_rows)])
    queries, neighbours, distances = map(np.concatenate, zip(*found, strict=True))
    return RecallTrial(queries, neighbours, distances, sample, store.n_rows)


def _find_neighbours(
    store: CodeStore, weights: np.ndarray, query_rows: np.ndarray, hidden: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The queries' codes, their neighbours' codes and the distances, one span of rows at a time."""
    queries = store.codes.take(query_rows)
    distances = np.empty((len(queries), 0))
    neighbours = np.empty((len(queries), 0, queries.shape[1]), np.uint8)
    for span in store.spans():
        codes = store.codes.read_rows(span.start, span.stop)
        codes = codes[np.isin(np.arange(span.start, span.stop), hidden, invert=True)]
        new_distances, rows = CodeIndex(codes, weights).search(queries, _LISTED)
        distances = np.hstack([distances, new_distances])
        best = np.arange(len(queries))[:, None], np.argsort(distances, kind="stable")[:, :_LISTED]
        distances, neighbours = distances[best], np.hstack([neighbours, codes[rows]])[best]
    return queries, neighbours, distances
