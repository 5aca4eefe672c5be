import errno
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy.sparse.csgraph import connected_components

from bsse.errors import BusyError, InputError
from bsse.execution import shuffle
from bsse.execution.job import Runtime
from bsse.execution.lock import lock_folder
from bsse.execution.runner import LocalRunner
from bsse.folder import Folder
from bsse.linkage.blocking.radius import RadiusLimits
from bsse.linkage.blocking.radius_plan import Sides, plan_join
from bsse.linkage.join import run_join
from bsse.options import JoinOptions
from bsse.search.tuning.radius import JoinKeys, JoinTuning
from bsse.storage.versions import Version
from tests.search import brute
from tests.storage.stores import index_codes

USUAL = RadiusLimits()
WEIGHTS = np.linspace(1, 0.5, 48)
ALL_CODES = brute.clustered_codes(np.random.default_rng(0), 1700, 48, 100, 0.06)
CODES, NEW = ALL_CODES[200:], ALL_CODES[:200]
DISTANCES = brute.all_distances(CODES, CODES, WEIGHTS)
TRUE = set(zip(*np.nonzero(np.triu(DISTANCES <= 4, 1)), strict=True))


@pytest.fixture(scope="module")
def version(runner, tmp_path_factory):
    return index_codes(runner, tmp_path_factory.mktemp("join"), CODES, WEIGHTS)


@pytest.fixture(scope="module")
def in_spans(version):
    """So few rows, in several spans."""
    spanned = Version(version.folder, version.manifest)
    vars(spanned).update(vars(version), store=replace(version.store, span_rows=400))
    return spanned


# Under these, so few rows go through several shards, with hot ones among them.
IN_BUCKETS = RadiusLimits(
    task_candidates=3000,
    tables_at_once=3,
    tuning=JoinTuning(entry_cost=1, sampled_codes=1000, max_queries=500, enough_pairs=100),
)


def join(client, version, out, limits=USUAL, **options):
    asked = JoinOptions(out=str(out), **options)
    return run_join(version, asked, Runtime(asked, client), limits)


def write(client, version, out, data=None, **options):
    summary = join(client, version, out, data=data, **{"radius": 4} | options)
    table = pq.read_table(out)
    pairs = list(zip(table["left_id"].to_pylist(), table["right_id"].to_pylist(), strict=True))
    assert len(set(pairs)) == len(pairs) == summary.pairs
    return summary, table, pairs


def test_a_small_join_compares_all_pairs_and_clusters_them(client, version, tmp_path):
    summary, table, pairs = write(client, version, tmp_path / "out", clusters=f"{tmp_path}/c.csv")
    assert set(pairs) == TRUE and summary.exact and summary.expected_recall == 1
    np.testing.assert_equal(np.array(table["distance"]), DISTANCES[*np.transpose(pairs)])
    np.testing.assert_allclose(
        table["probability"], 1 / (1 + np.exp(np.array(table["distance"]) - 2))
    )
    _, groups = connected_components(DISTANCES <= 4)
    first_rows = np.unique(groups, return_index=True)[1][groups]
    expected = pa.table({"id": np.arange(len(CODES)), "cluster": first_rows})
    assert pyarrow.csv.read_csv(tmp_path / "c.csv") == expected


def test_a_join_through_shards_finds_the_share_that_it_states(in_spans, tmp_path):
    summary, _, pairs = write(
        None, in_spans, tmp_path / "out", limits=IN_BUCKETS, clusters=f"{tmp_path}/c.parquet"
    )
    assert not summary.exact and set(pairs) <= TRUE and summary.candidates < 1_124_250 / 5
    assert len(pairs) / len(TRUE) == pytest.approx(summary.expected_recall, abs=0.01)
    assert summary.expected_recall > 0.95 and f"{summary.expected_recall:.1%}" in str(summary)
    clusters = np.array(pq.read_table(tmp_path / "c.parquet")["cluster"])
    assert all(clusters[left] == clusters[right] for left, right in pairs)


def test_counts_from_samples_are_near_the_true_ones(in_spans, tmp_path):
    version = in_spans
    summary, _, _ = write(None, version, tmp_path / "all", limits=IN_BUCKETS)
    sides = Sides(None, version.store, WEIGHTS, 4)
    plan = partial(
        plan_join, LocalRunner(), sides, version.manifest.tables, tuning=IN_BUCKETS.tuning
    )
    assert plan(JoinOptions()).candidates == pytest.approx(summary.candidates, rel=0.1)
    plan(JoinOptions(max_pairs=int(1.1 * summary.pairs)))
    with pytest.raises(InputError, match="--max-pairs"):
        plan(JoinOptions(max_pairs=int(0.9 * summary.pairs)))
    copies = np.triu(DISTANCES == 0, 1).sum()  # A sampled row is no pair with itself.
    limit = JoinOptions(max_pairs=copies + 100)
    copies_only = replace(sides, radius=0)
    assert plan_join(
        LocalRunner(), copies_only, version.manifest.tables, limit, IN_BUCKETS.tuning
    ).keys


