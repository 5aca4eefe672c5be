"""Kernels over made-up tokens. `tests/text/` tests them on real text."""

import numpy as np
from hypothesis import given

from bsse.kernels.overlap import match_gradient, shared_tokens
from bsse.kernels.sketches import N_TOKEN_FEATURES, add_token_rows, slope_gradient, token_weights
from bsse.kernels.tokens import KINDS, VALUE, Tokens, row_hashes
from tests.kernels.strategies import rngs, sizes

N_ROWS = 8
N_COLUMNS = 2


def random_tokens(rng, n_tokens):
    """The tokens, with only four different hashes, and the row of each."""
    rows = np.sort(rng.integers(N_ROWS, size=n_tokens))
    tokens = Tokens(
        starts=rows.searchsorted(np.arange(N_ROWS + 1)),
        hashes=rng.choice(rng.integers(2**64, size=4, dtype=np.uint64), n_tokens),
        columns=rng.integers(N_COLUMNS, size=n_tokens, dtype=np.int32),
        kinds=rng.integers(KINDS, size=n_tokens, dtype=np.uint8),
        positions=rng.integers(256, size=n_tokens, dtype=np.uint8),
        lengths=rng.integers(1, 256, n_tokens, dtype=np.uint8),
        cell_words=rng.integers(1, 256, n_tokens, dtype=np.uint8),
        amounts=rng.random(n_tokens, np.float32),
        repeats=np.zeros(n_tokens, np.uint8),
    )
    return tokens, rows


@given(rngs, sizes)
def test_a_log_weight_is_linear_in_the_traits_and_has_that_gradient(rng, n_tokens):
    tokens, _ = random_tokens(rng, n_tokens)
    log_rarity, by_log_weight = rng.normal(size=(2, n_tokens))
    counts = np.array([tokens.positions + 1.0, tokens.lengths, tokens.cell_words])
    traits = np.column_stack([np.ones(n_tokens), log_rarity, *np.log(counts)])
    slopes = rng.normal(0, 0.2, (N_COLUMNS, KINDS, N_TOKEN_FEATURES))
    weights = np.exp((slopes[tokens.columns, tokens.kinds] * traits).sum(axis=1)) * tokens.amounts
    np.testing.assert_allclose(token_weights(tokens, log_rarity, slopes), weights, 1e-6, 1 / 8192)
    gradient = np.zeros_like(slopes)
    np.add.at(gradient, (tokens.columns, tokens.kinds), by_log_weight[:, None] * traits)
    np.testing.assert_allclose(
        slope_gradient(tokens, log_rarity, by_log_weight, N_COLUMNS), gradient, atol=1e-9
    )


@given(rngs, sizes)
def test_the_gradient_of_dot_products_is_that_of_their_quadratic_form(rng, n_tokens):
    tokens, rows = random_tokens(rng, n_tokens)
    pairs = rng.integers(N_ROWS, size=(12, 2))
    weights = rng.random(n_tokens)
    by_dot = rng.normal(size=len(pairs))
    by_rows = np.zeros((N_ROWS, N_ROWS))
    np.add.at(by_rows, tuple(pairs.T), by_dot)
    form = by_rows[rows[:, None], rows] * (tokens.hashes[:, None] == tokens.hashes)
    gradient = match_gradient(shared_tokens(tokens, pairs), weights, by_dot)
    np.testing.assert_allclose(gradient, weights * ((form + form.T) @ weights), atol=1e-9)


@given(rngs, sizes)
def test_rows_hash_alike_exactly_if_their_whole_values_do(rng, n_tokens):
    tokens, rows = random_tokens(rng, n_tokens)
    values = [tokens.hashes[(rows == r) & (tokens.kinds == VALUE)].tolist() for r in range(N_ROWS)]
    hashes = row_hashes(tokens)
    assert (hashes[:, None] == hashes).tolist() == [[a == b for b in values] for a in values]


@given(rngs, sizes, sizes)
def test_a_row_gains_the_weighted_table_rows_of_its_known_tokens(rng, n_tokens, width):
    tokens, rows = random_tokens(rng, n_tokens)
    weights = rng.integers(3, size=n_tokens).astype(np.float32)
    places, steps = rng.integers(-1, 5, n_tokens, np.int32), rng.random(5, np.float32)
    table, sums = rng.integers(-127, 128, (5, width), np.int8), np.ones((N_ROWS, width), np.float32)
    add_token_rows(tokens.starts, weights, places, table, steps, sums)
    lengths = np.sqrt(np.bincount(rows, weights**2)).clip(1e-9)[rows]
    expected = np.ones((N_ROWS, width))
    factors = (places >= 0) * weights * steps[places] / lengths
    np.add.at(expected, rows, factors[:, None] * table[places])
    np.testing.assert_allclose(sums, expected, atol=1e-3)
