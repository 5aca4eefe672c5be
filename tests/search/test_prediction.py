import numpy as np
import pytest
from sklearn.linear_model import Ridge

from bsse.model.metadata import Neighbourhood
from bsse.search.prediction import neighbour_weights, regress, vote


def test_one_near_neighbour_outvotes_two_far_ones_unless_all_tie():
    distances, labels = np.array([[0.0, 9, 10], [4, 4, 4]]), np.array([[[7], [2], [2]]] * 2)
    assert vote(distances, labels, Neighbourhood(k=3)).tolist() == [[7], [2]]


def test_a_vote_gives_every_label_that_most_neighbours_hold():
    labels = np.array([[[5, 1], [1, 5], [5, 3]], [[2, -1], [4, -1], [6, -1]]])
    assert vote(np.zeros((2, 3)), labels, Neighbourhood(k=3)).tolist() == [[5, 1], [2, -1]]


@pytest.mark.parametrize("width", [3, 50])
def test_local_regression_is_weighted_ridge_regression_at_the_query(width):
    random = np.random.default_rng(0)
    distances, offsets = np.sort(random.random((4, 20))), random.normal(size=(4, 20, width))
    targets = offsets[..., :2] + random.normal(size=(4, 20, 2))
    predicted = regress(distances, targets, Neighbourhood(k=20, ridge=2.0), offsets)
    for query, weights in enumerate(neighbour_weights(distances, 2.0)):
        plane = Ridge(2.0 * weights @ weights).fit(offsets[query], targets[query], weights)
        np.testing.assert_allclose(predicted[query], plane.intercept_)


def test_a_prediction_stays_within_the_neighbours_targets():
    offsets = np.array([[[100.0], [101], [102]]])
    predicted = regress(np.zeros((1, 3)), offsets - 100, Neighbourhood(k=3, ridge=0.01), offsets)
    assert predicted.tolist() == [[0]]


def test_without_a_ridge_it_is_a_mean_that_needs_no_features():
    neighbourhood = Neighbourhood(k=2)
    assert not neighbourhood.needs_features
    assert regress(np.ones((1, 2)), np.array([[[1.0], [4]]]), neighbourhood).tolist() == [[2.5]]
