"""Comparing queries with blocks of 32 transposed codes: the steps that every scan is made of.

A code passes through three stages, each slower and more exact than the one before:

1. The quantised distance, from lookup tables in SIMD registers, is computed for 32 codes at once.
   It is rounded down, so it is a lower bound, and it rejects nearly all codes.
2. A table of each byte's weights gives the distance up to rounding, and rejects most of the rest.
3. The true distance, summed in bit order, decides.
"""

from typing import NamedTuple

import numpy as np

from bsse.kernels.hamming import SLACK, Metric, add_weights
from bsse.kernels.heaps import comes_before, replace_top
from bsse.kernels.intrinsics import best_of_lanes, counts_bits, lowest_one, passing_lanes, prefetch
from bsse.kernels.jit import inlined
from bsse.kernels.vectors import LANES

TILE = 4
"""The queries that share one pass over a block. `scan_for_tile` and `scan_within` unroll four."""
_SEED_BLOCKS = 8  # For each neighbour wanted. More give a tighter first bound, but take longer.


class Blocks(NamedTuple):
    """Distinct codes, laid out for scanning, and the rows that have each of them.

    Position `p` is lane `p % 32` of block `p // 32`. A position may be empty.
    """

    lanes: np.ndarray
    """uint8 (blocks, 8 * words, 32)."""
    filled: np.ndarray
    """uint32 (blocks,): a bit for each lane that holds a code."""
    owners: np.ndarray
    """int32 (positions,): the row if a code has exactly one, and otherwise `~group`."""
    starts: np.ndarray
    """int64 (groups + 1,): group `g` has `rows[starts[g]:starts[g + 1]]`. Group 0 has none."""
    rows: np.ndarray
    """int32, ascending within each group."""


class TopK(NamedTuple):
    """The state of a search for each query's k nearest rows."""

    metric: Metric
    queries: np.ndarray
    distances: np.ndarray
    """float64 (queries, k). With `rows`, it holds a heap for each query."""
    rows: np.ndarray
    lookups: np.ndarray
    """uint64 (batch, 32 * words): the lookup tables of query `q` are in row `q % batch`."""
    lane_minima: np.ndarray
    """uint32 (32,) of scratch space for `seed_heap`."""
    passed: np.ndarray
    """int64 (any, 2) of scratch space, for blocks and the masks of their lanes that passed."""


@inlined
def address(array: np.ndarray, item: int) -> int:
    return np.int64(array.ctypes.data) + item * array.strides[0]  # type: ignore[return-value]


@inlined
def count_owned(blocks: Blocks, owner: int) -> int:
    """The number of rows that an entry of `blocks.owners` stands for."""
    return 1 if owner >= 0 else blocks.starts[~owner + 1] - blocks.starts[~owner]


@inlined
def owned_row(blocks: Blocks, owner: int, copy: int) -> int:
    return owner if owner >= 0 else blocks.rows[blocks.starts[~owner] + copy]


@inlined
def quantised_limit(distance: float, scale: float) -> int:
    """The largest 16-bit quantised distance that a code within `distance` can have."""
    return int(min(distance * scale * SLACK, 65535.0))


@inlined
def fill_lookup(
    lookups: np.ndarray, place: int, metric: Metric, queries: np.ndarray, query: int
) -> None:
    """Write a query's lookup tables to `lookups[place]`.

    Where the scan uses a popcount instead of tables, write each byte of the query 32 times.
    """
    if counts_bits() and metric.equal_weights:
        for byte in range(8 * queries.shape[1]):
            query_byte = np.uint8(queries[query, byte >> 3] >> np.uint64(8 * (byte & 7)))
            repeated = np.uint64(query_byte) * np.uint64(0x0101010101010101)
            for part in range(4):
                lookups[place, 4 * byte + part] = repeated
        return
    for nibble in range(np.uint64(len(metric.nibble_tables))):
        word = queries[query, nibble >> np.uint64(4)]
        value = word >> np.uint64(4) * (nibble & np.uint64(15)) & np.uint64(15)
        for part in range(np.uint64(2)):
            lookups[place, np.uint64(2) * nibble + part] = metric.nibble_tables[nibble, value, part]


@inlined
def filter_block(
    lanes: np.ndarray, block: int, lookups: int, metric: Metric, limits: tuple[int, ...]
) -> tuple[np.uint64, ...]:
    """For each query's limit, return the mask of the lanes that may be within it."""
    return passing_lanes(address(lanes, block), lookups, _scaling(metric), limits)


@inlined
def _scaling(metric: Metric) -> tuple[int, int, int]:
    """What the intrinsics need to know of a metric, as plain integers."""
    return address(metric.factors, 0), len(metric.factors), int(metric.equal_weights)


