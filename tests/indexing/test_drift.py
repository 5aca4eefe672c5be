"""Drift must allow for the number of new rows, and still be found where it is real."""

import numpy as np
import pyarrow as pa
import pytest

import bsse
from bsse.model.drift import Moments, drift_warnings


def features(rng, n_rows):
    """Normal, skewed and sparse numbers, and the one-hot features of 60 uneven categories."""
    chances = 1 / np.arange(1, 61)
    categories = rng.choice(60, n_rows, p=chances / chances.sum())
    sparse = rng.exponential(size=(n_rows, 4)) * (rng.random((n_rows, 4)) < 0.02)
    numbers = [rng.normal(5, 1, (n_rows, 4)), rng.lognormal(0, 1.5, (n_rows, 4)), sparse]
    return np.hstack([*numbers, np.eye(60)[categories]])


def alarm_rate(n_rows, change=lambda rows: rows):
    rng = np.random.default_rng(0)
    fill = np.zeros(72)
    trained = Moments.of(features(rng, 5000), fill)
    names = list(map(str, range(72)))
    batches = (Moments.of(change(features(rng, n_rows)), fill) for _ in range(500))
    return np.mean([bool(drift_warnings(trained, new, names)) for new in batches])


@pytest.mark.parametrize("n_rows", [1, 2, 5, 30])
def test_rows_like_the_training_rows_seldom_raise_an_alarm(n_rows):
    assert alarm_rate(n_rows) <= 0.004


@pytest.mark.parametrize(
    ("n_rows", "factor", "shift"), [(1, 1000, 0), (2, 1, 30), (5, 1, 6), (30, 1, 3), (300, 1, 1.7)]
)
def test_a_real_change_in_one_feature_is_found(n_rows, factor, shift):
    def change(rows):
        rows[:, 0] = rows[:, 0] * factor + shift
        return rows

    assert alarm_rate(n_rows, change) >= 0.95


@pytest.mark.slow
def test_a_training_row_with_a_rare_category_is_no_drift_but_other_units_are(client, tmp_path):
    rng = np.random.default_rng(0)
    rows = pa.table(
        {
            "id": np.arange(2000),
            "weight": rng.normal(70, 10, 2000),
            "price": rng.normal(size=2000),
            "town": [f"town {row % 50}" for row in range(2000)],
        }
    )
    bsse.build(rows, tmp_path, id="id", target="price", method="plain", client=client)
    for n_rows in (1, 2):
        again = rows.take([0, 50][:n_rows]).set_column(0, "id", [np.arange(n_rows) - 10 * n_rows])
        bsse.append(tmp_path, again, fail_on_drift=True)
    with pytest.raises(bsse.RunError, match="'weight' has mean 7e"):
        in_grams = pa.table({"id": [5000], "weight": [70_000.0], "town": ["town 1"]})
        bsse.append(tmp_path, in_grams, fail_on_drift=True)
