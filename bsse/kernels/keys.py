"""Bucket keys: choosing their bits, making them, and sorting and summing up a table's entries."""

from collections.abc import Sequence

import numpy as np

from bsse.kernels.hamming import mix
from bsse.kernels.intrinsics import count_ones
from bsse.kernels.jit import kernel

_DIGIT_BITS = 11
_PRIOR_PAIRS = 16


def make_keys(codes: np.ndarray, bits: Sequence[int]) -> np.ndarray:
    """int64 (rows,): bit `i` of a key is bit `bits[i]` of the code, from uint8 (rows, bytes)."""
    byte, shift = np.divmod(np.asarray(bits, np.int64), 8)
    used, place = np.unique(byte, return_inverse=True)
    shares = np.zeros((len(used), 256), np.int64)
    np.add.at(
        shares, place, (np.arange(256) >> shift[:, None] & 1) << np.arange(len(bits))[:, None]
    )
    keys = np.empty(len(codes), np.int64)
    _add_shares(np.require(codes, requirements=["C", "W"]), used.astype(np.uint64), shares, keys)
    return keys


@kernel
def _add_shares(codes: np.ndarray, used: np.ndarray, shares: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(codes)):
        key = 0
        for place in range(len(used)):
            key += shares[place, codes[row, used[place]]]
        keys[row] = key


@kernel
def sort_entries(keys: np.ndarray, shards: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A stable radix sort by (key % shards, key), of fewer than 2**31 keys.

    Returns the sorted keys, their int32 positions in `keys`, and where each shard starts.
    """
    key_bits = 0
    for key in keys:
        while key >> key_bits:
            key_bits += 1
    order = np.arange(len(keys), dtype=np.int32)
    digits = np.empty(len(keys), np.uint16)
    for shift in range(0, key_bits, _DIGIT_BITS):
        for place, key in enumerate(keys):
            digits[place] = key >> shift & (1 << _DIGIT_BITS) - 1
        keys, order, _ = _distribute(keys, order, digits, 1 << _DIGIT_BITS)
    for place, key in enumerate(keys):
        digits[place] = np.uint64(key) % np.uint64(shards)
    return _distribute(keys, order, digits, shards)


@kernel
def _distribute(
    keys: np.ndarray, order: np.ndarray, digits: np.ndarray, n_digits: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(n_digits + 2, np.int64)
    for digit in digits:
        starts[digit + 2] += 1
    for digit in range(n_digits):
        starts[digit + 2] += starts[digit + 1]
    new_keys, new_order = np.empty_like(keys), np.empty_like(order)
    for source, digit in enumerate(digits):
        target = np.uint64(starts[digit + 1])
        new_keys[target], new_order[target] = keys[source], order[source]
        starts[digit + 1] += 1
    return new_keys, new_order, starts[:-1]


@kernel
def choose_key(
    near: np.ndarray, wanted: np.ndarray, far: np.ndarray, priors: np.ndarray, offers: np.ndarray
) -> np.ndarray:
    """Pick bits one by one, each to part the most far pairs for the wanted near pairs it parts.

    `near` and `far` are uint64 (bits, words), with a 1 where a pair agrees on a bit; `wanted` is
    (words,). `priors` (2, bits) are the shares of all near and far pairs that agree, which count
    as pairs run out. Step `i` takes the best unused bit of `offers[i]`, which must hold one.
    """
    near_alive, far_alive = wanted.copy(), ~np.zeros(far.shape[1], np.uint64)
    key = np.full(len(offers), -1)
    used = np.zeros(len(near), np.bool_)
    for step in range(len(offers)):
        kept_near = _agreement(near, near_alive, priors[0], offers[step])
        kept_far = _agreement(far, far_alive, priors[1], offers[step])
        best = np.inf
        for place, bit in enumerate(offers[step]):
            # The constants rank a bit that parts next to nothing below any useful one.
            price = (0.01 - np.log(kept_near[place] + 1e-9)) / (
                1e-6 - np.log(kept_far[place] + 1e-9)
            )
            if price < best and not used[bit]:
                best, key[step] = price, bit
        used[key[step]] = True
        for word in range(len(near_alive)):
            near_alive[word] &= near[key[step], word]
        for word in range(len(far_alive)):
            far_alive[word] &= far[key[step], word]
    return key


@kernel
def _agreement(
    agrees: np.ndarray, alive: np.ndarray, priors: np.ndarray, bits: np.ndarray
) -> np.ndarray:
    """The share of the pairs still alive that agree on each of `bits`."""
    words = np.empty(len(alive), np.uint64)
    n_words = total = 0
    for word in range(len(alive)):
        words[n_words] = word
        n_words += alive[word] != 0
        total += count_ones(alive[word])
    shares = np.empty(len(bits))
    for place, bit in enumerate(bits):
        count = 0
        for word in words[:n_words]:
            count += count_ones(alive[word] & agrees[bit, word])
        shares[place] = (count + _PRIOR_PAIRS * priors[bit]) / (total + _PRIOR_PAIRS)
    return shares


@kernel
def first_shared_table(left: np.ndarray, right: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For each pair of uint64 codes, the first table where their keys agree, or `len(masks)`."""
    tables = np.full(len(left), len(masks))
    for pair in range(len(left)):
        for table in range(len(masks)):
            differing = np.uint64(0)
            for word in range(left.shape[1]):
                differing |= (left[pair, word] ^ right[pair, word]) & masks[table, word]
            if not differing:
                tables[pair] = table
                break
    return tables


@kernel
def hash_values(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """uint64 (values,), for the byte strings `content[offsets[i]:offsets[i + 1]]`."""
    hashes = np.ones(len(offsets) - 1, np.uint64)
    for value in range(len(hashes)):
        for place in range(offsets[value], offsets[value + 1]):
            hashes[value] = mix(hashes[value] + np.uint64(content[place]))
    return hashes


@kernel
def digest_entries(keys: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """uint64 (entries,), whose sum tells sets of (key, hash) apart in whatever order they come."""
    digests = np.empty(len(keys), np.uint64)
    for entry in range(len(keys)):
        digests[entry] = mix(mix(mix(np.uint64(keys[entry] + 1)) + hashes[entry]))
    return digests
