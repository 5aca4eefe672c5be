"""Inputs that are easy to read wrongly without noticing."""

import datetime as dt
import functools
import gzip
import http.server
import os
import threading

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal

from bsse.errors import InputError
from bsse.io.inputs import Input
from tests.ingest.sources import open_like

ROWS = np.arange(300, dtype=np.float32).reshape(150, 2) + 1


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a;b\n" + "0,5;2,25\n" * 3, [[0.5, 2.25]] * 3),
        ("0,5;2,25\n" * 3, [[0.5, 2.25]] * 3),
        ("v\tn\n" + "[0.1, 0.2]\t3\n" * 3, [[0.1, 0.2, 3]] * 3),
        ("[0.1, 0.2]\t3\n" * 3, [[0.1, 0.2, 3]] * 3),
        ("sep=,\na;b,c\n1,2\n", [[1, 2]]),
    ],
)
def test_commas_inside_cells_are_no_separators(text, rows, save, read):
    assert read(save(text)).features.tolist() == rows


def test_two_whole_readings_ask_for_the_separator(save, read):
    with pytest.raises(InputError, match=r"splits evenly at both.*sep="):
        read(save("a,b;c\nx,y;z\nx,y;z\n"))


def test_linked_folders_are_read_once(tmp_path, save, read):
    save("x\n1\n", "in/1.csv"), save("x\n2\n", "elsewhere/2.csv")
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "in")
    for data in (tmp_path / "in", f"{tmp_path}/in/**/*.csv"):
        assert read(data).features.tolist() == [[1], [2]]
    (tmp_path / "in/3.csv").symlink_to(tmp_path / "gone.csv")
    with pytest.raises(InputError, match=r"3\.csv does not exist"):
        read(tmp_path / "in")


def test_files_that_a_folder_holds_in_vain_are_counted(tmp_path, save, read):
    save("x\n1\n", "in/1.csv"), save("", "in/marker"), save("x", "in/_SUCCESS")
    assert read(tmp_path / "in").warnings == ""
    save("x\n2\n", "in/2.txt"), save("?", "in/3.csv.zst"), save("PAR1", "in/000001_0")
    (tmp_path / "in/more").symlink_to(tmp_path / "gone")
    warnings = read(tmp_path / "in").warnings
    assert warnings.startswith("4 file(s)") and warnings.endswith("000001_0")
    assert read(f"{tmp_path}/in/*.csv").warnings == ""
    assert read(f"{tmp_path}/in/*.csv*").warnings.startswith("1 file(s)")


def test_a_category_is_one_however_its_number_is_written(tmp_path, save, read):
    save("shop\n1\n2\n", "in/1.csv"), save("shop\n1.0\n2.5\n", "in/2.csv")
    found = read(tmp_path / "in", category=["shop"])
    assert found.names == ["shop=1", "shop=2", "shop=2.5"]
    assert found.features.argmax(axis=1).tolist() == [0, 1, 0, 2]


def test_a_shuffled_frame_brings_no_warning(read):
    found = read(pd.DataFrame({"x": [1, 2, 3]}).iloc[[2, 0, 1]])
    assert (found.names, found.warnings) == (["x"], "")


def test_a_delta_table_is_its_current_snapshot(tmp_path, read):
    table = pa.table({"x": [1, 2, 3], "kind": ["a b", "a b", "c"]})
    deltalake.write_deltalake(tmp_path / "t", table, partition_by=["kind"])
    deltalake.DeltaTable(tmp_path / "t").delete("x = 2")
    for data in (tmp_path / "t", tmp_path, f"{tmp_path}/t/*/*.parquet"):
        found = read(data, label="kind")
        assert found.features.tolist() == [[1], [3]] and found.meta["kind"] == ["a b", "c"]


@pytest.mark.parametrize(
    ("log", "kind"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_other_table_formats_are_refused(log, kind, tmp_path, save, read):
    save("{}", log)
    pq.write_table(pa.table({"x": [1]}), save("", "data/0.parquet"))
    with pytest.raises(InputError, match=kind):
        read(tmp_path)


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_hides_no_rows(version, tmp_path, read):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    array = group.create_group("deep").create_array("x", data=ROWS[:100], chunks=(50, 2))
    zarr.consolidate_metadata(tmp_path)
    array.append(ROWS[100:])
    assert_array_equal(read(tmp_path).features, ROWS)


def test_absent_and_truncated_chunks_are_named(tmp_path, read):
    zarr.create_array(tmp_path, data=ROWS, chunks=(40, 1))
    assert not read(tmp_path).warnings
    for name in ("0/0", "0/1", "3/1"):
        (tmp_path / "c" / name).unlink()
    assert "lacks 3 chunk(s), so 70 row(s)" in read(tmp_path).warnings
    os.truncate(tmp_path / "c/2/1", 20)
    with pytest.raises(InputError, match=f"{tmp_path}: its chunk c/2/1 is truncated"):
        read(tmp_path)


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_value_too_large_to_square_is_refused_with_its_row(column, read):
    data = {"x": [1.0, 2.0], "y": [1.0, 2.0]} | {column: [1.0, -1e300]}
    with pytest.raises(InputError, match=f"data row 2, column '{column}'.*too large"):
        read(data, target=["y"])


@pytest.mark.parametrize("rows_before", [1, 5000])
@pytest.mark.parametrize("quote", ["", '"'])
def test_too_long_a_row_is_refused_without_reading_on(rows_before, quote, save, read):
    text = "a,b\n" + "1,2\n" * rows_before + f"3,{quote}" + "x" * 40_000_000
    cut_short = gzip.compress(text.encode(), 1)[
        :-1000
    ]  # Reading to the end would be another error.
    place = "line 3" if rows_before == 1 else "data row 5001"
    for path in (save(text), save(cut_short, "rows.csv.gz")):
        with pytest.raises(InputError, match=f"{place}, is longer than the limit of 2 MB"):
            read(path)


def test_a_column_that_only_later_files_have(tmp_path, save, read):
    schema = read(save("a,note\n1,x\n", "1.csv"), ignore=["note"]).schema
    later = save("a,note,b\n2,y,5\n", "2.csv")
    found = read(tmp_path, ignore=["note"])
    assert_array_equal(found.features, [[1, np.nan], [2, 5]])
    assert "1.csv, lack the column(s) 'b'" in found.warnings
    assert (
        "no use for the column(s) 'b';" in read(open_like(later, schema, ignored=["note"])).warnings
    )
    assert read(tmp_path, target=["b"], ignore=["note"]).meta["b"] == [None, 5]


def test_parquet_is_read_as_pandas_reads_it(tmp_path, read):
    end = dt.datetime(9999, 12, 31, tzinfo=dt.UTC)
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"until": [end]}), tmp_path / "int96.parquet", **old)
    assert read(tmp_path / "int96.parquet").features.tolist() == [[end.timestamp()]]
    pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(10, 14, 2, name="key")).to_parquet(
        tmp_path / "r.parquet"
    )
    assert read(tmp_path / "r.parquet", id="key").meta["id"] == [10, 12]
    pq.write_to_dataset(pa.table({"x": [1, 2], "kind": [3, 4]}), tmp_path / "d", ["kind"])
    assert read(tmp_path / "d", label="kind").meta["kind"] == [3, 4]


def test_a_web_file_changes_with_its_date(tmp_path, save, read):
    path = save("a\n1\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.csv"
        first = Input(url).fingerprint()
        assert Input(url).fingerprint() == first
        os.utime(save("a\n2\n"), (1, 1))
        assert Input(url).fingerprint() != first and read(url).features == read(path).features
        server.shutdown()
