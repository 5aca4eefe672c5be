"""`match`, and `explain` of a new record."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import bsse
from benchmarks.people import COLUMNS, people
from bsse.cli.main import app
from bsse.errors import DamagedIndexError, InputError
from bsse.folder import Folder
from bsse.ingest.one_record import OneRecord
from bsse.ingest.queries import read_queries
from bsse.linkage.blocking.shared_keys import SharedKeys
from bsse.linkage.records import StoredRecords
from bsse.storage.block_lookup import BlockLookup
from bsse.storage.part_cache import PartCache
from tests.support import unpack_released


@pytest.fixture(scope="module")
def arrivals():
    """Records whose ids are new: 60 of stored people with new errors, and 20 strangers."""
    known = people(2000).to_pandas()[:60]
    known = known.assign(surname=known.surname.str[:-1], city=None)
    rows = pd.concat([known, people(20, seed=5).to_pandas()]).drop(columns="entity")
    return rows.assign(id=[f"new {row}" for row in range(80)])


@pytest.fixture
def by_keys_alone(monkeypatch):
    """Treat a small index as a large one, whose codes are not scanned."""
    monkeypatch.setattr("bsse.linkage.match._SCANNED_ROWS", 0)


def by_pair(table, left, right):
    return table.to_pandas().set_index([left, right]).probability


def assert_as_link(index, rows, least_found):
    matched = by_pair(index.match(rows, k=10), "query_id", "id")
    linked = by_pair(index.link(rows), "left_id", "right_id")
    both = matched.index.intersection(linked.index)
    assert len(both) >= least_found * len(linked) > 0 and len(both) >= 0.95 * len(matched)
    np.testing.assert_allclose(matched[both], linked[both], rtol=1e-9)


def test_matches_are_links(index, arrivals):
    assert_as_link(index, arrivals, 1)
    table = index.match(arrivals, k=2).to_pandas()
    assert list(table) == ["query_id", "rank", "id", "probability"]
    assert table.query_id.isin(arrivals.id[:60]).all() and table["rank"].max() == 2
    for _, of_one in table.groupby("query_id"):
        assert list(of_one["rank"]) == [1, 2][: len(of_one)]
        assert of_one.probability.is_monotonic_decreasing
    assert len(index.match(arrivals, threshold=1e-9)) > len(index.match(arrivals))
    assert index.match(arrivals[:0]).schema == index.match(arrivals).schema


def test_stored_keys_alone_find_them_too(index, arrivals, by_keys_alone, monkeypatch):
    assert_as_link(index, arrivals, 0.99)
    read, names = Folder.read, []
    monkeypatch.setattr(Folder, "read", lambda own, name: names.append(name) or read(own, name))
    assert len(bsse.open_index(index.version.index.url).match(arrivals[:1]))
    assert not [name for name in names if name.startswith(("cells", "buckets", "blocks"))]


def test_a_record_with_few_keys_is_also_sought_by_its_code(index, customers, by_keys_alone):
    city = {"city": customers[0].city.dropna().iloc[0]}
    assert len(index.encode(city)["blocks"][0].values.drop_null()) < 3
    (nearest,) = index.search(city, 1, exact=True)["id"].to_pylist()
    ids = index.match(city, k=1000, threshold=0)["id"].to_pylist()
    assert nearest in ids and len(ids) == 1000  # Its one city has far fewer rows.


def test_a_dict_is_matched_as_its_table_is_and_may_lack_columns(index, arrivals, caplog):
    records = pa.Table.from_pandas(arrivals[:20], preserve_index=False).to_pylist()
    one_by_one = pa.concat_tables(map(index.match, records))
    assert one_by_one.to_pylist() == index.match(arrivals[:20]).to_pylist()
    whole = next(record for record in records if record["email"] and record["dob"])
    few = {name: whole[name] for name in ("first_name", "dob", "email")}
    assert index.match(few)["id"][0].as_py() in index.match(whole, k=10)["id"].to_pylist()
    assert "count as empty" in caplog.text
    for misspelt in (few | {"town": "Leeds"}, [few | {"town": "Leeds"}, few]):
        caplog.clear()
        bsse.open_index(index.version.index.url).match(misspelt)
        assert "count as empty, and the index has no 'town';" in caplog.text
    assert not len(index.match(dict.fromkeys(COLUMNS)))
    with pytest.raises(InputError, match="None of the index's columns"):
        index.match({"colour": "red"})


@pytest.mark.parametrize("option", [{"k": 0}, {"threshold": 2}, {"threshold": "high"}])
def test_bad_options_are_refused(index, arrivals, option):
    with pytest.raises(InputError, match=next(iter(option))):
        index.match(arrivals, **option)


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    """An index with numbers, a rule, and no ids."""
    rows = people(400).to_pandas()
    rows = rows.assign(floor=rows.entity % 300, land=np.where(rows.entity % 2, "uk", "us"))
    place = tmp_path_factory.mktemp("ruled") / "index"
    rows = rows.drop(columns=["id", "entity"])
    return rows, bsse.build(rows, place, method="plain", must_agree="land")


def test_the_fast_reader_of_a_dict_reads_as_the_full_one_does(ruled):
    schema, n_fast = ruled[1].version.schema, 0
    reader, sketcher = OneRecord(schema, lambda _: None), ruled[1].version.sketcher
    usual = {"first_name": "Zoë", "dob": "1980-02-03", "floor": 7, "land": "uk"}
    cells = [
        None,
        "",
        " ",
        "N/A",
        "007",
        "-3",
        "1,5",
        12,
        1.5,
        np.nan,
        True,
        "1999-19-01",
        "1/2/03",
    ]
    for name in usual:
        for record in (usual | {name: cell} for cell in cells):
            if fast := reader.read(record):
                (full,) = read_queries(record, schema, sketcher=sketcher)
                np.testing.assert_array_equal(fast[0], full.features[:, : -schema.sketch])
                assert str(fast[1].to_pylist()) == str(full.values.to_pylist()), record
                assert fast[1].schema == full.values.schema
                n_fast += 1
    assert n_fast > 20 and reader.read({"First Name": "Zoë", "land": "uk"}) is None


def test_rules_bind_a_match_and_changes_reach_it(ruled, tmp_path, by_keys_alone):
    rows, index = ruled
    record = rows.dropna().iloc[0]
    assert record.name in index.match(record, k=10)["id"].to_pylist()
    abroad = {**record, "land": "us" if record.land == "uk" else "uk"}
    assert (rows.land[index.match(abroad, 50, 0)["id"].to_numpy()] == abroad["land"]).all()
    landless = index.match({**record, "land": None}, 50, 0)["id"].to_numpy()
    assert len(landless) > 5 and set(rows.land[landless]) == {record.land}

    place = shutil.copytree(index.version.index.url, tmp_path / "index")
    bsse.append(place, rows.loc[[record.name]])
    ids = bsse.delete(place, [0, record.name]).match(record, k=10)["id"].to_pylist()
    assert 400 in ids and record.name not in ids

    resolved = bsse.resolve(place)
    entities = resolved.entities().to_pandas().set_index("id").entity
    matched = resolved.match(rows[:20]).to_pandas()
    assert len(matched) > 20 and list(matched.entity) == list(entities[matched.id])


@pytest.mark.parametrize("name", ["labelled", "linked", "vectors"])
def test_an_index_without_blocks_answers_from_its_codes(name, tmp_path):
    for archive in ("format-2", "format-2-matching"):
        unpack_released(archive, tmp_path)
    index = bsse.open_index(tmp_path / name)
    assert index.info()["blocks"] is None
    assert_as_link(index, pq.read_table(tmp_path / f"{name}-queries.parquet"), 0.95)


def test_the_look_up_gives_the_rows_that_share_a_key(index):
    version, slots = index.version, np.arange(2000)
    rows = StoredRecords(version).take(slots)
    keys = version.blocking_keys.of(rows.values, rows.words.view(np.uint8))
    shared = (keys[:, :50, None] == keys[:, None]) & (keys[:, :50, None] >= 0)
    members = BlockLookup(version, cache_bytes=0).members(keys[:, :50], most=2000)
    tables, queries, met = np.nonzero(shared)
    expected = zip(queries, met, shared.sum(axis=2)[tables, queries], strict=True)
    assert sorted(zip(*members, strict=True)) == sorted(expected)
    assert len(BlockLookup(version, 10**6).members(keys[:, :50], 1).slots) == shared.any(2).sum()

    pairs = SharedKeys(version).candidates(rows.take(slots[:50]), most=2000).pairs
    others = shared.any(axis=0) & ~np.eye(50, 2000, dtype=bool)
    assert sorted(pairs.tolist()) == np.argwhere(others).tolist()


@pytest.mark.parametrize("place", [200, -100])
def test_damaged_blocks_are_an_error(index, arrivals, tmp_path, place):
    copy = shutil.copytree(index.version.index.url, tmp_path / "index")
    for path in Path(copy).glob("versions/*/blocks/*/*"):
        content = bytearray(path.read_bytes())
        content[place] ^= 1
        path.write_bytes(content)
    with pytest.raises(DamagedIndexError, match="altered"):
        bsse.open_index(copy).match(arrivals)


def test_the_cache_drops_the_part_that_was_used_longest_ago():
    read = []
    cache = PartCache(lambda key: read.append(key) or np.zeros(10, np.uint8), most_bytes=25)
    for key in "abacab":
        assert len(cache[key]) == 10
    assert read == list("abcb")


def test_the_commands_match_and_explain_a_new_record(index, arrivals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrivals[:1].to_csv("one.csv", index=False)
    place, best = index.version.index.url, index.match(arrivals[:1]).to_pylist()[0]
    for command in (
        ["match", place, "one.csv", "-k", "1", "-o", "match.parquet"],
        ["explain", place, "one.csv", best["id"], "--record", "-o", "why.parquet"],
    ):
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert pq.read_table("match.parquet").to_pylist() == [best]
    explained = index.explain(arrivals.iloc[0].to_dict(), best["id"])
    assert pq.read_table("why.parquet").to_pylist() == explained.to_pylist()
    assert arrivals.surname.iloc[0] in explained["left"].to_pylist()
    assert 1 / (1 + np.exp(-np.sum(explained["adds"]))) == pytest.approx(best["probability"])
    with pytest.raises(InputError, match="one new record"):
        index.explain(arrivals, best["id"])


def test_a_new_row_without_text_is_explained_by_distance(tmp_path):
    unpack_released("format-2", tmp_path)
    index, row = (
        bsse.open_index(tmp_path / "changed"),
        pq.read_table(tmp_path / "changed-queries.parquet")[:1],
    )
    (nearest,) = index.search(row, 1).to_pylist()
    assert np.sum(index.explain(row, nearest["id"])["adds"]) == pytest.approx(nearest["distance"])
