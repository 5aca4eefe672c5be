"""What an index says of itself, against plain NumPy on fresh rows."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy.spatial.distance import cdist

import bsse
from bsse.errors import InputError
from tests.learning.cases import embeddings
from tests.support import QUICK, info, products, run_bsse

TEST = products(150, first=1000)


def features_of(table):
    return np.column_stack([table[f"x{place}"] for place in range(6)])


@pytest.fixture(scope="module")
def labelled(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("labelled")
    bsse.build(products(), out, id="sku", label="kind", client=client, **QUICK)
    return out


def test_labels_are_evaluated_beside_the_plain_distance(labelled, tmp_path):
    pyarrow.csv.write_csv(TEST, tmp_path / "test.csv")
    figures = json.loads(run_bsse("evaluate", labelled, tmp_path / "test.csv", "--json").stdout)
    index, kinds, true = (
        bsse.open_index(labelled),
        np.array(products()["kind"]),
        np.array(TEST["kind"]),
    )
    nearest = [int(id[1:]) for id in index.search(TEST, exact=True)["id"].to_pylist()]
    hits = kinds[nearest].reshape(-1, 10) == true[:, None]
    assert figures["precision_at_10"] == pytest.approx(hits.mean())
    partners = (kinds == true[:, None]).sum(axis=1)
    assert figures["recall_at_10"] == pytest.approx((hits.sum(axis=1) / partners).mean())
    assert figures["accuracy"] == np.mean(np.array(index.predict(TEST)["kind"]) == true)
    assert figures["plain_distance"] == "standardised L1"
    spread = features_of(products()).std(axis=0)
    plain = cdist(features_of(TEST) / spread, features_of(products()) / spread, "cityblock")
    expected = (kinds[plain.argsort(axis=1)[:, :10]] == true[:, None]).mean()
    assert figures["plain_precision_at_10"] == pytest.approx(expected, abs=1e-3)
    assert figures["roc_area"] > 0.99 > figures["plain_roc_area"] > 0.7
    assert "Accuracy" in run_bsse("evaluate", labelled, tmp_path / "test.csv").stdout


def test_info_holds_the_grade_the_verdict_and_the_warnings(labelled):
    described = info(labelled)
    accuracy = described["grade"]["figures"]["accuracy"]
    assert accuracy["low"] < accuracy["value"] <= accuracy["high"] and 0 < accuracy["plain"] <= 1
    assert "predicts" in described["verdict"]["headline"] and isinstance(
        described["warnings"], list
    )
    assert described["join_prior"] == pytest.approx(0.25, abs=0.02) and described["prior"] == 0.5


def test_rows_without_the_truth_are_refused_and_indexed_ones_are_warned_of(labelled, caplog):
    index = bsse.open_index(labelled)
    with pytest.raises(InputError, match="no test row has a value for 'kind'"):
        index.evaluate(TEST.drop_columns("kind"))
    index.evaluate(products(7))
    assert "7 test row(s) have an id that is in the index" in caplog.text


def test_targets_are_evaluated_by_their_error(tmp_path, client):
    options = {"target": "x0", "ignore": "sku", "method": "plain", "client": client}
    index = bsse.build(products(), tmp_path, **options)
    error = np.mean((np.array(index.predict(TEST)["x0"]) - np.array(TEST["x0"])) ** 2)
    figures, stated = index.evaluate(TEST), index.info()["grade"]["figures"]["mean_squared_error"]
    assert figures["mean_squared_error"] == pytest.approx(error, rel=1e-3)
    assert figures["plain_mean_squared_error"] == pytest.approx(error, rel=0.1)
    assert stated["value"] == pytest.approx(error, rel=0.3)
    assert "A linear fit gets" in index.info()["verdict"]["evidence"]


@pytest.mark.slow
def test_pairs_are_evaluated_across_tables_whose_ids_overlap(tmp_path, client):
    rows, pairs = embeddings(400)
    known, fresh = np.r_[0:400, 400:800:2], np.arange(401, 800, 2)
    options = {"pairs": pairs[:200], "method": "whitened", "client": client}
    index = bsse.build(rows[known], tmp_path / "kept", **options)
    truth = pa.table({"left": np.arange(200), "right": 400 + np.arange(200)})
    nearest = np.array(index.search(rows[fresh], exact=True)["id"]).reshape(-1, 10)
    recall = (nearest == 400 + np.arange(200)[:, None]).any(axis=1).mean()
    figures = index.evaluate(rows[fresh], truth)
    assert (figures["recall_at_10"], figures["precision_at_10"]) == pytest.approx(
        (recall, recall / 10)
    )
    assert 0 < figures["plain_recall_at_10"] < 1
    with pytest.raises(InputError, match="give --pairs"):
        index.evaluate(rows[fresh])
    bare = bsse.build(rows[known], tmp_path / "bare", keep_features=False, **options)
    assert bare.evaluate(rows[fresh], truth)["plain_recall_at_10"] is None


def test_an_index_without_examples_searches_and_states_no_probability(tmp_path, client):
    rows = products().drop_columns("kind")
    index = bsse.build(rows, tmp_path, id="sku", method="plain", client=client)
    assert index.search(rows.slice(3, 1), k=1)["id"].to_pylist() == ["p00003"]
    assert index.judge(rows, rows)["probability"].null_count == 400
    assert "Nothing was learned" in run_bsse("info", tmp_path).stdout
    with pytest.raises(InputError, match="give --radius"):
        index.join(client=client)
    joined = index.join(radius=2, client=client)
    assert joined["probability"].null_count == len(joined) > 0


@pytest.fixture(scope="module")
def customers():
    """Half of the rows have a partner, and a third of those have a look-alike too."""
    rng = np.random.default_rng(0)
    people = rng.normal(size=(3000, 48))
    people[-330:] = people[:330] + rng.normal(0, 0.5, (330, 48))
    entities = np.r_[np.arange(3000), np.arange(1000)]
    rows = people[entities] + rng.normal(size=(4000, 48)) * rng.uniform(0.1, 0.6, (4000, 1))
    return rows, entities


@pytest.mark.parametrize("told", ["pairs", "labels"])
def test_the_probabilities_of_a_join_hold_though_partners_are_rare(
    customers, told, tmp_path, client
):
    rows, entities = customers
    pairs = np.random.default_rng(1).permutation(np.c_[0:1000, 3000:4000])[:300]
    examples = (
        {"pairs": pairs} if told == "pairs" else {"meta": pa.table({"e": entities}), "label": "e"}
    )
    index = bsse.build(rows, tmp_path, method="whitened", client=client, **examples)
    assert index.info()["join_prior"] == pytest.approx(1000 / (4000 * 3999 / 2), rel=0.3)
    joined = index.join(radius=45, client=client).to_pandas()
    true = entities[joined.left_id] == entities[joined.right_id]
    for low, high in ((0, 0.2), (0.2, 0.8), (0.8, 1)):
        band = joined.probability.between(low, high)
        assert true[band].mean() == pytest.approx(joined.probability[band].mean(), abs=0.12)
    usual = index.join(client=client).to_pandas()
    right = (entities[usual.left_id] == entities[usual.right_id]).sum()
    assert right > 800 and right > 0.55 * len(usual)
    likelier = index.join(prior=0.01, client=client).to_pandas()
    assert len(likelier) > len(usual) and likelier.probability.max() > usual.probability.max()
