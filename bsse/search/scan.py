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

_MOST_ROWS = 1 << 30  # Rows and positions are held in 32 bits, and a few positions are empty.
_BATCH_PAIRS = 1 << 20  # Bounds the buffer of a scan within a radius to about 24 MB.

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
        self._n_rows, self.n_bytes = codes.shape
        self.metric = make_metric(_checked_weights(weights, self.n_bytes))
        self.blocks = pack_blocks(as_words(codes), np.zeros(len(codes), np.int64), 1)[0]

    def __len__(self) -> int:
        return self._n_rows

    def search(
        self, queries: ArrayLike, k: int = 10, threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find each query's `k` nearest rows, or all rows if there are fewer.

        Returns their float64 distances and their int64 row numbers, both (queries, k).
        """
        check_count("k", k)
        k = min(k, len(self))
        parts = _in_threads(
            lambda words: nearest(self.blocks, self.metric, words, k), self._words(queries), threads
        )
        distances, rows = map(np.concatenate, zip(*parts, strict=True))
        return distances, rows

    def nearest_rows(self, queries: ArrayLike) -> np.ndarray:
        """The one row that is nearest to each query, as int64 (queries,)."""
        _, rows = self.search(queries, 1)
        return rows.ravel()

    def search_radius(
        self, queries: ArrayLike, radius: float, threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find all rows at most `radius` from each query, as `(starts, distances, rows)`.

        The matches of query `i` are `distances[starts[i]:starts[i + 1]]`, and likewise `rows`.
        """
        check_radius(radius)

        def search_part(words: np.ndarray) -> Matches:
            query_numbers, distances, rows = within(self.blocks, self.metric, words, radius)
            return np.bincount(query_numbers, minlength=len(words)), distances, rows

        parts = _in_threads(search_part, self._words(queries), threads)
        counts, distances, rows = map(np.concatenate, zip(*parts, strict=True))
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

    Identical codes, which must be in one cell, share one position, since a code that was learned
    from labels can give millions of rows the same bits.
    """
    if len(words) > _MOST_ROWS:
        raise InputError(f"one scan holds at most {_MOST_ROWS:,} codes; search them in parts")
    first_copy = first_copies(words)
    distinct = np.flatnonzero(first_copy == np.arange(len(words)))
    order, starts = group_order(cells[distinct], n_cells)
    sizes = np.diff(starts)
    cell_starts = np.append(0, np.cumsum(-(-sizes // LANES)))
    distinct = distinct[order]
    positions = np.empty(len(words), np.int64)
    positions[distinct] = np.arange(len(distinct)) + np.repeat(
        cell_starts[:-1] * LANES - starts[:-1], sizes
    )
    sources = np.full(cell_starts[-1] * LANES, -1)
    sources[positions[distinct]] = distinct
    is_shared = np.bincount(first_copy, minlength=len(words))[first_copy] > 1
    shared_codes, groups = np.unique(first_copy[is_shared], return_inverse=True)
    members, group_starts = group_order(groups + 1, len(shared_codes) + 1)
    owners = sources.astype(np.int32)
    owners[positions[shared_codes]] = ~np.arange(1, len(shared_codes) + 1)
    filled = np.packbits(sources >= 0, bitorder="little").view(np.uint32)
    rows = np.flatnonzero(is_shared)[members].astype(np.int32)
    return Blocks(to_lanes(words, sources), filled, owners, group_starts, rows), cell_starts


def count_rows(blocks: Blocks, positions: np.ndarray) -> np.ndarray:
    """Count the rows that have the code at each position."""
    groups = ~blocks.owners[positions].clip(max=-1)
    return blocks.starts[groups + 1] - blocks.starts[groups] + (blocks.owners[positions] >= 0)


def list_rows(blocks: Blocks, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have the codes at these positions, and how many each has."""
    copies = count_rows(blocks, positions)
    rows = np.repeat(blocks.owners[positions].astype(np.int64), copies)
    shared = np.flatnonzero(rows < 0)
    turns = shared - np.repeat(copies.cumsum() - copies, copies)[shared]
    rows[shared] = blocks.rows[blocks.starts[~rows[shared]] + turns]
    return rows, copies


def to_lanes(words: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Transpose the codes `words[sources]` into blocks. A source of -1 leaves its lane empty."""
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
    """Like `nearest`, but scan only the cells within `margin`, as `scan_cells` describes."""
    metric = centroids.metric
    return scan_cells(blocks, cell_starts, centroids.blocks, metric, queries, int(k), float(margin))


def nearest(
    blocks: Blocks, metric: Metric, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return distances and rows (queries, k), padded with inf and NO_ROW if rows are too few."""
    if not k:
        return np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int64)
    return scan_nearest(blocks, metric, queries, int(k))


def within(
    blocks: Blocks, metric: Metric, queries: np.ndarray, radius: float, limit: float = np.inf
) -> Matches:
    """Find every row within `radius` of a query, sorted by query, distance and row.

    More than `limit` matches are an error.
    """
    spans = np.tile([0, len(blocks.owners)], (len(queries), 1))
    batches = []
    for batch in positions_within(blocks.lanes, metric, queries, spans, radius):
        batches.append(batch)
        _, _, positions = batch
        limit -= count_rows(blocks, positions).sum()
        if limit < 0:
            raise InputError(
                f"radius {radius:.6g} matches too many rows to return at once; "
                "lower it, ask in batches, or use join"
            )
    query_numbers, distances, positions = map(np.concatenate, zip(*batches, strict=True))
    rows, copies = list_rows(blocks, positions)
    query_numbers, distances = np.repeat(query_numbers, copies), np.repeat(distances, copies)
    order = np.lexsort((rows, distances, query_numbers))
    return query_numbers[order], distances[order], rows[order]


def positions_within(
    lanes: np.ndarray,
    metric: Metric,
    queries: np.ndarray,
    spans: np.ndarray,
    radius: float,
    batch_pairs: int = _BATCH_PAIRS,
) -> Iterator[Matches]:
    """Yield the positions in `lanes` that are within `radius` of each query.

    A query is compared with the positions `spans[query, 0]:spans[query, 1]`. There is at least one
    batch, and none is much larger than `batch_pairs` or than a few queries' spans.
    """
    lengths = spans[:, 1] - spans[:, 0]
    capacity = min(lengths.sum(), batch_pairs + TILE * lengths.max(initial=0))
    pairs = np.empty((capacity, 2), np.int64)
    distances = np.empty(capacity)
    lookups = empty_lookups(TILE, queries.shape[1])
    first = 0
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
