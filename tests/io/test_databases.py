"""Tables of SQLite and PostgreSQL, in and out."""

import datetime
import os
import sys
import tempfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from benchmarks.people import people
from bsse.errors import InputError, RunError
from bsse.io import databases
from bsse.io.catalog import locate, resolve
from bsse.io.databases import postgresql as postgresql_module
from bsse.io.databases.urls import TableUrl
from bsse.io.inputs import Input
from bsse.io.output import check_output, write_file
from tests.ingest.sources import open_source
from tests.support import free_port, products, run_bsse, stored_codes

RESULT = pa.table({"id": ["007", "=1"], "score": [0.1, None]})
ROWS = [("007", 0.1), ("=1", None)]
UTC = datetime.UTC


def read(location):
    fragments = databases.extract(resolve(location)).fragments
    batches = [batch for part in fragments for batch in part.read(part.header.names, {})]
    return [row for batch in batches for row in batch.to_pylist()]


def test_the_types_of_postgresql_survive(postgresql):
    cases = {
        "'007'::char(5)": "007",
        "12345678901234567890.10::numeric(30, 2)": Decimal("12345678901234567890.10"),
        "-0.000000012": Decimal("-0.000000012"),
        "1e38::numeric + 1": str(10**38 + 1),
        "'NaN'::numeric": None,
        "3.5::money": Decimal("3.50"),
        "'2024-01-31 10:00+02'::timestamptz": datetime.datetime(2024, 1, 31, 8, tzinfo=UTC),
        "'10:00+02'::timetz": datetime.time(8),
        "'infinity'::date": None,
        "interval '1 day 2 seconds'": 86_402,
        "ARRAY[1.5, NULL]": [1.5, None],
        "ARRAY['a', 'b,c']": ["a", "b,c"],
        "ARRAY['1.2.3.4'::cidr]": ["1.2.3.4/32"],
        "'[1.5, -2]'::vector": [1.5, -2],
        "'[1.5, -2]'::halfvec": [1.5, -2],
        "'{2:3}/3'::sparsevec": [0, 3, 0],
        f"'{'0' * 32}'::uuid": "00000000-0000-0000-0000-000000000000",
        """'{"a": 1}'::jsonb""": '{"a": 1}',
        "'(1, 2)'::point": "(1,2)",
    }
    columns = ", ".join(f"{cell} AS x{place}" for place, cell in enumerate(cases))
    postgresql.sql(
        f"CREATE TABLE t AS SELECT {columns}",
        "INSERT INTO t DEFAULT VALUES",
        f"INSERT INTO t SELECT {columns}",
    )
    rows = [list(row.values()) for row in read(postgresql.table("t"))]
    assert rows == [[*cases.values()], [None] * len(cases), [*cases.values()]]


def test_a_column_of_sqlite_may_change_its_type_at_any_row(sqlite):
    sqlite.sql(
        "CREATE TABLE t AS WITH RECURSIVE n(id) AS (SELECT 1 UNION SELECT id + 1 FROM n LIMIT 2000)"
        " SELECT id, NULL AS late, id + 0 AS mixed FROM n",
        f"INSERT INTO t VALUES ('007', 2.5, 'n/a'), ({2**60 + 1}, 1, 0.1 + 0.2)",
    )
    source = open_source(sqlite.table("t"), id="id")
    assert source.meta(1999, 2002)["id"].to_pylist() == ["2000", "007", str(2**60 + 1)]
    expected = [[np.nan, 2000], [2.5, np.nan], [1, 0.1 + 0.2]]
    np.testing.assert_equal(source.features(1999, 2002), expected)


def test_results_keep_their_types(database):
    moment = datetime.datetime(2024, 1, 31, 8, tzinfo=UTC)
    row = {"id": "007", "n": 2**62, "code": b"\0\1", "keys": [1, 2], "at": moment, "none": None}
    write_file([pa.Table.from_pylist([row | {"price": Decimal("0.15")}])], database.table("t"))
    expected = row | {"price": Decimal("0.15")}
    if database.url.startswith("sqlite"):
        expected |= {"keys": "[1, 2]", "at": "2024-01-31 08:00:00+00:00", "price": "0.15"}
    assert read(database.table("t")) == [expected]


def test_names_are_quoted(database):
    name = 'Odd "name"; DROP TABLE other --&%\'?@/'
    database.sql("CREATE TABLE other (x int)")
    for _ in range(2):
        write_file([pa.table({name: [1], "select": [2]})], resolve(database.table(name)))
    assert read(database.table(name)) == [{name: 1, "select": 2}]
    assert database.sql("SELECT count(*) FROM other") == [(0,)]


