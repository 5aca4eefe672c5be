"""Distances and scorers against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from bsse.evaluation.distances import (
    COSINE,
    L1,
    STANDARDISED_L1,
    CodeDistance,
    code_distances,
    nearest_in_chunks,
    plain_distances,
    plain_distances_of,
)
from bsse.evaluation.scorers import (
    ClassScorer,
    EntityScorer,
    NeighbourScorer,
    PairScorer,
    TargetScorer,
)
from bsse.model.embedding import Embedding
from bsse.model.metadata import Neighbourhood
from bsse.model.projections import Axis
from bsse.model.scaling import column_spreads, fit_scaler

FEATURES = np.random.default_rng(0).normal(size=(200, 5)) * [1, 2, 3, 4, 5]
SCALER = fit_scaler(FEATURES, "standard")
DISTANCE = plain_distances_of(SCALER, column_spreads(FEATURES))[L1]
ROWS = np.arange(200)
QUERIES, SEARCHED = ROWS[:50], ROWS[50:]
PAIRS = np.random.default_rng(1).integers(200, size=(300, 2))
CODE = Embedding(
    SCALER, Axis(np.arange(65) % 5), np.linspace(-2, 2, 65), np.linspace(0, 2, 65).round(1)
)


@pytest.mark.parametrize(
    ("name", "metric", "units"),
    [
        (COSINE, "cosine", 1),
        (L1, "cityblock", FEATURES.std(axis=0).max()),
        (STANDARDISED_L1, "cityblock", FEATURES.std(axis=0)),
    ],
)
def test_plain_distances_are_scipys(name, metric, units):
    distance = plain_distances_of(SCALER, column_spreads(FEATURES))[name]
    expected = cdist(FEATURES / units, FEATURES / units, metric)
    points = distance.points(FEATURES)
    np.testing.assert_allclose(distance.between(points, points), expected, atol=1e-5)
    paired = plain_distances(distance, FEATURES, PAIRS)
    np.testing.assert_allclose(paired, expected[*PAIRS.T], atol=1e-5)


def test_a_codes_distance_is_the_weight_of_the_bits_that_differ():
    codes = CODE.encode(FEATURES)
    bits = np.unpackbits(codes, axis=1, count=65, bitorder="little")
    differ = bits[:, None] != bits
    distance = CodeDistance(CODE)
    points = distance.points(FEATURES)
    np.testing.assert_allclose(distance.between(points, points), differ @ CODE.weights, atol=1e-4)
    for n_bits in (7, 65):
        weights = CODE.weights[:n_bits]
        expected = differ[*PAIRS.T, :n_bits] @ weights
        np.testing.assert_allclose(code_distances(codes, PAIRS, weights), expected)


@pytest.mark.parametrize("n_chunks", [1, 4, 50])
def test_a_search_in_chunks_finds_the_nearest_of_all(n_chunks):
    chunks = np.array_split(DISTANCE.points(FEATURES[SEARCHED]), n_chunks)
    nearest = nearest_in_chunks(DISTANCE, DISTANCE.points(FEATURES[QUERIES]), chunks, 10)
    expected = cdist(FEATURES[QUERIES], FEATURES[SEARCHED], "cityblock").argsort()[:, :10]
    assert np.array_equal(nearest.positions, expected)


def test_a_query_does_not_rank_ahead_of_its_own_partner():
    partners = cdist(FEATURES, FEATURES, "cityblock").argsort()[:, 1]
    (measures,) = PairScorer(FEATURES, ROWS, ROWS, partners).measure(DISTANCE, SCALER)
    assert (measures.score == 1).all() and (measures.figures["recall_at_1"] == 1).all()


def test_accuracy_is_that_of_a_nearest_neighbour_vote():
    labels = (FEATURES[:, 2] > 0).astype(np.int32)
    scorer = ClassScorer(FEATURES, QUERIES, SEARCHED, labels[:, None])
    neighbourhoods = [Neighbourhood(k=1), Neighbourhood(k=5, decay=0)]
    all_measures = scorer.measure(DISTANCE, SCALER, neighbourhoods)
    for neighbourhood, measures in zip(neighbourhoods, all_measures, strict=True):
        model = KNeighborsClassifier(neighbourhood.k, p=1).fit(FEATURES[SEARCHED], labels[SEARCHED])
        correct = model.predict(FEATURES[QUERIES]) == labels[QUERIES]
        assert np.array_equal(measures.figures["accuracy"], correct)


def test_an_entitys_recall_counts_its_other_rows():
    entities = (FEATURES[:, 4].argsort().argsort() // 4).astype(np.int32)
    (measures,) = EntityScorer(FEATURES, ROWS, ROWS, entities[:, None]).measure(DISTANCE, SCALER)
    nearest = cdist(FEATURES, FEATURES, "cityblock").argsort()[:, 1:11]
    expected = (entities[nearest] == entities[:, None]).sum(axis=1) / 3
    assert measures.figures["recall_at_10"] == pytest.approx(expected)


def test_the_error_is_that_of_a_nearest_neighbour_mean_in_the_users_units():
    targets, units = np.sin(FEATURES[:, :2]), np.array([1, 10])
    scorer = TargetScorer(FEATURES, QUERIES, SEARCHED, targets, units)
    (measures,) = scorer.measure(DISTANCE, SCALER, [Neighbourhood(k=5, decay=0)])
    model = KNeighborsRegressor(5, p=1).fit(FEATURES[SEARCHED], targets[SEARCHED] * units)
    expected = mean_squared_error(targets[QUERIES] * units, model.predict(FEATURES[QUERIES]))
    assert measures.figures["mean_squared_error"].mean() == pytest.approx(expected)


def test_a_code_finds_all_of_its_own_neighbours_and_only_some_of_another_distances():
    queries, rows = FEATURES[QUERIES], FEATURES[SEARCHED]
    assert (NeighbourScorer(queries, rows, CodeDistance(CODE)).score(CodeDistance(CODE)) == 1).all()
    assert 0.3 < NeighbourScorer(queries, rows, DISTANCE).score(CodeDistance(CODE)).mean() < 0.9


def test_an_unlabelled_neighbour_is_no_correct_vote_for_a_row_with_fewer_labels():
    labels = np.full((200, 2), -1)
    labels[QUERIES, 0] = 0
    scorer = EntityScorer(FEATURES, QUERIES, SEARCHED, labels)
    (measures,) = scorer.measure(DISTANCE, SCALER, [Neighbourhood(k=1)])
    assert not measures.outcomes.correct.any()
