"""The exact scan by weighted Hamming distance."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bsse.errors import InputError
from bsse.kernels.blocks import TILE, Blocks
from bsse.kernels.hamming import (
    Metric,
    as_words,
    empty_lanes,
    empty_lookups,
    fill_lanes,
    first_copies,
    group_order,
    make_metric,
)
from bsse.kernels.scan import scan_cells, scan_nearest, scan_within
from bsse.kernels.vectors import LANES

_PAIRS_AT_ONCE = 1 << 20

Result = TypeVar("Result")
Matches = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Query numbers (int64), distances (float64) and rows (int64), each (matches,)."""


class CodeIndex:
    """Exact search among `codes`, uint8 (rows, bytes), packed with `bitorder="little"`.

    `weights` (bits,) are finite and not negative, and bits past them are ignored. None weighs
    every bit 1. Results are sorted by distance, and ties are in row order.
    """

    def __init__(self, codes: ArrayLike, weights: ArrayLike | None = None) -> None:
        codes = _checked_codes(codes, "codes")
        self.n_bytes = codes.shape[1]
        self.metric = make_metric(_checked_weights(weights, self.n_bytes))
        self.blocks = pack_blocks(as_words(codes), np.zeros(len(codes), np.int64), 1)[0]

    def __len__(self) -> int:
        return len(self.blocks.rows)

    def search(
        self, queries: ArrayLike, k: int = 10, threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances (float64) and rows (int64) of the nearest, each (queries, min(k, rows))."""
        check_count("k", k)
        k = min(k, len(self))
        found = _in_threads(
            lambda words: nearest(self.blocks, self.metric, words, k), self._words(queries), threads
        )
        distances, rows = map(np.concatenate, zip(*found, strict=True))
        return distances, rows

    def search_radius(
        self, queries: ArrayLike, radius: float, threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All rows at most `radius` away, as `(starts, distances, rows)`.

        The matches of query `i` are `distances[starts[i]:starts[i + 1]]`, and likewise `rows`.
        """
        check_radius(radius)

        def search_part(words: np.ndarray) -> Matches:
            numbers, distances, rows = within(self.blocks, self.metric, words, radius)
            return np.bincount(numbers, minlength=len(words)), distances, rows

        found = _in_threads(search_part, self._words(queries), threads)
        counts, distances, rows = map(np.concatenate, zip(*found, strict=True))
        return np.append(0, np.cumsum(counts)), distances, rows

    def _words(self, queries: ArrayLike) -> np.ndarray:
        queries = _checked_codes(queries, "queries")
        if queries.shape[1] != self.n_bytes:
            raise InputError(
                f"queries have {queries.shape[1]} bytes each, but the codes have {self.n_bytes}"
            )
        return as_words(queries)


def pack_blocks(words: np.ndarray, cells: np.ndarray, n_cells: int) -> tuple[Blocks, np.ndarray]:
    """Lay codes out for scanning, cell after cell, and return the first block of each cell too.

    Identical codes, which must be in one cell, share a slot: labels make millions of them.
    """
    firsts = first_copies(words)
    distinct = np.flatnonzero(firsts == np.arange(len(words)))
    order, starts = group_order(cells[distinct], n_cells)
    sizes = np.diff(starts)
    cell_starts = np.append(0, np.cumsum(-(-sizes // LANES)))
    distinct = distinct[order]
    slots = np.empty(len(words), np.int64)
    slots[distinct] = np.arange(len(distinct)) + np.repeat(
        cell_starts[:-1] * LANES - starts[:-1], sizes
    )
    sources = np.full(cell_starts[-1] * LANES, -1)
    sources[slots[distinct]] = distinct
    rows, slot_starts = group_order(slots[firsts], len(sources))
    lone_rows = np.where(np.diff(slot_starts) == 1, sources, -1)
    return Blocks(to_lanes(words, sources), slot_starts, rows, lone_rows), cell_starts


def to_lanes(words: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The rows `sources` of `words` as transposed blocks."""
    lanes = empty_lanes(-(-len(sources) // LANES), words.shape[1])
    fill_lanes(lanes, words, sources)
    return lanes


def probe(
    blocks: Blocks,
    cell_starts: np.ndarray,
    centroids: CodeIndex,
    margin: float,
    queries: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """As `nearest`, but among the cells within `margin` (see `scan_cells`)."""
    metric = centroids.metric
    return scan_cells(blocks, cell_starts, centroids.blocks, metric, queries, int(k), float(margin))


def nearest(
    blocks: Blocks, metric: Metric, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows (queries, k), padded with inf and NO_ROW if there are too few rows."""
    if not k:
        return np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int64)
    return scan_nearest(blocks, metric, queries, int(k))


def within(
    blocks: Blocks, metric: Metric, queries: np.ndarray, radius: float, limit: float = np.inf
) -> Matches:
    """Every row within `radius` of a query, sorted by query, distance and row; `limit` at most."""
    spans = np.tile([0, len(blocks.starts) - 1], (len(queries), 1))
    found = []
    for batch in slots_within(blocks.lanes, metric, queries, spans, radius):
        found.append(batch)
        limit -= (blocks.starts[batch[2] + 1] - blocks.starts[batch[2]]).sum()
        if limit < 0:
            raise InputError(
                f"radius {radius:.6g} matches too many rows to return at once; "
                "lower it, ask in batches, or use join"
            )
    numbers, distances, slots = map(np.concatenate, zip(*found, strict=True))
    copies = blocks.starts[slots + 1] - blocks.starts[slots]
    places = np.repeat(blocks.starts[slots + 1] - np.cumsum(copies), copies)
    rows = blocks.rows[places + np.arange(len(places))]
    numbers, distances = np.repeat(numbers, copies), np.repeat(distances, copies)
    order = np.lexsort((rows, distances, numbers))
    return numbers[order], distances[order], rows[order]


def slots_within(
    lanes: np.ndarray, metric: Metric, queries: np.ndarray, spans: np.ndarray, radius: float
) -> Iterator[Matches]:
    """At least one batch, of bounded size, of the slots in each query's span and in `radius`."""
    lengths = spans[:, 1] - spans[:, 0]
    room = min(lengths.sum(), _PAIRS_AT_ONCE + TILE * lengths.max(initial=0))
    pairs, distances = np.empty((room, 2), np.int64), np.empty(room)
    first, lookups = 0, empty_lookups(TILE, queries.shape[1])
    while True:
        done, count = scan_within(
            lanes, metric, queries[first:], spans[first:], float(radius), lookups, pairs, distances
        )
        yield pairs[:count, 0] + first, distances[:count].copy(), pairs[:count, 1].copy()
        first += done
        if first == len(queries):
            return


def check_count(name: str, count: int) -> None:
    if not isinstance(count, (int, Integral)) or count < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")


def check_radius(radius: float) -> None:
    if not radius >= 0:
        raise InputError(f"radius must be 0 or more, not {radius!r}")


def _in_threads(
    function: Callable[[np.ndarray], Result], queries: np.ndarray, threads: int
) -> list[Result]:
    check_count("threads", threads)
    threads = min(threads, len(queries))
    if threads <= 1:
        return [function(queries)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, np.array_split(queries, threads)))


def _checked_codes(codes: ArrayLike, name: str) -> np.ndarray:
    codes = np.asarray(codes)
    if codes.dtype != np.uint8 or codes.ndim != 2 or not codes.shape[1]:
        raise InputError(
            f"{name} must be uint8 of shape (rows, bytes), not {codes.dtype} of shape "
            f'{codes.shape}; pack bits with np.packbits(bits, axis=1, bitorder="little")'
        )
    return codes


def _checked_weights(weights: ArrayLike | None, n_bytes: int) -> np.ndarray:
    weights = np.ones(8 * n_bytes) if weights is None else np.asarray(weights, np.float64)
    if weights.ndim != 1 or -(-len(weights) // 8) != n_bytes:
        raise InputError(
            f"codes of {n_bytes} bytes need {8 * n_bytes - 7} to {8 * n_bytes} weights, "
            f"not an array of shape {weights.shape}"
        )
    if not np.isfinite(weights.sum()) or (weights < 0).any():
        raise InputError("weights must be finite and not negative")
    return weights