def test_only_a_table_that_bsse_wrote_is_replaced_unless_it_is_told_to(database):
    table = database.load("t", pa.table({"mine": [1]}))
    with pytest.raises(InputError, match=r"bsse did not write it.*overwrite=true"):
        write_file([RESULT], table)
    with pytest.raises(InputError, match="bsse did not write it"):  # It may appear after the check.
        databases.write(RESULT, [], table)
    with pytest.raises(InputError, match="also an input"):
        check_output(f"{table}&overwrite=true", [table])
    assert database.sql("SELECT * FROM t") == [(1,)]
    write_file([RESULT[:1]], f"{table}&overwrite=true")
    database.sql("CREATE VIEW v AS SELECT * FROM t", "CREATE INDEX by_id ON t (id)")
    write_file([RESULT[:0], RESULT[:1], RESULT[1:]], table)
    assert database.sql("DROP INDEX by_id", "SELECT * FROM v") == ROWS


@pytest.mark.parametrize("rows", [RESULT[:1], pa.table({"other": [1]})])
def test_a_result_that_fails_half_way_leaves_the_table_as_it_was(database, rows):
    def parts():
        yield rows
        yield rows
        raise KeyboardInterrupt

    write_file([RESULT], database.table("old"))
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write_file(parts(), database.table(name))
    assert database.sql("SELECT * FROM old") == ROWS
    assert databases.describe(database.table("new")) is None


def cut_connections(postgresql):
    postgresql.sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )


def test_a_lost_connection_is_an_error_and_never_a_shorter_table(postgresql):
    def parts():
        yield RESULT[:1]
        cut_connections(postgresql)
        yield RESULT[:1]

    write_file([RESULT], postgresql.table("t"))
    with pytest.raises(RunError, match=r"^Cannot write \S+table=t: [^\n]+$"):
        write_file(parts(), postgresql.table("t"))
    assert postgresql.sql("SELECT * FROM t") == ROWS
    cut = "pg_terminate_backend(CASE n WHEN 20000 THEN pg_backend_pid() END)"
    query = f"SELECT repeat('x', 1000), {cut} FROM generate_series(1, 30000) n"
    batches = postgresql_module.read(TableUrl.parse(postgresql.query(query)))
    assert len(next(batches))
    with pytest.raises(RunError, match=r"^Cannot read [^\n]+$"):
        list(batches)


def test_every_pass_reads_the_same_snapshot_and_no_file_holds_it(database, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir()
    data = Input(database.load("t", pa.table({"x": [1, 2], "y": [3, 4]})))
    before = data.fingerprint()
    assert Input(database.table("t")).fingerprint() == before
    database.sql("UPDATE t SET y = 5 WHERE x = 1")
    assert Input(database.table("t")).fingerprint() != before
    assert open_source(data, keep=["y"]).kept_rows(0, 2)["y"].to_pylist() == [3, 4]
    assert data.listing.changed() is None and not os.listdir(tmp_path / "scratch")


def test_a_large_table_is_never_whole_in_memory(postgresql):
    rows = databases.extract(
        postgresql.query("SELECT repeat('x', 999) FROM generate_series(1, 4e4)")
    )
    assert rows.size > 4e7 > 4 * max(fragment.weight for fragment in rows.fragments)


def test_the_catalog_gives_a_query(database, tmp_path):
    database.load("t", RESULT)
    url = database.url.replace(f"{tmp_path}/", "")  # This makes the path of SQLite relative.
    query = "SELECT id AS \"a+b\" FROM t WHERE id <> 'password=%41@?&' ORDER BY id DESC -- why\n;"
    catalog = tmp_path / "data_catalog.yaml"
    catalog.write_text(f"version: 1\ndatasets:\n  ids:\n    path: {url}\n    query: |\n")
    catalog.write_text(catalog.read_text() + "".join(f"      {x}\n" for x in query.split("\n")))
    location = resolve("ids", base=tmp_path)
    assert read(location) == [{"a+b": "=1"}, {"a+b": "007"}]
    assert [name.partition("?")[2] for name in Input(location).sources] == ["name=ids"]
    with pytest.raises(InputError, match="names no table for the result"):
        check_output(location)


def test_a_query_cannot_write(postgresql):
    postgresql.sql("CREATE SEQUENCE s")
    with pytest.raises(InputError, match="read-only transaction"):
        read(postgresql.query("SELECT nextval('s')"))


def test_tables_are_sources_beside_files(sqlite, tmp_path):
    (tmp_path / "web.csv").write_text("id,score\n1,2\n")
    data = Input(locate([sqlite.load("crm", RESULT), tmp_path / "web.csv"]), are_sources=True)
    ids = open_source(data, id="id", source="list").meta(0, 3)["id"]
    assert ids.to_pylist() == ["crm:007", "crm:=1", "web:1"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://ann:s3cret@127.0.0.1/db?table=t", "must not hold a password"),
        ("postgresql://ann:s3/c?r@et@127.0.0.1/db?table=t", "must not hold a password"),
        ("postgres://127.0.0.1/db?table=t&pass%77ord=s3cret", "must not hold a password"),
        ("postgresql://127.0.0.1/db", "either a table"),
        ("sqlite://crm.db?table=t", "write sqlite:///crm.db"),
        ("sqlite:///crm.db?table=t&overwrite=yes", "true or false"),
    ],
)
def test_a_wrong_url_is_refused_before_any_connection(url, message):
    with pytest.raises(InputError, match=message) as refusal:
        resolve(url)
    assert "s3" not in str(refusal.value)


