"""Weighted tokens as hashed projections, and as keys that similar rows tend to share."""

import numpy as np

from bsse.kernels.jit import inlined, kernel
from bsse.kernels.tokens import KINDS, MEASURE, Tokens, scramble

N_TOKEN_FEATURES = 5
"""The features of a token in which its log weight is linear.

They are a constant, and the logs of its rarity, its position, its length and its cell's words.
"""
_WINDOWS = 4096  # Twelve bits of a hash place a window. Stored codes rely on this.
_LOGS = np.log(np.arange(1, 257))  # Positions, lengths and counts of words are single bytes.
_EXPONENTIAL_QUANTILES = (-np.log((np.arange(4096) + 0.5) / 4096)).astype(np.float32)


@inlined
def _trait(tokens: Tokens, log_rarity: np.ndarray, token: int, trait: int) -> float:
    if trait == 0:
        return 1.0
    if trait == 1:
        return log_rarity[token]
    if trait == 2:
        return _LOGS[tokens.positions[token]]
    return _LOGS[(tokens.lengths[token] if trait == 3 else tokens.cell_words[token]) - 1]


@kernel
def token_weights(tokens: Tokens, log_rarity: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Each token's float32 weight under (columns, KINDS, TRAITS) slopes.

    Weights are rounded to 1/4096, so that CPUs whose `exp` differs in the last bit agree.
    """
    weights = np.empty(len(tokens.hashes), np.float32)
    for token in range(len(weights)):
        total = 0.0
        for trait in range(N_TOKEN_FEATURES):
            slope = slopes[tokens.columns[token], tokens.kinds[token], trait]
            total += slope * _trait(tokens, log_rarity, token, trait)
        weights[token] = np.rint(4096 * np.exp(min(total, 20.0)) * tokens.amounts[token]) / 4096
    return weights


@kernel
def slope_gradient(
    tokens: Tokens, log_rarity: np.ndarray, by_log_weight: np.ndarray, n_columns: int
) -> np.ndarray:
    """Turn a gradient by each token's log weight into one by the slopes."""
    gradient = np.zeros((n_columns, KINDS, N_TOKEN_FEATURES))
    for token in range(len(by_log_weight)):
        for trait in range(N_TOKEN_FEATURES):
            step = by_log_weight[token] * _trait(tokens, log_rarity, token, trait)
            gradient[tokens.columns[token], tokens.kinds[token], trait] += step
    return gradient


@kernel
def project_tokens(tokens: Tokens, weights: np.ndarray, width: int) -> np.ndarray:
    """Project each row's token weights, scaled to length 1, on `width` vectors of random signs.

    A token's signs are the product of two windows into fixed random sequences, and its hash says
    where the windows start. Returns float32 (rows, width).
    """
    signs = np.empty((2, _WINDOWS + width), np.float32)
    for side in range(2):
        for place in range(signs.shape[1]):
            signs[side, place] = (
                1 if scramble(np.uint64(2 * place + side + 1)) >> np.uint64(63) else -1
            )
    sketches = np.zeros((len(tokens.starts) - 1, width), np.float32)
    for row in range(len(sketches)):
        sums = sketches[row]
        squares = 0.0
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            value, weight = tokens.hashes[token], weights[token]
            one = signs[0, np.int64(value >> np.uint64(52)) :]
            other = signs[1, np.int64(value >> np.uint64(40)) & (_WINDOWS - 1) :]
            for place in range(width):
                sums[place] += weight * one[place] * other[place]
            squares += np.float64(weight) ** 2
        if squares:
            sums *= np.float32(1 / np.sqrt(squares))
    return sketches


@kernel
def add_token_rows(
    starts: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    table: np.ndarray,
    steps: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to each row of `sums` its tokens' rows of `table`, times their `steps` and weights.

    Each row's weights are first scaled to length 1. A token whose place is -1 has no row.
    """
    for row in range(len(sums)):
        totals = sums[row]
        squares = 0.0
        for token in range(starts[row], starts[row + 1]):
            squares += np.float64(weights[token]) ** 2
        for token in range(starts[row], starts[row + 1]):
            if places[token] >= 0 and weights[token]:
                values = table[places[token]]
                factor = np.float32(weights[token] * steps[places[token]] / np.sqrt(squares))
                for place in range(len(totals)):
                    totals[place] += factor * np.float32(values[place])


@kernel
def sampled_tokens(tokens: Tokens, weights: np.ndarray, n_draws: int) -> np.ndarray:
    """Weighted MinHash: draw tokens of each row with chances in step with their squared weights.

    Two rows draw the same token about as often as their weight is shared (Moulton and Jiang,
    2018). Returns uint16 (rows, draws), with 16 bits of each drawn token's hash.
    """
    drawn = np.zeros((len(tokens.starts) - 1, n_draws), np.uint16)
    earliest = np.empty(n_draws, np.float32)
    for row in range(len(drawn)):
        earliest[:] = np.inf
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            if tokens.kinds[token] == MEASURE or not weights[token]:
                continue
            value = tokens.hashes[token]
            cost = np.float32(1) / weights[token] ** 2
            for draw in range(n_draws):
                if draw % 5 == 0:  # One 64-bit hash gives five draws of 12 bits.
                    value = scramble(value + np.uint64(draw + 1))
                quantile = np.int64(value >> np.uint64(12 * (draw % 5))) & 4095
                arrival = _EXPONENTIAL_QUANTILES[quantile] * cost
                if arrival < earliest[draw]:
                    earliest[draw] = arrival
                    drawn[row, draw] = tokens.hashes[token] >> np.uint64(24)
    return drawn
