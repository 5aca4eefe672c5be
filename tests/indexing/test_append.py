import shutil

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.errors import InputError
from bsse.storage.verify import verify
from bsse.storage.versions import open_version
from tests.support import QUICK, products, stored_codes, twins


@pytest.fixture(scope="module")
def original(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "data").mkdir()
    pq.write_table(products(), folder / "data" / "first.parquet")
    bsse.build(folder / "data", folder / "index", id="sku", label="kind", client=client, **QUICK)
    return folder


@pytest.fixture
def index(original, tmp_path):
    return shutil.copytree(original / "index", tmp_path / "index")


def entries(index):
    files = bsse.open_index(index).info()["buckets"] + "/*/*.parquet"
    return duckdb.execute("SELECT table_id, bucket, id FROM read_parquet(?)", [files]).fetchall()


def test_old_rows_keep_their_codes_and_keys_and_new_rows_are_found(index, client):
    codes, keys, new = stored_codes(index), entries(index), products(30, first=400)
    grown = bsse.append(index, new, client=client)
    np.testing.assert_array_equal(stored_codes(index)[:400], codes)
    added = [
        (table, bucket, row["id"])
        for row in grown.encode(new).to_pylist()
        for table, bucket in enumerate(row["buckets"])
    ]
    assert sorted(entries(index)) == sorted(keys + added)
    assert "p00400" in grown.search(new.slice(0, 1), radius=0)["id"].to_pylist()
    assert verify(grown.version) == []
    assert not any("drifted" in warning for warning in grown.version.manifest.warnings)


@pytest.mark.slow
def test_row_numbers_carry_on_across_chunks_and_appends(tmp_path, client):
    features, _ = twins(4600)
    meta = pa.table({"size": features[:, 0].astype(float)})
    options = QUICK | {"bits": 9, "target": "size", "client": client}
    bsse.build(features[:200], tmp_path, meta=meta[:200], **options)
    for start, stop in [(200, 2048), (2048, 2049), (2049, 4600)]:
        index = bsse.append(tmp_path, features[start:stop], meta=meta[start:stop], client=client)
    rows = pq.read_table(index.version.folder.path("rows"))
    assert rows["id"].to_pylist() == rows["row"].to_pylist() == list(range(4600))
    np.testing.assert_array_equal(rows["size"], meta["size"])
    assert rows["code"].to_pylist() == index.encode(features)["code"].to_pylist()
    assert verify(index.version) == []


def test_an_id_that_is_already_there_is_named(index, client):
    before = open_version(index)
    with pytest.raises(InputError, match="'p00390' is already in the index"):
        bsse.append(index, products(30, first=390), client=client)
    assert open_version(index) == before


def test_rows_far_from_the_training_rows_bring_a_warning(index, client):
    grown = bsse.append(
        index, products(60, first=400, shift=30).drop_columns("kind"), client=client
    )
    assert any("drifted" in warning for warning in grown.version.manifest.warnings)


def test_only_unseen_files_are_taken_in(original, index, client):
    data = original / "data"
    unchanged = bsse.append(index, data, new_files=True, client=client)
    assert unchanged.version.manifest.parent is None
    pq.write_table(products(30, first=400), data / "second.parquet")
    grown = bsse.append(index, data, new_files=True, client=client).info()
    assert grown["rows"] == 430
    assert bsse.append(index, data, new_files=True, client=client).info() == grown


@pytest.mark.slow
def test_a_rebuild_warns_of_appended_rows_that_it_leaves_out(
    original, index, client, tmp_path, caplog
):
    options = QUICK | {"id": "sku", "label": "kind", "force": True, "client": client}
    bsse.build(original / "data" / "first.parquet", index, **options)
    assert "rollback" not in caplog.text
    pq.write_table(products(30, first=400), tmp_path / "late.parquet")
    bsse.append(index, tmp_path / "late.parquet", client=client)
    bsse.build(original / "data" / "first.parquet", index, **options)
    (warning,) = [message for message in caplog.messages if "rollback" in message]
    assert "430 rows" in warning and "own 400" in warning and "late.parquet" in warning


@pytest.mark.slow
def test_a_file_without_ids_that_is_appended_twice_is_named(tmp_path, client, caplog):
    index, late = tmp_path / "index", tmp_path / "late.parquet"
    bsse.build(products().drop_columns("sku"), index, label="kind", client=client, **QUICK)
    pq.write_table(products(30, first=400).drop_columns("sku"), late)
    bsse.append(index, late, client=client)
    assert "already" not in caplog.text
    assert bsse.append(index, late, client=client).info()["rows"] == 460
    assert "late.parquet were in the index already" in caplog.text


def test_pruning_keeps_the_current_version_and_the_one_before_and_both_stay_whole(index, client):
    names = [
        bsse.append(index, products(5, first=first), keep_versions=2, client=client).info()[
            "version"
        ]
        for first in (400, 500, 600)
    ]
    assert sorted(path.name for path in (index / "versions").iterdir()) == names[1:]
    assert [verify(open_version(index, name)) for name in names[1:]] == [[], []]
