import datetime as dt
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bsse.errors import InputError
from bsse.ingest.infer_schema import TrainingRows
from bsse.ingest.scan import ScanContext
from bsse.io.inputs import Input
from bsse.schema.definition import MAX_CATEGORIES, MAX_FEATURES, Schema
from tests.ingest.sources import open_like, open_source

NAN = np.nan
ROWS = np.arange(24, dtype=np.float32).reshape(8, 3)
TYPED = pa.table(
    {
        "n": pa.array([1, None, 3, 4], pa.int16()),
        "price": [Decimal("1.25"), Decimal("2.50"), None, Decimal("0.00")],
        "ok": [True, False, None, True],
        "day": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 3), dt.date(1970, 1, 1)],
        "at": pa.array([1500, 0, None, 0], pa.timestamp("ms", "Europe/Paris")),
        "wait": pa.array([2000, 0, 0, None], pa.duration("ms")),
        "size": pa.array(["s", "m", None, "s"]).dictionary_encode(),
        "v": [[1.0, 2.0], None, [5.0, None], [7.0, 8.0]],
    }
)
TYPED_FEATURES = [
    [1, 1.25, 1, 86400, 1.5, 2, 0, 1, 1, 2],
    [NAN, 2.5, 0, NAN, 0, 0, 1, 0, NAN, NAN],
    [3, NAN, NAN, 172800, NAN, 0, NAN, NAN, 5, NAN],
    [4, 0, 1, 0, 0, NAN, 0, 1, 7, 8],
]


@pytest.mark.parametrize("form", ["arrow", "pandas", "polars", "parquet"])
def test_every_column_type_becomes_features(form, tmp_path, read):
    pq.write_table(TYPED, tmp_path / "t.parquet")
    forms = {"arrow": TYPED, "pandas": TYPED.to_pandas(), "polars": pl.from_arrow(TYPED)}
    found = read(forms.get(form, tmp_path / "t.parquet"))
    assert_array_equal(found.features, TYPED_FEATURES)
    assert found.names[-4:] == ["size=m", "size=s", "v[0]", "v[1]"]
    assert "10 missing value(s)" in found.warnings
    assert Schema.model_validate_json(found.schema.model_dump_json()) == found.schema


@pytest.mark.parametrize(
    ("values", "dtype"), [([1, 2**24], "float32"), ([1, 2**24 + 1], "float64"), ([0.1], "float64")]
)
def test_float32_is_used_only_where_it_is_exact(values, dtype, read):
    found = read(pa.table({"a": values}))
    assert found.features.dtype == dtype and found.features[:, 0].tolist() == values


@pytest.mark.parametrize(
    "ids", [[2**53 + 1, -(2**63)], ["007", "7"], [str(2**64), "1"], ["=1+1", "a\"b'c"], ["NA", "1"]]
)
def test_ids_come_back_exactly(ids, tmp_path, read):
    frame = pd.DataFrame({"key": ids, "x": [1, 2]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for data in (frame, frame.set_index("key"), tmp_path / "t.csv"):
        assert read(data, id="KEY").meta["id"] == ids


def test_unsigned_ids_beyond_int64_become_text(read):
    table = pa.table({"id": pa.array([2**64 - 1], pa.uint64()), "x": [1]})
    assert read(table, id="id").meta["id"] == [str(2**64 - 1)]


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        (["a", "", None, "NA"], ["a", None, None, "NA"]),
        ([1.0, NAN, 2.0, 1.0], [1, None, 2, 1]),
        ([0.5, NAN, 2.0, 1.0], [0.5, None, 2.0, 1.0]),
        ([True, None, False, True], [True, None, False, True]),
        ([["a", "b"], [], None, [None, "c"]], [["a", "b"], None, None, ["c"]]),
        (pl.Series([["a"], ["b"], ["a"], None]), [["a"], ["b"], ["a"], None]),
    ],
)
def test_an_empty_label_is_null(given, labels, read):
    frame = pl.DataFrame({"x": [1, 2, 3, 4], "kind": given})
    assert read(frame, label="kind").meta["kind"] == labels


