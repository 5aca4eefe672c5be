import csv
import io

import numpy as np
import pyarrow.csv
import pytest

import bsse
from tests.support import QUICK, info, products, run_bsse


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    bsse.build(products(), folder / "index", id="sku", label="kind", client=client, **QUICK)
    pyarrow.csv.write_csv(products()[:3], folder / "queries.csv")
    np.save(folder / "narrow.npy", np.zeros((2, 5)))
    (folder / "data_catalog.yaml").write_text("version: 1\ndatasets: {shop: {path: index}}")
    return folder


def printed(folder, *arguments):
    return list(csv.DictReader(io.StringIO(run_bsse(*arguments, cwd=folder).stdout)))


def test_search_prints_what_python_returns(folder):
    rows = printed(folder, "search", "shop", "queries.csv", "-k", 2, "--exact")
    expected = bsse.open_index(folder / "index").search(products()[:3], k=2, exact=True)
    assert list(rows[0]) == ["query_id", "rank", "id", "distance"]
    assert [row["id"] for row in rows] == expected["id"].to_pylist()


def test_judge_calls_a_row_similar_to_itself(folder):
    rows = printed(folder, "judge", "index", "queries.csv", "queries.csv", "--prior", 0.1)
    assert [(float(row["distance"]), row["similar"]) for row in rows] == [(0, "true")] * 3


def test_encode_prints_codes_as_hex(folder):
    codes = bsse.open_index(folder / "index").encode(products()[:3])["code"].to_pylist()
    rows = printed(folder, "encode", "index", "queries.csv")
    assert [bytes.fromhex(row["code"]) for row in rows] == codes


@pytest.mark.parametrize(
    "command",
    [
        "predict index queries.csv -o ./queries.csv",
        "search index quer*.csv -o queries.csv",
        "judge index narrow.npy queries.csv -o index/../queries.csv",
    ],
)
def test_a_result_is_not_written_over_its_input(folder, command):
    before = (folder / "queries.csv").read_bytes()
    assert "is also an input" in run_bsse(*command.split(), status=2, cwd=folder).stderr
    assert (folder / "queries.csv").read_bytes() == before


def test_info_has_the_promised_keys_with_absolute_locations(folder):
    about = info("index", cwd=folder)
    assert about.keys() >= {"version", "format", "radius", "tables", "shards"}
    assert (about["rows"], about["bits"], len(about["weights"])) == (400, 20, 20)
    assert all(about[key].startswith(str(folder)) for key in ("buckets", "codes", "report"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("search index narrow.npy", "5"),
        ("search nowhere queries.csv", "no published index"),
        ("search index queries.csv -k 1 --radius 1", "not both"),
        ("build queries.csv --out index --label \x1b[31m", "\\x1b[31m"),
        ("run nightly", "no job 'nightly'"),
    ],
)
def test_bad_input_exits_2_with_one_line(folder, command, cause):
    (line,) = run_bsse(*command.split(), status=2, cwd=folder).stderr.splitlines()
    assert cause in line
