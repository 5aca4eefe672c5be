"""An index that a release stored must open, whole, for ever. Never regenerate these archives.

Each holds indexes with some queries, and the answers that they gave. Format 1 has one of
`tests.support.products()` for each projection family. Format 2 has one of those with a kept column
and replaced and deleted rows, and one of `benchmarks.people.customers`, with its matcher.
"""

import numpy as np
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.storage.verify import verify
from tests.support import products, unpack_released

QUESTIONS = {
    "changed": {
        "encode": lambda index, rows: index.encode(rows),
        "search": lambda index, rows: index.search(rows, where="kind <> 'a'", show="x0"),
        "predict": lambda index, rows: index.predict(rows, details=True),
    },
    "records": {
        "encode": lambda index, rows: index.encode(rows),
        "search": lambda index, rows: index.search(rows),
        "judge": lambda index, rows: index.judge(rows[1:], rows[:-1]),
    },
}


def assert_same(now, path):
    then = pq.read_table(path)
    for name in then.column_names:
        if then[name].type == "double":
            np.testing.assert_allclose(now[name], then[name], rtol=1e-4, atol=1e-5)
        else:
            assert now[name].to_pylist() == then[name].to_pylist()


@pytest.mark.parametrize("family", ["axis", "linear", "polynomial", "neural"])
def test_format_1_gives_the_answers_that_it_gave_and_takes_new_rows(family, client, tmp_path):
    unpack_released(1, tmp_path)
    index, queries = bsse.open_index(tmp_path / family), pq.read_table(tmp_path / "queries.parquet")
    assert verify(index.version) == []
    for verb in ("encode", "search", "predict"):
        assert_same(getattr(index, verb)(queries), tmp_path / f"{family}-{verb}.parquet")
    grown = bsse.append(tmp_path / family, products(10, first=400), client=client)
    assert grown.info()["rows"] == 410
    assert verify(grown.version) == []


@pytest.mark.parametrize("name", QUESTIONS)
def test_format_2_gives_the_answers_that_it_gave_and_takes_new_rows(name, client, tmp_path):
    unpack_released(2, tmp_path)
    index = bsse.open_index(tmp_path / name)
    queries = pq.read_table(tmp_path / f"{name}-queries.parquet")
    assert verify(index.version) == []
    for verb, ask in QUESTIONS[name].items():
        assert_same(ask(index, queries), tmp_path / f"{name}-{verb}.parquet")
    grown = bsse.append(tmp_path / name, queries, client=client)
    assert grown.info()["rows"] == index.info()["rows"] + len(queries)
    assert verify(grown.version) == []
