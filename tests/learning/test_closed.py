import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from bsse import InputError, SimilarityEmbedding
from bsse.execution.runner import LocalRunner
from bsse.kernels.neighbours import l1_matrix
from bsse.learning.closed.whitened import pair_scatter
from tests.learning.cases import code_distances, embeddings, prepared

RNG = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore:At .* bits the code is worse")


def agreement(model, rows, distances):
    found = code_distances(model, rows, rows)[np.triu_indices(len(rows), 1)]
    return np.corrcoef(found, distances)[0, 1]


def recall_at_1(model, rows):
    distances = code_distances(model, rows[::2], rows[1::2])
    return np.mean(distances.argmin(axis=1) == np.arange(len(distances)))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 513, 7), (3, 40, 130)])
def test_the_l1_kernel_agrees_with_scipy(shape):
    queries, rows = (RNG.normal(size=(n, shape[2])).astype(np.float32) for n in shape[:2])
    np.testing.assert_allclose(
        l1_matrix(queries, rows.T.copy()), cdist(queries, rows, "cityblock"), 1e-5
    )


def test_a_table_in_mixed_units_gets_a_code_of_standardised_l1():
    rows = np.c_[RNG.normal(size=(300, 3)) * [1, 1000, 1e-3], RNG.random(300) < 0.3]
    model = SimilarityEmbedding(method="plain").fit(rows)
    assert model.grade_.plain_distance == "standardised L1" and model.radius_ is None
    assert agreement(model, rows, pdist(rows / rows.std(axis=0), "cityblock")) > 0.99


@pytest.mark.parametrize("width", [64, 1500])
def test_vectors_get_a_code_of_the_cosine(width):
    rows = RNG.normal(size=(300, 20)) @ RNG.normal(size=(20, width))
    model = SimilarityEmbedding(512, method="plain").fit(rows)
    assert model.grade_.plain_distance == "cosine"
    assert agreement(model, rows, pdist(rows, "cosine")) > 0.95


def test_bits_that_have_nothing_left_to_tell_weigh_nothing():
    rows = np.c_[np.arange(60) % 3, np.ones(60)]
    model = SimilarityEmbedding(8, method="plain", projection="axis").fit(rows)
    assert np.count_nonzero(model.weights_) == 2


def test_only_the_plain_method_needs_no_examples():
    with pytest.raises(InputError, match="method='plain'"):
        SimilarityEmbedding(method="whitened").fit(RNG.normal(size=(20, 2)))


def test_whitening_shrinks_the_directions_in_which_partners_differ():
    (rows, pairs), fresh = embeddings(300), embeddings(500, seed=1)[0]
    plain, whitened = (
        recall_at_1(SimilarityEmbedding(method=method).fit(rows, pairs=pairs), fresh)
        for method in ("plain", "whitened")
    )
    assert whitened > plain + 0.1


def test_whitening_sums_over_every_partition():
    rows, pairs = embeddings(15_000, 16)
    examples, scaler = prepared(rows, pairs=pairs)
    read, partition = set(), examples.partition
    examples.partition = lambda number: read.add(number) or partition(number)
    pair_scatter(examples, scaler, 0, LocalRunner())
    assert len(read) == examples.summary.n_partitions > 2


def test_with_few_pairs_the_default_does_not_lose_to_no_learning():
    rows, pairs = embeddings(600)
    default = SimilarityEmbedding().fit(rows, pairs=pairs[:60])
    plain = SimilarityEmbedding(method="plain").fit(rows)
    assert recall_at_1(default, rows[120:]) > recall_at_1(plain, rows[120:])


def test_a_code_too_short_for_the_plain_distance_says_how_long_it_should_be():
    rows = np.repeat(RNG.normal(size=(400, 48)), 2, axis=0) + RNG.normal(0, 0.5, (800, 48))
    pairs = np.arange(800).reshape(-1, 2)
    with pytest.warns(UserWarning, match=r"worse than .* About \d+ bits would close the gap"):
        short = SimilarityEmbedding(16, method="whitened").fit(rows, pairs=pairs)
    longer = SimilarityEmbedding(short.grade_.bits_to_match, method="whitened")
    assert longer.fit(rows, pairs=pairs).grade_.figures["recall_at_10"].standing == "level"
