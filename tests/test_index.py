import re
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import bsse
from bsse.errors import InputError
from bsse.search.loaded import as_table
from bsse.search.predictor import Predictor
from bsse.search.searcher import Searcher
from tests.search import brute
from tests.support import QUICK, products, run_bsse, stored_codes

ROWS, QUERIES = products(240), products(30, first=1000)
IDS = np.array(ROWS["sku"])
RECIPES = (Path(__file__).parents[1] / "docs/sql.md").read_text()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def index(client, home):
    """Boosted, for unequal weights. A third of the rows have no label."""
    kinds = pa.array(ROWS["kind"].to_pylist(), mask=np.arange(len(ROWS)) % 3 == 0)
    options = QUICK | {"method": "boostpro", "tables": 3, "key_bits": 12, "shards": 7}
    rows = ROWS.set_column(1, "kind", kinds)
    return bsse.build(rows, home / "out/products", id="sku", label="kind", client=client, **options)


def codes_of(index, rows):
    codes = index.encode(rows)["code"].to_pylist()
    return np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), -1)


def distances_between(index, left, right):
    return brute.all_distances(
        codes_of(index, left), codes_of(index, right), index.info()["weights"]
    )


def as_set(table):
    return set(zip(*pa.table(table).to_pydict().values(), strict=True))


def test_search_names_the_nearest_rows_by_id(index):
    distances = distances_between(index, QUERIES, ROWS)
    rows = np.argsort(distances, kind="stable")[:, :3]
    assert index.search(QUERIES, k=3).to_pydict() == {
        "query_id": np.repeat(QUERIES["sku"], 3).tolist(),
        "rank": [1, 2, 3] * len(QUERIES),
        "id": IDS[rows].ravel().tolist(),
        "distance": np.sort(distances)[:, :3].ravel().tolist(),
    }
    radius = np.sort(distances)[0, 20]
    assert len(index.search(QUERIES, radius=radius)) == (distances <= radius).sum()


def test_every_kind_of_frame_and_array_gets_the_same_answer(index):
    expected = index.search(QUERIES)
    assert index.search(QUERIES.to_pandas()) == index.search(pl.from_arrow(QUERIES)) == expected
    by_position = index.search(np.column_stack(QUERIES.columns[2:]))
    assert by_position["id"] == expected["id"] and by_position["query_id"][-1].as_py() == 29


def test_no_queries_give_empty_tables_with_the_usual_columns(index):
    for ask in (index.search, index.predict, index.encode, lambda rows: index.judge(rows, rows)):
        assert ask(QUERIES[:0]) == ask(QUERIES[:1]).schema.empty_table()


def test_encode_gives_the_stored_codes_and_their_keys(index, home):
    codes = stored_codes(home / "out/products")
    np.testing.assert_equal(codes_of(index, ROWS), codes)
    keys = np.transpose([brute.keys(codes, bits) for bits in index.info()["keys"]])
    assert index.encode(ROWS)["buckets"].to_pylist() == keys.tolist()


def test_judge_follows_bayes_rule_for_the_prior_that_it_states(index):
    even, rare = index.judge(QUERIES, ROWS[:30]), index.judge(QUERIES, ROWS[:30], prior=0.1)
    distances = distances_between(index, QUERIES, ROWS[:30]).diagonal()
    np.testing.assert_equal(np.array(rare["distance"]), distances)
    np.testing.assert_equal(np.array(rare["similar"]), distances <= index.info()["radius"])
    chance = np.array(even["probability"])
    np.testing.assert_allclose(rare["probability"], chance / (chance + 9 * (1 - chance)), atol=1e-9)
    assert (even.schema.metadata[b"prior"], rare.schema.metadata[b"prior"]) == (b"0.5", b"0.1")


def test_predict_votes_among_the_labelled_rows_only(index):
    predicted = index.predict(QUERIES)
    assert predicted["query_id"] == QUERIES["sku"] and predicted["kind"].null_count == 0
    assert np.mean(np.array(predicted["kind"]) == np.array(QUERIES["kind"])) > 0.9


def test_predict_gives_a_list_for_list_labels(client, tmp_path):
    def tags(rows):
        return [
            sorted(["xy"[kind in "ab"], "uv"[kind in "ac"]]) for kind in rows["kind"].to_pylist()
        ]

    rows = ROWS.set_column(1, "tags", pa.array(tags(ROWS)))
    index = bsse.build(rows, tmp_path, id="sku", label="tags", client=client, **QUICK)
    predicted = map(sorted, index.predict(QUERIES)["tags"].to_pylist())
    assert np.mean([a == b for a, b in zip(predicted, tags(QUERIES), strict=True)]) > 0.8


