"""Files that name rows by their ids: lists of ids, pairs, and an earlier result of dedupe."""

import csv

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bsse
from bsse.errors import InputError
from bsse.ingest.pairs import PairRows
from bsse.io import output
from bsse.io.inputs import Input
from bsse.storage.ids import named_rows

TWINS = ["=2", "'=2"]
IDS = [*TWINS, "'+4915112345", "+4930", "@home", "-5", "'-5", "'t Hart", "A-1", "0"]


def rows_with(ids):
    return pa.table({"key": ids, "x": [float(n) for n in range(len(ids))]})


def build(ids, folder, client):
    return bsse.build(rows_with(ids), folder, id="key", method="plain", bits=8, client=client)


@pytest.fixture(scope="module")
def index(tmp_path_factory, client):
    return build(IDS, tmp_path_factory.mktemp("index"), client)


def named(index, path, ids=IDS):
    return [ids[row] if row >= 0 else None for row in named_rows(index.version, str(path))[1]]


@given(st.text("'=+-@ \t5a"))
def test_the_guard_against_formulas_can_be_undone(text):
    assert output.unguard(output.guard(text)) == text


@pytest.mark.parametrize("raw", [False, True])
def test_a_result_names_the_rows_that_it_lists(raw, index, tmp_path):
    for ids in (IDS, IDS[2:], *([id] for id in IDS[2:])):
        output.write_file([pa.table({"key": ids})], f"{tmp_path}/ids.csv", raw)
        assert named(index, tmp_path / "ids.csv") == ids


def test_a_cell_that_may_be_either_of_two_ids_is_refused(index, save):
    with pytest.raises(InputError, match="'=2 is ambiguous"):
        named(index, save("key\n'=2\n"))
    assert named(index, save("key\n=2\n")) == ["=2"]
    assert named(index, save("key\n''=2\n")) == ["'=2"]


def test_a_file_that_is_plainly_raw_is_read_as_written(index, save):
    assert named(index, save("key\n+4930\n'@home\n")) == ["+4930", None]


def test_the_file_that_appended_a_row_erases_it(tmp_path, save, client):
    build(["a", "b", "c"], tmp_path / "index", client)
    path = save("key,x\n'+4915112345,7\n")
    assert bsse.append(tmp_path / "index", path, client=client).info()["rows"] == 4
    assert bsse.delete(tmp_path / "index", path, erase=True, client=client).info()["rows"] == 3


@pytest.mark.parametrize("raw", [False, True])
def test_a_result_serves_as_a_file_of_pairs(raw, index, tmp_path):
    pairs = {"left": IDS, "right": IDS[::-1]}
    output.write_file([pa.table(pairs)], f"{tmp_path}/pairs.csv", raw)
    side = index.version.store.ids, "string"
    read = PairRows(Input(f"{tmp_path}/pairs.csv")).read().across(side, side)
    assert {
        "left": [IDS[row] for row in read.left],
        "right": [IDS[row] for row in read.right],
    } == pairs


@pytest.mark.parametrize("raw", [False, True])
def test_previous_clusters_keep_their_ids(raw, index, tmp_path, client, caplog):
    previous = pa.table({"id": IDS, "cluster": IDS[::-1]})
    output.write_file([previous], f"{tmp_path}/previous.csv", raw)
    results = []
    for source in (previous, f"{tmp_path}/previous.csv"):
        index.dedupe(tmp_path / "out.csv", previous=source, threshold=0.999, client=client)
        results.append(list(csv.reader((tmp_path / "out.csv").read_text().splitlines())))
    assert results[0] == results[1] and "not in the index" not in caplog.text


@pytest.mark.parametrize(
    ("text", "ids", "warning"),
    [
        ("A-1\n@home\n", ["A-1", "@home"], ""),
        ("A-1,\n@home,\n", ["A-1", "@home"], ""),
        ("'@home\nA-1\n", ["@home", "A-1"], ""),
        (",0\n0,A-1\n1,@home\n", ["A-1", "@home"], ""),
        ("a-1\n@home\n", ["@home"], "'a-1', is no id and was read as a header"),
        ("0\nA-1\n", ["0", "A-1"], "pandas also writes 0 as a header"),
    ],
)
def test_the_first_line_of_a_list_is_never_lost_silently(text, ids, warning, index, save, caplog):
    assert named(index, save(text)) == ids
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_integer_ids_may_have_been_written_as_floats(tmp_path, save, client):
    ids = [7, 1200, 2**53]
    index = build(ids, tmp_path / "index", client)
    listed = save(f"key\n1200.0\n7.0\n7.000\n{2**53}.0\n")
    assert named(index, listed, ids) == [1200, 7, None, None]


def test_a_stream_of_ids_is_refused(index):
    with pytest.raises(InputError, match="read_all"):
        named_rows(index.version, pa.table({"key": IDS}).to_reader())
