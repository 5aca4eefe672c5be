import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

from bsse import SimilarityEmbedding
from tests.learning.cases import code_distances, embeddings

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 12))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_score_for_labels_is_the_mean_average_precision():
    labels = X[:, 0] > 0
    model = SimilarityEmbedding(method="plain", projection="axis").fit(X)
    distances, others = code_distances(model, X, X), ~np.eye(200, dtype=bool)
    precisions = [
        average_precision_score(labels[rest] == label, -to_others[rest])
        for label, to_others, rest in zip(labels, distances, others, strict=True)
    ]
    assert model.score(X, labels) == pytest.approx(np.mean(precisions), abs=1e-3)


def test_the_score_for_pairs_is_the_log_of_the_partners_rank():
    rows, pairs = embeddings(100, 12)
    model = SimilarityEmbedding(method="plain", projection="axis").fit(rows)
    distances = code_distances(model, rows, rows) + np.diag(np.full(200, np.inf))
    ranks = (distances <= distances[np.arange(200), np.arange(200) ^ 1, None]).sum(axis=1)
    expected = 1 - np.log(ranks).mean() / np.log(200)
    assert model.score(rows, pairs=pairs) == pytest.approx(expected, abs=1e-3)


def test_a_row_does_not_predict_its_own_target():
    noise = RNG.normal(size=200)
    model = SimilarityEmbedding(method="plain").fit(X, noise)
    assert model.score(X, noise) < 0.05 and model.score(X, X[:, 0]) > 0.5


def test_grid_search_needs_no_scorer():
    search = GridSearchCV(SimilarityEmbedding(16), {"method": ["plain", "whitened"]}, cv=2)
    assert search.fit(X, X[:, 0] > 0).best_params_ == {"method": "whitened"}


def test_a_grade_of_noise_is_chance_though_the_model_memorises_it():
    labels = RNG.integers(2, size=200)
    model = SimilarityEmbedding(32, method="joint", keep_geometry=0).fit(X, labels)
    accuracy = model.grade_.figures["accuracy"]
    assert model.score(X, labels) > 0.75 and accuracy.low < 0.5 < accuracy.high
