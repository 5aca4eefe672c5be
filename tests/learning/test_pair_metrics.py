import warnings

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bsse import SimilarityEmbedding
from bsse.evaluation.distances import code_distances
from bsse.model.embedding import Embedding
from bsse.model.projections import Axis, Neural
from tests.learning.cases import alike_in_two, assess


def code_on(columns, scaler):
    thresholds = np.tile(np.linspace(-1.5, 1.5, 9), len(columns))
    return Embedding(scaler, Axis(np.repeat(columns, 9)), thresholds, np.full(len(thresholds), 0.3))


def test_assessment_describes_a_good_code():
    examples, scaler = alike_in_two(4000)
    embedding, held_out = code_on([0, 1], scaler), examples.gallery()
    metrics = assess(embedding, examples)
    folds = [examples.fold(number) for number in (0, 1)]
    pairs = held_out.positions(np.vstack([fold.pairs for fold in folds]))
    similar = np.concatenate([fold.similar for fold in folds])
    l1 = np.abs(held_out.features[pairs[:, 0]] - held_out.features[pairs[:, 1]]).sum(axis=1)
    assert metrics.l1_roc_area == pytest.approx(roc_auc_score(similar, -l1), abs=2e-3)
    assert metrics.roc_area == metrics.roc_area_by_bits.y[-1] > 0.97
    assert np.trapezoid(metrics.roc.y, metrics.roc.x) == pytest.approx(metrics.roc_area, abs=0.005)
    verdicts = (
        code_distances(embedding.encode(held_out.features), pairs, embedding.weights)
        <= metrics.calibration.radius
    )
    assert verdicts[similar].mean() > 0.9 > 0.1 > verdicts[~similar].mean()
    assert metrics.feature_importance == pytest.approx([0.5, 0.5] + [0] * 10)
    assert sum(metrics.dissimilar_distances.y) == pytest.approx(1)
    assert min(metrics.dissimilar_distances.y[:12]) > 0  # No bin falls between possible distances.
    assert metrics.warnings == []
    assert (
        metrics.roc_area - 0.02
        < metrics.roc_area_interval[0]
        < metrics.roc_area
        < metrics.roc_area_interval[1]
    )


@pytest.mark.parametrize(
    ("columns", "warning"), [([5, 6], "near chance"), ([0, *range(2, 8)], "is worse than")]
)
def test_a_poor_code_is_warned_of(columns, warning):
    examples, scaler = alike_in_two(4000, 8)
    message = assess(code_on(columns, scaler), examples).warnings[0]
    assert warning in message


def test_a_feature_whose_paths_through_a_network_cancel_has_no_importance():
    examples, scaler = alike_in_two(400, 3)
    hidden = np.array([[1, 0, 0, 0], [0, 4, 4, 0], [0, 0, 0, 2]], np.float32)
    outputs = np.array([[1], [1], [-1], [1]], np.float32)
    network = Neural(hidden, np.empty((0, 4, 4)), np.full((1, 4), 20.0), outputs)
    metrics = assess(Embedding(scaler, network, np.array([40.0]), np.ones(1)), examples)
    assert metrics.feature_importance == pytest.approx([0.2, 0, 0.8], abs=0.08)


def test_groups_that_differ_widen_the_roc_areas_interval():
    rng, groups = np.random.default_rng(0), np.arange(1200) // 200
    errors = rng.normal(size=(1200, 8)) * np.where(groups % 2, 2.0, 0.1)[:, None]
    rows = np.repeat(rng.normal(size=(600, 8)), 2, axis=0) + errors
    model, pairs = SimilarityEmbedding(32, method="plain"), np.arange(1200).reshape(-1, 2)
    with warnings.catch_warnings(action="ignore"):
        by_pair, by_group = (
            np.ptp(model.fit(rows, pairs=pairs, groups=given).assessment_.roc_area_interval)
            for given in (None, groups)
        )
    assert by_group > 3 * by_pair
