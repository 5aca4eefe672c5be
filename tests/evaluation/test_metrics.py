"""Each metric against scikit-learn, or against its definition in plain NumPy."""

from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as reference

from bsse.evaluation import metrics
from bsse.evaluation.labels import label_overlap, labels_match, number_together
from bsse.evaluation.matches import best_threshold, disputed, pair_quality


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("k", [1, 10, 50])
def test_precision_and_recall_are_those_of_the_first_k_rows(k, rng):
    hits = rng.random((20, 30)) < 0.3
    hits[0] = False
    retrieved = np.arange(30) < k
    precisions = [reference.precision_score(row, retrieved) for row in hits]
    recalls = [reference.recall_score(row, retrieved, zero_division=0) for row in hits]
    assert metrics.precision_at(k, hits) == pytest.approx(precisions)
    assert metrics.recall_at(k, hits, hits.sum(axis=1)) == pytest.approx(recalls)


def test_average_precision_is_scikit_learns_and_0_with_nothing_to_find(rng):
    hits = rng.random((20, 60)) < 0.3
    hits[7] = False
    expected = [
        reference.average_precision_score(row, -np.arange(60)) if row.any() else 0 for row in hits
    ]
    assert metrics.average_precision(hits) == pytest.approx(expected)


@pytest.mark.parametrize("partner", range(6))
def test_a_tied_partner_ranks_as_it_does_on_average_over_every_order(partner):
    distances = np.array([3.0, 1, 2, 2, 2, 5])
    orders = map(np.array, permutations(range(6)))
    ranks = np.array([1 + np.lexsort((order, distances)).argsort()[partner] for order in orders])
    ranked = metrics.PartnerRanks.of(distances[None], np.array([partner]))
    for k in range(1, 7):
        assert ranked.expected_recall_at(k) == pytest.approx([np.mean(ranks <= k)])
    assert ranked.log_rank_score() == pytest.approx([1 - np.log(ranks.mean()) / np.log(6)])


def test_errors_are_scikit_learns_in_the_users_units(rng):
    truth, errors = rng.normal(size=(2, 50, 3))
    units = np.array([1, 10, 100])
    expected = reference.mean_squared_error(truth * units, (truth + errors) * units)
    assert metrics.mean_squared_error(errors, units).mean() == pytest.approx(expected)
    explained = metrics.variance_explained(metrics.mean_squared_error(errors.T), truth.var(axis=0))
    assert explained.mean() == pytest.approx(reference.r2_score(truth, truth + errors))


def test_roc_area_counts_ties_as_half(rng):
    similar = rng.random(300) < 0.3
    distances = rng.integers(5, size=300) + ~similar
    expected = reference.roc_auc_score(similar, -distances)
    assert metrics.roc_area(distances, similar) == pytest.approx(expected)


def test_the_roc_curve_gives_the_rates_within_each_radius(rng):
    similar = rng.random(300) < 0.3
    distances = rng.integers(9, size=300) + 2.0 * ~similar
    false_rate, true_rate, radii = metrics.roc_curve(distances, similar)
    within = distances <= radii[:, None]
    assert true_rate == pytest.approx(within[:, similar].mean(axis=1))
    assert false_rate == pytest.approx(within[:, ~similar].mean(axis=1))


def test_match_metrics_are_scikit_learns_with_weights(rng):
    predicted, truth = rng.random((2, 500)) < 0.3
    weights = rng.exponential(size=500)
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        truth, predicted, sample_weight=weights, average="binary"
    )
    counts = metrics.match_counts(predicted, truth, weights).sum(axis=0)
    assert metrics.match_metrics(counts) == pytest.approx((f1, precision, recall))


def test_a_matcher_is_compared_with_the_cosine_at_its_best_threshold(rng):
    truth = rng.random(2000) < 0.2
    probabilities = np.clip(rng.normal(np.where(truth, 0.8, 0.2), 0.15), 0, 1)
    cosines = rng.normal(np.where(truth, 0.6, 0.4), 0.15)
    weights = rng.uniform(1, 3, 2000)
    f1 = pair_quality(probabilities, cosines, truth, weights, np.arange(2000) // 4, 0.5).figures[
        "f1"
    ]
    expected = reference.f1_score(truth, probabilities >= 0.5, sample_weight=weights)
    assert f1.value == pytest.approx(expected)
    assert f1.low < expected < f1.high
    precision, recall, _ = reference.precision_recall_curve(truth, cosines, sample_weight=weights)
    assert f1.plain == pytest.approx(np.max(2 * precision * recall / (precision + recall)))
    assert f1.standing == "better"
    assert best_threshold(probabilities, truth, weights) == round(expected / 2, 2)


def test_only_unlikely_answers_are_disputed_and_the_least_likely_first():
    pairs, similar = np.arange(8).reshape(4, 2), np.array([True, True, False, False])
    listed = disputed(pairs, similar, np.array([0.05, 0.5, 0.99, 0.01]))
    assert [(pair.left, pair.right) for pair in listed] == [(4, 5), (0, 1)]


@pytest.mark.parametrize("most_labels", [1, 3])
def test_rows_match_when_their_sets_of_labels_meet(most_labels, rng):
    def draw(n_rows):
        sizes = rng.integers(most_labels + 1, size=n_rows)
        return [rng.choice(list("abcdef"), size).tolist() for size in sizes]

    left, right = draw(20), draw(30)
    expected = [[bool(set(one) & set(other)) for other in right] for one in left]
    numbered = number_together(pa.chunked_array([left]), pa.chunked_array([right]))
    assert label_overlap(*numbered).tolist() == expected
    assert labels_match(numbered[0][:, None], numbered[1]).tolist() == expected
