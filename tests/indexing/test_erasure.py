"""An erasure removes exactly the rows that were named, from wherever they are."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import bsse
from benchmarks.people import customers
from bsse.execution.job import Runtime
from bsse.linkage.dedupe import run_dedupe
from bsse.linkage.join import run_join
from bsse.linkage.link import run_link
from bsse.options import DedupeOptions, JoinOptions, LinkOptions
from bsse.storage.verify import verify
from tests.support import products, run_bsse

ROWS = customers(600).assign(email=lambda rows: "only-" + rows.id + "@here.example")


@pytest.fixture(scope="module")
def original(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    bsse.build(ROWS, out, id="id", label="account", client=client)
    return out


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original, tmp_path / "index")


def files_holding(folder, text):
    def holds(path):
        if path.suffix == ".parquet" and text in str(pq.read_table(path).to_pylist()):
            return True
        return text.encode() in path.read_bytes()

    return [path for path in folder.rglob("*") if path.is_file() and holds(path)]


def test_a_row_number_is_not_erased_after_a_rebuild_has_given_it_to_another_row(client, tmp_path):
    table, options = products().drop_columns("sku"), {"method": "plain", "client": client}
    bsse.build(table, tmp_path, **options)
    assert len(bsse.delete(tmp_path, [7], erase=True)) == 399
    bsse.build(table.take(np.delete(np.arange(400), 5)), tmp_path, **options)
    grown = bsse.append(tmp_path, table[:2], keep_versions=2)
    with pytest.raises(bsse.InputError, match="may now name another row"):
        bsse.delete(tmp_path, [5], erase=True)
    assert len(bsse.open_index(tmp_path)) == 401 and len(grown.versions()) == 2


def start(job, home, run_stage):
    run, options = {
        "dedupe": (run_dedupe, DedupeOptions(out=f"{home.parent}/result.csv")),
        "link": (run_link, LinkOptions(data=ROWS[:50], out=f"{home.parent}/result.csv")),
        "join": (run_join, JoinOptions(out=f"{home.parent}/result")),
    }[job]
    run(bsse.open_index(home).version, options, Runtime(options, run_stage=run_stage))


@pytest.mark.parametrize("job", ["dedupe", "link", "join"])
def test_an_erasure_reaches_the_work_of_a_job_that_was_killed(job, home, tmp_path):
    def die_after_scoring(name, stage):
        stage()
        if name in ("score", "join"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(job, home, die_after_scoring)
    assert files_holding(home / ".bsse", ROWS.email[9])
    bsse.delete(home, [ROWS.id[9]], erase=True)
    assert files_holding(tmp_path, ROWS.email[9]) == []


@pytest.mark.parametrize("moment", ["candidates", "score", "cluster"])
def test_a_job_that_an_erasure_overtakes_writes_nothing_and_leaves_nothing(moment, home, tmp_path):
    def erase_midway(name, stage):
        stage()
        if name == moment:
            bsse.delete(home, [ROWS.id[9]], erase=True)

    with pytest.raises(bsse.RunError, match="were erased"):
        start("dedupe", home, erase_midway)
    assert files_holding(tmp_path, ROWS.email[9]) == [] and [*tmp_path.iterdir()] == [home]


def test_a_replaced_rows_old_values_are_not_in_the_new_version(home):
    labelled = ROWS[ROWS.account.notna()]
    before = bsse.open_index(home).version.folder.path("model/exam.parquet")
    changed = labelled.assign(email="changed-" + labelled.id)
    version = bsse.append(home, changed, replace=True).version
    for email in labelled.email[::10]:
        assert files_holding(home / "versions" / version.manifest.version, email) == []
    after = pq.read_table(version.folder.path("model/exam.parquet"))
    assert after["row"] == pq.read_table(before)["row"] and "changed-" in str(after.to_pylist())


def test_erasing_every_row_leaves_an_empty_index_that_takes_new_ones(home):
    empty = bsse.delete(home, ROWS.id.tolist(), erase=True)
    assert empty and len(empty) == 0 and verify(empty.version) == []
    assert files_holding(home, ROWS.email[9]) == [] and len(empty.search(ROWS[:2])) == 0
    assert "Verdict" in run_bsse("info", home).stdout
    assert len(bsse.append(home, ROWS[:30]).dedupe()) == 30


def test_a_stewards_pairs_may_name_deleted_rows_or_none(home, tmp_path, caplog):
    index, file = bsse.delete(home, ["c0"]), tmp_path / "pairs.csv"
    file.write_text("left,right,similar\nc0,c1,1\nc2,c3,1\n")
    clusters = index.dedupe(pairs=file).to_pandas().set_index("id").cluster
    assert clusters["c2"] == clusters["c3"] and "1 pair" in caplog.text
    file.write_text("left,right,similar\n")
    pd.testing.assert_frame_equal(index.dedupe(pairs=file).to_pandas(), index.dedupe().to_pandas())
