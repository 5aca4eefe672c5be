"""`blocks/`: what its keys find, what it says of them, and that it follows every change."""

import json
import re
import shutil
from collections import Counter
from itertools import combinations
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from benchmarks.people import COLUMNS, people
from bsse.linkage.blocking.rule_examples import pairs_within
from bsse.linkage.blocking.set_cover import Matches, choose_rules
from bsse.storage.verify import check_tables, verify
from bsse.storage.versions import Version

RECIPES = re.findall(
    r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/blocks.md").read_text(), re.S
)


def stored_entries(index):
    table = pq.read_table(index.info()["blocks"]).to_pandas()
    assert list(table) == ["table_id", "bucket", "id", "shard"]
    assert (table.bucket % index.info()["shards"] == table.shard.astype(int)).all()
    return sorted(zip(table.table_id, table.bucket, table.id, strict=True))


def entries_of(index, rows):
    encoded = index.encode(rows[["id", *COLUMNS]]).to_pylist()
    return sorted(
        (table, key, row["id"])
        for row in encoded
        for table, key in enumerate(row["blocks"])
        if key is not None
    )


def shared_keys(entries):
    blocks = {}
    for table, key, id in entries:
        blocks.setdefault((table, key), []).append(id)
    return Counter(pair for ids in blocks.values() for pair in combinations(sorted(ids), 2))


def true_pairs(rows):
    return {p for _, ids in rows.groupby("entity").id for p in combinations(sorted(ids), 2)}


def test_the_stated_recall_and_cost_hold_on_fresh_rows(index):
    stated, fresh = index.info()["blocking"], people(4000, seed=1).to_pandas()
    pairs, truth = shared_keys(entries_of(index, fresh)), true_pairs(fresh)
    recall = len(truth & pairs.keys()) / len(truth)
    assert stated["learned_from"] == "examples"
    assert max(stated["recall_interval"][0], 0.97) <= recall <= stated["recall_interval"][1]
    assert len(pairs) / (4000 * 3999 / 2) == pytest.approx(stated["touched"], rel=0.25)
    assert stated["touched"] < 0.02
    report = Path(index.info()["report"]).read_text()
    assert "Block recall" in report and "{} of {}".format(*stated["rules"][0][0]) in report


def test_the_duckdb_recipes(index, customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrivals = customers[0][:30].assign(id=lambda rows: "new " + rows.id, email=None)
    Path("info.json").write_text(json.dumps(index.info()))
    pq.write_table(index.encode(arrivals), "keys.parquet")
    with duckdb.connect() as database:
        _, inside, across = (database.execute(recipe).fetchall() for recipe in RECIPES)
    stored = entries_of(index, customers[0])
    assert stored_entries(index) == stored
    assert {(left, right): n for left, right, n in inside} == shared_keys(stored)
    both = shared_keys(stored + entries_of(index, arrivals))
    new = {(b, a): n for (a, b), n in both.items() if a[0] == "c" and b[0] == "n"}
    assert {(left, right): n for left, right, n in across} == new
    assert index.encode(arrivals[:0])["blocks"].type == pa.list_(pa.int64())


def test_blocks_follow_every_change(index, customers, tmp_path):
    place, rows = shutil.copytree(index.version.index.url, tmp_path / "index"), customers[1]
    new = people(60, seed=2).to_pandas().assign(id=[f"new {row}" for row in range(60)])
    replaced = rows[10:40].assign(surname="Quill", dob=None)
    bsse.append(place, new)
    bsse.append(place, replaced, replace=True)
    bsse.delete(place, ["c0", "c12", "new 3"])
    changed = bsse.delete(place, ["c77", "new 59"], erase=True)
    rows = pd.concat([rows[:10], replaced, rows[40:], new])
    rows = rows[~rows.id.isin(["c0", "c12", "new 3", "c77", "new 59"])]
    assert stored_entries(changed) == entries_of(index, rows)
    assert verify(changed.version) == []

    layout = changed.version.manifest.tables
    lacking = layout.model_copy(update={"block_parts": layout.block_parts[1:]})
    manifest = changed.version.manifest.model_copy(update={"tables": lacking})
    problems = check_tables(Version(changed.version.folder, manifest))
    assert "table 0 of blocks/ does not match the values" in problems


def test_a_new_value_gets_new_keys_even_if_its_code_stays(customers, tmp_path):
    rows = customers[0][:300].drop(columns="entity")
    before = bsse.build(rows, tmp_path / "index", id="id", method="plain", bits=2)
    edited = rows.assign(surname=rows.surname + "x")
    assert (np.array(before.encode(rows)["code"]) == before.encode(edited)["code"]).sum() > 100
    after = bsse.append(tmp_path / "index", edited, replace=True)
    assert stored_entries(after) == entries_of(after, edited)


def test_a_list_without_duplicates_gets_keys_that_survive_errors(customers, tmp_path):
    rows = customers[0]
    firsts = rows.drop_duplicates("entity")[:500].drop(columns="entity")
    index = bsse.build(firsts, tmp_path / "index", id="id", method="plain")
    truth = true_pairs(rows)
    assert len(truth & shared_keys(entries_of(index, rows)).keys()) > 0.95 * len(truth)

    reused = bsse.build(rows[:50], tmp_path / "other", model=index, ignore="entity")
    assert stored_entries(reused) == entries_of(index, rows[:50])


def test_rules_cover_the_matches_within_the_allowed_cost():
    rng = np.random.default_rng(0)
    sizes = np.array([2, 40, 40, 10**6, 10**6])[:, None]
    strangers = (rng.random((5, 2000)) * sizes).astype(np.uint64)
    # All matches agree on the first. Each half also agrees on 1 and 2, or on 3; none on 4.
    agrees = np.array([[1, 1], [1, 0], [1, 0], [0, 1], [0, 0]], bool).repeat(50, axis=1)
    assert choose_rules([Matches(agrees, 1)], strangers, 0.01)[1] == [0, 1, 2]
    assert [rule[-1] for rule in choose_rules([Matches(agrees, 1)], strangers, 1e-4)] == [3]


def test_a_rule_holds_no_predicate_that_another_implies():
    values = np.random.default_rng(0).integers(0, 60, (2, 2000)).astype(np.uint64)
    strangers = np.vstack([values[0] // 30, values])
    assert choose_rules([Matches(np.ones((3, 50), bool), 1)], strangers, 0.01) == [[1, 2]]


def test_pairs_are_drawn_from_inside_groups():
    groups, rng = np.array([5, 1, 5, 2, 1, 5, 5]), np.random.default_rng(0)
    every = [(a, b) for a, b in combinations(range(7), 2) if groups[a] == groups[b]]
    assert sorted(map(tuple, pairs_within(groups, 100, rng))) == every
    assert len(set(map(tuple, pairs_within(groups, 4, rng))) & set(every)) == 4
