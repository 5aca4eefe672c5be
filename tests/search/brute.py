"""Plain NumPy versions of the searches, and awkward inputs to compare them on."""

import numpy as np
from hypothesis import strategies as st


def pack(bits):
    return np.packbits(np.asarray(bits, np.uint8), axis=1, bitorder="little")


def all_distances(queries, codes, weights):
    """(queries, rows), summed in bit order."""
    differing = np.unpackbits(queries[:, None] ^ codes, axis=2, bitorder="little")
    return np.cumsum(differing[..., : len(weights)] * weights, axis=2)[..., -1]


def keys(codes, bits):
    return np.unpackbits(codes, axis=1, bitorder="little")[:, bits] @ 2 ** np.arange(len(bits))


def nearest(queries, codes, weights, k):
    distances = all_distances(queries, codes, weights)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def clustered_codes(rng, n_rows, n_bits, n_centres=20, noise=0.1):
    centres = rng.random((n_centres, n_bits)) < 0.5
    return pack(
        centres[rng.integers(n_centres, size=n_rows)] ^ (rng.random((n_rows, n_bits)) < noise)
    )


@st.composite
def awkward_cases(draw):
    """(codes, queries, weights)."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_bits = draw(st.sampled_from([1, 3, 8, 13, 64, 65, 130, 200, 300]))
    n_rows = draw(st.sampled_from([1, 5, 32, 33, 400]))
    n_queries = draw(st.sampled_from([0, 1, 4, 7, 70]))
    n_centres, noise = draw(st.sampled_from([(1, 0), (3, 0.01), (10, 0.1), (1, 0.5)]))
    codes = clustered_codes(rng, n_rows + n_queries, n_bits, n_centres, noise)
    choices = {
        "ones": np.ones(n_bits),
        "tenths": np.full(n_bits, 0.1),
        "zeros": np.zeros(n_bits),
        "some zeros": rng.integers(0, 3, n_bits).astype(float),
        "learned": rng.uniform(0.05, 1, n_bits).astype(np.float32).astype(float),
        "boosted": 1 / np.arange(1, n_bits + 1) ** 1.5,
        "wild": 10 ** rng.uniform(-12, 12, n_bits),
    }
    return codes[:n_rows], codes[n_rows:], choices[draw(st.sampled_from(list(choices)))]
