"""What columns are taken for, once there is text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bsse
from bsse.ingest.features import CellProblems
from bsse.ingest.infer_schema import TrainingRows
from bsse.io.inputs import Input
from bsse.text.folding import MAX_CHARACTERS

NAMES = [f"name {n}" for n in range(100)]


def read(columns, entities=True, **options):
    return TrainingRows(Input(columns), **options).read(are_entities=lambda _: entities)


@pytest.mark.parametrize(
    ("cells", "of_records", "otherwise"),
    [
        ([f"Ann{n % 20}" for n in range(100)], "text", "category"),
        ([["red", "big"], []] * 50, "text", "text"),
        (["12", "abc"] + [None] * 98, "text", "text"),
        ([f"{n:05d}" for n in range(100)], "number", "number"),
        ([[1.0, 2.0]] * 100, "list", "list"),
    ],
)
def test_a_columns_kind(cells, of_records, otherwise):
    for entities, kind in ((True, of_records), (False, otherwise)):
        source = read({"name": NAMES, "other": cells}, entities)
        assert [column.kind for column in source.schema.columns] == ["text", kind]
        assert len(source.values(0, 100)) == len(source.features(0, 100)) == 100


def test_options_override_the_guess():
    source = read({"a": [1, 2] * 50, "b": NAMES}, text=["a"], category=["b"])
    assert [column.kind for column in source.schema.columns] == ["text", "category"]


def test_a_records_odd_cells_are_kept_as_written_and_counted():
    columns = {
        "name": ["x" * (MAX_CHARACTERS + 1), *NAMES[1:]],
        "born": ["1990-13-45", *["01/02/1990"] * 99],
        "price": [f"${n}.50" for n in range(100)],
    }
    source, gaps = read(columns), CellProblems()
    assert source.features(0, 100, gaps)[2, 1] == 2.5
    assert source.values(0, 100).select([*columns]).to_pydict() == columns
    long, unread = gaps.warnings(source.schema)
    assert "1 text(s) in column 'name'" in long and "1 in 'born'" in unread


def test_names_that_pass_for_categories_forgive_a_typo_and_keep_128_bits(client, tmp_path):
    rng = np.random.default_rng(0)
    words = np.array(["".join(word) for word in rng.choice(list("abcdefghijklmnop"), (60, 9))])
    table = pd.DataFrame(words[rng.integers(60, size=(200, 3))].repeat(2, axis=0), columns=[*"abc"])
    index = bsse.build(table.assign(who=np.arange(400) // 2), tmp_path, label="who", client=client)
    assert index.info()["bits"] == 128
    assert np.mean(index.predict(table.assign(a=table.a + "x")[::2])["who"] == np.arange(200)) > 0.9


@pytest.mark.slow
def test_text_stays_text_and_asking_for_128_bits_is_a_change(customers, client, tmp_path):
    table = customers[0][:400].assign(id=lambda own: "=" + own.id, tags=[["<b>", "x"]] * 400)
    table["street"] = "=1+<script>" + table.street
    options = {"id": "id", "label": "entity", "client": client}
    index = bsse.build(table, tmp_path / "index", **options)
    page = index.version.read("report.html").decode()
    assert "&lt;script&gt;" in page and "<script" not in page
    out, merged = tmp_path / "clusters.csv", tmp_path / "merged.csv"
    index.dedupe(out, merged=merged, client=client)
    assert pd.read_csv(merged).street.dropna().str.startswith("'=").all()
    pd.read_csv(out).assign(cluster=lambda own: own.cluster + "x").to_csv(out, index=False)
    before = out.read_text()
    index.dedupe(out, previous=out, client=client)
    assert pd.read_csv(out).cluster.tolist() == [line.split(",")[1] for line in before.split()[1:]]
    assert index.info()["bits"] == 1024
    assert bsse.build(table, tmp_path / "index", bits=128, **options).info()["bits"] == 128
    with pytest.raises(bsse.InputError, match="must be a table"):
        index.search(np.zeros((1, 3)))


def test_the_estimator_gives_a_builds_codes(customers, index):
    rows = customers[1].drop(columns=["id", "entity"])
    labels = pa.array(customers[1].entity).to_pylist()
    with pytest.warns(UserWarning, match="only as text"):
        model = bsse.SimilarityEmbedding(1024).fit(rows, np.array(labels, object))
    assert np.array_equal(model.transform(rows), index.version.store.codes.read_rows(0, len(rows)))
