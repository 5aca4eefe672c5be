"""Bucket keys: choosing their bits, making them, and sorting and summing up a table's entries."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bsse.kernels.hamming import mix
from bsse.kernels.intrinsics import count_ones
from bsse.kernels.jit import kernel

_CACHED_ROWS = 512  # The keys of so many rows stay in the first-level cache while they are built.
_PRIOR_PAIRS = 16  # The prior's weight. More steadies a share of few pairs, but biases it.


def make_keys(words: np.ndarray, bits: Sequence[int]) -> np.ndarray:
    """The int64 key of each uint64 (rows, words) code. Its bit `i` is the code's `bits[i]`."""
    return next(make_many_keys(words, [bits])).astype(np.int64, copy=False)


def make_many_keys(words: np.ndarray, tables: Iterable[Sequence[int]]) -> Iterator[np.ndarray]:
    """Yield what `make_keys` gives for each table's bits, but as int32 where the keys fit."""
    columns = _transposed_halves(np.ascontiguousarray(words).view(np.uint32))
    for bits in tables:
        keys = np.empty(len(words), np.int32 if len(bits) < 32 else np.int64)
        _gather_bits(columns, np.array(bits, np.uint32), keys)
        yield keys


@kernel
def _transposed_halves(halves: np.ndarray) -> np.ndarray:
    columns = np.empty((halves.shape[1], len(halves)), np.uint32)
    for first in range(0, len(halves), _CACHED_ROWS):
        rows = halves[first : first + _CACHED_ROWS]
        for half in range(len(columns)):
            column = columns[half, first : first + _CACHED_ROWS]
            for row in range(len(rows)):
                column[row] = rows[row, half]
    return columns


@kernel
def _gather_bits(columns: np.ndarray, bits: np.ndarray, keys: np.ndarray) -> None:
    """Build a few rows' keys in 32-bit halves, so that the loop for each bit vectorises."""
    key_halves = np.empty((2, _CACHED_ROWS), np.uint32)
    for first in range(0, len(keys), _CACHED_ROWS):
        batch_keys = keys[first : first + _CACHED_ROWS]
        key_halves[:] = 0
        for place, bit in enumerate(bits):
            column = columns[bit >> 5, first : first + _CACHED_ROWS]
            half = key_halves[place >> 5]
            source, target = np.uint32(1 << (bit & 31)), np.uint32(1 << (place & 31))
            for row in range(len(batch_keys)):
                half[row] |= target if np.uint32(column[row] & source) else np.uint32(0)
        for row in range(len(batch_keys)):
            batch_keys[row] = np.int64(key_halves[1, row]) << 32 | key_halves[0, row]