def test_targets_and_groups_are_no_features(save, read):
    found = read(save("x;y;g;z\n1;1,5;a;q\n2;;;r\n"), target=["Y"], group="g", ignore=["z"])
    assert found.names == ["x"]
    assert found.meta == {"id": [0, 1], "y": [1.5, None], "group": ["a", ""]}


def test_a_folder_joins_files_whose_columns_differ_in_order_case_and_type(tmp_path, save, read):
    pq.write_table(pa.table({"a": [1, 2], "b": [None, None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"B": [4.5], "a": [3.5]}), tmp_path / "2.parquet")
    save("", "_SUCCESS"), save("junk", "_temporary/3.parquet"), save("junk", "._1.parquet")
    for data in (tmp_path, f"{tmp_path}/*.parquet", sorted(tmp_path.glob("?.parquet"))):
        assert_array_equal(read(data).features, [[1, NAN], [2, NAN], [3.5, 4.5]])
    pq.write_table(pa.table({"a": [1]}), tmp_path / "3.parquet")
    found = read(tmp_path)
    assert_array_equal(found.features[2:], [[3.5, 4.5], [1, NAN]])
    assert "3.parquet, lack the column(s) 'b'" in found.warnings
    pq.write_table(pa.table({"left": [1], "right": [2]}), tmp_path / "pairs.parquet")
    with pytest.raises(InputError, match=r"pairs.parquet has none of the features of .*1.parquet"):
        read(tmp_path)


def test_partition_folders_are_columns(tmp_path, read):
    table = pa.table({"x": [1, 2, 3], "kind": ["a b", "a b", "c"]})
    pq.write_to_dataset(table, tmp_path / "run=3", partition_cols=["kind"])
    found = read(tmp_path / "run=3", label="kind")
    assert found.names == ["x"] and found.meta["kind"] == ["a b", "a b", "c"]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any), st.data())
def test_any_run_of_rows_comes_in_order(lengths, data):
    rows = np.arange(sum(lengths))
    table = pa.table({"x": pa.chunked_array(np.split(rows, np.cumsum(lengths)[:-1]))})
    training = TrainingRows(Input(table), Input(pa.table({"y": rows})), target=["y"])
    source = training.read(lambda _: ScanContext(max_batch_rows=4))
    start = data.draw(st.integers(0, len(rows) - 1))
    run = rows[start : (stop := data.draw(st.integers(start + 1, len(rows))))].tolist()
    assert source.features(start, stop)[:, 0].tolist() == run
    assert source.meta(start, stop).to_pydict() == {"id": run, "y": run}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", ["uint8", "float16", ">f4", "int64"])
def test_zarr_is_read_in_place_also_inside_a_group(version, dtype, tmp_path):
    group = zarr.open_group(tmp_path / "g.zarr", mode="w", zarr_format=version)
    group.create_array("deep/x", data=ROWS.astype(dtype), chunks=(3, 2))
    group.create_array("time", data=np.arange(8))
    for location in (f"{tmp_path}/g.zarr", f"{tmp_path}/g.zarr/deep/x"):
        source = open_source(location)
        rows = source.features(2, 7)
        assert rows.dtype == source.schema.dtype and rows.tolist() == ROWS[2:7].tolist()
    group.create_array("other", data=ROWS)
    with pytest.raises(InputError, match="several 2-D arrays"):
        open_source(f"{tmp_path}/g.zarr")


def test_arrays_take_their_ids_and_labels_from_meta(tmp_path, save, read):
    np.save(tmp_path / "x.npy", np.asfortranarray(ROWS))
    meta = save("id,kind\n" + "".join(f"r{n},{n % 2}\n" for n in range(8)))
    lazy = da.from_array(ROWS, chunks=(3, 2))
    sparse = scipy.sparse.coo_matrix(ROWS)
    for data in (ROWS, tmp_path / "x.npy", lazy, lazy[lazy[:, 0] >= 0], sparse):
        found = read(data, meta=meta, id="id", label="kind")
        assert_array_equal(found.features, ROWS)
        assert found.meta["id"][-1] == "r7" and found.meta["kind"] == [0, 1] * 4


