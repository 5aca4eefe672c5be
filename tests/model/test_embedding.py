import numpy as np
import pytest

from bsse.model.embedding import Embedding
from bsse.model.exact import round_coefficients
from bsse.model.projections import Axis, Linear, Neural, Polynomial
from bsse.model.scaling import fit_scaler

WIDTH, BITS, UNITS = 300, 67, 50
random = np.random.default_rng(0)
FEATURES = random.standard_t(3, (BITS, WIDTH)).astype(np.float32)


def matrix(inputs, outputs):
    return round_coefficients(random.normal(size=(inputs, outputs)) / inputs**0.5)


PROJECTIONS = {
    "axis": Axis(random.integers(WIDTH, size=BITS)),
    "linear": Linear(matrix(WIDTH, BITS)),
    "polynomial": Polynomial(
        random.integers(WIDTH, size=(2, 4, BITS)),
        random.integers(3, size=(2, 4, BITS)),
        random.normal(size=(4, BITS)),
    ),
    "neural": Neural(
        matrix(WIDTH, UNITS),
        matrix(UNITS, UNITS)[None],
        random.normal(size=(2, UNITS)),
        matrix(UNITS, BITS),
    ),
}


@pytest.fixture(params=PROJECTIONS)
def on_the_edge(request):
    """A model whose bit m has its threshold exactly at row m's value."""
    scaler, projection = fit_scaler(FEATURES, "quantile"), PROJECTIONS[request.param]
    thresholds = projection.project(scaler.transform(FEATURES)).diagonal().copy()
    return Embedding(scaler, projection, thresholds, np.ones(BITS))


def test_a_row_gets_the_same_code_alone_as_in_a_batch(on_the_edge):
    together = on_the_edge.encode(FEATURES)
    alone = np.vstack([on_the_edge.encode(row[None]) for row in FEATURES.astype(np.float64)])
    np.testing.assert_array_equal(alone, together)
    assert np.unpackbits(together, 1, BITS, "little").diagonal().all()


def test_a_stored_model_gives_the_same_codes(on_the_edge):
    restored = Embedding.from_bytes(on_the_edge.to_bytes())
    np.testing.assert_array_equal(restored.encode(FEATURES), on_the_edge.encode(FEATURES))


def test_no_rows_give_no_codes(on_the_edge):
    assert on_the_edge.encode(FEATURES[:0]).shape == (0, 9)


def test_the_polynomial_kernel_follows_its_formula():
    polynomial = PROJECTIONS["polynomial"]
    factors = FEATURES.astype(np.float64)[:, polynomial.columns] ** polynomial.powers
    expected = (factors.prod(axis=1) * polynomial.coefficients).sum(axis=1)
    np.testing.assert_allclose(polynomial.project(FEATURES), expected)
