"""Scans of blocks of codes: for the k nearest, within a radius, and over the nearest cells.

Each narrows the rows in three stages. Rounded-down steps reject nearly all of them, 32 at a time;
a table of byte weights rejects most of the rest; the true distance decides.
"""

from typing import NamedTuple

import numpy as np

from bsse.kernels.hamming import SLACK, Metric, add_weights, group_order
from bsse.kernels.intrinsics import LANES, lowest_one, passing_lanes
from bsse.kernels.jit import inlined, kernel

TILE = 4
"""Queries that share one pass over a block."""
NO_ROW = np.iinfo(np.int64).max
_CACHED_BYTES = 1 << 17
_BATCH = 64


class Blocks(NamedTuple):
    """Distinct codes. Slot `s` is lane `s % 32` of block `s // 32`, and may be empty."""

    lanes: np.ndarray
    """uint8 (blocks, 8 * words, 32)."""
    starts: np.ndarray
    """int64 (slots + 1,): the rows with the code of slot `s` are `rows[starts[s]:starts[s+1]]`."""
    rows: np.ndarray


@kernel
def scan_nearest(
    blocks: Blocks, metric: Metric, queries: np.ndarray, distances: np.ndarray, rows: np.ndarray
) -> None:
    """Fill `distances` and `rows` (queries, k), which hold inf and NO_ROW, nearest first."""
    lanes, n_words = blocks.lanes, queries.shape[1]
    lookups = np.empty((min(_BATCH, len(queries)), 8 * n_words * LANES), np.uint8)
    stretch = max(1, _CACHED_BYTES // lanes.strides[0])
    for first in range(0, len(queries), _BATCH):
        last = min(first + _BATCH, len(queries))
        for query in range(first, last):
            _fill_lookup(lookups, query - first, metric.steps, queries, query)
        # All queries of a batch pass over one stretch of blocks while it is in the cache.
        for start in range(0, len(lanes), stretch):
            stop = min(start + stretch, len(lanes))
            query = first
            while query < last:
                lookup = _address(lookups, query - first)
                if query + TILE <= last:
                    _offer_to_tile(
                        blocks, start, stop, metric, lookup, queries, query, distances, rows
                    )
                    query += TILE
                else:
                    _offer_blocks(
                        blocks, start, stop, metric, lookup, queries, query, distances, rows
                    )
                    query += 1
    _sort_heaps(distances, rows)


@kernel
def scan_cells(
    blocks: Blocks,
    cell_starts: np.ndarray,
    centroids: Blocks,
    margin: float,
    metric: Metric,
    queries: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    """As `scan_nearest`, over the cells that each query probes, nearest cell first.

    Cell `c` is blocks `cell_starts[c]:cell_starts[c + 1]`. It is probed if its centroid is at most
    `margin` times the k-th distance so far further from the query than the nearest centroid is.
    """
    lookups = np.empty((1, 8 * queries.shape[1] * LANES), np.uint8)
    lookup = _address(lookups, 0)
    home_gaps = np.full((len(queries), 1), np.inf)
    homes = np.full((len(queries), 1), NO_ROW)
    scan_nearest(centroids, metric, queries, home_gaps, homes)
    gaps = np.empty(len(centroids.rows))
    cells = np.empty(len(centroids.rows), np.int64)
    # Queries of one cell probe much the same cells, which then stay in the cache.
    for query in group_order(homes.ravel(), len(cells))[0]:
        _fill_lookup(lookups, 0, metric.steps, queries, query)
        cell = home = homes[query, 0]
        waiting = -1
        while True:
            start, stop = cell_starts[cell], cell_starts[cell + 1]
            _offer_blocks(blocks, start, stop, metric, lookup, queries, query, distances, rows)
            kth = distances[query, 0]
            reach = (home_gaps[query, 0] + margin * kth) * SLACK if kth < np.inf else kth
            if waiting < 0:
                waiting = _list_cells(
                    centroids, home, reach, metric, lookup, queries, query, gaps, cells
                )
            waiting = _nearest_last(gaps, cells, waiting, reach) - 1
            if waiting < 0:
                break
            cell = cells[waiting]
    _sort_heaps(distances, rows)


@kernel
def scan_within(
    lanes: np.ndarray,
    metric: Metric,
    queries: np.ndarray,
    spans: np.ndarray,
    radius: float,
    pairs: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, int]:
    """Write (query, slot) to `pairs` for the slots `spans[query, 0]:spans[query, 1]` in `radius`.

    Returns the number of queries done and of pairs written. It stops early when the next tile
    might not fit, so `pairs` needs room for at least TILE times the longest span.
    """
    n_words = queries.shape[1]
    lookups = np.zeros((TILE, 8 * n_words * LANES), np.uint8)
    limit = _limit(radius, metric.scale)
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
            _fill_lookup(lookups, query - first, metric.steps, queries, query)
            room += spans[query, 1] - spans[query, 0]
        if count + room > len(pairs):
            break
        for block in range(start // LANES, (stop + LANES - 1) // LANES):
            masks = passing_lanes(_address(lanes, block), _address(lookups, 0), n_words, limits)
            if not masks[0] | masks[1] | masks[2] | masks[3]:
                continue
            for query in range(first, last):
                mask = masks[query - first]
                while mask:
                    slot = block * LANES + np.int64(lowest_one(mask))
                    mask &= mask - np.uint64(1)
                    if spans[query, 0] <= slot < spans[query, 1]:
                        distance = _distance(lanes, slot, metric, queries, query, radius)
                        if distance <= radius:
                            pairs[count, 0], pairs[count, 1] = query, slot
                            distances[count] = distance
                            count += 1
        first = last
    return first, count


@inlined
def _address(array: np.ndarray, item: int) -> int:
    return np.int64(array.ctypes.data) + item * array.strides[0]  # type: ignore[return-value]


@inlined
def _limit(distance: float, scale: float) -> int:
    return int(min(distance * scale * SLACK, 65535.0))


@inlined
def _fill_lookup(
    lookups: np.ndarray, place: int, steps: np.ndarray, queries: np.ndarray, query: int
) -> None:
    for half in range(np.uint64(len(steps))):
        word = queries[query, half >> np.uint64(4)]
        value = word >> np.uint64(4) * (half & np.uint64(15)) & np.uint64(15)
        for other in range(np.uint64(16)):
            lookups[place, np.uint64(16) * half + other] = steps[half, value, other]


@inlined
def _distance(
    lanes: np.ndarray, slot: int, metric: Metric, queries: np.ndarray, query: int, bound: float
) -> float:
    """The true distance from a query to a slot, or any value above `bound` if it is above it."""
    # Unsigned indices spare the test for a negative one.
    block, lane = np.uint64(slot) // np.uint64(LANES), np.uint64(slot) % np.uint64(LANES)
    rough = 0.0
    for word in range(queries.shape[1]):
        part = 0.0
        for byte in range(8):
            place = np.uint64(8 * word + byte)
            own = np.uint8(queries[query, word] >> np.uint64(8 * byte))
            part += metric.byte_weights[place, np.uint8(lanes[block, place, lane] ^ own)]
        rough += part
    if metric.exact_sums or rough > bound * SLACK:
        return rough
    distance = 0.0
    for word in range(queries.shape[1]):
        differing = queries[query, word]
        for byte in range(8):
            differing ^= np.uint64(lanes[block, 8 * word + byte, lane]) << np.uint64(8 * byte)
        distance = add_weights(distance, differing, word, metric.weights)
    return distance


@inlined
def _offer_to_tile(
    blocks: Blocks, start: int, stop: int, metric: Metric, lookup: int,
    queries: np.ndarray, first: int, distances: np.ndarray, rows: np.ndarray,
) -> None:  # fmt: skip
    block = start
    while block < stop:
        limits = (
            _limit(distances[first, 0], metric.scale),
            _limit(distances[first + 1, 0], metric.scale),
            _limit(distances[first + 2, 0], metric.scale),
            _limit(distances[first + 3, 0], metric.scale),
        )
        while True:
            masks = passing_lanes(_address(blocks.lanes, block), lookup, queries.shape[1], limits)
            if masks[0] | masks[1] | masks[2] | masks[3] or block + 1 == stop:
                break
            block += 1
        for member in range(TILE):
            query = first + member
            _offer_lanes(blocks, block, masks[member], metric, queries, query, distances, rows)
        block += 1


@inlined
def _offer_blocks(
    blocks: Blocks, start: int, stop: int, metric: Metric, lookup: int,
    queries: np.ndarray, query: int, distances: np.ndarray, rows: np.ndarray,
) -> None:  # fmt: skip
    limit = _limit(distances[query, 0], metric.scale)
    for block in range(start, stop):
        (mask,) = passing_lanes(_address(blocks.lanes, block), lookup, queries.shape[1], (limit,))
        if mask:
            _offer_lanes(blocks, block, mask, metric, queries, query, distances, rows)
            limit = _limit(distances[query, 0], metric.scale)


@inlined
def _offer_lanes(
    blocks: Blocks, block: int, mask: np.uint64, metric: Metric,
    queries: np.ndarray, query: int, distances: np.ndarray, rows: np.ndarray,
) -> None:  # fmt: skip
    """Put the rows of the lanes in `mask` on the query's heap, whose top is its worst row."""
    while mask:
        slot = block * LANES + np.int64(lowest_one(mask))
        mask &= mask - np.uint64(1)
        distance = _distance(blocks.lanes, slot, metric, queries, query, distances[query, 0])
        if distance <= distances[query, 0]:
            for place in range(blocks.starts[slot], blocks.starts[slot + 1]):
                row = blocks.rows[place]
                if not _before(distance, row, distances[query, 0], rows[query, 0]):
                    break
                _replace_top(distances, rows, query, distances.shape[1], distance, row)


@inlined
def _before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inlined
def _replace_top(
    distances: np.ndarray, rows: np.ndarray, query: int, size: int, distance: float, row: int
) -> None:
    parent = 0
    while 2 * parent + 1 < size:
        left, right = 2 * parent + 1, min(2 * parent + 2, size - 1)
        child = left + _before(
            distances[query, left], rows[query, left], distances[query, right], rows[query, right]
        )
        if not _before(distance, row, distances[query, child], rows[query, child]):
            break
        distances[query, parent], rows[query, parent] = distances[query, child], rows[query, child]
        parent = child
    distances[query, parent], rows[query, parent] = distance, row


@inlined
def _sort_heaps(distances: np.ndarray, rows: np.ndarray) -> None:
    for query in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            distance, row = distances[query, last], rows[query, last]
            distances[query, last], rows[query, last] = distances[query, 0], rows[query, 0]
            _replace_top(distances, rows, query, last, distance, row)


@inlined
def _list_cells(
    centroids: Blocks, home: int, reach: float, metric: Metric, lookup: int,
    queries: np.ndarray, query: int, gaps: np.ndarray, cells: np.ndarray,
) -> int:  # fmt: skip
    """Write the cells within `reach`, other than `home`, and return their number."""
    count = 0
    limits = (_limit(reach, metric.scale),)
    for block in range(len(centroids.lanes)):
        (mask,) = passing_lanes(_address(centroids.lanes, block), lookup, queries.shape[1], limits)
        while mask:
            slot = block * LANES + np.int64(lowest_one(mask))
            mask &= mask - np.uint64(1)
            if slot < len(cells) and slot != home:
                gaps[count] = _distance(centroids.lanes, slot, metric, queries, query, reach)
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
