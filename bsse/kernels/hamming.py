"""Weighted Hamming distance, and the transposed blocks of codes that scans read.

Codes are uint64 (rows, words) here: bit `b` of a code is bit `b % 64` of word `b // 64`.
"""

from typing import NamedTuple

import numpy as np

from bsse.kernels.intrinsics import lowest_one
from bsse.kernels.jit import inlined, kernel
from bsse.kernels.vectors import LANES

SLACK = 1 + 1e-9
"""Covers the rounding of a float sum taken in another order."""


class Metric(NamedTuple):
    """The bits' weights, in the forms that the three stages of a scan need."""

    steps: np.ndarray
    """Weight * scale / factor, rounded down, between two values of each half byte.

    uint8 (half bytes, 16, 16), viewed as uint64 (half bytes, 16, 2) for faster copying.
    """
    factors: np.ndarray
    """uint16 (words,), from 1 to 64: what a step of each word counts in the 16-bit total."""
    scale: float
    equal_weights: bool
    """Every bit of every byte is one step, so that a popcount can stand in for `steps`."""
    byte_weights: np.ndarray
    """float64 (bytes, 256): the weight of each pattern of differing bits."""
    exact_sums: bool
    """No sum of weights is rounded, so that sums of `byte_weights` are the true distances."""
    weights: np.ndarray
    """float64 (64 * words,)."""


def make_metric(weights: np.ndarray) -> Metric:
    """Prepare `weights` (bits,), finite and not negative."""
    weights = np.asarray(weights, np.float64)
    equal_weights = bool(len(weights) % 8 == 0 and weights.min() == weights.max() > 1e-300)
    weights = np.pad(weights, (0, -len(weights) % 64))
    patterns = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float64)
    byte_weights = weights.reshape(-1, 8) @ patterns.T
    scale, factors = _step_sizes(weights)
    if equal_weights:
        scale, factors = float(1 / weights[0]), np.ones_like(factors)
    halves = weights.reshape(len(factors), -1, 4) @ patterns[:16, :4].T
    # The nudge, well inside SLACK, keeps a whole number of steps from being rounded down.
    steps = np.minimum(halves * (scale / factors[:, None, None] * (1 + 1e-12)), 127).astype(
        np.uint8
    )
    differing = np.arange(16)[:, None] ^ np.arange(16)
    steps = np.ascontiguousarray(steps.reshape(-1, 16)[:, differing]).view(np.uint64)
    exact_sums = not np.fmod(weights, np.spacing(2 * weights.sum())).any()
    return Metric(steps, factors, scale, equal_weights, byte_weights, exact_sums, weights)


def _step_sizes(weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Each word has a step of its own, as boosting's weights fall a thousandfold.

    Unrelated codes, which differ in half their bits, fill 3/4 of the 8-bit sum of a word's even or
    odd bytes, and at most 3/4 of the 16-bit total.
    """
    halves = weights.reshape(-1, 4, 2, 2, 4).sum(axis=4)
    fullest = halves.sum(axis=(1, 3)).max(axis=1)
    sizes = np.maximum(fullest / 384, halves.max(axis=(1, 2, 3)) / 127).clip(1e-300)
    largest_factor = int(np.clip(128 * sizes.max() / sizes.sum(), 1, 64))
    scale = float(largest_factor / sizes.max())
    return scale, np.rint(sizes * scale).clip(1).astype(np.uint16)


def as_words(codes: np.ndarray) -> np.ndarray:
    """uint8 (rows, bytes) as a new uint64 (rows, words), padded with zeros."""
    if not codes.shape[1] % 8:
        return codes.copy().view(np.uint64)
    padded = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.uint64)


@kernel
def empty_lanes(n_blocks: int, n_words: int) -> np.ndarray:
    """Zeroed uint8 (blocks, 8 * words, 32), aligned so that no load straddles a cache line."""
    size = n_blocks * 8 * n_words * LANES
    memory = np.zeros(size + 64, np.uint8)
    start = -np.int64(memory.ctypes.data) % 64
    return memory[start : start + size].reshape(n_blocks, 8 * n_words, LANES)


@kernel
def empty_lookups(n_queries: int, n_words: int) -> np.ndarray:
    """uint64 (queries, 32 * words). A query's lookup has the size and alignment of a block."""
    return empty_lanes(n_queries, n_words).reshape(n_queries, 8 * n_words * LANES).view(np.uint64)


@kernel
def fill_lanes(lanes: np.ndarray, words: np.ndarray, sources: np.ndarray) -> None:
    """Put row `sources[slot]` in lane `slot % 32` of block `slot // 32`, unless it is -1."""
    for slot, row in enumerate(sources):
        if row >= 0:
            for word in range(words.shape[1]):
                for byte in range(8):
                    value = words[row, word] >> np.uint64(8 * byte)
                    lanes[slot // LANES, 8 * word + byte, slot % LANES] = np.uint8(value)


@inlined
def add_weights(total: float, differing: np.uint64, word: int, weights: np.ndarray) -> float:
    """Add in bit order, so that equal weights tie exactly and every verb reports one distance."""
    while differing:
        total += weights[np.uint64(64 * word) + lowest_one(differing)]
        differing &= differing - np.uint64(1)
    return total


@kernel
def paired_distances(left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """float64 (rows,): the distance from each row of `left` to the same row of `right`."""
    distances = np.zeros(len(left))
    for row in range(len(left)):
        for word in range(left.shape[1]):
            differing = left[row, word] ^ right[row, word]
            distances[row] = add_weights(distances[row], differing, word, weights)
    return distances


@inlined
def mix(value: np.uint64) -> np.uint64:
    """A one-to-one scramble, in which the high bits depend on all of `value`."""
    return (value ^ value >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)


@kernel
def first_copies(words: np.ndarray) -> np.ndarray:
    """int64 (rows,): the first row that has the same code as each row."""
    bits = 1
    while 1 << bits < 2 * len(words):
        bits += 1
    seen = np.full(1 << bits, -1)
    firsts = np.empty(len(words), np.int64)
    for row in range(len(words)):
        mixed = np.uint64(0)
        for word in range(words.shape[1]):
            mixed = mix(mixed ^ words[row, word])
        place = np.int64(mixed >> np.uint64(64 - bits))
        while seen[place] >= 0 and not _same_code(words, row, seen[place]):
            place = (place + 1) & (len(seen) - 1)
        if seen[place] < 0:
            seen[place] = row
        firsts[row] = seen[place]
    return firsts


@inlined
def _same_code(words: np.ndarray, left: int, right: int) -> bool:
    word = 0
    while word < words.shape[1] and words[left, word] == words[right, word]:
        word += 1
    return word == words.shape[1]


@kernel
def group_order(groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: group `g` is the ascending positions `order[starts[g]:starts[g + 1]]`."""
    starts = np.zeros(n_groups + 2, np.int64)
    for group in groups:
        starts[group + 2] += 1
    for group in range(n_groups):
        starts[group + 2] += starts[group + 1]
    order = np.empty(len(groups), np.int64)
    for position, group in enumerate(groups):
        order[starts[group + 1]] = position
        starts[group + 1] += 1
    return order, starts[:-1]
