"""What the tokens of two rows have in common.

Each kernel puts one row's tokens in an open-addressed hash table, and looks up the other's. The
table is never cleared. Instead each slot has a stamp, and counts as empty unless that is current.
"""

from typing import Any

import numpy as np

from bsse.kernels.jit import inlined, kernel
from bsse.kernels.tokens import GRAM, MEASURE, VALUE, Tokens

# The sums that `overlaps` gives for each cell of a pair's first row.
GRAMS = 0  # The summed squared rarity of the cell's 3-grams.
GRAMS_HERE = 1  # The same, of those that the other row has in this column.
GRAMS_ANYWHERE = 2  # The same, of those that the other row has in any column.
WORDS = 3  # These three are the same sums for words, in the same order.
WORDS_HERE = 4
WORDS_ANYWHERE = 5
RAREST_SHARED = 6  # The rarity of the rarest word that the other row has too.
RAREST_LACKED = 7  # The largest of a word's rarity times the share of its 3-grams not matched.
EQUAL_RARITY = 8  # The rarity of the whole value, if the other row's cell is equal.
MEASURES = 9  # The summed squares of the cell's measures.
MEASURES_SHARED = 10  # Their dot product with the other row's.
WEIGHT_SHARED = 11  # The cell's part of the dot product of the two rows' token weights.
WEIGHT = 12  # The cell's part of the dot product of this row with itself.
CELL_SUMS = 13

# The sums that it gives over the whole row, for each kind of word.
KIND_SHARED = 0  # The summed rarity of the words that the other row has too.
KIND_RAREST_SHARED = 1  # The largest term of that sum.
KIND_LACKED = 2  # The sum of each other word's rarity times the share of its 3-grams not matched.
KIND_RAREST_LACKED = 3  # The largest term of that sum.
KIND_BEST_NEAR = 4  # The largest of such a word's rarity times the share of its 3-grams matched.
KIND_SUMS = 5
_WORD_KINDS = 3  # WORD, NUMBER and MIXED


@inlined
def _find_slot(keys: np.ndarray, stamps: np.ndarray, stamp: int, key: np.uint64) -> int:
    """The slot that holds `key`, or else the empty slot where it belongs."""
    slot: Any = np.int64(key & np.uint64(len(keys) - 1))
    while stamps[slot] == stamp and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@inlined
def _column_bit(column: int) -> np.uint64:
    return np.uint64(1) << np.uint64(column & 63)


@kernel
def _table_size(starts: np.ndarray) -> int:
    """A power of two that the longest row fills to a quarter at most."""
    size = 64
    while len(starts) > 1 and size < 4 * np.diff(starts).max():
        size *= 2
    return size


