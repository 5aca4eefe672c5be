"""Scans of blocks of codes: for the k nearest, over the nearest cells, and within a radius."""

import numpy as np

from bsse.kernels.blocks import (
    TILE,
    Blocks,
    TopK,
    address,
    distance_at,
    fill_lookup,
    filter_block,
    lookup_of,
    quantised_limit,
    scan_for_query,
    scan_for_tile,
    seed_heap,
)
from bsse.kernels.hamming import SLACK, Metric, empty_lookups, group_order
from bsse.kernels.heaps import sort_heaps
from bsse.kernels.intrinsics import lowest_one
from bsse.kernels.jit import inlined, kernel
from bsse.kernels.vectors import LANES

NO_ROW = np.iinfo(np.int64).max
_CACHED_BYTES = 1 << 17  # So many bytes of codes stay in the second-level cache.
_BATCH = 16 * TILE  # More queries would reuse cached codes more, but their lookups need cache too.
_FILTERED_BLOCKS = 48  # Filtering more at once hides more cache misses, but with a staler bound.


@kernel
def scan_nearest(
    blocks: Blocks, metric: Metric, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and rows of each query's k nearest, both (queries, k).

    They are padded with inf and NO_ROW if there are too few rows. `queries` are uint64
    (queries, words), and k is at least 1.
    """
    top = _empty_heaps(metric, queries, k)
    n_blocks = len(blocks.lanes)
    cached_blocks = max(1, _CACHED_BYTES // (blocks.lanes.shape[1] * LANES))
    for first in range(0, len(top.queries), _BATCH):
        last = min(first + _BATCH, len(top.queries))
        tiled = last - (last - first) % TILE
        for query in range(first, last):
            seed_heap(top, query, blocks, 0, n_blocks)
        # All queries of a batch pass over one stretch of blocks while it is in the cache.
        for start in range(0, n_blocks, cached_blocks):
            stop = min(start + cached_blocks, n_blocks)
            for query in range(first, tiled, TILE):
                scan_for_tile(top, query, blocks, start, stop)
            for query in range(tiled, last):
                scan_for_query(top, query, blocks, start, stop)
    sort_heaps(top.distances, top.rows)
    return top.distances, top.rows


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
    """Like `scan_nearest`, but scan only the cells near each query, the nearest first.

    Cell `c` has the blocks `cell_starts[c]:cell_starts[c + 1]`, and position `c` of `centroids`.
    A query's home is the cell of its nearest centroid. Another cell is probed if its centroid is
    at most `home distance + margin * k-th distance so far` from the query.
    """
    top = _empty_heaps(metric, queries, k)
    n_cells = len(cell_starts) - 1
    # A plain 1 would be a type of its own, and compile the whole scan once more.
    home_distances, homes = scan_nearest(centroids, metric, queries, min(k, 1))
    cells = np.empty(n_cells, np.int64)
    cell_distances = np.empty(n_cells)
    # Queries of one cell probe much the same cells, which then stay in the cache.
    order, _ = group_order(homes.ravel(), n_cells)
    for query in order:
        cell = homes[query, 0]
        seed_heap(top, query, blocks, cell_starts[cell], cell_starts[cell + 1])
        n_waiting = -1  # The other cells are listed once the home cell has given a bound.
        while True:
            scan_for_query(top, query, blocks, cell_starts[cell], cell_starts[cell + 1])
            kth = top.distances[query, 0]
            reach = (home_distances[query, 0] + margin * kth) * SLACK if kth < np.inf else kth
            if n_waiting < 0:
                n_waiting = _list_cells(
                    top, query, centroids.lanes, cell, reach, cell_distances, cells
                )
            n_waiting = _move_nearest_last(cell_distances, cells, n_waiting, reach) - 1
            if n_waiting < 0:
                break
            cell = cells[n_waiting]
    sort_heaps(top.distances, top.rows)
    return top.distances, top.rows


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
    """Write to `pairs` each (query, position) within `radius`, and its distance to `distances`.

    A query is compared with the positions `spans[query, 0]:spans[query, 1]`. Returns the number of
    queries done and of pairs written. It stops early when the next tile might not fit, so `pairs`
    needs room for TILE times the longest span. `lookups` is scratch space for TILE queries.
    """
    limit = quantised_limit(radius, metric.scale)
    limits = (limit, limit, limit, limit)
    first = count = 0
    while first < len(queries):
        last = first + 1
        start, stop = spans[first, 0], spans[first, 1]
        while last < min(first + TILE, len(queries)) and spans[last, 0] <= stop + LANES:
            start, stop = min(start, spans[last, 0]), max(stop, spans[last, 1])
            last += 1
        most_pairs = 0
        for query in range(first, last):
            fill_lookup(lookups, query - first, metric, queries, query)
            most_pairs += spans[query, 1] - spans[query, 0]
        if count + most_pairs > len(pairs):
            break
        for block in range(start // LANES, (stop + LANES - 1) // LANES):
            masks = filter_block(lanes, block, address(lookups, 0), metric, limits)
            if not masks[0] | masks[1] | masks[2] | masks[3]:
                continue
            for query in range(first, last):
                mask = masks[query - first]
                while mask:
                    position = block * LANES + np.int64(lowest_one(mask))
                    mask &= mask - np.uint64(1)
                    if spans[query, 0] <= position < spans[query, 1]:
                        distance = distance_at(lanes, position, metric, queries, query, radius)
                        if distance <= radius:
                            pairs[count, 0], pairs[count, 1] = query, position
                            distances[count] = distance
                            count += 1
        first = last
    return first, count


@kernel
def _empty_heaps(metric: Metric, queries: np.ndarray, k: int) -> TopK:
    distances = np.full((len(queries), k), np.inf)
    rows = np.full((len(queries), k), NO_ROW)
    lookups = empty_lookups(min(max(len(queries), 1), _BATCH), queries.shape[1])
    lane_minima = np.empty(LANES, np.uint32)
    passed = np.empty((_FILTERED_BLOCKS, 2), np.int64)
    return TopK(metric, queries, distances, rows, lookups, lane_minima, passed)


@inlined
def _list_cells(
    top: TopK,
    query: int,
    centroids: np.ndarray,
    home: int,
    reach: float,
    cell_distances: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Write the cells within `reach`, other than `home`, and return their number."""
    metric, queries = top.metric, top.queries
    lookup = lookup_of(top, query)
    count = 0
    limits = (quantised_limit(reach, metric.scale),)
    for block in range(len(centroids)):
        (mask,) = filter_block(centroids, block, lookup, metric, limits)
        while mask:
            position = block * LANES + np.int64(lowest_one(mask))
            mask &= mask - np.uint64(1)
            if position < len(cells) and position != home:
                cell_distances[count] = distance_at(
                    centroids, position, metric, queries, query, reach
                )
                cells[count] = position
                count += 1
    return count


@inlined
def _move_nearest_last(
    cell_distances: np.ndarray, cells: np.ndarray, count: int, reach: float
) -> int:
    """Drop the listed cells beyond `reach`, move the nearest to the end, and return the count."""
    kept = nearest = 0
    for place in range(count):
        cell_distances[kept], cells[kept] = cell_distances[place], cells[place]
        nearest = kept if cell_distances[kept] < cell_distances[nearest] else nearest
        kept += cell_distances[kept] <= reach
    if kept:
        cell_distances[nearest], cell_distances[kept - 1] = (
            cell_distances[kept - 1],
            cell_distances[nearest],
        )
        cells[nearest], cells[kept - 1] = cells[kept - 1], cells[nearest]
    return kept
