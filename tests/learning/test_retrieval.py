"""Queries and documents, pairs with weights, and triplets."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bsse
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.types import Similarity, Validation
from bsse.learning.joint.losses import partner_loss
from bsse.learning.task import read_linked
from bsse.settings import LearnSettings
from tests.support import run_bsse, sentences

RNG = np.random.default_rng(0)
BODIES = sentences(np.arange(200) % 5, 40, RNG)
# Each document has three queries, which are more like each other than like it.
ASKED = [" ".join(RNG.choice(body.split(), 3, replace=False)) for body in BODIES]
QUERIES = pd.DataFrame({"question": [f"{opening} {words}" for words in ASKED for opening in "abc"]})
TRUTH = pd.DataFrame({"left": np.arange(600), "right": np.arange(600) // 3})


@pytest.fixture(scope="module")
def out(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    documents = pd.DataFrame({"title": [body[:20] for body in BODIES], "body": BODIES})
    options = {"map": "body=question", "method": "plain", "text": "title,body", "client": client}
    bsse.build(documents, folder, link=QUERIES[:300], pairs=TRUTH[:300], **options)
    return folder


def test_short_linked_rows_are_queries_and_the_verdict_holds_for_fresh_ones(out):
    index = bsse.open_index(out)
    grade, fresh = (
        index.info()["grade"],
        index.evaluate(QUERIES[300:], TRUTH[:300].eval("right = right + 100")),
    )
    assert index.info()["task"] == "retrieval" and grade["rows"] == 200
    found = index.search(QUERIES[300:], 1, rescore=True)["id"].to_numpy()
    stated = grade["rescored"]["precision_at_1"]
    assert 0.5 < stated["low"] <= np.mean(found == TRUTH.right[300:]) <= stated["high"]
    assert fresh["rescored_recall_at_10"] > fresh["recall_at_10"]
    assert "with --rescore" in index.info()["verdict"]["headline"]


def test_a_text_is_a_query_unless_it_looks_like_a_path(out):
    index = bsse.open_index(out)
    by_table = index.search(QUERIES[:1], rescore=True)
    assert index.search(QUERIES.question[0], rescore=True) == by_table
    assert index.search(QUERIES.question[0]) == index.search(QUERIES[:1])
    assert len(run_bsse("search", out, "this and/or that?", "-k", 2).stdout.splitlines()) == 3
    for misspelt in ("querys.csv", "data/querys"):
        with pytest.raises(bsse.InputError, match="querys"):
            index.search(misspelt)


@pytest.mark.parametrize("text", [ASKED[0], " Ünseen  WORDS? ", "n/a", " ", "", "word " * 3000])
def test_one_text_is_read_as_a_table_of_it_would_be(out, text):
    index, row = bsse.open_index(out), {"body": text}
    assert (index._queries.one_row.read(row) is not None) == (0 < len(text.strip()) < 1000)
    assert index.search(row, rescore=True) == index.search(pd.DataFrame([row]), rescore=True)


@pytest.mark.parametrize(("colour", "retrieval"), [(None, True), ("red", False)])
def test_short_linked_rows_with_several_columns_are_records(colour, retrieval):
    table = pa.table({"body": BODIES + ASKED, "colour": ["red"] * 200 + [colour] * 200})
    pairs, points = np.arange(400).reshape(2, -1).T, RNG.normal(size=(400, 50))
    similarity = Similarity(np.arange(400), pairs, np.ones(200, bool))
    assert read_linked(similarity, points.__getitem__, table.take).retrieval == retrieval


def test_retrieval_needs_a_table_of_queries(tmp_path):
    with pytest.raises(bsse.InputError, match="--link"):
        bsse.build(QUERIES, tmp_path, pairs=TRUTH, task="retrieval")


@pytest.mark.parametrize("validation", [Validation.K_FOLD, Validation.HOLDOUT])
def test_queries_are_held_out_whole_and_search_only_documents(validation):
    pairs = np.unique(np.c_[RNG.integers(500, size=3000), RNG.integers(500, 1500, 3000)], axis=0)
    given = {"similar": np.ones(len(pairs), bool), "first_linked": 500, "retrieval": True}
    similarity = Similarity(np.arange(1500), pairs, **given)
    plan = plan_examples(similarity, 1500, 8, LearnSettings(), validation)
    assert plan.summary.validation is validation and plan.sample.max() < 500
    for fold, training in zip(plan.folds, plan.fold_training or plan.training * 2, strict=True):
        assert sorted([*fold.relevant, *fold.distractors]) == list(range(500))
        assert fold.similar.sum() == np.isin(pairs[:, 1], fold.queries).sum()
        assert not set(fold.queries) & set(training.rows)


def test_a_query_is_not_pushed_from_other_queries():
    codes, affinities = np.array([[1.0, 0], [0, 1], [1, 0]]), np.zeros((3, 3))
    affinities[0, 1] = 1
    is_query = np.array([True, False, True])
    assert partner_loss(codes, affinities, 5)[0] > 1
    assert partner_loss(codes, affinities, 5, is_query[:, None] != is_query)[0] == 0


def read(**columns):
    table = PairRows(Input(pd.DataFrame(columns), "the pairs")).read()
    return table.pairs(lambda: iter([pa.array(range(9))]), "int64")


def test_a_triplet_is_a_similar_pair_and_a_dissimilar_one():
    pairs = read(anchor=[0, 5], positive=[1, 4], negative=[2, 3], weight=[1, 2.5])
    listed = np.c_[pairs.left, pairs.right, pairs.similar, pairs.weights].tolist()
    assert listed == [[0, 1, 1, 1], [0, 2, 0, 1], [3, 5, 0, 2.5], [4, 5, 1, 2.5]]
    assert pairs.warnings == []


@pytest.mark.parametrize("weight", [0, -1, None, "heavy"])
def test_a_weight_must_be_above_0(weight):
    with pytest.raises(bsse.InputError, match="weight"):
        read(left=[0, 1], right=[2, 3], weight=["1", None if weight is None else str(weight)])


@pytest.mark.parametrize("heavy", [3, 1000])
def test_a_pair_trains_in_proportion_to_its_weight(heavy):
    pairs, weights = np.arange(400).reshape(-1, 2), np.where(np.arange(200) < 100, heavy, 1.0)
    similarity = Similarity(np.arange(400), pairs, np.ones(200, bool), weights=weights)
    (training,) = plan_examples(similarity, 400, 8, LearnSettings()).training
    is_heavy = training.rows[training.pairs[:, 0]] < 200
    assert is_heavy.mean() == pytest.approx(heavy / (heavy + 1), abs=0.01) and len(is_heavy) <= 801
    assert len(np.unique(training.all_similar, axis=0)) == 200
