from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from bsse.linkage.blocking.candidates import Candidates
from bsse.linkage.clustering.mean_linkage import (
    TIE_DECIMALS,
    Constraints,
    ScoredPairs,
    cluster,
    mean_linkage,
)
from bsse.linkage.clustering.merged_records import merge_records
from bsse.linkage.pipeline import score_candidates
from bsse.text.fields import Field

NONE = np.zeros((0, 2), np.int64)


def clusters_of(truth, matches, together=NONE, apart=NONE):
    def score(pairs):
        return truth[pairs[:, 0], pairs[:, 1]]

    rules = Constraints(np.array(together), np.array(apart))
    return cluster(
        len(truth), ScoredPairs(np.array(matches), score(np.array(matches))), rules, score, 0.5
    )


def least_gap(scores, tree):
    """How near two different means of clusters come to each other while SciPy merges."""
    clusters = {row: [row] for row in range(len(scores))}
    gaps = [np.inf]
    for number, (one, other, *_) in enumerate(tree.astype(int), len(scores)):
        means = [scores[np.ix_(a, b)].mean() for a, b in combinations(clusters.values(), 2)]
        gaps += np.diff(np.sort([mean for mean in means if mean >= 0.5])).tolist()
        clusters[number] = clusters.pop(one) + clusters.pop(other)
    return min(gaps)


@settings(max_examples=400)
@given(st.integers(2, 12), st.integers(0, 2**32))
def test_mean_linkage_is_scipys_average_linkage_but_for_ties(n_rows, seed):
    """Means within 0.001 of each other count as ties, which either side may break its own way."""
    pairs = np.array([*combinations(range(n_rows), 2)])
    scores = np.random.default_rng(seed).random(len(pairs))
    ours = mean_linkage(np.arange(n_rows), ScoredPairs(pairs, scores), NONE, 0.5)
    tree, square = linkage(1 - scores, "average"), squareform(scores)
    theirs = fcluster(tree, 0.5, "distance")
    same = np.array_equal(ours[:, None] == ours, theirs[:, None] == theirs)
    assert same or least_gap(square, tree) <= 10**-TIE_DECIMALS
    # However ties fall, no two clusters are left that match on average.
    for one, other in combinations(np.unique(ours), 2):
        assert square[np.ix_(ours == one, ours == other)].mean() < 0.5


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
    scorer = SimpleNamespace(probabilities=lambda _, keys: (keys[:, 0] == 1) & (keys[:, 1] < 17))
    pairs, _ = score_candidates(scorer, None, edges, 2, 0.5)
    assert np.bincount(pairs[:, 0]).tolist() == [2, 16]


def test_a_merged_cell_is_the_commonest_that_is_not_empty_or_else_the_earliest():
    values = pa.table({"name": ["Jon", "John", "JOHN", None, "Ann", "Anne", None, None]})
    merged = merge_records((Field("name", "text"),), values, np.array([0, 0, 0, 3, 3, 3, 3, 7]))
    assert merged["name"].to_pylist() == ["John", "Ann", None]
