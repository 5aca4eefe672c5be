"""What two rows' tokens have in common."""

from typing import Any

import numpy as np

from bsse.kernels.jit import inlined, kernel
from bsse.kernels.tokens import GRAM, MEASURE, VALUE, Tokens

(
    GRAMS,  # summed squared rarity of a cell's 3-grams
    GRAMS_HERE,  # of those that the other row has in this column
    GRAMS_ANYWHERE,
    WORDS,  # the same three for words
    WORDS_HERE,
    WORDS_ANYWHERE,
    RAREST_SHARED,  # of the cell's words
    RAREST_LACKED,  # a word's rarity times the share of its 3-grams that the other row lacks
    EQUAL_RARITY,  # of the whole value, if the other cell is equal
    MEASURES,  # summed squares
    MEASURES_SHARED,  # the dot product
    WEIGHT_SHARED,  # the cell's part of the rows' weighted dot product
    WEIGHT,  # and of this row's with itself
) = range(13)
CELL_SUMS = 13
KIND_SHARED, KIND_RAREST_SHARED, KIND_LACKED, KIND_RAREST_LACKED, KIND_BEST_NEAR = range(5)
KIND_SUMS = 5


@inlined
def _slot(keys: np.ndarray, owners: np.ndarray, row: int, value: np.uint64) -> int:
    slot: Any = np.int64(value & np.uint64(len(keys) - 1))
    while owners[slot] == row and keys[slot] != value:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@inlined
def _column_bit(column: int) -> np.uint64:
    return np.uint64(1) << np.uint64(column & 63)


@kernel
def _table_size(starts: np.ndarray) -> int:
    size = 64
    while len(starts) > 1 and size < 4 * np.diff(starts).max():
        size *= 2
    return size


