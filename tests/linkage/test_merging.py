import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bsse
from bsse.linkage.merging import merged_records
from bsse.linkage.merging.column_groups import addresses
from bsse.linkage.merging.plan import MergePlan
from bsse.linkage.merging.survivorship import surviving_values
from bsse.schema.definition import Column, Schema

ANN = pd.DataFrame(
    [
        ("a", "Ann Lee", "5 Oak Road", "Dover", None, "2021-03-01", "web", 1),
        ("b", "Ann Lee", "9 Elm Street", "Leeds", "ann@x.example", "2019-01-15", "crm", None),
        ("c", "Anne Lee", None, "Leeds", "lee@y.example", "2020-06-01", "shop", 3),
        ("d", "A. Lee", None, None, None, "2024-01-01", "shop", 3),
    ],
    columns=["id", "name", "street", "city", "email", "updated", "source", "visits"],
)


@pytest.fixture(scope="module")
def resolved(customers, tmp_path_factory):
    """An index in which a steward has made Ann's four rows one entity."""
    others = customers[0][:200].assign(name=customers[0].first_name + " " + customers[0].surname)
    rows = pd.concat([ANN, others[["id", "name", "street", "city", "email"]]])
    folder, kept = tmp_path_factory.mktemp("merging"), "updated,source,visits"
    bsse.build(rows, folder, id="id", method="plain", ignore=kept, keep=kept)
    return bsse.resolve(folder, pairs=pd.DataFrame({"left": "a", "right": ["b", "c", "d"]}))


@pytest.fixture
def ann(resolved, tmp_path):
    def merge(**options):
        entities = resolved.entities(merged=tmp_path / "merged.parquet", **options)
        merged = pd.read_parquet(tmp_path / "merged.parquet").set_index("entity")
        return merged.loc[entities["entity"][0].as_py()]

    return merge


def test_a_merged_cell_is_the_commonest_that_is_not_empty_or_else_the_earliest():
    values = pa.table({"name": ["Jon", "John", "JOHN", None, "Ann", "Anne", None, None]})
    schema = Schema(columns=(Column(name="name", kind="text"),), dtype="float32")
    clusters = np.array([0, 0, 0, 3, 3, 3, 3, 7])
    cells, rows = surviving_values(MergePlan(schema, (("name",),)), values, {}, clusters)["name"]
    assert cells.to_pylist() == ["John", "Ann", None] and rows.tolist() == [1, 4, 7]


def test_an_address_comes_from_one_row_and_kept_columns_are_merged(ann):
    merged = ann(provenance=True)
    assert merged[["rows", "name", "street", "city"]].tolist() == [
        4,
        "Ann Lee",
        "9 Elm Street",
        "Leeds",
    ]
    assert merged[["source", "visits"]].tolist() == ["shop", 3]
    assert merged[["name_from", "street_from", "city_from", "visits_from"]].tolist() == [*"abbc"]


def test_named_columns_come_from_one_row_and_leave_a_detected_group(ann):
    merged = ann(together=["name", "email"], provenance=True)
    assert merged[["name_from", "email_from"]].tolist() == ["b", "b"]
    assert ann(together=["street,name", "email,source"]).street == "5 Oak Road"


@pytest.mark.parametrize(
    ("prefer", "sources"),
    [
        ("updated desc", "dac"),
        ("Updated ASC", "bbb"),
        ("source=CRM,web", "bbb"),
        (["source=shop", "updated desc"], "dcc"),
        ("name desc", "ccc"),
    ],
)
def test_a_preferred_row_gives_the_values_that_it_has(prefer, sources, ann):
    merged = ann(prefer=prefer, provenance=True)
    assert "".join(merged[["name_from", "city_from", "email_from"]]) == sources


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefer": "updated"}, 'takes "updated desc"'),
        ({"prefer": "born desc"}, "no column 'born'"),
        ({"together": ["street,city", "city,email"]}, "'city' twice"),
    ],
)
def test_a_wrong_rule_is_refused(options, message, ann):
    with pytest.raises(bsse.InputError, match=message):
        ann(**options)


def test_a_preferred_value_that_no_row_has_is_named(ann, caplog):
    ann(prefer="source=CRM,wbe")
    warned = [message for message in caplog.messages if "--prefer" in message]
    assert warned == ["--prefer: no row has 'wbe' in column 'source'"]


def test_many_shards_give_what_one_does(resolved, tmp_path, monkeypatch):
    resolved.entities(merged=tmp_path / "one.csv", provenance=True)
    whole = merged_records._batches

    def small_batches(*arguments):
        return (rows[at : at + 30] for rows in whole(*arguments) for at in range(0, len(rows), 30))

    monkeypatch.setattr(merged_records, "_batches", small_batches)
    resolved.entities(merged=tmp_path / "many.csv", provenance=True)
    assert (tmp_path / "many.csv").read_text() == (tmp_path / "one.csv").read_text()


def test_the_parts_of_an_address_are_found_by_their_names():
    names = "name email_address Street zipcode City birth_city billingCity billing_post_code"
    assert addresses([*names.split(), "Address Line 2", "status", "product_code"]) == [
        ("Street", "zipcode", "City", "Address Line 2"),
        ("billingCity", "billing_post_code"),
    ]
