"""Replacing, deleting and erasing rows, against a plain dictionary."""

from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from benchmarks.people import people
from bsse.indexing.tables import TableLimits, extend_tables
from bsse.storage.publish import rollback
from bsse.storage.verify import verify
from tests.support import QUICK, products, run_bsse, unpack_released

QUERIES = products(6, first=9000)


def traces(folder, *texts):
    """The files that hold any of the texts, also under compression."""
    found = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content += str(pq.ParquetFile(path).read().to_pydict()).encode()
        found += [path] * any(text.encode() in content for text in texts)
    return found


def assert_agrees(out, rows):
    """`rows` is by id, in the index's order."""
    index = bsse.open_index(out)
    about = index.info()
    assert (verify(index.version), about["rows"]) == ([], len(rows))
    stored = duckdb.execute(
        "SELECT id, code, kind FROM read_parquet(?) ORDER BY row",
        [about["row_files"] + "/*.parquet"],
    ).fetchall()
    entries = duckdb.execute(
        "SELECT id, table_id, bucket FROM read_parquet(?) ORDER BY ALL",
        [about["buckets"] + "/*/*.parquet"],
    ).fetchall()
    if not rows:
        assert (stored, entries, len(index.search(QUERIES))) == ([], [], 0)
        return
    coded = index.encode(list(rows.values())).to_pylist()
    assert stored == [(own["id"], own["code"], rows[own["id"]]["kind"]) for own in coded]
    assert entries == sorted((c["id"], t, key) for c in coded for t, key in enumerate(c["buckets"]))
    codes, asked = (
        np.array([list(own["code"]) for own in side], np.uint8)
        for side in (coded, index.encode(QUERIES).to_pylist())
    )
    for where, passing in (
        (None, list(rows)),
        ("kind = 'a'", [id for id in rows if rows[id]["kind"] == "a"]),
    ):
        among = codes[np.isin(list(rows), passing)]
        nearest = (
            bsse.CodeIndex(among, about["weights"]).search(asked, 7)[1]
            if passing
            else np.zeros(0, int)
        )
        found = index.search(QUERIES, 7, where=where, exact=True)
        assert found["id"].to_pylist() == [passing[place] for place in nearest.ravel()]


@pytest.mark.parametrize(
    ("seed", "start"),
    [(0, "built"), (1, "built"), (2, "format 1")],
)
@pytest.mark.slow
def test_any_history_agrees_with_a_dictionary(seed, start, client, tmp_path, monkeypatch):
    monkeypatch.setattr("bsse.staging.staged_input.rows_per_chunk", lambda width: 64)
    merging_soon = partial(extend_tables, limits=TableLimits(max_small_files=3))
    monkeypatch.setattr("bsse.indexing.patch.extend_tables", merging_soon)
    rng, out, made = np.random.default_rng(seed), tmp_path / "linear", 400
    rows = {row["sku"]: row for row in products().to_pylist()}

    def build():
        table = pa.Table.from_pylist(list(rows.values()))
        bsse.build(
            table,
            out,
            id="sku",
            label="kind",
            shards=3,
            force=True,
            client=client,
            keep_versions=99,
            **QUICK,
        )

    def fresh(n):
        nonlocal made
        made += n
        return products(n, first=made - n).to_pylist()

    def some():
        ids = list(rows)
        n, start = rng.choice([1, 10, 90]), rng.integers(len(ids) + 1)
        return ids[start : start + n] if rng.random() < 0.5 else rng.permutation(ids)[:n].tolist()

    if start == "built":
        build()
    else:
        unpack_released("format-1", tmp_path)
    history = {bsse.open_index(out).info()["version"]: dict(rows)}
    steps = ["append", "replace", "delete", "erase", "rollback", "sync"] * 3
    for step in [*rng.permutation(steps), "build", *rng.permutation(steps[:6]), "empty", "append"]:
        options = {"keep_versions": 99} | ({"client": client} if rng.random() < 0.3 else {})
        if step == "build":
            build()
        elif step == "rollback":
            rows = dict(history[rollback(out, str(rng.choice(list(history))))])
        elif step in ("delete", "erase", "empty"):
            ids = list(rows) if step == "empty" else some()
            if step == "erase":  # One of them may be only in earlier versions.
                ids += list(history[min(history)].keys() - rows.keys())[:1] or list(rows)[:1]
            bsse.delete(out, [*ids, "nobody"], erase=step == "erase", **options)
            rows = {id: row for id, row in rows.items() if id not in ids}
            if step == "erase":
                assert traces(out, *ids) == []
                history.clear()
        else:
            given = fresh(rng.choice([1, 70]))
            if step != "append":
                ids = some()
                given += [row | {"sku": id} for id, row in zip(ids, fresh(len(ids)), strict=True)]
            if step == "sync":
                lacked = some()
                rows = {id: row for id, row in rows.items() if id not in lacked or id in ids}
                given += [row for id, row in rows.items() if id not in ids]
            given = [given[place] for place in rng.permutation(len(given))]
            bsse.append(out, given, replace=step == "replace", sync=step == "sync", **options)
            rows |= {row["sku"]: row for row in given}
        assert_agrees(out, rows)
        history[bsse.open_index(out).info()["version"]] = dict(rows)
        assert [own["version"] for own in bsse.open_index(out).versions()] == sorted(history)