def sort_entries(keys: np.ndarray, shards: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort fewer than 2**32 integer keys by (key % shards, key, position). `keys` is overwritten.

    Returns the sorted keys, their positions, and where each shard starts and the last ends.
    """
    place_bits = len(keys).bit_length()
    key_bits = int(keys.max(initial=0)).bit_length()
    edges = np.arange(shards + 1)
    order: np.ndarray
    if key_bits <= place_bits + 2:
        ordered = np.full(len(keys) + 1, -1, keys.dtype)
        order = np.empty(len(keys), np.uint32)
        _counting_sort(keys, np.zeros(1 << key_bits, np.uint32), ordered, order, edges)
        return ordered[:-1], order, edges
    keys = keys.astype(np.int64, copy=False)
    if shards.bit_length() + key_bits + place_bits > 63:
        order = np.lexsort((keys, keys % shards))
        return keys[order], order, np.searchsorted(keys[order] % shards, edges)
    # All three in one integer sort several times faster than any sort that carries positions.
    _pack(keys, shards, key_bits, place_bits)
    keys.sort()
    starts = np.searchsorted(keys, edges << key_bits + place_bits)
    order = np.empty_like(keys)
    _unpack(keys, order, key_bits, place_bits)
    return keys, order, starts


@kernel
def _counting_sort(
    keys: np.ndarray, counts: np.ndarray, ordered: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> None:
    """A counting sort, for keys so short that each value can have a counter.

    `ordered` comes full of -1. Each key marks the start of its run, and a second pass fills the
    runs, as a loop over each run's length would be mispredicted every time.
    """
    for key in keys:
        counts[np.uint64(key)] += 1
    shards = len(starts) - 1
    filled = 0
    for shard in range(shards):
        for key in range(shard, len(counts), shards):
            count = counts[key]
            counts[key] = filled
            ordered[np.uint64(filled)] = key
            filled += count
        starts[shard + 1] = filled
    last = 0
    for place in range(len(keys)):
        mark = ordered[place]
        # This is `last if mark < 0 else mark`, without a branch.
        ordered[place] = last = mark ^ ((mark ^ last) & (mark >> 63))
    for place in range(len(keys)):
        key = np.uint64(keys[place])
        order[counts[key]] = place
        counts[key] += 1


@kernel
def _pack(keys: np.ndarray, shards: int, key_bits: int, place_bits: int) -> None:
    for place in range(len(keys)):
        shard = np.int64(np.uint64(keys[place]) % np.uint64(shards))
        keys[place] = (shard << key_bits | keys[place]) << place_bits | place


@kernel
def _unpack(keys: np.ndarray, order: np.ndarray, key_bits: int, place_bits: int) -> None:
    for place in range(len(keys)):
        order[place] = keys[place] & (1 << place_bits) - 1
        keys[place] = keys[place] >> place_bits & (1 << key_bits) - 1


@kernel
def choose_key(
    near: np.ndarray,
    wanted: np.ndarray,
    far: np.ndarray,
    priors: np.ndarray,
    candidates: np.ndarray,
) -> np.ndarray:
    """Choose a key's bits greedily: each separates many far pairs, and few wanted near ones.

    `near` and `far` are uint64 (bits, words), with a 1 where a pair agrees on a bit; `wanted` is
    (words,). `priors` (2, bits) are the shares of all near and far pairs that agree. They matter
    once few pairs still collide. Step `i` takes the best unused bit of `candidates[i]`, which must
    hold one.
    """
    near_colliding = wanted.copy()
    far_colliding = ~np.zeros(far.shape[1], np.uint64)
    key = np.full(len(candidates), -1)
    used = np.zeros(len(near), np.bool_)
    for step in range(len(candidates)):
        kept_near = _agreement(near, near_colliding, priors[0], candidates[step])
        kept_far = _agreement(far, far_colliding, priors[1], candidates[step])
        best = np.inf
        for place, bit in enumerate(candidates[step]):
            # The constants rank a bit that separates next to nothing below any useful one.
            near_loss = 0.01 - np.log(kept_near[place] + 1e-9)
            far_loss = 1e-6 - np.log(kept_far[place] + 1e-9)
            cost = near_loss / far_loss
            if cost < best and not used[bit]:
                best = cost
                key[step] = bit
        used[key[step]] = True
        for word in range(len(near_colliding)):
            near_colliding[word] &= near[key[step], word]
        for word in range(len(far_colliding)):
            far_colliding[word] &= far[key[step], word]
    return key


@kernel
def _agreement(
    agrees: np.ndarray, colliding: np.ndarray, priors: np.ndarray, bits: np.ndarray
) -> np.ndarray:
    """Of the pairs that collide on the key so far, the share that agree on each of `bits`."""
    words = np.empty(len(colliding), np.uint64)
    n_words = total = 0
    for word in range(len(colliding)):
        words[n_words] = word
        n_words += colliding[word] != 0
        total += count_ones(colliding[word])
    shares = np.empty(len(bits))
    for place, bit in enumerate(bits):
        count = 0
        for word in words[:n_words]:
            count += count_ones(colliding[word] & agrees[bit, word])
        shares[place] = (count + _PRIOR_PAIRS * priors[bit]) / (total + _PRIOR_PAIRS)
    return shares


@kernel
def share_a_key(
    left: np.ndarray, lefts: np.ndarray, right: np.ndarray, rights: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Whether the uint64 codes `left[lefts]` and `right[rights]` agree on all bits of any mask."""
    shared = np.zeros(len(lefts), np.bool_)
    for pair in range(len(lefts)):
        for table in range(len(masks)):
            differing = np.uint64(0)
            for word in range(left.shape[1]):
                bits = left[lefts[pair], word] ^ right[rights[pair], word]
                differing |= bits & masks[table, word]
            if not differing:
                shared[pair] = True
                break
    return shared


@kernel
def hash_values(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Hash each byte string `content[offsets[i]:offsets[i + 1]]` to a uint64."""
    hashes = np.ones(len(offsets) - 1, np.uint64)
    for value in range(len(hashes)):
        for place in range(offsets[value], offsets[value + 1]):
            hashes[value] = mix(hashes[value] + np.uint64(content[place]))
    return hashes


@kernel
def digest_entries(keys: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A uint64 for each (key, hash). Their sum is a checksum that ignores the entries' order."""
    digests = np.empty(len(keys), np.uint64)
    for entry in range(len(keys)):
        digests[entry] = mix(mix(mix(np.uint64(keys[entry] + 1)) + hashes[entry]))
    return digests