@kernel
def overlaps(
    tokens: Tokens, rarity: np.ndarray, weights: np.ndarray, pairs: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Look up the tokens of each pair's first row among those of its second.

    Returns the float32 sums by cell (pairs, columns, CELL_SUMS), the float32 sums by kind of word
    (pairs, 3, KIND_SUMS), and int32 (words, 2): the pair and the token of each unmatched word.
    It is quickest if pairs with the same second row are adjacent.
    """
    by_cell = np.zeros((len(pairs), n_columns, CELL_SUMS), np.float32)
    by_kind = np.zeros((len(pairs), _WORD_KINDS, KIND_SUMS), np.float32)
    unmatched = np.empty((np.diff(tokens.starts)[pairs[:, 0]].sum(), 2), np.int32)
    n_unmatched = 0
    size = _table_size(tokens.starts)
    keys = np.zeros(size, np.uint64)
    stamps = np.full(size, -1)
    column_masks = np.zeros(size, np.uint64)
    other_weights = np.zeros(size, np.float32)
    other_amounts = np.zeros(size, np.float32)
    stamp = row_in_table = -1
    for pair in range(len(pairs)):
        row, other = pairs[pair]
        if other != row_in_table:
            stamp = pair
            row_in_table = other
            for token in range(tokens.starts[other], tokens.starts[other + 1]):
                slot = _find_slot(keys, stamps, stamp, tokens.hashes[token])
                if stamps[slot] != stamp:
                    keys[slot] = tokens.hashes[token]
                    stamps[slot] = stamp
                    column_masks[slot] = 0
                    other_weights[slot] = 0
                    other_amounts[slot] = tokens.amounts[token]
                column_masks[slot] |= _column_bit(tokens.columns[token])
                other_weights[slot] += weights[token]
        n_grams = n_shared_grams = 0
        # Backwards, so that a word's 3-grams have been counted when it comes.
        for token in range(tokens.starts[row + 1] - 1, tokens.starts[row] - 1, -1):
            column = tokens.columns[token]
            kind = tokens.kinds[token]
            rare = rarity[token]
            slot = _find_slot(keys, stamps, stamp, tokens.hashes[token])
            shared = stamps[slot] == stamp
            shared_here = shared and column_masks[slot] & _column_bit(column) != 0
            # Multiplying by a flag avoids a branch that the CPU could not predict.
            by_cell[pair, column, WEIGHT] += weights[token] ** 2
            by_cell[pair, column, WEIGHT_SHARED] += shared * weights[token] * other_weights[slot]
            if kind == MEASURE:
                amount = tokens.amounts[token]
                by_cell[pair, column, MEASURES] += amount**2
                by_cell[pair, column, MEASURES_SHARED] += shared * amount * other_amounts[slot]
                continue
            if kind == VALUE:
                by_cell[pair, column, EQUAL_RARITY] = shared * rare
                n_grams = n_shared_grams = 0
                continue
            first_sum = GRAMS if kind == GRAM else WORDS
            by_cell[pair, column, first_sum] += rare * rare
            by_cell[pair, column, first_sum + 1] += shared_here * rare * rare
            by_cell[pair, column, first_sum + 2] += shared * rare * rare
            if kind == GRAM:
                n_grams += 1
                n_shared_grams += shared
                continue
            if shared:
                _keep_largest(by_cell, pair, column, RAREST_SHARED, rare)
                by_kind[pair, kind, KIND_SHARED] += rare
                _keep_largest(by_kind, pair, kind, KIND_RAREST_SHARED, rare)
            else:
                unmatched[n_unmatched, 0], unmatched[n_unmatched, 1] = pair, token
                n_unmatched += 1
                if n_grams:
                    near = rare * n_shared_grams / n_grams
                    _keep_largest(by_cell, pair, column, RAREST_LACKED, rare - near)
                    by_kind[pair, kind, KIND_LACKED] += rare - near
                    _keep_largest(by_kind, pair, kind, KIND_RAREST_LACKED, rare - near)
                    _keep_largest(by_kind, pair, kind, KIND_BEST_NEAR, near)
            n_grams = n_shared_grams = 0
    return by_cell, by_kind, unmatched[:n_unmatched]


@inlined
def _keep_largest(sums: np.ndarray, pair: int, group: int, which: int, value: float) -> None:
    sums[pair, group, which] = max(sums[pair, group, which], value)


@kernel
def dot_products(tokens: Tokens, weights: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The dot product of the token weights of each pair's two rows, as float64 (pairs,).

    It is quickest if pairs with the same first row are adjacent.
    """
    size = _table_size(tokens.starts)
    keys = np.zeros(size, np.uint64)
    stamps = np.full(size, -1)
    row_weights = np.zeros(size)
    dots = np.zeros(len(pairs))
    stamp = -1
    for pair in range(len(pairs)):
        row, other = pairs[pair]
        if not pair or row != pairs[pair - 1, 0]:
            stamp = pair
            for token in range(tokens.starts[row], tokens.starts[row + 1]):
                slot = _find_slot(keys, stamps, stamp, tokens.hashes[token])
                if stamps[slot] != stamp:
                    keys[slot] = tokens.hashes[token]
                    stamps[slot] = stamp
                    row_weights[slot] = 0
                row_weights[slot] += weights[token]
        for token in range(tokens.starts[other], tokens.starts[other + 1]):
            slot = _find_slot(keys, stamps, stamp, tokens.hashes[token])
            dots[pair] += (stamps[slot] == stamp) * row_weights[slot] * weights[token]
    return dots


@kernel
def shared_tokens(tokens: Tokens, pairs: np.ndarray) -> np.ndarray:
    """List the equal tokens of each pair's rows.

    Returns int32 (matches, 3): a pair, a token of its first row, and an equal one of its second.
    """
    size = _table_size(tokens.starts)
    keys = np.zeros(size, np.uint64)
    stamps = np.full(size, -1)
    # A row's equal tokens form a linked list, from the last one back to the first.
    last_tokens = np.zeros(size, np.int64)
    previous = np.empty(len(tokens.hashes), np.int64)
    matches = np.empty((1024, 3), np.int32)
    count = 0
    for pair in range(len(pairs)):
        row, other = pairs[pair]
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            slot = _find_slot(keys, stamps, pair, tokens.hashes[token])
            previous[token] = last_tokens[slot] if stamps[slot] == pair else -1
            keys[slot] = tokens.hashes[token]
            stamps[slot] = pair
            last_tokens[slot] = token
        for token in range(tokens.starts[other], tokens.starts[other + 1]):
            slot = _find_slot(keys, stamps, pair, tokens.hashes[token])
            equal = last_tokens[slot] if stamps[slot] == pair else -1
            while equal >= 0:
                if count == len(matches):
                    matches = np.concatenate((matches, matches))
                matches[count, 0], matches[count, 1], matches[count, 2] = pair, equal, token
                count += 1
                equal = previous[equal]
    return matches[:count]


@kernel
def weigh_matches(matches: np.ndarray, weights: np.ndarray, n_pairs: int) -> np.ndarray:
    """The same result as `dot_products`, from the matches that `shared_tokens` has listed."""
    dots = np.zeros(n_pairs)
    for pair, one, other in matches:
        dots[pair] += weights[one] * weights[other]
    return dots


@kernel
def match_gradient(matches: np.ndarray, weights: np.ndarray, by_dot: np.ndarray) -> np.ndarray:
    """Turn a gradient by each pair's dot product into one by each token's log weight."""
    gradient = np.zeros(len(weights))
    for pair, one, other in matches:
        step = by_dot[pair] * weights[one] * weights[other]
        gradient[one] += step
        gradient[other] += step
    return gradient
