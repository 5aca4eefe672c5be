"""Proposing rows by a query that is not rounded to bits, and ordering them by their vectors.

A query's *margin* for a bit is how far its projection is above the threshold. A code that differs
from the query in a bit is then further away by that bit's weight times the size of the margin
(Gordo and others 2014). That is a weighted Hamming distance with weights for each query, so the
scan's lookup tables hold it.
"""

from typing import NamedTuple

import numpy as np

from bsse.kernels.blocks import Blocks, address, count_owned, distance_at, owned_row
from bsse.kernels.hamming import Metric, empty_lanes
from bsse.kernels.heaps import comes_before, replace_top, sort_heaps
from bsse.kernels.intrinsics import lane_sums, lowest_one, prefetch
from bsse.kernels.jit import inlined, kernel, reordered
from bsse.kernels.vectors import LANES

_MEAN_STEP = 9.0  # Half of 32 such bits, which is what random codes differ in, fit an 8-bit sum.
_LARGEST_STEP = 31  # Four bits must stay under 128, as for any lookup table.
_FILTERED_BLOCKS = 16  # Filtering more at once saves branches, but with a staler limit.
_ROWS_AHEAD = 12  # So many vectors are on their way from memory while one is compared.
_CACHE_LINE = 64


class Lookups(NamedTuple):
    tables: np.ndarray  # uint8 (queries, bytes, 32), as `lane_sums` takes them
    totals: np.ndarray  # int64 (queries,): the distance of the opposite code
    factors: np.ndarray  # as in `Metric`, and all 1


class Proposals(NamedTuple):
    """Each query's nearest rows, nearest first, as int32 (queries, depth). -1 pads the rows."""

    rows: np.ndarray
    positions: np.ndarray  # of their codes in the blocks
    sums: np.ndarray  # their distances by the lookups


