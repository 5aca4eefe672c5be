import numpy as np
from hypothesis import given

from bsse.kernels.neighbours import heaviest_labels
from tests.kernels.strategies import rngs, sizes


@given(rngs, sizes)
def test_the_heaviest_label_wins_and_a_tie_goes_to_the_smaller(rng, k):
    labels = rng.integers(-1, 4, (20, k))
    weights = rng.integers(1, 3, (20, k)).astype(float)
    totals = ((labels[:, :, None] == np.arange(4)) * weights[:, :, None]).sum(axis=1)
    expected = np.where(totals.any(axis=1), totals.argmax(axis=1), -1)
    np.testing.assert_equal(heaviest_labels(labels, weights), expected)