@kernel
def overlaps(
    tokens: Tokens, rarity: np.ndarray, weights: np.ndarray, pairs: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the first row of each pair finds of its tokens in the second.

    Gives float32 (pairs, columns, CELL_SUMS); (pairs, 3, KIND_SUMS) by the kind of word; and for
    each word that is lacked, its pair and its token.
    """
    cells = np.zeros((len(pairs), n_columns, CELL_SUMS), np.float32)
    kinds = np.zeros((len(pairs), 3, KIND_SUMS), np.float32)
    size = _table_size(tokens.starts)
    keys, homes = np.zeros(size, np.uint64), np.zeros(size, np.uint64)
    owners, sums = np.full(size, -1), np.zeros((size, 2), np.float32)
    lacked = np.empty((np.diff(tokens.starts)[pairs[:, 0]].sum(), 2), np.int32)
    stamp, loaded, n_lacked = -1, -1, 0
    for pair in range(len(pairs)):
        row, other = pairs[pair]
        if other != loaded:
            stamp, loaded = pair, other
            for token in range(tokens.starts[other], tokens.starts[other + 1]):
                slot = _slot(keys, owners, stamp, tokens.hashes[token])
                if owners[slot] != stamp:
                    keys[slot], owners[slot] = tokens.hashes[token], stamp
                    homes[slot], sums[slot, 0], sums[slot, 1] = 0, 0, tokens.amounts[token]
                homes[slot] |= _column_bit(tokens.columns[token])
                sums[slot, 0] += weights[token]
        grams = found_grams = 0
        # Backwards, so that a word's 3-grams have been counted when it comes.
        for token in range(tokens.starts[row + 1] - 1, tokens.starts[row] - 1, -1):
            column, kind, rare = tokens.columns[token], tokens.kinds[token], rarity[token]
            slot = _slot(keys, owners, stamp, tokens.hashes[token])
            found = owners[slot] == stamp
            here = found and homes[slot] & _column_bit(column) != 0
            cells[pair, column, WEIGHT] += weights[token] ** 2
            cells[pair, column, WEIGHT_SHARED] += found * weights[token] * sums[slot, 0]
            if kind == MEASURE:
                cells[pair, column, MEASURES] += tokens.amounts[token] ** 2
                cells[pair, column, MEASURES_SHARED] += (
                    found * tokens.amounts[token] * sums[slot, 1]
                )
                continue
            if kind == VALUE:
                cells[pair, column, EQUAL_RARITY] = found * rare
                grams = found_grams = 0
                continue
            first = GRAMS if kind == GRAM else WORDS
            cells[pair, column, first] += rare * rare
            cells[pair, column, first + 1] += here * rare * rare
            cells[pair, column, first + 2] += found * rare * rare
            if kind == GRAM:
                grams, found_grams = grams + 1, found_grams + found
                continue
            if not found:
                lacked[n_lacked, 0], lacked[n_lacked, 1] = pair, token
                n_lacked += 1
            if found:
                cells[pair, column, RAREST_SHARED] = max(cells[pair, column, RAREST_SHARED], rare)
                kinds[pair, kind, KIND_SHARED] += rare
                kinds[pair, kind, KIND_RAREST_SHARED] = max(
                    kinds[pair, kind, KIND_RAREST_SHARED], rare
                )
            elif grams:
                near = rare * found_grams / grams
                cells[pair, column, RAREST_LACKED] = max(
                    cells[pair, column, RAREST_LACKED], rare - near
                )
                kinds[pair, kind, KIND_LACKED] += rare - near
                kinds[pair, kind, KIND_RAREST_LACKED] = max(
                    kinds[pair, kind, KIND_RAREST_LACKED], rare - near
                )
                kinds[pair, kind, KIND_BEST_NEAR] = max(kinds[pair, kind, KIND_BEST_NEAR], near)
            grams = found_grams = 0
    return cells, kinds, lacked[:n_lacked]


@kernel
def dot_products(tokens: Tokens, weights: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """float64 (pairs,) of the rows' weighted tokens. Quickest if equal first rows are together."""
    size = _table_size(tokens.starts)
    keys, owners, sums = np.zeros(size, np.uint64), np.full(size, -1), np.zeros(size)
    found, stamp = np.zeros(len(pairs)), -1
    for pair in range(len(pairs)):
        row, other = pairs[pair]
        if not pair or row != pairs[pair - 1, 0]:
            stamp = pair
            for token in range(tokens.starts[row], tokens.starts[row + 1]):
                slot = _slot(keys, owners, stamp, tokens.hashes[token])
                if owners[slot] != stamp:
                    keys[slot], owners[slot], sums[slot] = tokens.hashes[token], stamp, 0
                sums[slot] += weights[token]
        for token in range(tokens.starts[other], tokens.starts[other + 1]):
            slot = _slot(keys, owners, stamp, tokens.hashes[token])
            found[pair] += (owners[slot] == stamp) * sums[slot] * weights[token]
    return found


@kernel
def shared_tokens(tokens: Tokens, pairs: np.ndarray) -> np.ndarray:
    """int32 (matches, 3): a pair, a token of its first row, and an equal token of its second."""
    size = _table_size(tokens.starts)
    keys, owners, lasts = np.zeros(size, np.uint64), np.full(size, -1), np.zeros(size, np.int64)
    earlier = np.empty(len(tokens.hashes), np.int64)
    found, count = np.empty((1024, 3), np.int32), 0
    for pair in range(len(pairs)):
        row, other = pairs[pair]
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            slot = _slot(keys, owners, pair, tokens.hashes[token])
            earlier[token] = lasts[slot] if owners[slot] == pair else -1
            keys[slot], owners[slot], lasts[slot] = tokens.hashes[token], pair, token
        for token in range(tokens.starts[other], tokens.starts[other + 1]):
            slot = _slot(keys, owners, pair, tokens.hashes[token])
            equal = lasts[slot] if owners[slot] == pair else -1
            while equal >= 0:
                if count == len(found):
                    found = np.concatenate((found, found))
                found[count, 0], found[count, 1], found[count, 2] = pair, equal, token
                count, equal = count + 1, earlier[equal]
    return found[:count]


@kernel
def weigh_matches(matches: np.ndarray, weights: np.ndarray, n_pairs: int) -> np.ndarray:
    """`dot_products`, from `shared_tokens`."""
    dots = np.zeros(n_pairs)
    for pair, one, other in matches:
        dots[pair] += weights[one] * weights[other]
    return dots


@kernel
def match_gradient(matches: np.ndarray, weights: np.ndarray, by_dot: np.ndarray) -> np.ndarray:
    """A gradient by each token's log weight, from one by each dot product."""
    gradient = np.zeros(len(weights))
    for pair, one, other in matches:
        step = by_dot[pair] * weights[one] * weights[other]
        gradient[one] += step
        gradient[other] += step
    return gradient