@kernel
def unrounded_lookups(margins: np.ndarray, weights: np.ndarray) -> Lookups:
    """Make tables of whole numbers from (queries, bits) `margins`, and `Metric.weights`."""
    n_queries, n_bits = margins.shape
    tables = empty_lanes(n_queries, len(weights) // 64)
    totals = np.zeros(n_queries, np.int64)
    steps = np.zeros(len(weights), np.int32)  # what setting a code's bit adds to its distance
    for query in range(n_queries):
        total, n_used = 1e-300, 0
        for bit in range(n_bits):
            total += abs(margins[query, bit]) * weights[bit]
            n_used += weights[bit] > 0
        scale = _MEAN_STEP * n_used / total
        for bit in range(n_bits):
            step = np.rint(margins[query, bit] * weights[bit] * scale)
            steps[bit] = min(max(step, -_LARGEST_STEP), _LARGEST_STEP)
            totals[query] += abs(steps[bit])
        table = tables[query].reshape(-1, 16)
        for nibble in range(len(table)):
            a, b, c, d = steps[4 * nibble : 4 * nibble + 4]
            of_zero = -(min(a, 0) + min(b, 0) + min(c, 0) + min(d, 0))
            for value in range(16):
                low = (value & 1) * a + (value >> 1 & 1) * b
                table[nibble, value] = of_zero + low + (value >> 2 & 1) * c + (value >> 3) * d
    return Lookups(tables, totals, np.ones(len(weights) // 64, np.uint16))


def propose_among(blocks: Blocks, lookups: Lookups, depth: int) -> Proposals:
    """Run `propose` with all blocks as one cell."""
    cells = np.zeros((len(lookups.totals), 1), np.int32)
    return propose(blocks, np.array([0, len(blocks.lanes)]), lookups, cells, depth)


@kernel
def propose(
    blocks: Blocks, cell_starts: np.ndarray, lookups: Lookups, cells: np.ndarray, depth: int
) -> Proposals:
    """Find each query's `depth` nearest rows in its own row of `cells`.

    The distances are small whole numbers. So a histogram of those seen so far gives the limit that
    a code must be within, and at the end it sorts them, where a heap would be far slower.
    """
    shape = len(cells), depth
    found = Proposals(
        np.full(shape, -1, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    )
    scaling = address(lookups.factors, 0), len(lookups.factors), 0
    counts = np.empty(lookups.totals.max() + 2 if len(cells) else 0, np.int32)
    sums = np.empty((_FILTERED_BLOCKS, LANES), np.uint16)
    masks = np.empty((_FILTERED_BLOCKS, 2), np.int64)
    seen = np.empty(8 * depth + sums.size, np.int64)  # a sum in the high half, and a position
    ordered = np.empty_like(seen)
    # Queries of one cell probe much the same cells, which then stay in the cache.
    for query in np.argsort(cells[:, 0].copy(), kind="mergesort"):
        limit, n_within, n_seen = lookups.totals[query], 0, 0
        counts[:] = 0
        table = address(lookups.tables, query)
        for cell in cells[query]:
            for first in range(cell_starts[cell], cell_starts[cell + 1], _FILTERED_BLOCKS):
                n_passed = 0
                for block in range(first, min(first + _FILTERED_BLOCKS, cell_starts[cell + 1])):
                    codes, out = address(blocks.lanes, block), address(sums, n_passed)
                    mask = lane_sums(codes, table, scaling, limit, out) & blocks.filled[block]
                    masks[n_passed, 0], masks[n_passed, 1] = block, mask
                    n_passed += mask != 0
                if n_seen + sums.size > len(seen):
                    n_seen = _keep_nearest(seen, n_seen, limit, depth - n_within + counts[limit])
                for place in range(n_passed):
                    mask = np.uint64(masks[place, 1])
                    while mask:
                        lane = np.int64(lowest_one(mask))
                        mask &= mask - np.uint64(1)
                        total = np.int64(sums[place, lane])
                        seen[n_seen] = total << 32 | masks[place, 0] * LANES + lane
                        counts[total] += 1
                        n_seen += 1
                        n_within += 1
                while n_within - counts[limit] >= depth:
                    n_within -= counts[limit]
                    limit -= 1
        n_seen = _keep_nearest(seen, n_seen, limit, depth - n_within + counts[limit])
        _list_rows(blocks, seen[:n_seen], counts[: limit + 1], ordered, found, query)
    return found


@inlined
def _keep_nearest(seen: np.ndarray, n_seen: int, limit: int, n_ties: int) -> int:
    """Keep the entries under `limit`, and the first `n_ties` at it. Returns their number."""
    n_kept = 0
    for place in range(n_seen):
        entry = seen[place]
        is_tie = entry >> 32 == limit
        seen[n_kept] = entry
        n_kept += (entry >> 32 < limit) | (is_tie & (n_ties > 0))
        n_ties -= is_tie
    return n_kept


@inlined
def _list_rows(
    blocks: Blocks,
    seen: np.ndarray,
    counts: np.ndarray,
    ordered: np.ndarray,
    found: Proposals,
    query: int,
) -> None:
    """Sort the entries by the histogram of their sums, and write as many of their rows as fit."""
    start = 0
    for total in range(len(counts)):
        start, counts[total] = start + counts[total], start
    for entry in seen:
        prefetch(address(blocks.owners, entry & 0xFFFFFFFF))
        ordered[counts[entry >> 32]] = entry
        counts[entry >> 32] += 1
    n_rows = 0
    for entry in ordered[: len(seen)]:
        position = entry & 0xFFFFFFFF
        owner = blocks.owners[position]
        for copy in range(count_owned(blocks, owner)):
            row = owned_row(blocks, owner, copy)
            if n_rows == found.rows.shape[1]:
                return
            found.rows[query, n_rows], found.positions[query, n_rows] = row, position
            found.sums[query, n_rows] = entry >> 32
            n_rows += 1


@kernel
def nearest_vectors(
    vectors: np.ndarray, steps: np.ndarray, queries: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Order each query's `rows` of the uint8 `vectors`, which -1 may pad, and keep the first `k`.

    `queries` are float32 in units of a byte, and `steps` say what such a unit is in each dimension.
    Returns squared distances, which are inf for padding, and columns of `rows`. Both are
    (queries, k), and ties are in the order of the rows.
    """
    depth, squared_steps = rows.shape[1], steps * steps
    distances = np.full((len(queries), k), np.inf)
    keys = np.full((len(queries), k), 0)  # a row in the high half, and its column
    for query in range(len(queries)):
        for column in range(-_ROWS_AHEAD, depth):
            if column + _ROWS_AHEAD < depth:
                ahead = address(vectors, rows[query, column + _ROWS_AHEAD])
                for offset in range(0, vectors.shape[1], _CACHE_LINE):
                    prefetch(ahead + offset)
            if column < 0 or rows[query, column] < 0:
                continue
            row = int(rows[query, column])
            distance = _squared_distance(vectors[row], queries[query], squared_steps)
            if comes_before(distance, row << 32, distances[query, 0], keys[query, 0]):
                replace_top(distances, keys, query, k, distance, row << 32 | column)
    sort_heaps(distances, keys)
    return distances, keys & 0xFFFFFFFF


@reordered
def _squared_distance(vector: np.ndarray, query: np.ndarray, squared_steps: np.ndarray) -> float:
    total = np.float32(0)
    for place in range(len(vector)):
        difference = np.float32(vector[place]) - query[place]
        total += difference * difference * squared_steps[place]
    return np.float64(total)


@kernel
def distances_to(
    lanes: np.ndarray, metric: Metric, queries: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """The distance from each query's code to those at its row of `positions`."""
    distances = np.empty(positions.shape)
    for query in range(len(positions)):
        for column, position in enumerate(positions[query]):
            distances[query, column] = distance_at(lanes, position, metric, queries, query, np.inf)
    return distances