def test_predict_regresses_several_targets_whatever_fits_in_memory(client, tmp_path):
    features = np.random.default_rng(0).normal(size=(450, 3))
    targets = features @ [[1, 0], [2, 0], [0, -3]]
    meta = pa.table({"a": targets[50:, 0], "b": targets[50:, 1]})
    index = bsse.build(features[50:], tmp_path, meta=meta, target="a,b", client=client, **QUICK)
    predicted = index.predict(features[:50])
    assert index.version.aspect.neighbourhood.needs_features
    assert np.abs(np.column_stack([predicted["a"], predicted["b"]]) - targets[:50]).mean() < 0.3
    uncached = Predictor(index.version, cache_bytes=0).predict(features[:50])
    assert as_table(uncached) == predicted.drop_columns("query_id")


def test_join_returns_the_pairs_that_a_radius_search_finds(index, client):
    joined = index.join(QUERIES, client=client)
    searched = index.search(QUERIES, radius=index.info()["join_radius"])
    assert as_set(joined.drop_columns("probability")) == as_set(searched.drop_columns("rank"))
    assert joined.schema.metadata[b"expected_recall"] == b"1.0"


@pytest.mark.parametrize(
    "ask, cause",
    [
        (lambda index: index.search(QUERIES, k=0), "k must"),
        (lambda index: index.search(QUERIES, radius=-1), "radius must"),
        (lambda index: index.judge(QUERIES, ROWS), "30.*240"),
        (lambda index: index.judge(QUERIES, QUERIES, prior=1), "prior"),
        (lambda index: index.join(radius=-1), "radius"),
        (lambda index: index.join(raduis=1), "raduis: unknown key"),
        (lambda index: index.join(QUERIES, clusters="c.csv"), "inside the index"),
    ],
)
def test_bad_questions_are_named(index, ask, cause):
    with pytest.raises(InputError, match=cause):
        ask(index)


def test_a_search_for_too_many_results_is_refused(index):
    searcher = Searcher(index.version, max_results=1000)
    with pytest.raises(InputError, match="lower k"):
        searcher.find(codes_of(index, ROWS), k=10**9, radius=None, exact=False, where=None)


def test_searching_loads_no_heavy_library(index, home):
    script = f"""
import sys, bsse
bsse.open_index({str(home / "out/products")!r}).search([0.0] * 6)
assert not {{"sklearn", "dask", "prefect", "zarr", "matplotlib"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(scope="module")
def expected(index, home):
    """What the recipes of docs/sql.md should find, with the files that they read."""
    pyarrow.csv.write_csv(QUERIES, home / "queries.csv")
    (home / "info.json").write_text(run_bsse("info", "out/products", "--json", cwd=home).stdout)
    run_bsse("encode", "out/products", "queries.csv", "-o", "keys.parquet", cwd=home)
    keys, new_keys = (np.array(index.encode(r)["buckets"].to_pylist()) for r in (ROWS, QUERIES))
    shared = (keys[:, None] == keys).any(axis=2)
    distances = distances_between(index, ROWS, ROWS)
    candidates = np.flatnonzero(shared[7])
    nearest = candidates[np.argsort(distances[7, candidates], kind="stable")[:10]]
    sizes = [np.unique(column, return_counts=True)[1] for column in keys.T]
    pairs = np.argwhere(np.triu(shared & (distances <= index.info()["radius"]), 1))
    new = np.argwhere((new_keys[:, None] == keys).any(axis=2))
    return {
        "sizes": [(table, len(s), np.median(s), s.max()) for table, s in enumerate(sizes)],
        "candidates": [(name,) for name in IDS[candidates]],
        "nearest": list(zip(IDS[nearest], distances[7, nearest], strict=True)),
        "new": [(QUERIES["sku"][query].as_py(), IDS[row]) for query, row in new.tolist()],
        "pairs": [(IDS[a], IDS[b], distances[a, b]) for a, b in pairs],
    }


def rounded(rows):
    return sorted(tuple(round(v, 9) if isinstance(v, float) else v for v in row) for row in rows)


def test_the_duckdb_recipes(expected, home, monkeypatch):
    monkeypatch.chdir(home)
    with duckdb.connect() as database:
        recipes = re.findall(r"```sql\n(.*?)```", RECIPES, re.DOTALL)
        _, *results = (database.execute(recipe).fetchall() for recipe in recipes)
        plan = database.execute("EXPLAIN ANALYZE FROM candidates").fetchall()[0][1]
    assert list(map(rounded, results)) == list(map(rounded, expected.values()))
    assert re.search(r"Scanning Files: [123]/7", plan), plan


def test_the_polars_recipes(expected, home, monkeypatch):
    monkeypatch.chdir(home)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", RECIPES, re.DOTALL)), names)
    for name in expected.keys() - {"new"}:
        assert rounded(names[name].lazy().collect().rows()) == rounded(expected[name])
