"""Comparing queries with blocks of codes: the steps that all scans are made of.

Rows are narrowed in three stages. Rounded-down steps reject nearly all of them, 32 at a time; a
table of byte weights rejects most of the rest; the true distance decides.
"""

from typing import NamedTuple

import numpy as np

from bsse.kernels.hamming import SLACK, Metric, add_weights
from bsse.kernels.heaps import comes_before, replace_top
from bsse.kernels.intrinsics import best_of_lanes, counts_bits, lowest_one, passing_lanes, prefetch
from bsse.kernels.jit import inlined
from bsse.kernels.vectors import LANES

TILE = 4
"""Queries that share one pass over a block."""
_SEED_BLOCKS = 8


class Blocks(NamedTuple):
    """Distinct codes. Slot `s` is lane `s % 32` of block `s // 32`, and may be empty."""

    lanes: np.ndarray
    """uint8 (blocks, 8 * words, 32)."""
    starts: np.ndarray
    """int64 (slots + 1,): the rows with the code of slot `s` are `rows[starts[s]:starts[s+1]]`."""
    rows: np.ndarray
    lone_rows: np.ndarray
    """int64 (slots,): the row, if a slot has exactly one, else -1. It saves a cache miss."""


class Contest(NamedTuple):
    """The state of a search for each query's k nearest rows."""

    metric: Metric
    queries: np.ndarray
    distances: np.ndarray
    """float64 (queries, k) heaps, like `rows`."""
    rows: np.ndarray
    lookups: np.ndarray
    """uint64 (batch, 32 * words): the steps of query `q` are in row `q % batch`."""
    best: np.ndarray
    """uint32 (32,) of scratch space."""
    passed: np.ndarray
    """int64 (any, 2) of scratch space."""


@inlined
def address(array: np.ndarray, item: int) -> int:
    return np.int64(array.ctypes.data) + item * array.strides[0]  # type: ignore[return-value]


@inlined
def step_limit(distance: float, scale: float) -> int:
    return int(min(distance * scale * SLACK, 65535.0))


@inlined
def fill_lookup(
    lookups: np.ndarray, place: int, metric: Metric, queries: np.ndarray, query: int
) -> None:
    """Write a query's steps, or each of its bytes 32 times where the scan counts bits instead."""
    if counts_bits() and metric.equal_weights:
        for byte in range(8 * queries.shape[1]):
            own = np.uint8(queries[query, byte >> 3] >> np.uint64(8 * (byte & 7)))
            for part in range(4):
                lookups[place, 4 * byte + part] = np.uint64(own) * np.uint64(0x0101010101010101)
        return
    for half in range(np.uint64(len(metric.steps))):
        word = queries[query, half >> np.uint64(4)]
        value = word >> np.uint64(4) * (half & np.uint64(15)) & np.uint64(15)
        for part in range(np.uint64(2)):
            lookups[place, np.uint64(2) * half + part] = metric.steps[half, value, part]


@inlined
def filter_block(
    lanes: np.ndarray, block: int, lookups: int, metric: Metric, limits: tuple[int, ...]
) -> tuple[np.uint64, ...]:
    """For each limit, the mask of the lanes that may be that near to its query."""
    return passing_lanes(address(lanes, block), lookups, _rule(metric), limits)


@inlined
def _rule(metric: Metric) -> tuple[int, int, int]:
    return address(metric.factors, 0), len(metric.factors), int(metric.equal_weights)


@inlined
def slot_distance(
    lanes: np.ndarray,
    slot: int | np.int64,
    metric: Metric,
    queries: np.ndarray,
    query: int,
    bound: float,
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
def lookup_of(contest: Contest, query: int) -> int:
    return address(contest.lookups, query % len(contest.lookups))


@inlined
def begin(contest: Contest, query: int, lanes: np.ndarray, start: int, stop: int) -> None:
    """Bound a query's empty heap by k promising codes, so that few rows enter it only to leave."""
    metric, queries, distances, _, lookups, best, _ = contest
    fill_lookup(lookups, query % len(lookups), metric, queries, query)
    k = distances.shape[1]
    n_blocks = min(stop - start - 1, _SEED_BLOCKS * k)  # The last block may have empty slots.
    if n_blocks < 1 or k > LANES:
        return
    lookup = lookup_of(contest, query)
    best_of_lanes(address(lanes, start), n_blocks, lookup, _rule(metric), address(best, 0))
    chosen = np.uint64(0)
    for lane in range(LANES):
        better = np.int32(0)
        for other in range(LANES):
            better = np.int32(better + (best[other] < best[lane]))
        chosen |= np.uint64(better < k) << np.uint64(lane)
    bound = 0.0
    while chosen:
        slot = start * LANES + (best[lowest_one(chosen)] & 0xFFFF)
        chosen &= chosen - np.uint64(1)
        bound = max(bound, slot_distance(lanes, slot, metric, queries, query, np.inf))
    for place in range(k):
        distances[query, place] = bound


@inlined
def offer_to_tile(contest: Contest, first: int, blocks: Blocks, start: int, stop: int) -> None:
    """Offer the rows of some blocks to TILE consecutive queries."""
    lookup = lookup_of(contest, first)
    block = start
    while block < stop:
        limits = (
            _heap_limit(contest, first),
            _heap_limit(contest, first + 1),
            _heap_limit(contest, first + 2),
            _heap_limit(contest, first + 3),
        )
        while True:
            masks = filter_block(blocks.lanes, block, lookup, contest.metric, limits)
            if masks[0] | masks[1] | masks[2] | masks[3] or block + 1 == stop:
                break
            block += 1
        for member in range(TILE):
            _offer_lanes(contest, first + member, blocks, block, masks[member])
        block += 1


@inlined
def offer_to_one(contest: Contest, query: int, blocks: Blocks, start: int, stop: int) -> None:
    """Filter a few blocks without a branch, and fetch all their rows before any is used."""
    lookup, passed = lookup_of(contest, query), contest.passed
    for first in range(start, stop, len(passed)):
        limits = (_heap_limit(contest, query),)
        count = 0
        for block in range(first, min(first + len(passed), stop)):
            (mask,) = filter_block(blocks.lanes, block, lookup, contest.metric, limits)
            passed[count, 0], passed[count, 1] = block, mask
            count += mask != 0
        for place in range(count):
            mask = np.uint64(passed[place, 1])
            while mask:
                slot = passed[place, 0] * LANES + np.int64(lowest_one(mask))
                prefetch(address(blocks.lone_rows, slot))
                mask &= mask - np.uint64(1)
        for place in range(count):
            _offer_lanes(contest, query, blocks, passed[place, 0], np.uint64(passed[place, 1]))


@inlined
def _heap_limit(contest: Contest, query: int) -> int:
    return step_limit(contest.distances[query, 0], contest.metric.scale)


@inlined
def _offer_lanes(contest: Contest, query: int, blocks: Blocks, block: int, mask: np.uint64) -> None:
    metric, queries, distances, rows, _, _, _ = contest
    while mask:
        slot = block * LANES + np.int64(lowest_one(mask))
        mask &= mask - np.uint64(1)
        distance = slot_distance(blocks.lanes, slot, metric, queries, query, distances[query, 0])
        if distance <= distances[query, 0]:
            lone = blocks.lone_rows[slot]
            start, stop = (0, 1) if lone >= 0 else (blocks.starts[slot], blocks.starts[slot + 1])
            for place in range(start, stop):
                row = lone if lone >= 0 else blocks.rows[place]
                if not comes_before(distance, row, distances[query, 0], rows[query, 0]):
                    break
                replace_top(distances, rows, query, distances.shape[1], distance, row)
