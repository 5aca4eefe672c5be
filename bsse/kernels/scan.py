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
from bsse.kernels.intrinsics import lowest_one, prefetch
from bsse.kernels.jit import inlined, kernel
from bsse.kernels.vectors import LANES

NO_ROW = np.iinfo(np.int64).max
_CACHED_BYTES = 1 << 17  # So many bytes of codes stay in the second-level cache.
_BATCH = 16 * TILE  # More queries would reuse cached codes more, but their lookups need cache too.
_FILTERED_BLOCKS = 48  # Filtering more at once hides more cache misses, but with a staler bound.
_CELL_BITS = 16  # No index has so many cells that their numbers need more.
_CELL_MASK = (1 << _CELL_BITS) - 1
_KEY_STEPS = 2.0**44  # A key holds a distance in so many steps, which are far finer than SLACK.
_NO_KEY = 1 << 62  # This is past every distance.
_PREFETCHED_BYTES = 2048  # A scan fetches this far ahead by itself, and so not a cell's start.
_CACHE_LINE = 64


@kernel
def scan_nearest(
    blocks: Blocks, metric: Metric, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and rows of each query's k nearest, both (queries, k).

    They are padded with inf and NO_ROW if there are too few rows. `queries` are uint64
    (queries, words), and k is at least 1.
    """
    top = empty_heaps(metric, queries, k)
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
    top = empty_heaps(metric, queries, k)
    n_cells = len(cell_starts) - 1
    # A plain 1 would be a type of its own, and compile the whole scan once more.
    home_distances, homes = scan_nearest(centroids, metric, queries, min(k, 1))
    keys = np.empty(n_cells, np.int64)
    key_scale = _KEY_STEPS / (metric.weights.sum() + 1e-280)
    # Queries of one cell probe much the same cells, which then stay in the cache.
    order, _ = group_order(homes.ravel(), n_cells)
    for query in order:
        cell = home = homes[query, 0]
        seed_heap(top, query, blocks, cell_starts[home], cell_starts[home + 1])
        n_listed = key = -1  # The other cells are listed once the home cell has given a bound.
        while cell >= 0:
            scan_for_query(top, query, blocks, cell_starts[cell], cell_starts[cell + 1])
            kth = top.distances[query, 0]
            reach = (home_distances[query, 0] + margin * kth) * SLACK if kth < np.inf else kth
            if n_listed < 0:
                n_listed = _list_cells(top, query, centroids, home, reach, key_scale, keys)
                key = _next_key(keys, n_listed, -1)
            farthest = min(reach * key_scale, 2 * _KEY_STEPS)
            cell = key & _CELL_MASK if key >> _CELL_BITS <= farthest else -1
            key = _next_key(keys, n_listed, key) if cell >= 0 else _NO_KEY
            if key >> _CELL_BITS <= farthest:  # Fetch that cell while this one is scanned.
                start = address(blocks.lanes, cell_starts[key & _CELL_MASK])
                for offset in range(0, _PREFETCHED_BYTES, _CACHE_LINE):
                    prefetch(start + offset)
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
def empty_heaps(metric: Metric, queries: np.ndarray, k: int) -> TopK:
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
    centroids: Blocks,
    home: int,
    reach: float,
    key_scale: float,
    keys: np.ndarray,
) -> int:
    """Write a key for each cell other than `home` that may be within `reach`. Returns their number.

    A key is the centroid's distance times `key_scale`, and below that the cell.
    """
    metric, lanes, lookup = top.metric, centroids.lanes, lookup_of(top, query)
    count, limits = 0, (quantised_limit(reach, metric.scale),)
    for block in range(len(lanes)):
        (mask,) = filter_block(lanes, block, lookup, metric, limits)
        while mask:
            cell = block * LANES + np.int64(lowest_one(mask))
            mask &= mask - np.uint64(1)
            if cell < len(keys) and cell != home:
                distance = distance_at(lanes, cell, metric, top.queries, query, reach)
                keys[count] = int(distance * key_scale) << _CELL_BITS | cell
                count += 1
    return count


@inlined
def _next_key(keys: np.ndarray, count: int, last: int) -> int:
    """The least of the first `count` keys that is above `last`. That is quicker than a sort."""
    least = _NO_KEY
    for place in range(np.uint64(count)):
        least = min(least, keys[place] if keys[place] > last else _NO_KEY)
    return least
