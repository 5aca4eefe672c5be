"""Blocking predicates, such as a cell's first four characters, and the keys that join them.

Stored blocks depend on every value here, so a released predicate must never change.
"""

import numpy as np

from bsse.kernels.alignment import Words
from bsse.kernels.hamming import mix
from bsse.kernels.intrinsics import count_ones
from bsse.kernels.jit import inlined, kernel
from bsse.kernels.tokens import hash_characters, scramble

EMPTY = np.uint64(2**64 - 1)  # An empty cell has this under every predicate.
NO_KEY = -1
KEY_BITS = 36  # Among a billion rows, one key in seventy meets another by chance.

_PREFIXES = 1, 2, 4, 6, 10
_SUFFIXES = 2, 4, 8
_DRAWS = 4
_UNUSED_BITS = np.uint64(64 - KEY_BITS)
_HASH_BITS = np.uint64(40)  # A word's hash is cut to so many bits, which leaves room for its rank.

OF_CHARACTERS = (
    "value",
    *(f"prefix {length}" for length in _PREFIXES),
    *(f"suffix {length}" for length in _SUFFIXES),
    "words in any order",
    "first word",
    "last word",
)
OF_ONE_WORD = (
    "longest word",
    "rarest word",
    "rarest known word",
    *(f"drawn word {draw + 1}" for draw in range(_DRAWS)),
)
"""Each gives the least of a number that every word has. The least over cells is thus the row's."""

PREDICATES = OF_CHARACTERS + OF_ONE_WORD
_N_PREDICATES, _FIRST_OF_WORD = len(PREDICATES), len(OF_CHARACTERS)


@kernel
def apply_predicates(words: Words, counts: np.ndarray) -> np.ndarray:
    """uint64 (cells, PREDICATES). `counts` says how many rows have each word, or 0 for very few."""
    values = np.full((len(words.cell_starts) - 1, _N_PREDICATES), EMPTY)
    for cell in range(len(values)):
        first, stop = words.cell_starts[cell], words.cell_starts[cell + 1]
        if first < stop:
            _of_characters(words, first, stop, values[cell])
        for word in range(first, stop):
            length = words.starts[word + 1] - words.starts[word]
            _of_one_word(words.hashes[word], length, counts[word], values[cell, _FIRST_OF_WORD:])
    return values


@inlined
def _of_characters(words: Words, first: int, stop: int, values: np.ndarray) -> None:
    text, start, end = words.characters, words.starts[first], words.starts[stop]
    values[0] = hash_characters(text, start, end, 0)
    place = 1
    for length in _PREFIXES:
        values[place] = hash_characters(text, start, min(start + length, end), 0)
        place += 1
    for length in _SUFFIXES:
        values[place] = hash_characters(text, max(end - length, start), end, 0)
        place += 1
    values[place] = 0
    for word in range(first, stop):
        values[place] += words.hashes[word]
    values[place + 1] = words.hashes[first]
    values[place + 2] = words.hashes[stop - 1]


@inlined
def _of_one_word(word: np.uint64, length: int, count: int, least: np.ndarray) -> None:
    short = word >> (np.uint64(64) - _HASH_BITS)
    commonness = np.uint64(min(count, 2**22))
    least[0] = min(least[0], np.uint64(255 - min(length, 255)) << _HASH_BITS | short)
    least[1] = min(least[1], commonness << _HASH_BITS | short)
    if count:  # A mistyped word is the rarest of all, but it is not known.
        least[2] = min(least[2], commonness << _HASH_BITS | short)
    # These are min-hashes, in which a word's chance falls with the log of its count.
    handicap = 2
    while count >> handicap:
        handicap += 1
    for draw in range(_DRAWS):
        drawn = scramble(word + np.uint64(draw)) >> (np.uint64(64) - _HASH_BITS)
        least[3 + draw] = min(least[3 + draw], drawn * np.uint64(handicap * handicap))


@kernel
def _fill_keys(values: np.ndarray, rule: np.ndarray, keys: np.ndarray) -> None:
    keys[:] = 0
    for predicate in rule[rule >= 0]:
        column = values[predicate]
        for row in range(len(keys)):
            key = np.int64(mix(mix(np.uint64(keys[row] + 1)) + column[row]) >> _UNUSED_BITS)
            keys[row] = NO_KEY if (keys[row] == NO_KEY) | (column[row] == EMPTY) else key


@kernel
def join_predicates(values: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """int64 (rules, rows) keys, or NO_KEY, from (predicates, rows) values.

    Each of the `rules` lists the places of its predicates, and is padded with -1.
    """
    keys = np.empty((len(rules), values.shape[1]), np.int64)
    for rule in range(len(rules)):
        _fill_keys(values, rules[rule], keys[rule])
    return keys


@kernel
def count_collisions(values: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """For each rule, the pairs of rows that have one key."""
    size = 4
    while size < 4 * values.shape[1]:
        size *= 2
    keys, held = np.empty(values.shape[1], np.int64), np.empty(size, np.int64)
    counts, n_pairs = np.empty(size, np.int32), np.zeros(len(rules), np.int64)
    for rule in range(len(rules)):
        _fill_keys(values, rules[rule], keys)
        counts[:] = 0
        for key in keys:
            if key != NO_KEY:
                place = key & size - 1
                while counts[place] > 0 and held[place] != key:
                    place = place + 1 & size - 1
                n_pairs[rule] += counts[place]
                held[place] = key
                counts[place] += 1
    return n_pairs


@kernel
def count_covered(agrees: np.ndarray, rules: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each rule of three predicates, the `wanted` pairs that agree on all of them.

    `agrees` is uint64 (predicates, words) with a bit for each pair. Its last row is all ones.
    """
    n_pairs = np.empty(len(rules), np.int64)
    for rule in range(len(rules)):
        one, two, three = agrees[rules[rule, 0]], agrees[rules[rule, 1]], agrees[rules[rule, 2]]
        total = 0
        for word in range(len(wanted)):
            total += count_ones(wanted[word] & one[word] & two[word] & three[word])
        n_pairs[rule] = total
    return n_pairs
