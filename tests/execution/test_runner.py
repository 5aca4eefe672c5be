"""Learning on real worker processes gives the model of one process."""

import os
import signal

import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

from bsse.execution.dask_runner import DaskRunner
from bsse.execution.runner import LocalRunner
from bsse.execution.workers import prepared_workers
from bsse.folder import Folder
from bsse.learning.boosting.boostpro import boost
from bsse.learning.boosting.refine import refine
from bsse.learning.closed.psh import fit_psh
from bsse.settings import LearnSettings
from tests.learning.cases import alike_in_two, same_model


@pytest.fixture(scope="module")
def case():
    return alike_in_two(28_000, 6)


@pytest.fixture(scope="module")
def growing():
    """A cluster of our own, since these tests add and kill workers."""
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        prepared_workers(client),
    ):
        yield client


def learn(case, runner):
    examples, scaler = case
    boosted = boost(examples, scaler, "linear", 8, LearnSettings(), runner)
    hashed = fit_psh(examples, scaler, 8, LearnSettings(), runner)
    return boosted, hashed, refine(boosted, examples, runner)


@pytest.fixture(scope="module")
def expected(case):
    with threadpool_limits(1):
        return learn(case, LocalRunner())


def resize(client, n_workers):
    client.cluster.scale(n_workers)
    client.wait_for_workers(n_workers)


def open_sessions():
    from bsse.learning import sessions as cache

    return cache.count_open_sessions()


class Meddling(DaskRunner):
    """Calls `events[n]` before trip n."""

    def __init__(self, client, folder, events):
        super().__init__(client, folder)
        self.events, self.trips = events, 0

    def spread(self, function, parts):
        self.trips += 1
        self.events.pop(self.trips, lambda: None)()
        return super().spread(function, parts)


@pytest.mark.slow
def test_one_seed_gives_one_model_with_1_2_and_3_workers(growing, case, expected, tmp_path):
    assert case[0].summary.n_partitions >= 3
    for n_workers in (1, 2, 3):
        resize(growing, n_workers)
        assert len(growing.nthreads()) == n_workers
        runner = DaskRunner(growing, Folder.at(tmp_path / str(n_workers)))
        assert all(map(same_model, learn(case, runner), expected))


@pytest.mark.slow
def test_a_killed_worker_and_its_replacement_change_nothing(growing, case, expected, tmp_path):
    resize(growing, 3)
    victim = min(growing.run(os.getpid).values())
    events = {7: lambda: os.kill(victim, signal.SIGKILL), 12: lambda: growing.wait_for_workers(3)}
    assert all(
        map(same_model, learn(case, Meddling(growing, Folder.at(tmp_path), events)), expected)
    )
    assert not events
    assert victim not in growing.run(os.getpid).values()
    assert not any(growing.run(open_sessions).values())


def test_saved_state_comes_back(client, tmp_path):
    runner = DaskRunner(client, Folder.at(tmp_path))
    assert runner.load("state") is None
    runner.save("state", b"bits")
    assert DaskRunner(client, Folder.at(tmp_path)).load("state") == b"bits"
