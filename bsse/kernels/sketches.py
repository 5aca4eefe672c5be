"""Weighted tokens as hashed projections, and as keys that similar rows tend to share."""

import numpy as np

from bsse.kernels.jit import inlined, kernel
from bsse.kernels.tokens import KINDS, MEASURE, Tokens, scramble

TRAITS = 5
"""A log weight is linear in 1 and the logs of rarity, position, length and the cell's words."""
_WINDOWS = 4096
_LOGS = np.log(np.arange(1, 257))
_DRAWS = (-np.log((np.arange(4096) + 0.5) / 4096)).astype(np.float32)  # exponential, by quantile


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
    """float32, from (columns, KINDS, TRAITS) slopes. Rounded, so that every CPU agrees."""
    weights = np.empty(len(tokens.hashes), np.float32)
    for token in range(len(weights)):
        total = 0.0
        for trait in range(TRAITS):
            slope = slopes[tokens.columns[token], tokens.kinds[token], trait]
            total += slope * _trait(tokens, log_rarity, token, trait)
        weights[token] = np.rint(4096 * np.exp(min(total, 20.0)) * tokens.amounts[token]) / 4096
    return weights


@kernel
def slope_gradient(
    tokens: Tokens, log_rarity: np.ndarray, by_log_weight: np.ndarray, n_columns: int
) -> np.ndarray:
    """A gradient by the slopes, from one by each token's log weight."""
    gradient = np.zeros((n_columns, KINDS, TRAITS))
    for token in range(len(by_log_weight)):
        for trait in range(TRAITS):
            step = by_log_weight[token] * _trait(tokens, log_rarity, token, trait)
            gradient[tokens.columns[token], tokens.kinds[token], trait] += step
    return gradient


@kernel
def project_tokens(tokens: Tokens, weights: np.ndarray, width: int) -> np.ndarray:
    """float32 (rows, width): each row's weights, scaled to length 1, times random signs.

    A token's signs are the product of two windows into fixed sequences, which its hash places.
    """
    signs = np.empty((2, _WINDOWS + width), np.float32)
    for side in range(2):
        for place in range(signs.shape[1]):
            signs[side, place] = (
                1 if scramble(np.uint64(2 * place + side + 1)) >> np.uint64(63) else -1
            )
    found = np.zeros((len(tokens.starts) - 1, width), np.float32)
    for row in range(len(found)):
        sums, squares = found[row], 0.0
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            value, weight = tokens.hashes[token], weights[token]
            one = signs[0, np.int64(value >> np.uint64(52)) :]
            other = signs[1, np.int64(value >> np.uint64(40)) & (_WINDOWS - 1) :]
            for place in range(width):
                sums[place] += weight * one[place] * other[place]
            squares += np.float64(weight) ** 2
        if squares:
            sums *= np.float32(1 / np.sqrt(squares))
    return found


@kernel
def sampled_tokens(tokens: Tokens, weights: np.ndarray, n_draws: int) -> np.ndarray:
    """uint16 (rows, draws): bits of a token drawn by its squared weight, alike in all rows.

    Two rows draw the same one about as often as their weight is shared (Moulton and Jiang, 2018).
    """
    drawn = np.zeros((len(tokens.starts) - 1, n_draws), np.uint16)
    best = np.empty(n_draws, np.float32)
    for row in range(len(drawn)):
        best[:] = np.inf
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            if tokens.kinds[token] == MEASURE or not weights[token]:
                continue
            value, cost = tokens.hashes[token], np.float32(1) / weights[token] ** 2
            for draw in range(n_draws):
                if draw % 5 == 0:
                    value = scramble(value + np.uint64(draw + 1))
                wait = _DRAWS[np.int64(value >> np.uint64(12 * (draw % 5))) & 4095] * cost
                if wait < best[draw]:
                    best[draw], drawn[row, draw] = wait, tokens.hashes[token] >> np.uint64(24)
    return drawn