def test_an_infinite_value_in_zarr_names_its_row(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=np.where(ROWS == 16, np.inf, ROWS))
    with pytest.raises(InputError, match="row 5, column 1"):
        open_source(f"{tmp_path}/x.zarr").features(4, 8)


def test_a_pickle_inside_npy_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", ROWS.astype(object))
    with pytest.raises(InputError, match="objects"):
        open_source(tmp_path / "x.npy")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("no/such.csv", {}, "does not exist"),
        (__file__, {}, r"\.py files are not read"),
        (ROWS[0], {}, "must be .rows, features"),
        (ROWS * 1j, {}, "complex"),
        (ROWS, {"label": "kind"}, "--meta"),
        (ROWS, {"meta": {"kind": [1]}}, "1 rows and the data has 8"),
        (np.zeros((1, MAX_FEATURES + 1)), {}, "the limit is 65,536"),
        ({"x": [1], "kind": [1]}, {"label": "knid"}, "no column 'knid'.*did you mean 'kind'"),
        ({"x": [1]}, {"ignore": ["y"]}, "no column 'y' for --ignore"),
        ({"x": [1], "Code": [1]}, {"label": "code"}, "cannot be named 'Code'"),
        ({"kind": [1]}, {"label": "kind"}, "left to be a feature"),
        ({"name": list("ab")}, {"text": ["name"], "category": ["name"]}, "both --text and"),
        (
            {"town": [f"t{n}" for n in range(MAX_CATEGORIES + 1)] * 3},
            {"category": ["town"]},
            "more than 1,000.*--text town",
        ),
        ({"blob": [b"a", b"a"]}, {}, "'blob'.*binary"),
        ({"v": [[1, 2], [1, 2], [1]]}, {}, "data row 3.*1 values where 2"),
        ({"v": [[1.0], [np.inf]]}, {}, "data row 2.*infinite"),
        ({"x": [1, 2], "y": ["1", "tall"]}, {"target": ["y"]}, "data row 2, column 'y'"),
        (pd.DataFrame({"x": [1, "oops", 2.5]}), {}, "data row 2, column 'x'"),
    ],
)
def test_bad_input_names_its_cause(data, options, message, read):
    with pytest.raises(InputError, match=message):
        read(data, **options)


def test_appended_rows_are_read_as_the_first_were(save, read):
    schema = open_source(save("x,c,kind\n1,p,1\n2,q,2\n3,q,2\n4,p,1\n"), label="kind").schema
    found = read(open_like(save("C,extra,X\nq,?,5\nnew,?,6\n"), schema, first_row=4))
    assert found.features.tolist() == [[5, 0, 1], [6, 0, 0]] and "'new'" in found.warnings
    assert found.meta == {"id": [4, 5], "kind": [None, None]}
    with pytest.raises(InputError, match="data row 2, column 'kind': 'b' does not fit"):
        read(open_like(save("x,c,kind\n1,p,\n1,p,b\n"), schema))


def test_the_hint_for_a_missing_feature_is_never_another_feature(save):
    schema = open_source({"x-box": [1], "y-box": [2]}).schema
    with pytest.raises(InputError, match=r"no column 'x-box'.*it has 'Y-box'"):
        open_like(save("Y-box\n1\n"), schema)
    with pytest.raises(InputError, match="did you mean 'xbox'"):
        open_like(save("y-box,xbox\n1,2\n"), schema)


def test_appended_rows_need_ids_of_the_same_type(save, read):
    schema = open_source({"id": [1], "x": [1]}, id="id").schema
    for text, message in [("x\n1\n", "no column 'id'"), ("id,x\n007,1\n", "'007'")]:
        with pytest.raises(InputError, match=message):
            read(open_like(save(text), schema))
