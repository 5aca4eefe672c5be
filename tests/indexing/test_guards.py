"""What keeps a worse version from being published, and builds under a model that exists."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import bsse
from tests.support import QUICK, products, run_bsse

OPTIONS = {"id": "sku", "label": "kind", **QUICK}


def changed(table, **columns):
    return pa.table(table.to_pydict() | columns)


@pytest.fixture
def out(client, tmp_path):
    bsse.build(products(), tmp_path / "index", client=client, **OPTIONS)
    return tmp_path / "index"


@pytest.mark.slow
def test_a_corrupted_rebuild_is_refused_and_leaves_its_report(out, client):
    table = products(500)
    spoilt = changed(table, x0=np.random.default_rng(0).permutation(table["x0"]))
    with pytest.raises(
        bsse.RunError, match=r"accuracy is 0\.[456].*max_drop.*refused.html"
    ) as refusal:
        bsse.build(spoilt, out, max_drop=0.05, client=client, **OPTIONS)
    assert "Not published" in Path(str(refusal.value).split()[-1]).read_text()
    assert len(bsse.open_index(out).versions()) == 1
    wider = changed(table, x6=table["x5"])
    assert bsse.build(wider, out, max_drop=0.05, client=client, **OPTIONS).info()["rows"] == 500
    listed = json.loads(run_bsse("versions", out, "--json").stdout)
    assert [(own["rows"], own["current"]) for own in listed] == [(400, False), (500, True)]
    assert json.loads(run_bsse("info", out, "--at", 1, "--json").stdout)["rows"] == 400
    with pytest.raises(bsse.InputError, match="no version 7"):
        bsse.open_index(out, version=7)


@pytest.mark.parametrize("examples", ["target", "pairs"])
@pytest.mark.slow
def test_other_examples_are_guarded_too(examples, client, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 6)).repeat(2, axis=0) + rng.normal(0, 0.05, (600, 6))
    if examples == "pairs":  # Only a model that has learned from true pairs can ignore these.
        rows = np.hstack([rows, rng.normal(size=(600, 30))])
    given = {"pairs": {"left": np.arange(0, 600, 2), "right": np.arange(1, 600, 2)}}
    if examples == "target":
        given = {"meta": {"y": rows[:, 0]}, "target": "y"}
    options = given | {"client": client, "max_drop": 0.1, "method": "whitened", "bits": 64}
    for seed in (0, 1):
        bsse.build(rows, tmp_path, seed=seed, **options)
    with pytest.raises(bsse.RunError, match="a drop of more than"):
        bsse.build(rng.permutation(rows), tmp_path, **options)


def test_an_append_can_fail_on_drift_and_warns_of_new_labels(out, caplog):
    new = products(60, first=400)
    for cells, cause in (
        (np.array(new["x4"]) * 1609, "'x4' varies"),
        ([None] * 60, "'x4' is empty"),
    ):
        with pytest.raises(bsse.RunError, match=cause):
            bsse.append(out, changed(new, x4=cells), fail_on_drift=True)
    assert (
        bsse.append(out, changed(new, kind=["a", "z"] * 30), fail_on_drift=True).info()["rows"]
        == 460
    )
    assert "1 label(s) are new to the index, such as 'z'" in caplog.text


def test_a_model_serves_another_table(out, client, tmp_path):
    other, first = products(90, first=700), bsse.open_index(out)
    index = bsse.build(other, tmp_path / "other", model=out, keep="x0", client=client)
    assert index.encode(other)["code"].equals(first.encode(other)["code"])
    assert index.search(id="p00700", k=1, show="x0,kind")["kind"][0] == other["kind"][0]
    assert index.predict(other, details=True)["kind"].equals(other["kind"])
    bare = bsse.build(
        other.drop_columns(["sku", "kind"]), tmp_path / "bare", model=out, client=client
    )
    assert bare.search(other[5:6], radius=0)["id"].to_pylist().count(5) == 1
    with pytest.raises(bsse.InputError, match="leave out --bits"):
        bsse.build(other, tmp_path / "no", model=out, bits=64)


@pytest.mark.parametrize("as_frame", [True, False])
def test_a_fitted_estimator_is_a_model(as_frame, client, tmp_path):
    frame = products().to_pandas()
    features = frame.iloc[:, 2:] if as_frame else frame.iloc[:, 2:].to_numpy()
    fitted = bsse.SimilarityEmbedding(16, method="whitened").fit(features, frame.kind)
    index = bsse.build(frame, tmp_path, model=fitted, id="sku", label="kind", client=client)
    assert np.array_equal(index.version.store.codes.read_rows(0, 400), fitted.transform(features))
    assert (index.predict(frame)["kind"].to_numpy() == frame.kind).mean() > 0.95
    assert bsse.append(tmp_path, products(5, first=400)).info()["rows"] == 405


def test_without_ids_a_reordered_input_passes_and_a_spoiled_one_does_not(client, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 8)).repeat(2, axis=0) + rng.normal(0, 0.02, (600, 8))
    pairs, order = np.arange(600).reshape(-1, 2), rng.permutation(600)
    options = {"method": "plain", "max_drop": 0.05, "keep_features": True, "client": client}
    bsse.build(rows, tmp_path, pairs=pairs, **options)
    bsse.build(rows[order], tmp_path, pairs=np.argsort(order)[pairs], **options)
    with pytest.raises(bsse.RunError, match="a drop of more than max_drop"):
        bsse.build(rng.normal(size=(600, 8)), tmp_path, pairs=pairs, **options)
