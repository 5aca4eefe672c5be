"""Clusters as users have them: empty at first, losing workers, encrypted."""

import importlib
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import httpx
import numpy as np
import pytest
from distributed import Client, LocalCluster, Security

import bsse
from bsse.errors import InputError, RunError
from bsse.execution.dask_cluster import connect
from bsse.execution.dask_runner import DaskRunner
from bsse.execution.workers import ask_workers
from bsse.settings import RunSettings
from tests.support import free_port, products, run_bsse, wait_until

HERE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
PLAIN = {"id": "sku", "ignore": "kind", "method": "plain"}


class Unimportable:
    def __reduce__(self):
        return importlib.import_module, ("a_module_that_workers_lack",)


def test_a_task_that_a_worker_cannot_load_is_an_error_and_the_workers_live_on(client):
    with pytest.raises(ImportError, match="a_module_that_workers_lack"):
        DaskRunner(client).map(str, [Unimportable()], "load")
    assert DaskRunner(client).map(abs, [-1, 2, -3], "abs") == [1, 2, 3]


def test_a_check_that_raises_on_a_worker_fails_with_the_worker_and_the_cause(client):
    with pytest.raises(RunError, match=r"worker tcp://\S+ could not look: FileNotFoundError.*nope"):
        ask_workers(client, lambda: os.stat("/nope"), "look")
    with pytest.raises(RunError, match="a_module_that_workers_lack"):
        DaskRunner(client).everywhere(Unimportable())


def test_a_worker_that_joins_late_with_another_bsse_does_no_work(client, monkeypatch):
    runner = DaskRunner(client)
    monkeypatch.setattr("bsse.execution.dask_runner.release", lambda: "9.9")
    with pytest.raises(RunError, match=r"the driver has bsse 9\.9"):
        runner.map(abs, [1])


@pytest.mark.slow
def test_an_adaptive_cluster_is_asked_for_a_worker_and_one_that_loses_all_resumes(tmp_path, caplog):
    caplog.set_level("INFO", "bsse")
    with (
        LocalCluster(n_workers=0, **HERE) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        adaptive = cluster.adapt(minimum=0, maximum=1, interval="200ms")
        with connect(RunSettings(wait=120), client):
            adaptive.stop()
            (pid,) = client.run(os.getpid).values()
            build = pool.submit(bsse.build, products(), tmp_path, client=client, wait=1, **PLAIN)
            wait_until(lambda: "learn ..." in caplog.text or build.done())
            os.kill(pid, signal.SIGSTOP)  # Or it might finish before it is gone.
            cluster.scale(0)
            os.kill(pid, signal.SIGKILL)
            with pytest.raises(RunError, match="had no worker for 1 s"):
                build.result(120)
        assert "waiting 1 s for one" in caplog.text
        cluster.adapt(minimum=0, maximum=1, interval="200ms")
        assert bsse.build(products(), tmp_path, client=client, **PLAIN).info()["rows"] == 400
    assert "gather: done by an earlier run" in caplog.text


def test_a_worker_that_dies_as_it_starts_is_started_again_but_not_for_ever(tmp_path):
    def dying(preload):
        return dask.config.set({"distributed.worker.preload": [f"import os\n{preload}"]})

    mark = repr(str(tmp_path / "died"))
    once = f"if not os.path.exists({mark}):\n os.mkdir({mark}); os._exit(1)"
    with dying(once), connect(RunSettings(workers=1)) as client:
        assert DaskRunner(client).map(abs, [-1]) == [1] and (tmp_path / "died").exists()
    refusal = pytest.raises(RunError, match="local workers do not start")
    with dying("os._exit(1)"), refusal, connect(RunSettings(workers=1)):
        pass


def test_waiting_in_vain_for_a_worker_ends_in_one_line(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(9))
    with LocalCluster(n_workers=0, **HERE) as cluster:
        options = f"--out index --method plain --wait 1 --scheduler {cluster.scheduler_address}"
        said = run_bsse("build", "x.npy", *options.split(), status=1, cwd=tmp_path).stderr
    assert said.endswith("had no worker for 1 s; run again to resume\n")


def test_tls_without_certificates_is_one_line(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(9))
    options = f"--out index --method plain --scheduler tls://127.0.0.1:{free_port()}".split()
    (line,) = run_bsse("build", "x.npy", *options, status=2, cwd=tmp_path).stderr.splitlines()
    assert "needs certificates" in line and not (tmp_path / "index").exists()


def test_tls_works_with_dasks_settings_and_names_wrong_ones():
    def settings(security):
        values = security.tls_ca_file, security.tls_client_cert, security.tls_client_key
        names = "ca-file", "client.cert", "client.key"
        return {f"distributed.comm.tls.{n}": own for n, own in zip(names, values, strict=True)}

    security = Security.temporary()
    here = HERE | {"n_workers": 1, "processes": False, "protocol": "tls", "security": security}
    with LocalCluster(**here) as cluster:
        running = RunSettings(scheduler=cluster.scheduler_address)
        for changes, error, words in (
            (settings(Security.temporary()), RunError, "handshake"),
            (settings(Security(tls_ca_file="/no", tls_client_cert="/no")), InputError, "load"),
        ):
            with dask.config.set(changes), pytest.raises(error, match=words), connect(running):
                pass
        with dask.config.set(settings(security)), connect(running) as client:
            assert DaskRunner(client).map(abs, [-1]) == [1]


def test_the_dashboard_is_on_loopback_at_the_printed_address(caplog):
    caplog.set_level("INFO", "bsse")
    with connect(RunSettings(workers=1, dashboard=True)) as client:
        (address,) = re.findall(r"dashboard: (http://127\.0\.0\.1:\S+)", caplog.text)
        assert "Bokeh" in httpx.get(address, trust_env=False, timeout=120).raise_for_status().text
        sockets = client.cluster.scheduler.http_server._sockets.values()
        assert {own.getsockname()[0] for own in sockets} == {"127.0.0.1"}


def test_a_round_goes_on_when_the_only_worker_is_replaced(tmp_path):
    def die_once(parts):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return parts

    with ThreadPoolExecutor(1) as pool, connect(RunSettings(workers=1)) as client:
        assert pool.submit(DaskRunner(client).spread, die_once, [0, 1]).result(120) == [[0, 1]]


@pytest.mark.slow
def test_workers_with_too_little_memory_are_reported_with_the_stage(tmp_path):
    small = {"workers": 1, "worker_memory": "200MB", "wait": 20}
    with pytest.raises(RunError, match=r"in the stage \w+, .*ran out of memory"):
        bsse.build(products(), tmp_path, id="sku", label="kind", **small)
