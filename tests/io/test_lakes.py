"""Tables whose log says which of their files are current."""

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.errors import InputError
from bsse.io.inputs import Input
from tests.ingest.sources import open_source
from tests.support import products


def numbers_in(location):
    source = open_source(str(location), id="x", ignore=["region"])
    return sorted(source.meta(0, source.n_rows)["id"].to_pylist())


def write_regions(folder, partition_by=("region",)):
    """A table of 0 to 5, of which 0 to 3 are in the region `e u`, and from which 1 is deleted."""
    columns = {"x": range(6), "y": [0.5] * 6, "region": ["e u"] * 4 + ["us"] * 2}
    table = pa.table(columns | {name: ["a"] * 6 for name in partition_by if name != "region"})
    deltalake.write_deltalake(folder, table, partition_by=list(partition_by))
    deltalake.DeltaTable(folder).delete("x = 1")


@pytest.mark.parametrize(
    "part", ["region=e%20u", "region=e%20u/", "region=e%20u/day=a", "region=e%20u/*/*.parquet"]
)
def test_a_partition_of_a_delta_table_is_its_part_of_the_snapshot(part, tmp_path):
    write_regions(tmp_path, ["region", "day"])
    assert numbers_in(f"{tmp_path}/{part}") == [0, 2, 3]


def test_a_partition_column_may_start_with_an_underscore(tmp_path):
    write_regions(tmp_path, ["_day", "region"])
    assert numbers_in(tmp_path) == [0, 2, 3, 4, 5]
    assert open_source(str(tmp_path), label="_day").meta(0, 1)["_day"].to_pylist() == ["a"]


def test_the_change_feed_of_a_delta_table_is_not_read(tmp_path):
    table = pa.table({"x": [0, 1], "y": [0.5, 1.5], "region": ["eu", "eu"]})
    feed = {"delta.enableChangeDataFeed": "true"}
    deltalake.write_deltalake(tmp_path, table, partition_by=["region"], configuration=feed)
    deltalake.DeltaTable(tmp_path).delete("x = 1")
    assert (tmp_path / "_change_data").exists() and numbers_in(tmp_path) == [0]


@pytest.mark.parametrize("name", ["my%20table", "my table", "100%"])
def test_the_path_of_a_delta_table_is_taken_literally(name, tmp_path):
    write_regions(tmp_path / "table")
    (tmp_path / "table").rename(tmp_path / name)
    assert numbers_in(tmp_path / name) == [0, 2, 3, 4, 5]
    assert numbers_in(tmp_path / name / "region=e%20u") == [0, 2, 3]


@pytest.mark.parametrize(
    ("log", "part", "kind"),
    [
        ("metadata/v1.metadata.json", "data", "Iceberg"),
        ("metadata/00001-a.metadata.json", "data/region=eu", "Iceberg"),
        (".hoodie/hoodie.properties", "region=eu", "Hudi"),
    ],
)
def test_a_part_of_another_format_of_table_is_refused(log, part, kind, tmp_path):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    (tmp_path / part).mkdir(parents=True)
    pq.write_table(pa.table({"x": [1]}), tmp_path / part / "0.parquet")
    with pytest.raises(InputError, match=kind):
        Input(str(tmp_path / part)).rows  # noqa: B018


@pytest.mark.parametrize("vacuum", [False, True])
def test_new_files_are_refused_after_a_compaction(vacuum, tmp_path, client):
    table, index = str(tmp_path / "table"), tmp_path / "index"
    deltalake.write_deltalake(table, products(100))
    bsse.build(table, index, ignore="sku,kind", method="plain", bits=8, client=client)
    deltalake.write_deltalake(table, products(10, first=100), mode="append")
    assert bsse.append(index, table, new_files=True, client=client).info()["rows"] == 110
    deltalake.DeltaTable(table).optimize.compact()
    if vacuum:
        deltalake.DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputError, match=r"compacted.*--sync"):
        bsse.append(index, table, new_files=True, client=client)


def test_a_change_in_another_partition_does_not_hinder_new_files(tmp_path):
    write_regions(tmp_path)
    seen = Input(str(tmp_path)).sources
    deltalake.DeltaTable(tmp_path).delete("x = 2")
    Input(f"{tmp_path}/region=us").listing.refuse_if_rewritten(seen)
    with pytest.raises(InputError, match="--sync"):
        Input(f"{tmp_path}/region=e%20u").listing.refuse_if_rewritten(seen)
