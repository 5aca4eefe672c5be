"""`--map`, `--source`, `--missing`, and the columns that a second list lacks."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import bsse
from benchmarks.people import people
from bsse.cli.main import app
from bsse.errors import InputError
from bsse.flows.job import load_job
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.infer_schema import TrainingRows
from bsse.ingest.one_row import OneRow
from bsse.io.inputs import Input
from bsse.schema.columns.missing import emptied
from bsse.settings import ColumnSettings, check
from tests.ingest.sources import open_like, open_source

PEOPLE = "id,first,last,town\n1,Mary Ann,Lee,Leeds\n2,Bo,,York\n3,Cy,Day,Hull\n"


def records(data, **options):
    settings = check(ColumnSettings, {"id": "id"} | options).model_dump()
    rows = TrainingRows(Input(data, are_sources="source" in options), **settings)
    return rows.read(are_entities=lambda _: True)


def queries(data, schema, **options):
    return RowsUnderSchema(Input(data, flat_is_row=True), schema, **options).read()


def cells(source):
    values = source.values(0, source.n_rows).to_pydict()
    return {"id": source.meta(0, source.n_rows)["id"].to_pylist()} | values


def test_their_columns_are_renamed_joined_and_swapped(save):
    schema = records(save(PEOPLE)).schema
    theirs = {"Key": 9, "last": "Ann", "first": "Lee", "place": "Leeds", "zip": 7.0, "town": "x"}
    given = ["id=key", "first=last", "last=first", "town=place+zip"]
    read = queries(theirs, schema, map=given)
    assert cells(read) == {"id": [9], "first": ["Ann"], "last": ["Lee"], "town": ["Leeds 7"]}
    assert not read.warnings


def test_a_build_joins_our_columns_and_takes_later_rows_in_either_form(save):
    built = records(save(PEOPLE), map={"first+last": "name", "town": "city"}, keep="last")
    assert cells(built)["first+last"] == ["Mary Ann Lee", "Bo", "Cy Day"]
    assert [column.name for column in built.schema.columns] == ["town", "first+last"]
    assert built.kept_rows(0, 3)["last"].to_pylist() == ["Lee", None, "Day"]
    theirs = queries({"name": "Bo Fox", "city": "Ely"}, built.schema)
    ours = open_like(save("id,first,last,town\n0,Bo,Fox,Ely\n"), built.schema)
    assert cells(theirs) == cells(ours) == {"id": [0], "town": ["Ely"], "first+last": ["Bo Fox"]}
    assert not theirs.warnings and not ours.warnings


def test_their_one_column_is_split_for_an_index_that_holds_ours_apart(save):
    theirs = {"name": ["Mary Ann  Lee", "Bo", None], "town": ["a", "b", "c"]}
    read = queries(theirs, records(save(PEOPLE)).schema, map="first+last=name")
    assert cells(read)["first"] == ["Mary Ann", "Bo", None]
    assert cells(read)["last"] == ["Lee", None, None]
    assert "'name' is split" in read.warnings[0]


def test_a_table_with_both_names_is_theirs_in_queries_and_ours_in_appends(save):
    schema = records(save(PEOPLE), map="first=last").schema
    asked = queries(save(PEOPLE), schema)
    assert cells(asked)["first"] == ["Lee", None, "Day"]
    assert "--map first=first" in asked.warnings[0]
    for ours in (open_like(save(PEOPLE), schema), queries(save(PEOPLE), schema, map="first=first")):
        assert cells(ours) == cells(records(save(PEOPLE))) and not ours.warnings


def test_a_plus_may_be_part_of_a_name(save):
    schema = records(save(PEOPLE.replace("town", "a+b")), map="a+b=c++").schema
    assert cells(queries({"c++": "Ely"}, schema))["a+b"] == ["Ely"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("city=town", "index has no column 'city' .* its own name comes first"),
        ("town=citty", "no column 'citty' for --map town=citty; did you mean 'city'"),
        ("town", "give OURS=THEIRS"),
        (["town=city", "town=first"], "mapped twice"),
        (None, "None of the index's columns .* which has 'city'; .* --map"),
    ],
)
def test_a_wrong_mapping_is_refused(save, given, message):
    with pytest.raises(InputError, match=message):
        queries({"city": "Ely"}, records(save(PEOPLE)).schema, map=given)


def test_a_build_refuses_a_mapping_the_wrong_way_round(save):
    with pytest.raises(InputError, match=r"no column 'city' .* DATA's name comes first"):
        records(save(PEOPLE), map="city=town")


def test_a_column_that_other_records_lack_is_empty_but_appends_need_it(save):
    schema = records(save("id,name,born,size\n1,Ann,2001-02-03,1.5\n2,Bo,1999-01-01,2\n")).schema
    read = queries({"name": "Ann"}, schema)
    assert cells(read)["born"] == [None] and np.isnan(read.features(0, 1)).all()
    assert "'born', 'size' are not in" in read.warnings[0] and "--map" in read.warnings[0]
    with pytest.raises(InputError, match="no column 'born'"):
        open_like({"id": [3], "name": ["Cy"]}, schema)


def test_sources_are_united_and_their_ids_get_their_stems(save, tmp_path):
    save(PEOPLE, "in/crm.2024.csv")
    pq.write_table(pa.table({"id": [1], "name": ["Di Fox"]}), tmp_path / "in/web.parquet")
    built = records(tmp_path / "in", source="list", map="first+last=name", keep="town")
    assert cells(built) == {
        "id": ["crm.2024:1", "crm.2024:2", "crm.2024:3", "web:1"],
        "town": ["Leeds", "York", "Hull", None],
        "first+last": ["Mary Ann Lee", "Bo", "Cy Day", "Di Fox"],
        "list": ["crm.2024"] * 3 + ["web"],
    }
    assert built.schema.source == "list" and built.schema.columns[-1].kind == "text"
    added = {"id": ["shop:007"], "town": [None], "first+last": ["Ed"], "list": ["shop"]}
    frame = {"id": ["007"], "name": ["Ed"], "list": ["shop"]}
    text = "id,name\n007,Ed\n"
    for data in (save(text, "shop.csv"), save(text, "list=shop/0.csv"), frame):
        appended = open_like(data, built.schema)
        assert cells(appended) == added and appended.kept_rows(0, 1)["town"].null_count == 1
    asked = queries(save("id,name,town\n5,Ed,Ely\n"), built.schema)
    assert cells(asked)["id"] == ["5"] and cells(asked)["list"] == [None] and not asked.warnings


def test_the_source_of_measurements_is_kept_and_is_no_feature(save):
    built = open_source([save("x\n1\n", "a.csv"), save("x\n2\n", "b.csv")], source="lab")
    assert built.schema.feature_names == ["x"]
    assert built.kept_rows(0, 2).to_pydict() == {"lab": ["a", "b"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b/a.csv", PEOPLE, "would both be the source 'a'"),
        ("b.csv", "id,first,list\n1,Al,x\n", "has a column 'list' already"),
        ("b.csv", "id,other\n1,Al\n", "none of the features"),
        ("b.csv", "id,first\n,Al\n", "b.csv, data row 1, column 'id': the id is empty"),
    ],
)
def test_sources_that_cannot_be_united_are_refused(save, name, text, message):
    with pytest.raises(InputError, match=message):
        cells(records([save(PEOPLE, "a.csv"), save(text, name)], source="list"))


@pytest.mark.parametrize(
    ("gone", "stays", "kind"),
    [
        ([" None Given", "-999.0", "-999,00", "9,90", "a.(b"], ["0", "-9990", "ax(b"], pa.string()),
        (["\u2212999", "-9.99E+02"], ["09.9", "-999,000"], pa.string()),
        ([-999], [0, 999], pa.int16()),
        ([-999, 9.9], [0, 9], pa.float32()),
        ([decimal.Decimal("9.90")], [decimal.Decimal("0.00")], pa.decimal128(5, 2)),
        ([datetime.date(1900, 1, 1)], [datetime.date(1900, 1, 2)], pa.date32()),
        ([datetime.datetime(1900, 1, 1)], [datetime.datetime(1900, 1, 1, 5)], pa.timestamp("us")),
    ],
)
def test_missing_values_are_found_in_each_type(gone, stays, kind):
    missing = "none given", "-999", "9.9", "0000000000", "1900-01-01", "a.(b"
    expected = [None] * len(gone) + stays
    assert emptied(pa.array(gone + stays, kind), missing).to_pylist() == expected
    lists = pa.array([stays, None, gone + stays], pa.list_(kind))[1:]
    assert emptied(lists, missing).to_pylist() == [None, expected]


def test_missing_values_are_stored_and_spare_the_id(save, read):
    text = 'id,x,v,y\n-999,none given,"[-999,-999,0]",-999\n2,1.5,"[1,2,3]",4\n'
    built = read(save(text), id="id", target=["y"], missing=("-999", "none given"))
    assert built.meta == {"id": [-999, 2], "y": [None, 4]}
    assert np.isnan(built.features).tolist() == [[True, True, True, False], [False] * 4]
    np.testing.assert_equal(read(open_like(save(text), built.schema)).features, built.features)
    array = read(np.array([[1, -999], [2, 3]]), missing=("-999",))
    assert np.isnan(array.features).tolist() == [[False, True], [False, False]]
    assert OneRow(array.schema, print).read(np.array([1, -999])) is None


def test_a_job_takes_a_dict_and_values_that_yaml_reads_as_numbers(tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text("version: 1\ndata: a\nout: b\nmap: {a+b: c}\nmissing: [-999, 1900-01-01]\n")
    assert (load_job(job).map, load_job(job).missing) == ((("a+b", "c"),), ("-999", "1900-01-01"))


def test_the_commands_take_them_all(tmp_path, monkeypatch, client):
    def run(*arguments):
        if arguments[0] in ("build", "append", "link"):
            arguments += ("--scheduler", client.scheduler.address)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    rows = people(150).to_pandas().drop_duplicates("entity").drop(columns="entity").dropna()
    one, other = rows.columns[1:3]
    theirs = rows.drop(columns=[one, other]).assign(name=rows[one] + " " + rows[other])
    rows[:-5].to_csv("in-crm.csv", index=False)
    theirs[-5:].to_csv("web.csv", index=False)
    theirs.rename(columns={"street": "road", "id": "key"}).to_csv("offers.csv", index=False)
    options = "--id", "id", "--source", "list", "--missing", "-999", "--method", "plain"
    run("build", "in-*.csv", "--out", "index", "--map", f"{one}+{other}=name", *options)
    run("append", "index", "web.csv")
    given = "--map", "street=road", "--map", "id=key"
    last = rows.id.iloc[-1]
    assert f"\n{last},1,web:{last}," in run("search", "index", "offers.csv", "-k", "1", *given)
    run("link", "index", "offers.csv", "-o", "links.csv", *given)
    assert f"\n{last},web:{last}," in (tmp_path / "links.csv").read_text()
    reused = bsse.build("web.csv", "reused", model="index", client=client)
    assert reused.search(theirs[-1:], k=1)["id"].to_pylist() == [f"web:{last}"]