@inlined
def distance_at(
    lanes: np.ndarray,
    position: int | np.int64,
    metric: Metric,
    queries: np.ndarray,
    query: int,
    bound: float,
) -> float:
    """The true distance from a query to a code, or any value above `bound` if it is above it."""
    # Unsigned indices spare the test for a negative one.
    block, lane = np.uint64(position) // np.uint64(LANES), np.uint64(position) % np.uint64(LANES)
    estimate = 0.0
    for word in range(queries.shape[1]):
        word_sum = 0.0
        for byte in range(8):
            place = np.uint64(8 * word + byte)
            query_byte = np.uint8(queries[query, word] >> np.uint64(8 * byte))
            word_sum += metric.byte_weights[place, np.uint8(lanes[block, place, lane] ^ query_byte)]
        estimate += word_sum
    if metric.exact_sums or estimate > bound * SLACK:
        return estimate
    distance = 0.0
    for word in range(queries.shape[1]):
        differing = queries[query, word]
        for byte in range(8):
            differing ^= np.uint64(lanes[block, 8 * word + byte, lane]) << np.uint64(8 * byte)
        distance = add_weights(distance, differing, word, metric.weights)
    return distance


@inlined
def lookup_of(top: TopK, query: int) -> int:
    return address(top.lookups, query % len(top.lookups))


@inlined
def seed_heap(top: TopK, query: int, blocks: Blocks, start: int, stop: int) -> None:
    """Prepare a query, and bound its empty heap by k promising codes from its first blocks.

    With a bound from the start, few rows enter the heap only to leave it again.
    """
    metric, queries, distances, _, lookups, minima, _ = top
    lanes = blocks.lanes
    fill_lookup(lookups, query % len(lookups), metric, queries, query)
    k = distances.shape[1]
    n_blocks = min(stop - start - 1, _SEED_BLOCKS * k)  # The last block may have empty lanes.
    if n_blocks < 1 or k > LANES:
        return
    lookup = lookup_of(top, query)
    best_of_lanes(address(lanes, start), n_blocks, lookup, _scaling(metric), address(minima, 0))
    best_lanes = np.uint64(0)
    for lane in range(LANES):
        n_better = np.int32(0)
        for other in range(LANES):
            n_better = np.int32(n_better + (minima[other] < minima[lane]))
        best_lanes |= np.uint64(n_better < k) << np.uint64(lane)
    bound = 0.0
    while best_lanes:
        position = start * LANES + (minima[lowest_one(best_lanes)] & 0xFFFF)
        best_lanes &= best_lanes - np.uint64(1)
        if not blocks.filled[position // LANES] >> position % LANES & 1:
            return  # The blocks span several cells, and this lane pads one, so it bounds nothing.
        bound = max(bound, distance_at(lanes, position, metric, queries, query, np.inf))
    for place in range(k):
        distances[query, place] = bound


@inlined
def scan_for_tile(top: TopK, first: int, blocks: Blocks, start: int, stop: int) -> None:
    """Scan the blocks from `start` to `stop` for the TILE queries from `first` on."""
    lookup = lookup_of(top, first)
    block = start
    while block < stop:
        limits = (
            _heap_limit(top, first),
            _heap_limit(top, first + 1),
            _heap_limit(top, first + 2),
            _heap_limit(top, first + 3),
        )
        while True:
            masks = filter_block(blocks.lanes, block, lookup, top.metric, limits)
            if masks[0] | masks[1] | masks[2] | masks[3] or block + 1 == stop:
                break
            block += 1
        for member in range(TILE):
            _push_lanes(top, first + member, blocks, block, masks[member])
        block += 1


@inlined
def scan_for_query(top: TopK, query: int, blocks: Blocks, start: int, stop: int) -> None:
    """Scan the blocks from `start` to `stop` for one query.

    A few blocks at a time are filtered without a branch, and the row numbers of all the codes that
    pass are prefetched before any is used.
    """
    lookup = lookup_of(top, query)
    passed = top.passed
    for first in range(start, stop, len(passed)):
        limits = (_heap_limit(top, query),)
        count = 0
        for block in range(first, min(first + len(passed), stop)):
            (mask,) = filter_block(blocks.lanes, block, lookup, top.metric, limits)
            passed[count, 0], passed[count, 1] = block, mask
            count += mask != 0
        for place in range(count):
            mask = np.uint64(passed[place, 1])
            while mask:
                position = passed[place, 0] * LANES + np.int64(lowest_one(mask))
                prefetch(address(blocks.owners, position))
                mask &= mask - np.uint64(1)
        for place in range(count):
            _push_lanes(top, query, blocks, passed[place, 0], np.uint64(passed[place, 1]))


@inlined
def _heap_limit(top: TopK, query: int) -> int:
    return quantised_limit(top.distances[query, 0], top.metric.scale)


@inlined
def _push_lanes(top: TopK, query: int, blocks: Blocks, block: int, mask: np.uint64) -> None:
    """Push the rows of the lanes in `mask` onto a query's heap, where they beat its worst row."""
    metric, queries, distances, rows, _, _, _ = top
    while mask:
        position = block * LANES + np.int64(lowest_one(mask))
        mask &= mask - np.uint64(1)
        distance = distance_at(blocks.lanes, position, metric, queries, query, distances[query, 0])
        if distance <= distances[query, 0]:
            owner = blocks.owners[position]
            for copy in range(count_owned(blocks, owner)):
                row = owned_row(blocks, owner, copy)
                if not comes_before(distance, row, distances[query, 0], rows[query, 0]):
                    break
                replace_top(distances, rows, query, distances.shape[1], distance, row)