def test_an_exact_join_of_many_spans_misses_nothing(in_spans, tmp_path):
    limits = replace(IN_BUCKETS, task_candidates=100_000)
    summary, _, pairs = write(None, in_spans, tmp_path, limits=limits, exact=True)
    assert set(pairs) == TRUE and summary.candidates == 1_124_250


def test_a_radius_too_wide_for_the_limit_is_joined_with_a_warning(
    client, version, tmp_path, caplog
):
    assert write(client, version, tmp_path, radius=13)[0].exact
    summary, _, _ = write(client, version, tmp_path, radius=13, max_candidates=10**6)
    assert summary.expected_recall < 0.9 and "--exact" in caplog.text


@pytest.mark.parametrize("exact", [True, False])
def test_new_rows_are_on_the_left(exact, client, version, in_spans, tmp_path):
    version, limits = (version, USUAL) if exact else (in_spans, IN_BUCKETS)
    bits = np.unpackbits(NEW, axis=1, bitorder="little")
    new = pa.table({"id": [f"new {row}" for row in range(200)], "x": bits.tolist()})
    near = {(f"new {a}", b) for a, b in np.argwhere(brute.all_distances(NEW, CODES, WEIGHTS) <= 4)}
    summary, _, pairs = write(client, version, tmp_path, new, limits=limits)
    assert summary.exact == exact and set(pairs) <= near
    assert len(pairs) >= (1 if exact else 0.93) * len(near)
    _, table, _ = write(client, version, tmp_path, new[:0])
    assert len(table) == 0 and table.schema.types[:2] == [pa.int64(), pa.int64()]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_candidates": 10}, r"has [\d,]+ candidate pairs.*--max-candidates"),
        ({"max_candidates": 10**6, "exact": True}, "has 1,124,250 candidate pairs.*--exact"),
        ({"max_pairs": 10}, f"about {len(TRUE):,} .*--radius"),
    ],
)
def test_too_large_a_join_is_refused_with_its_count(client, version, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        write(client, version, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_join_replaces_only_an_earlier_joins_files(client, version, tmp_path):
    write(client, version, tmp_path)
    assert len(write(client, version, tmp_path, radius=1)[2]) < len(TRUE)
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="other files"):
            write(client, version, out)


@pytest.mark.parametrize("radius", [0, 4])
def test_a_csv_name_gives_one_csv_file(client, version, tmp_path, radius):
    _, table, _ = write(client, version, tmp_path / "folder", radius=radius)
    for _ in range(2):
        assert join(client, version, tmp_path / "pairs.csv", radius=radius).pairs == len(table)
    assert pyarrow.csv.read_csv(tmp_path / "pairs.csv").to_pylist() == table.to_pylist()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "pairs.csv"]


def test_a_hot_bucket_comes_out_whole_in_bounded_files(client, runner, tmp_path):
    version = index_codes(runner, tmp_path, np.zeros((1600, 6), np.uint8), WEIGHTS)
    summary = join(client, version, tmp_path / "out")
    table = pq.read_table(tmp_path / "out")
    numbers = np.array(table["left_id"]) * 1600 + np.array(table["right_id"])
    np.testing.assert_equal(np.sort(numbers), np.flatnonzero(np.triu(np.ones((1600, 1600)), 1)))
    assert summary.pairs == len(table) and len(list((tmp_path / "out").glob("*.parquet"))) == 2


def test_the_limit_holds_when_the_sample_understated_the_candidates(
    client, version, tmp_path, monkeypatch
):
    monkeypatch.setattr("bsse.linkage.join.plan_join", lambda *_: JoinKeys([[]], 1.0, 5))
    with pytest.raises(InputError, match="1,124,250 candidate pairs"):
        write(client, version, tmp_path, max_candidates=10)


def test_a_join_that_writes_fewer_files_leaves_none_of_the_earlier_ones(client, version, tmp_path):
    write(client, version, tmp_path)
    shutil.copy(next(tmp_path.glob("*.parquet")), tmp_path / "pairs-000007-0000.parquet")
    assert set(write(client, version, tmp_path)[2]) == TRUE


def test_a_task_holds_two_blocks_of_a_hot_shard_at_most(in_spans, tmp_path, monkeypatch):
    held, receive = [], shuffle.receive
    monkeypatch.setattr(shuffle, "receive", lambda *own: held.append(receive(*own)) or held[-1])
    write(None, in_spans, tmp_path, limits=replace(IN_BUCKETS, task_candidates=10**6), exact=True)
    assert 400 < max(map(len, held)) <= 800


def test_an_earlier_result_stays_whole_until_the_new_one_is_at_hand(version, tmp_path, monkeypatch):
    write(None, version, tmp_path)

    def disk_is_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Folder, "link", disk_is_full)
        write(None, version, tmp_path, radius=1)
    assert len(pq.read_table(tmp_path)) == len(TRUE)
    assert len(write(None, version, tmp_path, radius=1)[2]) < len(TRUE)


def test_two_joins_cannot_write_one_folder_at_once(version, tmp_path):
    with lock_folder(Folder.at(tmp_path)), pytest.raises(BusyError):
        write(None, version, tmp_path)