def test_what_is_not_there_is_one_line(database, tmp_path):
    database.load("t", RESULT)
    with pytest.raises(InputError, match=r"^Cannot read \S+table=peple: [^\n]*peple[^\n]*$"):
        read(database.table("peple"))
    with pytest.raises(InputError, match=r"gone\.db does not exist"):
        read(f"sqlite:///{tmp_path}/gone.db?table=t")
    assert not (tmp_path / "gone.db").exists()


def test_a_server_that_cannot_be_used_is_one_line(postgresql, monkeypatch, tmp_path):
    with pytest.raises(InputError, match='schema "gone" does not exist'):
        check_output(postgresql.table("gone.t"))
    with pytest.raises(RunError, match=r"^Cannot read [^\n]*refused$"):
        read(f"postgresql://127.0.0.1:{free_port()}/db?table=t")
    table = postgresql.load("t", RESULT)
    wrong = os.environ | {"PGPASSWORD": "s3cret"}
    said = run_bsse("build", table, "--out", tmp_path / "x", "--label", "id", status=2, env=wrong)
    assert said.stderr.count("\n") == 1 and "password authentication failed" in said.stderr
    assert "s3cret" not in said.stderr and not os.listdir(tmp_path)
    with monkeypatch.context() as patch:
        (passwords := tmp_path / "pgpass").write_text(f"*:*:*:*:{os.environ['PGPASSWORD']}")
        passwords.chmod(0o600)
        patch.delenv("PGPASSWORD")
        patch.setenv("PGPASSFILE", str(passwords))
        assert len(read(table)) == 2
        patch.setitem(sys.modules, "adbc_driver_postgresql", None)
        with pytest.raises(InputError, match=r"Install bsse\[postgresql\]"):
            read(table)


def test_an_index_is_built_from_a_table_and_kept_in_step(database, tmp_path, client):
    table, index = database.load("products", products()), tmp_path / "index"
    pq.write_table(products(), tmp_path / "products.parquet")
    options = {"id": "sku", "label": "kind", "method": "plain", "bits": 20, "client": client}
    first = bsse.build(table, index, **options).info()["version"]
    bsse.build(tmp_path / "products.parquet", tmp_path / "twin", **options)
    np.testing.assert_array_equal(stored_codes(str(index)), stored_codes(str(tmp_path / "twin")))
    assert bsse.append(index, table, sync=True).info()["version"] == first
    database.sql("UPDATE products SET kind = 'z' WHERE sku = 'p00001'")
    with pytest.raises(InputError, match="no new files to take; use --sync"):
        bsse.append(index, table, new_files=True)
    assert bsse.append(index, table, sync=True).info()["version"] != first
    database.sql("UPDATE products SET sku = 'new' WHERE sku = 'p00002'")
    synced = bsse.append(index, table, sync=True)
    assert synced.search(id="new", where="kind = 'z'")["id"].to_pylist() == ["p00001"]
    assert len(synced) == 400
    if password := os.environ.get("PGPASSWORD"):
        files = [path for path in index.rglob("*") if path.is_file()]
        assert not any(password.encode() in path.read_bytes() for path in files)


def test_every_result_can_go_to_a_table(database, tmp_path, client):
    table, at = database.load("people", people(120).drop_columns("entity")), database.table
    index = bsse.build(table, tmp_path / "index", id="id", method="plain", client=client)
    clusters = index.dedupe().to_pylist()
    index.dedupe(at("clusters"), merged=at("merged"))
    index.dedupe(at("clusters"), previous=at("clusters"))
    assert read(at("clusters")) == clusters
    assert len(read(at("merged"))) == len({row["cluster"] for row in clusters})
    assert index.link(table, at("links")).links == len(read(at("links"))) >= 120
    joined = index.join(out=at("pairs"), radius=300, clusters=at("groups"))
    assert joined.pairs == len(read(at("pairs"))) > 0 and len(read(at("groups"))) == 120
    index.suggest(3, at("sheet"))
    database.sql("""UPDATE sheet SET "similar" = 'y'""")
    with pytest.raises(InputError, match="holds answers"):
        index.dedupe(at("sheet"))
    assert len(index.judge(pairs=at("sheet"))) == 3
