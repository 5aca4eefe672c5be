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
_MAX_NIBBLE = 127  # The two nibbles of a byte are added in 8 bits, and must not wrap.
_MAX_FACTOR = 64  # Two 8-bit sums times this still fit the signed 16 bits of `pmaddubsw`.


class Metric(NamedTuple):
    """The bits' weights, in the forms that the three stages of a scan need."""

    nibble_tables: np.ndarray
    """The quantised distance between any two values of each nibble (four bits) of a code.

    It is `weight * scale / factor`, rounded down. The array is uint8 (nibbles, 16, 16), viewed as
    uint64 (nibbles, 16, 2) for faster copying.
    """
    factors: np.ndarray
    """uint16 (words,): what one unit of each word's tables counts in the 16-bit total."""
    scale: float
    """A true distance times this is at least its quantised distance."""
    equal_weights: bool
    """All bits weigh the same and fill whole bytes, so a popcount can stand in for the tables."""
    byte_weights: np.ndarray
    """float64 (bytes, 256): the weight of each pattern of differing bits."""
    exact_sums: bool
    """No sum of weights is rounded, so that sums of `byte_weights` are the true distances."""
    weights: np.ndarray
    """float64 (64 * words,)."""


def make_metric(weights: np.ndarray) -> Metric:
    """Prepare for scans under `weights` (bits,), which must be finite and not negative."""
    weights = np.asarray(weights, np.float64)
    equal_weights = bool(len(weights) % 8 == 0 and weights.min() == weights.max() > 1e-300)
    weights = np.pad(weights, (0, -len(weights) % 64))
    patterns = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float64)
    byte_weights = weights.reshape(-1, 8) @ patterns.T
    scale, factors = _quantisation(weights)
    if equal_weights:
        scale = float(1 / weights[0])
        factors = np.ones_like(factors)
    nibble_weights = weights.reshape(len(factors), -1, 4) @ patterns[:16, :4].T
    # The nudge, well inside SLACK, keeps a whole number of units from being rounded down.
    scaled = nibble_weights * (scale / factors[:, None, None] * (1 + 1e-12))
    quantised = np.minimum(scaled, _MAX_NIBBLE).astype(np.uint8)
    differing = np.arange(16)[:, None] ^ np.arange(16)
    tables = np.ascontiguousarray(quantised.reshape(-1, 16)[:, differing]).view(np.uint64)
    exact_sums = not np.fmod(weights, np.spacing(2 * weights.sum())).any()
    return Metric(tables, factors, scale, equal_weights, byte_weights, exact_sums, weights)


def _quantisation(weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Choose the metric's `scale` and `factors`.

    Each word is quantised in its own unit, since boosting's weights fall a thousandfold along a
    code. Unrelated codes, which differ in half their bits, fill 3/4 of the 8-bit sum of a word's
    even or odd bytes, and at most 3/4 of the 16-bit total.
    """
    nibbles = weights.reshape(-1, 4, 2, 2, 4).sum(axis=4)
    fullest = nibbles.sum(axis=(1, 3)).max(axis=1)
    units = np.maximum(fullest / 384, nibbles.max(axis=(1, 2, 3)) / _MAX_NIBBLE).clip(1e-300)
    largest_factor = int(np.clip(128 * units.max() / units.sum(), 1, _MAX_FACTOR))
    scale = float(largest_factor / units.max())
    return scale, np.rint(units * scale).clip(1).astype(np.uint16)


def as_words(codes: np.ndarray) -> np.ndarray:
    """Copy uint8 (rows, bytes) to uint64 (rows, words), padded with zeros."""
    if not codes.shape[1] % 8:
        return codes.copy().view(np.uint64)
    padded = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.uint64)


@kernel
def aligned_bytes(size: int) -> np.ndarray:
    """Allocate zeroed uint8 (size,) from the start of a cache line, which suits wide loads."""
    memory = np.zeros(size + 64, np.uint8)
    start = -np.int64(memory.ctypes.data) % 64
    return memory[start : start + size]


@kernel
def empty_lanes(n_blocks: int, n_words: int) -> np.ndarray:
    """Allocate zeroed uint8 (blocks, 8 * words, 32)."""
    return aligned_bytes(n_blocks * 8 * n_words * LANES).reshape(n_blocks, 8 * n_words, LANES)


@kernel
def empty_lookups(n_queries: int, n_words: int) -> np.ndarray:
    """Allocate uint64 (queries, 32 * words): lookups of the size and alignment of a block."""
    return empty_lanes(n_queries, n_words).reshape(n_queries, 8 * n_words * LANES).view(np.uint64)


@kernel
def fill_lanes(lanes: np.ndarray, words: np.ndarray, sources: np.ndarray) -> None:
    """Put row `sources[p]` in lane `p % 32` of block `p // 32`, unless it is -1."""
    for position, row in enumerate(sources):
        if row >= 0:
            for word in range(words.shape[1]):
                for byte in range(8):
                    value = words[row, word] >> np.uint64(8 * byte)
                    lanes[position // LANES, 8 * word + byte, position % LANES] = np.uint8(value)


@inlined
def add_weights(total: float, differing: np.uint64, word: int, weights: np.ndarray) -> float:
    """Add the weights of a word's differing bits to `total`.

    They are added in bit order, so that equal weights tie exactly and every verb reports the same
    distance.
    """
    while differing:
        total += weights[np.uint64(64 * word) + lowest_one(differing)]
        differing &= differing - np.uint64(1)
    return total


@kernel
def paired_distances(left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The distance from each row of `left` to the same row of `right`, as float64 (rows,)."""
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
    """For each row, the first row that has the same code, as int64 (rows,)."""
    bits = 1
    while 1 << bits < 2 * len(words):
        bits += 1
    table = np.full(1 << bits, -1)
    firsts = np.empty(len(words), np.int64)
    for row in range(len(words)):
        mixed = np.uint64(0)
        for word in range(words.shape[1]):
            mixed = mix(mixed ^ words[row, word])
        place = np.int64(mixed >> np.uint64(64 - bits))
        while table[place] >= 0 and not _same_code(words, row, table[place]):
            place = (place + 1) & (len(table) - 1)
        if table[place] < 0:
            table[place] = row
        firsts[row] = table[place]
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
