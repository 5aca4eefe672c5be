"""The sharded search for candidates, beside the exact scan."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.matching_data import pairwise
from benchmarks.people import people
from bsse.execution.job import Runtime
from bsse.execution.runner import LocalRunner
from bsse.folder import Folder
from bsse.linkage.blocking.nearest_codes import BlockingLimits, NearestCodes, stored_candidates
from bsse.linkage.dedupe import run_dedupe
from bsse.linkage.link import run_link
from bsse.linkage.partitions import RecordPartitions, forget_downloads
from bsse.options import DedupeOptions, LinkOptions
from bsse.storage.row_keys import INDEX

# 2,000 rows of 1,024 bits make one shard under the first, and more than a dozen under the second.
SORTED = [BlockingLimits(scanned_pairs=0), BlockingLimits(scanned_pairs=0, shard_bytes=20_000)]


@pytest.mark.parametrize("limits", SORTED, ids=["one shard", "many shards"])
def test_sorted_neighbourhoods_cluster_as_the_scan_does(limits, index, client, tmp_path):
    options = DedupeOptions(out=str(tmp_path / "clusters.parquet"))
    run_dedupe(index.version, options, Runtime(options, client), limits)
    assert pairwise(index.dedupe()["cluster"], pd.read_parquet(options.out).cluster)[0] > 0.98


@pytest.mark.parametrize("limits", SORTED, ids=["one shard", "many shards"])
def test_sorted_neighbourhoods_link_two_tables_as_the_scan_does(limits, customers, index, tmp_path):
    copies = customers[0].dropna()[:600].assign(email=None, first_name=None)
    rows = pd.concat([copies, people(2000, seed=9).to_pandas()]).drop(columns=["id", "entity"])
    options = LinkOptions(data=rows, out=str(tmp_path / "links.parquet"))
    run_link(index.version, options, Runtime(options), limits)
    scanned, by_sorting = index.link(rows).to_pandas(), pd.read_parquet(options.out)
    both = scanned.merge(by_sorting, on=["left_id", "right_id"])
    assert both.left_id.nunique() > 0.97 * scanned.left_id.nunique() > 550
    np.testing.assert_array_equal(both.probability_x, both.probability_y)


def test_a_remote_partition_is_downloaded_once_however_many_batches_read_it(index, monkeypatch):
    remote, store = Folder.at("memory://work"), index.version.store
    partitions = RecordPartitions.write(LocalRunner(), remote, {INDEX: store}, with_values=True)
    downloads, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *file: downloads.append(file[1]) or read(*file))
    for keys in np.arange(2000).reshape(-1, 5).T:
        assert partitions.take(keys).keys.tolist() == keys.tolist()
    assert downloads == ["records/0"]
    monkeypatch.undo()
    assert partitions.take(keys).values["email"] == store.take(store.read_values, keys)["email"]
    forget_downloads()
    remote.remove()


def test_a_guess_sees_the_same_candidates_whether_the_table_is_scanned_or_sorted(index, tmp_path):
    version, runner, keys, found = index.version, LocalRunner(), np.arange(0, 2000, 7), []
    for name, limits in (("scanned", BlockingLimits()), ("sorted", SORTED[0])):
        work = Folder.at(tmp_path / name)
        partitions = RecordPartitions.write(runner, work, {INDEX: version.store}, with_values=True)
        (blocker := NearestCodes(version, partitions, INDEX, limits)).run(runner)
        found.append(blocker.with_runners_up(keys))
    np.testing.assert_array_equal(found[0].pairs, found[1].pairs)
    assert len(stored_candidates(partitions, keys).left) < len(found[1].left) / 2
