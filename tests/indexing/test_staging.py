"""Reading on real workers."""

import os

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import scipy.sparse
import zarr

import bsse
from bsse.errors import InputError, RunError
from bsse.execution.job import Runtime
from bsse.folder import Folder
from bsse.indexing.build import run_build
from bsse.ingest.infer_schema import TrainingRows
from bsse.io.inputs import Input
from bsse.options import BuildOptions
from bsse.settings import RunSettings
from bsse.staging.staged_input import Ingest
from bsse.staging.unique_ids import check_unique
from tests.support import QUICK, products, stored_codes

LABELLED = {"id": "sku", "label": "kind", **QUICK}


def write_parts(folder, table, rows=4):
    for start in range(0, len(table), rows):
        with fsspec.open(f"{folder}/{start:04d}.csv", "wb") as file:
            pyarrow.csv.write_csv(table.slice(start, rows), file)
    return str(folder)


@pytest.mark.slow
def test_workers_read_what_they_can_see_and_the_driver_the_rest(client, tmp_path, monkeypatch):
    bsse.build(products(), tmp_path / "frame", client=client, **LABELLED)
    hidden = write_parts(f"memory://{tmp_path.name}", products())
    bsse.build(hidden, tmp_path / "hidden", client=client, **LABELLED)
    monkeypatch.setattr("bsse.io.formats.delimited._parse", None)  # in this process alone
    bsse.build(
        write_parts(tmp_path / "in", products()), tmp_path / "seen", client=client, **LABELLED
    )
    for name in ("hidden", "seen"):
        np.testing.assert_equal(stored_codes(tmp_path / name), stored_codes(tmp_path / "frame"))


def test_an_error_on_a_worker_names_its_row_and_leaves_nothing(client, tmp_path):
    folder = write_parts(tmp_path / "in", products())
    for name in ("0200.csv", "0396.csv"):
        with open(f"{folder}/{name}", "a") as file:
            file.write(f"{name},a,1,2,oops,4,5,6\n")
    with pytest.raises(InputError, match=r"0200\.csv, data row 5, column 'x2': 'oops'"):
        bsse.build(folder, tmp_path / "out", client=client, **LABELLED)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", [int, str])
def test_a_repeated_id_is_found_across_shards(kind, runner, tmp_path):
    def check(ids):
        rows = TrainingRows(Input({"id": [*map(kind, ids)], "x": ids}), id="id")
        check_unique(
            Ingest(Folder.at(tmp_path), lambda: runner).stage(rows), lambda: runner, span_rows=100
        )

    check([*range(700)])
    with pytest.raises(InputError, match=r"row 701.*duplicate id '?650.*data row 651"):
        check([*range(700), 650, 3, 20])


@pytest.mark.parametrize("stage", ["gather", "tune"])
def test_an_input_rewritten_during_a_build_is_not_published(stage, client, tmp_path):
    table = products()
    features = np.column_stack(table.drop_columns(["sku", "kind"]).columns)
    array = zarr.create_array(tmp_path / "x.zarr", data=features)

    def meddle(name, action):
        if name == stage:
            array[:] = features[::-1] * (np.inf if stage == "gather" else 1)
            os.utime(tmp_path / "x.zarr/c/0/0", (1, 1))
        action()

    index = Folder.at(tmp_path / "out")
    request = BuildOptions(data=str(tmp_path / "x.zarr"), out=index.url, meta=table, **LABELLED)
    with pytest.raises(RunError, match=r"x\.zarr changed while it was in use"):
        run_build(request, Runtime(RunSettings(), client, meddle))
    assert not index.exists("CURRENT")


def test_a_file_that_arrives_during_a_build_does_no_harm(tmp_path):
    listing = Input(write_parts(tmp_path, products(4))).listing
    write_parts(tmp_path / "later", products(4))
    assert listing.changed() is None
    (tmp_path / "0000.csv").unlink()
    assert listing.changed() == f"{tmp_path}/0000.csv"


def test_the_estimator_takes_the_frames_and_sparse_rows_that_build_takes(client, tmp_path):
    table = products()
    mixed = table.append_column("size", pa.array(["s", "m", None, "l"] * 100))
    dense = np.column_stack(table.drop_columns(["sku", "kind"]).columns).clip(0)
    options = {name: value for name, value in QUICK.items() if name != "bits"}
    for rows in (
        mixed.drop_columns(["sku", "kind"]).to_pandas(),
        scipy.sparse.csc_array(dense),
        dense,
    ):
        bsse.build(rows, tmp_path, meta=table, client=client, **LABELLED)
        model = bsse.SimilarityEmbedding(20, **options).fit(rows, table["kind"].to_pylist())
        np.testing.assert_equal(model.transform(rows), stored_codes(tmp_path))
        assert model.score(rows, table["kind"].to_pylist()) > 0.9


def test_wild_values_that_are_allowed_break_neither_learning_nor_appends(client, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2))
    data = {"a": np.append(x[:-1, 0], 1e100), "b": x[:, 1], "y": np.append(-1e100, x[1:, 0])}
    index = bsse.build(data, tmp_path, target="y", client=client, **QUICK)
    assert index.info()["grade"] and "Too few" not in str(index.info()["warnings"])
    assert bsse.append(tmp_path, data, client=client).info()["rows"] == 800
