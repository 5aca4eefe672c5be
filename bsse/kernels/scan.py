"""Scans of blocks of codes: for the k nearest, over the nearest cells, and within a radius."""

import numpy as np

from bsse.kernels.blocks import (
    TILE,
    Blocks,
    Contest,
    address,
    begin,
    fill_lookup,
    filter_block,
    lookup_of,
    offer_to_one,
    offer_to_tile,
    slot_distance,
    step_limit,
)
from bsse.kernels.hamming import SLACK, Metric, empty_lookups, group_order
from bsse.kernels.heaps import sort_heaps
from bsse.kernels.intrinsics import lowest_one
from bsse.kernels.jit import inlined, kernel
from bsse.kernels.vectors import LANES

NO_ROW = np.iinfo(np.int64).max
_CACHED_BYTES = 1 << 17
_BATCH = 16 * TILE


@kernel
def scan_nearest(
    blocks: Blocks, metric: Metric, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows (queries, k), padded with inf and NO_ROW if there are too few rows.

    `queries` are uint64 (queries, words), and k is at least 1.
    """
    contest = _new_contest(metric, queries, k)
    n_blocks = len(blocks.lanes)
    stretch = max(1, _CACHED_BYTES // (blocks.lanes.shape[1] * LANES))
    for first in range(0, len(contest.queries), _BATCH):
        last = min(first + _BATCH, len(contest.queries))
        tiled = last - (last - first) % TILE
        for query in range(first, last):
            begin(contest, query, blocks.lanes, 0, n_blocks)
        # All queries of a batch pass over one stretch of blocks while it is in the cache.
        for start in range(0, n_blocks, stretch):
            stop = min(start + stretch, n_blocks)
            for query in range(first, tiled, TILE):
                offer_to_tile(contest, query, blocks, start, stop)
            for query in range(tiled, last):
                offer_to_one(contest, query, blocks, start, stop)
    sort_heaps(contest.distances, contest.rows)
    return contest.distances, contest.rows


@kernel
def scan_cells(
    blocks: Blocks,
    cell_starts: np.ndarray,
    centroids: Blocks,
    metric: Metric,
    queries: np.ndarray,
    k: int,
    margin: float,
) -> tuple[np.ndarray, np.ndarray]:
    """As `scan_nearest`, among the cells that each query probes, nearest cell first.

    Cell `c` is blocks `cell_starts[c]:cell_starts[c + 1]`, and slot `c` of `centroids`. It is
    probed if it is at most `margin` times the k-th distance so far further from the query than
    the nearest centroid.
    """
    contest, n_cells = _new_contest(metric, queries, k), len(cell_starts) - 1
    # A plain 1 would be a type of its own, and compile the whole scan once more.
    home_gaps, homes = scan_nearest(centroids, metric, queries, min(k, 1))
    gaps, cells = np.empty(n_cells), np.empty(n_cells, np.int64)
    # Queries of one cell probe much the same cells, which then stay in the cache.
    order, _ = group_order(homes.ravel(), n_cells)
    for query in order:
        cell = homes[query, 0]
        begin(contest, query, blocks.lanes, cell_starts[cell], cell_starts[cell + 1])
        waiting = -1
        while True:
            offer_to_one(contest, query, blocks, cell_starts[cell], cell_starts[cell + 1])
            kth = contest.distances[query, 0]
            reach = (home_gaps[query, 0] + margin * kth) * SLACK if kth < np.inf else kth
            if waiting < 0:
                waiting = _list_cells(contest, query, centroids.lanes, cell, reach, gaps, cells)
            waiting = _nearest_last(gaps, cells, waiting, reach) - 1
            if waiting < 0:
                break
            cell = cells[waiting]
    sort_heaps(contest.distances, contest.rows)
    return contest.distances, contest.rows


@kernel
def scan_within(
    lanes: np.ndarray,
    metric: Metric,
    queries: np.ndarray,
    spans: np.ndarray,
    radius: float,
    lookups: np.ndarray,
    pairs: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, int]:
    """Write (query, slot) to `pairs` for the slots `spans[query, 0]:spans[query, 1]` in `radius`.

    Returns the number of queries done and of pairs written. It stops early when the next tile
    might not fit, so `pairs` needs room for at least TILE times the longest span. `lookups` is
    scratch space for TILE queries.
    """
    limit = step_limit(radius, metric.scale)
    limits = (limit, limit, limit, limit)
    first = count = 0
    while first < len(queries):
        last = first + 1
        start, stop = spans[first, 0], spans[first, 1]
        while last < min(first + TILE, len(queries)) and spans[last, 0] <= stop + LANES:
            start, stop = min(start, spans[last, 0]), max(stop, spans[last, 1])
            last += 1
        room = 0
        for query in range(first, last):
            fill_lookup(lookups, query - first, metric, queries, query)
            room += spans[query, 1] - spans[query, 0]
        if count + room > len(pairs):
            break
        for block in range(start // LANES, (stop + LANES - 1) // LANES):
            masks = filter_block(lanes, block, address(lookups, 0), metric, limits)
            if not masks[0] | masks[1] | masks[2] | masks[3]:
                continue
            for query in range(first, last):
                mask = masks[query - first]
                while mask:
                    slot = block * LANES + np.int64(lowest_one(mask))
                    mask &= mask - np.uint64(1)
                    if spans[query, 0] <= slot < spans[query, 1]:
                        distance = slot_distance(lanes, slot, metric, queries, query, radius)
                        if distance <= radius:
                            pairs[count, 0], pairs[count, 1] = query, slot
                            distances[count] = distance
                            count += 1
        first = last
    return first, count


@kernel
def _new_contest(metric: Metric, queries: np.ndarray, k: int) -> Contest:
    distances, rows = np.full((len(queries), k), np.inf), np.full((len(queries), k), NO_ROW)
    lookups = empty_lookups(min(max(len(queries), 1), _BATCH), queries.shape[1])
    best, passed = np.empty(LANES, np.uint32), np.empty((48, 2), np.int64)
    return Contest(metric, queries, distances, rows, lookups, best, passed)


@inlined
def _list_cells(
    contest: Contest,
    query: int,
    centroids: np.ndarray,
    home: int,
    reach: float,
    gaps: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Write the cells within `reach`, other than `home`, and return their number."""
    metric, queries, lookup = contest.metric, contest.queries, lookup_of(contest, query)
    count = 0
    limits = (step_limit(reach, metric.scale),)
    for block in range(len(centroids)):
        (mask,) = filter_block(centroids, block, lookup, metric, limits)
        while mask:
            slot = block * LANES + np.int64(lowest_one(mask))
            mask &= mask - np.uint64(1)
            if slot < len(cells) and slot != home:
                gaps[count] = slot_distance(centroids, slot, metric, queries, query, reach)
                cells[count] = slot
                count += 1
    return count


@inlined
def _nearest_last(gaps: np.ndarray, cells: np.ndarray, count: int, reach: float) -> int:
    """Drop the listed cells beyond `reach`, move the nearest to the end, and return the count."""
    kept = nearest = 0
    for place in range(count):
        gaps[kept], cells[kept] = gaps[place], cells[place]
        nearest = kept if gaps[kept] < gaps[nearest] else nearest
        kept += gaps[kept] <= reach
    if kept:
        gaps[nearest], gaps[kept - 1] = gaps[kept - 1], gaps[nearest]
        cells[nearest], cells[kept - 1] = cells[kept - 1], cells[nearest]
    return kept
