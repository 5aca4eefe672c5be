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
    components,
    mean_linkage,
)
from bsse.linkage.comparisons.sparse_records import are_sparse_look_alikes
from bsse.linkage.rules import RuleValues
from bsse.linkage.scoring.candidate_scoring import score_candidates
from bsse.text.fields import Field, Records

NONE = np.zeros((0, 2), np.int64)


def clusters_of(truth, matches, together=NONE, apart=NONE, rules=None):
    def score(pairs):
        return truth[pairs[:, 0], pairs[:, 1]]

    scored = ScoredPairs(np.array(matches), score(np.array(matches)))
    constraints = Constraints(np.array(together), np.array(apart))
    return cluster(scored, constraints, rules or RuleValues.none(len(truth)), score, 0.5, True)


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
    no_rules = RuleValues.none(n_rows)
    ours = mean_linkage(np.arange(n_rows), ScoredPairs(pairs, scores), NONE, no_rules, 0.5)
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


def test_no_two_clusters_match_on_average_though_wrong_matches_chain_the_table():
    rng, entities = np.random.default_rng(0), np.arange(1200) // 12
    same = entities[:, None] == entities
    truth = np.where(same, squareform(rng.uniform(0.6, 1, 1200 * 1199 // 2)), 0.001)
    wrong = rng.integers(1200, size=(300, 2))
    wrong = wrong[~same[*wrong.T]]
    truth[*wrong.T] = truth[*wrong.T[::-1]] = 0.9
    right = np.argwhere(np.triu(same, 1) & (rng.random(same.shape) < 0.5))
    found = clusters_of(truth, np.vstack([right, wrong]))[0]
    members = (found[:, None] == np.unique(found)) / np.bincount(found)[found, None]
    assert np.triu(members.T @ truth @ members, 1).max() < 0.5


def test_sparse_rows_are_look_alikes_only_if_they_match_each_other():
    values = pa.table({"name": ["ann"] * 20 + [None] * 20, "city": ["leeds"] * 40})
    records = Records((Field("name", "text"), Field("city", "text")), values)
    path = np.column_stack([np.arange(39), np.arange(1, 40)])
    assert are_sparse_look_alikes(records, path, 2, True).tolist() == [False] * 20 + [True] * 20
    each_with_a_full_row = np.vstack([path[:19], np.arange(40).reshape(2, 20).T])
    assert not are_sparse_look_alikes(records, each_with_a_full_row, 2, True).any()
    assert are_sparse_look_alikes(records, each_with_a_full_row, 2, False).sum() == 20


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


def test_a_yes_between_two_clusters_joins_them_whole():
    entities = np.arange(8) // 4
    truth = np.where(entities[:, None] == entities, 0.99, 0.001)
    assert not clusters_of(truth, np.argwhere(np.triu(truth, 1) > 0.5), together=[[3, 4]])[0].any()


def test_a_rule_holds_between_rows_that_a_third_connects_and_the_likelier_wins():
    truth = np.array([[1, 0.9995, 0], [0.9995, 1, 0.9999], [0, 0.9999, 1]])
    for rule, cells in (("one per", [7, 0, 7]), ("must agree", [7, 0, 9])):
        rules = RuleValues((rule,), np.array([cells], np.uint64))
        assert clusters_of(truth, [[0, 1], [1, 2]], rules=rules)[0].tolist() == [0, 1, 1]


@settings(max_examples=300)
@given(st.sampled_from([4, 7, 12, 60]), st.integers(0, 2**32))
def test_no_cluster_breaks_a_rule_or_a_decision(n_rows, seed):
    rng = np.random.default_rng(seed)
    truth = squareform(rng.random(n_rows * (n_rows - 1) // 2) ** 0.3)
    cells = rng.integers(1, [[n_rows], [3]], (2, n_rows)) * (rng.random((2, n_rows)) < 0.5)
    rules = RuleValues(("one per", "must agree"), cells.astype(np.uint64))
    pairs = rng.permutation([*combinations(range(n_rows), 2)])

    def keeps_rules(clusters):
        one_per, agree = cells[:, pairs[clusters[pairs[:, 0]] == clusters[pairs[:, 1]]].T]
        return not (one_per.all(0) & (one_per[0] == one_per[1])).any() and not (
            (agree.all(0) & (agree[0] != agree[1])).any()
        )

    together = pairs[: rng.integers(4)]
    while not keeps_rules(joined := components(together, n_rows)):
        together = together[:-1]
    apart = pairs[3:6][joined[pairs[3:6, 0]] != joined[pairs[3:6, 1]]]
    found, chances = clusters_of(truth, pairs[::2], together, apart, rules)
    assert keeps_rules(found) and ((chances >= 0) & (chances <= 1)).all()
    assert (found[together[:, 0]] == found[together[:, 1]]).all()
    assert (found[apart[:, 0]] != found[apart[:, 1]]).all()


def test_candidates_are_followed_for_as_long_as_they_match():
    edges = Candidates.of(
        np.arange(2), np.tile(np.arange(10, 50), (2, 1)), np.tile(np.arange(40), (2, 1))
    )
    scorer = SimpleNamespace(probabilities=lambda _, keys: (keys[:, 0] == 1) & (keys[:, 1] < 17))
    pairs, _ = score_candidates(scorer, None, edges, 2, 0.5)
    assert np.bincount(pairs[:, 0]).tolist() == [2, 16]
