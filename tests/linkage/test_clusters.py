from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from bsse.linkage.blocking.candidates import Candidates, follow
from bsse.linkage.clustering.mean_linkage import Rules, Scored, cluster, mean_linkage
from bsse.linkage.clustering.merged_records import merge_records
from bsse.text.fields import Field

NONE = np.zeros((0, 2), np.int64)


def clusters_of(truth, matches, together=NONE, apart=NONE):
    def score(pairs):
        return truth[pairs[:, 0], pairs[:, 1]]

    rules = Rules(np.array(together), np.array(apart))
    return cluster(
        len(truth), Scored(np.array(matches), score(np.array(matches))), rules, score, 0.5
    )


@pytest.mark.parametrize("n_rows", range(2, 13))
def test_mean_linkage_is_scipys_average_linkage(n_rows):
    """Not for every seed, as means within 0.001 of each other count as ties."""
    pairs = np.array([*combinations(range(n_rows), 2)])
    found = np.random.default_rng(n_rows).random(len(pairs))
    ours = mean_linkage(np.arange(n_rows), Scored(pairs, found), NONE, 0.5)
    theirs = fcluster(linkage(1 - found, "average"), 0.5, "distance")
    assert np.array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


def test_a_long_chain_of_entities_with_one_wrong_match_between_each_falls_apart():
    entities, steps = np.arange(1000) // 5, np.column_stack([np.arange(999), np.arange(1, 1000)])
    truth = np.where(entities[:, None] == entities, 0.99, 0.001)
    truth[steps[4::5, 0], steps[4::5, 1]] = 0.95
    assert (clusters_of(truth, steps)[0] == 5 * entities).mean() > 0.97
    # A wrong match that is surer than the right ones takes its two rows, but still chains nothing.
    truth[steps[4::5, 0], steps[4::5, 1]] = 0.999
    assert np.bincount(clusters_of(truth, steps)[0]).max() <= 10


def test_an_entity_of_hundreds_stays_whole_when_only_a_path_was_proposed():
    found, chances = clusters_of(
        np.full((400, 400), 0.9), np.column_stack([np.arange(399), np.arange(1, 400)])
    )
    assert not found.any() and np.allclose(chances, 0.9)


def test_the_users_rules_beat_any_probability():
    truth = np.full((5, 5), 0.001)
    truth[:3, :3] = 0.999
    found, chances = clusters_of(truth, [[0, 1], [1, 2]], together=[[3, 4]], apart=[[0, 2]])
    assert found[0] != found[2] and found[1] in found[[0, 2]]
    assert found[3] == found[4] == 3 and chances[3] == 1


def test_candidates_are_followed_for_as_long_as_they_match():
    edges = Candidates.of(
        np.arange(2), np.tile(np.arange(10, 50), (2, 1)), np.tile(np.arange(40), (2, 1))
    )
    pairs, _ = follow(edges, lambda own: 1.0 * (own[:, 0] == 1) * (own[:, 1] < 17), 2, 0.5)
    assert np.bincount(pairs[:, 0]).tolist() == [2, 16]


def test_a_merged_cell_is_the_commonest_that_is_not_empty_or_else_the_earliest():
    values = pa.table({"name": ["Jon", "John", "JOHN", None, "Ann", "Anne", None, None]})
    merged = merge_records((Field("name", "text"),), values, np.array([0, 0, 0, 3, 3, 3, 3, 7]))
    assert merged["name"].to_pylist() == ["John", "Ann", None]