def test_row_numbers_are_never_reused_and_untouched_files_are_linked(
    client, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("bsse.staging.staged_input.rows_per_chunk", lambda width: 64)
    table = products().drop_columns("sku")
    first = bsse.build(table, tmp_path, label="kind", client=client, **QUICK).version
    second = bsse.delete(tmp_path, [3, 399, 5000, "x"]).version
    assert "2 id(s) are not in the index" in caplog.text
    names = sorted(name for name in second.manifest.files if name.startswith("rows/"))
    same = [Path(first.folder.path(name)).samefile(second.folder.path(name)) for name in names]
    assert same == [False, *[True] * 5, False]
    index = bsse.append(tmp_path, table[:2])
    ids = [id for part in index.version.store.ids() for id in part.to_pylist()]
    assert ids == [id for id in range(402) if id not in (3, 399)]
    joined = index.join(radius=0, client=client).to_pydict()
    assert {(0, 400), (1, 401)} <= set(zip(joined["left_id"], joined["right_id"], strict=True))
    assert index.predict(table[:50])["kind"].equals(table[:50]["kind"])
    assert "dates from the build" in index.info()["verdict"]["evidence"]
    with pytest.raises(bsse.InputError, match="without --id"):
        bsse.append(tmp_path, table[:2], replace=True)


@pytest.mark.slow
def test_a_folder_is_kept_in_step_and_clashes_are_counted(client, tmp_path):
    folder, out = tmp_path / "rows", tmp_path / "index"
    folder.mkdir()
    pq.write_table(products(), folder / "a.parquet")
    built = bsse.build(folder, out, id="sku", label="kind", client=client, **QUICK).info()[
        "version"
    ]
    pq.write_table(products()[::-1], folder / "a.parquet")
    assert bsse.append(out, folder, sync=True).info()["version"] == built
    with pytest.raises(bsse.InputError, match="400 in all"):
        bsse.append(out, folder)
    for spoilt, cause in (
        (products()[:30], "lack 370 of"),
        (products().drop_columns("kind"), "'kind' is empty"),
    ):
        with pytest.raises(bsse.RunError, match=cause):
            bsse.append(out, spoilt, sync=True, fail_on_drift=True)
    pq.write_table(products()[:0], folder / "a.parquet")
    with pytest.raises(bsse.InputError, match="would delete every row"):
        bsse.append(out, folder, sync=True)
    pq.write_table(products(50, first=380), folder / "b.parquet")
    assert (
        "added 30 row(s), rewrote 20 and deleted 380"
        in run_bsse("append", out, folder, "--sync").stderr
    )
    (tmp_path / "ids.csv").write_text("p00380\np00381\n")  # Its first line is no header.
    deleted = run_bsse("delete", out, tmp_path / "ids.csv")
    assert "deleted 2 row(s)" in deleted.stderr
    titles = [line.split()[0] for line in deleted.stdout.splitlines()]
    assert titles == ["Rows", "Version", "Buckets", "Report"]
    with pytest.raises(bsse.InputError, match="p00007 does not exist; ids come in a file"):
        bsse.delete(out, "p00007")


def test_erasure_leaves_no_trace_of_a_record(client, tmp_path):
    table = people(600, seed=2).to_pandas()
    table["id"], table["note"] = "key-" + table.id + ".", "note-" + table.id + "."
    chained = table.merge(table, on="entity").query("id_x < id_y")
    pairs = chained[["id_x", "id_y"]].set_axis(["left", "right"], axis=1)[:150]
    options = {"id": "id", "ignore": "entity,note", "keep": "note", "client": client}
    index = bsse.build(table, tmp_path, pairs=pairs, **options)
    shown = [seen.left for own in index.version.matching.sightings.values() for seen in own]
    gone = table[table.index.isin(shown) | table.id.isin(pairs.left[:20])]
    emails = set(gone.email.dropna()) - set(table.drop(gone.index).email)
    emails = [
        own
        for own in emails
        if not table.drop(gone.index).email.str.contains(own, regex=False).any()
    ]
    texts = [*gone.id, *gone.note, *emails]
    bsse.delete(tmp_path, gone[:3])
    with pytest.raises(bsse.RunError, match="is empty in all"):  # This leaves work and a report.
        bsse.append(tmp_path, table.assign(surname=None), replace=True, fail_on_drift=True)
    assert traces(tmp_path / ".bsse", *texts)
    erased = bsse.delete(tmp_path, gone, erase=True)
    assert traces(tmp_path, *texts) == []
    with pytest.raises(bsse.InputError, match="no earlier version"):
        rollback(tmp_path)
    with pytest.raises(bsse.RunError, match="was pruned") as refusal:
        index.search(table[:1])
    assert not isinstance(refusal.value, bsse.DamagedIndexError)
    left = table.drop(gone.index)
    clusters = erased.dedupe(client=client).to_pandas()
    assert clusters.id.tolist() == left.id.tolist()
    assert (left.set_index("id").entity[clusters.cluster].to_numpy() == left.entity).mean() > 0.97
    assert set(erased.suggest(10)["left"].to_pylist()) <= set(left.id)
