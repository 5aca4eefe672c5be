import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bsse.errors import InputError
from bsse.ingest.queries import read_queries, read_tests
from tests.ingest.sources import open_source

TRAINING = {"id": [1, 2, 3, 4], "Net weight": [0.1, 2, 3, 4], "colour": ["red", "blue"] * 2}
NAMED = open_source(TRAINING, id="id").schema
BARE = open_source(np.zeros((2, 3), np.float32)).schema


def one_batch(data, schema, **options):
    (rows,) = read_queries(data, schema, **options)
    return rows.features, rows.known["id"].to_pylist()


def test_columns_match_by_name_and_gaps_are_counted(save, caplog):
    text = "note,COLOUR,net_weight ,id\nhi,Red,1,q1\n,pink,,007\n"
    features, ids = one_batch(save(text), NAMED)
    assert_array_equal(features, [[1, 0, 1], [np.nan, 0, 0]])
    assert ids == ["q1", "007"]
    assert "'pink'" in caplog.text and "1 missing value(s)" in caplog.text


@pytest.mark.parametrize(
    "query",
    [
        {"Net weight": 5, "colour": "blue"},
        pd.Series({"colour": "blue", "Net weight": 5}),
        [{"Net weight": 5, "colour": "blue"}],
        {"Net weight": [5], "colour": ["blue"], "id": [None]},
        [5, 1, 0],
    ],
)
def test_one_row_can_be_given_in_many_ways(query):
    features, ids = one_batch(query, NAMED)
    assert features.tolist() == [[5, 1, 0]] and ids == [0]


@pytest.mark.parametrize("text", ["1,2,3\n", "a,b,c\n1,2,3\n", "id,a,b,c\n9,1,2,3\n"])
def test_a_table_is_matched_to_an_array_by_position(text, save):
    assert one_batch(save(text), BARE)[0].tolist() == [[1, 2, 3]]


def test_a_list_column_stands_for_an_array():
    assert one_batch({"name": ["a"], "vector": [[1, 2, 3]]}, BARE)[0].tolist() == [[1, 2, 3]]


def test_no_queries_give_no_batches(save):
    for data in (save("Net weight,colour\n"), np.empty((0, 3)), []):
        assert not list(read_queries(data, NAMED))


@pytest.mark.parametrize(
    ("data", "schema", "message"),
    [
        (np.zeros(4), BARE, "Wrong width.* 4 features.* 3"),
        ({"a": [1]}, BARE, "Wrong width"),
        ({"colour": ["red"]}, NAMED, "no column 'Net weight'"),
        (np.array([1, 2, 1e300]), BARE, "too large"),
        ({"Net weight": ["1,234"], "colour": ["red"]}, NAMED, "ambiguous"),
    ],
)
def test_queries_that_do_not_fit_are_refused(data, schema, message):
    with pytest.raises(InputError, match=message):
        one_batch(data, schema)


def test_training_rows_settle_what_one_query_row_cannot(save):
    schema = open_source(save("n;day\n1,5;31/01/1970\n")).schema
    assert one_batch(save("n;day\n1,250;02/01/1970\n"), schema)[0].tolist() == [[1.25, 86400]]
    assert one_batch(save("n,day\n2.5,1970-01-02\n"), schema)[0].tolist() == [[2.5, 86400]]
    with pytest.raises(InputError, match="ambiguous"):
        one_batch(save("n,day\n1.250,1970-01-02\n"), schema)


def test_reading_queries_loads_no_heavy_library():
    code = "import sys, bsse.ingest.queries, bsse.cli.output; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "zarr", "dask", "duckdb", "scipy"} & set(loaded)


@pytest.mark.parametrize("vector", [[1, 2, 3], (1.0, 2.0, 3.0), np.array([1, 2, 3], np.float32)])
def test_a_dict_of_one_vector_is_one_query(vector):
    embedded = open_source({"emb": [[0, 0, 1], [0, 1, 0]]}).schema
    for schema in (embedded, BARE):
        features, ids = one_batch({"emb": vector}, schema)
        assert features.tolist() == [[1, 2, 3]] and ids == [0]
    with pytest.raises(InputError, match="has 2 values where 3 are expected"):
        one_batch({"emb": vector[:2]}, embedded)


@pytest.mark.parametrize("vectors", [[[1, 2, 3], [4, 5, 6]], np.arange(1, 7).reshape(2, 3)])
def test_a_dict_of_several_vectors_is_several_queries(vectors):
    schema = open_source({"emb": [[0, 0, 1], [0, 1, 0]]}).schema
    assert one_batch({"emb": vectors}, schema)[0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert one_batch({"emb": [None, [1, 2, 3]]}, schema)[0][1].tolist() == [1, 2, 3]


def test_a_stream_of_batches_is_a_table():
    table = pa.table(TRAINING)
    assert open_source(table.to_reader(max_chunksize=1), id="id").schema == NAMED
    assert one_batch(table.to_reader(max_chunksize=3), NAMED)[1] == [1, 2, 3, 4]


def test_test_rows_say_whether_their_ids_are_their_own():
    table = pa.table(TRAINING)
    assert read_tests(table, NAMED, None, None, None).take(np.array([1])).has_ids
    assert not read_tests(table.drop_columns("id"), NAMED, None, None, None).has_ids
