"""`--where`, held to DuckDB over every type of column, and the columns that `--show` takes."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsse
from benchmarks.people import people
from bsse.search.columns import StoredColumns
from tests.support import QUICK, products

N_ROWS = 240
FRACTIONS = ["0.0", "-0.0", "0.1", "0.5", "-2.5", "3", "19.99", "0.29", "1000000.25", "16777217"]
SMALL_INTEGERS = ["0", "1", "-3", "3", "127"]
INTEGERS = [*SMALL_INTEGERS, "1000000", "16777216", "16777217", "2147483647"]
LARGE_INTEGERS = [*INTEGERS, *map(str, [2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1])]
DAYS = ["1969-12-31", "2024-01-10", "2024-01-11", "2024-02-29"]
TIMES = [*DAYS, "1969-12-31 23:59:59", "2024-01-10 12:00:00", "2024-01-11 00:00:01"]
EXACT_TIMES = [*TIMES, "2024-01-10 12:00:00.000001"]
TEXTS = ["007", "7", "Ana", "ana", "O'Neil", "Ölund", "z"]


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


NUMBER_CONSTANTS = [
    *FRACTIONS,
    *LARGE_INTEGERS,
    *["1e6", "1.999e1", "-0e0", "9.007199254740993e15", "1e30", "2.999999999", "19.990000001"],
    *["9007199254740992.5", str(2**63), str(-(2**70)), "'3'", "'127'"],
]
TIME_CONSTANTS = [
    kind + quoted(time) for time in EXACT_TIMES for kind in ("", "DATE ", "TIMESTAMP ")
]
# For each column: its type, how a cell is made from text, its cells, and constants to compare with.
COLUMNS = {
    "f32": (pa.float32(), float, FRACTIONS, NUMBER_CONSTANTS),
    "f64": (pa.float64(), float, FRACTIONS, NUMBER_CONSTANTS),
    "money": (pa.decimal128(12, 2), Decimal, FRACTIONS, FRACTIONS),
    "i8": (pa.int8(), int, SMALL_INTEGERS, NUMBER_CONSTANTS),
    "i32": (pa.int32(), int, INTEGERS, NUMBER_CONSTANTS),
    "i64": (pa.int64(), int, LARGE_INTEGERS, NUMBER_CONSTANTS),
    "day": (pa.date32(), dt.date.fromisoformat, DAYS, TIME_CONSTANTS),
    "millis": (pa.timestamp("ms"), dt.datetime.fromisoformat, TIMES, TIME_CONSTANTS),
    "micros": (pa.timestamp("us"), dt.datetime.fromisoformat, EXACT_TIMES, TIME_CONSTANTS),
    "flag": (pa.bool_(), "true".__eq__, ["true", "false"], ["TRUE", "FALSE", "'true'"]),
    "word": (pa.string(), str, TEXTS, list(map(quoted, TEXTS))),
    "target": (pa.float32(), float, FRACTIONS, NUMBER_CONSTANTS),
    "id": (pa.string(), None, None, ["'b1'", "'b17'", "'c'"]),
}


@pytest.fixture(scope="module")
def typed(client, tmp_path_factory):
    """An index that keeps a column of each type, and the same file in DuckDB."""
    folder = tmp_path_factory.mktemp("typed")
    rng = np.random.default_rng(0)
    columns = {"id": [f"b{row}" for row in range(N_ROWS)], "x": rng.normal(size=N_ROWS)}
    for name, (arrow_type, parse, cells, _) in COLUMNS.items():
        if cells:
            choices = pa.array([*map(parse, cells), None], arrow_type)
            columns[name] = choices.take(rng.integers(len(choices), size=N_ROWS))
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    kept = ",".join(name for name in COLUMNS if name not in ("id", "target"))
    options = {"id": "id", "target": "target", "keep": kept, "ignore": kept, "client": client}
    index = bsse.build(folder / "rows.parquet", folder / "index", **options, **QUICK)
    with duckdb.connect() as database:
        database.execute("CREATE TABLE t AS FROM read_parquet(?)", [str(folder / "rows.parquet")])
        yield index, database


def passing(index, condition):
    return set(index.search({"x": 0.0}, k=10 * N_ROWS, where=condition)["id"].to_pylist())


def assert_agrees_with_duckdb(typed, condition):
    index, database = typed
    expected = {id for (id,) in database.execute(f"SELECT id FROM t WHERE {condition}").fetchall()}
    assert passing(index, condition) == expected
    return expected


@st.composite
def predicates(draw):
    name = draw(st.sampled_from(list(COLUMNS)))
    constants = st.sampled_from([*COLUMNS[name][3], "NULL"])
    first, second, third = (draw(constants) for _ in range(3))
    operator = draw(st.sampled_from(["=", "<>", "<", "<=", ">", ">="]))
    negation = draw(st.sampled_from(["", "NOT "]))
    forms = [
        f"{name} {operator} {first}",
        f"{first} {operator} {name}",
        f"{name} {negation}IN ({first})",
        f"{name} {negation}IN ({first}, {second}, {third})",
        f"{name} {negation}BETWEEN {first} AND {second}",
        f"{name} IS {negation}NULL",
    ]
    return draw(st.sampled_from(forms))


def combined(parts):
    joined = st.builds("({}) {} ({})".format, parts, st.sampled_from(["AND", "OR"]), parts)
    return joined | parts.map("NOT ({})".format)


@settings(max_examples=1000)
@given(predicates() | st.recursive(predicates(), combined, max_leaves=3))
def test_any_condition_keeps_what_duckdb_keeps(typed, condition):
    assert_agrees_with_duckdb(typed, condition)


@pytest.mark.parametrize(
    "condition",
    [
        "f32 = 19.99",
        "f32 <= 0.1 AND f32 >= 0.1",
        "target = 19.99",
        "target <> 3",
        "money = 0.29",
        "i32 > 1e6",
        "i64 > 9007199254740992.5",
        "f64 IN (0)",
        "day IN ('2024-01-10', '2024-01-11 12:00:00')",
        "day IN ('2024-01-10', TIMESTAMP '2024-01-11 12:00:00')",
        "micros IN (DATE '2024-01-10', '2024-01-10 12:00:00')",
        "id <> 'b1'",
    ],
)
def test_these_awkward_conditions_keep_what_duckdb_keeps(typed, condition):
    assert assert_agrees_with_duckdb(typed, condition)


def test_a_float32_column_stays_one_when_rows_come_from_a_csv_file(client, tmp_path):
    prices = np.resize(np.float32([19.99, 5]), 100)
    rows = pa.table({"id": np.arange(100), "x": np.linspace(0, 1, 100), "price": prices})
    options = {"id": "id", "keep": "price", "ignore": "price", "method": "plain", "client": client}
    bsse.build(rows, tmp_path / "index", **options)
    (tmp_path / "new.csv").write_text("id,x,price\n100,0.5,19.99\n")
    index = bsse.append(tmp_path / "index", tmp_path / "new.csv")
    assert passing(index, "price = 19.99") == set(range(0, 101, 2))


def test_doubles_that_float32_could_hold_are_still_compared_as_doubles(client, tmp_path):
    sizes = np.resize([2.0**30, 1000000.5], 100)
    rows = pa.table({"x": np.linspace(0, 1, 100), "size": sizes})
    index = bsse.build(rows, tmp_path, keep="size", ignore="size", method="plain", client=client)
    assert passing(index, "size IN (1073741825, 1000000.51)") == set()
    assert passing(index, "id < 3") == {0, 1, 2}  # Without --id, the ids are row numbers.


def test_columns_too_long_to_cache_give_the_same_answers(typed):
    version = typed[0].version
    cached, by_chunk = StoredColumns(version), StoredColumns(version, max_cached_rows=0)
    for condition in ("target = 19.99 OR id = 'b1'", pc.field("i8") > 1):
        assert by_chunk.passing(condition).tolist() == cached.passing(condition).tolist()
    slots = np.array([7, 2, 7])
    assert by_chunk.take("day", slots).to_pylist() == cached.take("day", slots).to_pylist()


def test_the_id_is_shown_once(typed):
    result = typed[0].search({"x": 0.0}, show="id,word")
    assert result.column_names == ["query_id", "rank", "id", "distance", "word"]


def assert_shows(index, rows, id_column, names):
    by_id = {row[id_column]: row for row in rows.to_pylist()}
    result = index.search(rows[:20], k=5, show=names).to_pylist()
    assert len(result) == 100
    for shown in result:
        assert {n: shown[n] for n in names} == {n: by_id[shown["id"]][n] for n in names}


def test_features_that_the_index_stores_can_be_shown(client, tmp_path):
    n = np.arange(400)
    added = {
        "colour": pa.array(np.array(["red", "blue", "green"])[n % 3], mask=n % 7 == 0),
        "new": pa.array(n % 2 == 0, mask=n % 5 == 0),
        "made": pa.array(np.datetime64("2024-01-01T10:30", "us") + n * 10**9, mask=n % 9 == 0),
        "price": pa.array(n / 100, mask=n % 4 == 0),
        "size": pa.array([[row / 2, 1.0] for row in n]),
    }
    rows = pa.table(products().to_pydict() | added)
    options = {"id": "sku", "label": "kind", "client": client, **QUICK}
    bsse.build(rows, tmp_path / "with", **options)
    index = bsse.delete(tmp_path / "with", ["p00003", "p00200"])
    assert_shows(index, rows, "sku", ["x1", *added])
    with pytest.raises(bsse.InputError, match="build with --keep price"):
        index.search(rows[:1], where="price > 1")
    without = bsse.build(rows, tmp_path / "without", keep_features=False, **options)
    with pytest.raises(bsse.InputError, match="build with --keep price"):
        without.search(rows[:1], show="price")


def test_the_values_of_records_can_be_shown_as_they_were_written(client, tmp_path):
    rows = people(300)
    index = bsse.build(rows, tmp_path, id="id", label="entity", client=client)
    assert_shows(index, rows, "id", ["surname", "email"])
