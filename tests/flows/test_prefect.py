"""The flow against Prefect's own servers."""

import contextlib
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from typer.testing import CliRunner

import bsse
from benchmarks.people import customers
from bsse.cli.main import app
from bsse.cli.scheduling import init
from bsse.folder import Folder
from bsse.storage.index_lock import lock_index
from tests.support import (
    BIN,
    QUICK,
    free_port,
    listens,
    products,
    run_bsse,
    running,
    session_members,
    wait_until,
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """An environment with no Prefect server, and none of the developer's own settings."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return clean | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    }


@pytest.fixture(scope="module")
def served(home):
    """An environment for a server of our own, and a function that kills it and starts another."""
    port, stack = free_port(), contextlib.ExitStack()
    environment = home | {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    }

    def restart():
        stack.close()
        wait_until(lambda: not listens(port))
        options = ["--host", "127.0.0.1", "--port", port, "--no-ui"]
        stack.enter_context(running("prefect", "server", "start", *options, env=environment))
        wait_until(lambda: listens(port))

    with stack:
        restart()
        yield environment, restart


@pytest.fixture(scope="module")
def server(served):
    return served[0]


@pytest.fixture
def project(tmp_path):
    init(tmp_path)
    edit(tmp_path, "rebuild", workers=1, **QUICK)
    (tmp_path / "data" / "products").mkdir(parents=True)
    pq.write_table(products(), tmp_path / "data" / "products" / "first.parquet")
    return tmp_path


def edit(project, job, **changes):
    path = project / "conf" / f"{job}.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


def listed(server, kind):
    time.sleep(0.3)  # Asking at full speed would take a core from the run that we wait for.
    url = f"{server['PREFECT_API_URL']}/{kind}/filter"
    return httpx.post(url, json={}, timeout=120, trust_env=False).raise_for_status().json()


@pytest.mark.slow
def test_a_failed_flow_on_the_embedded_server_exits_with_the_cause(project, home):
    edit(project, "rebuild", label="colour")
    assert "colour" in run_bsse("run", "rebuild", status=2, cwd=project, env=home).stderr


@pytest.mark.slow
def test_an_interrupted_run_does_not_wait_for_an_embedded_server_that_is_gone(project, home):
    with running("bsse", "run", "rebuild", cwd=project, env=home, stderr=subprocess.PIPE) as run:
        assert any(line.startswith("gather ...") for line in run.stderr)
        (server,) = [own for own in session_members(run) if "uvicorn" in own.cmdline()]
        server.suspend()
        run.terminate()
        assert run.wait(50) == 1


def has_logged(server, words):
    return any(words in log["message"] for log in listed(server, "logs"))


def started_runs(server, project, job):
    """The server also holds the runs of other tests' projects."""
    ours = (run for run in listed(server, "flow_runs") if str(project) in run["parameters"]["job"])
    runs = (run for run in ours if run["name"].startswith(f"{job}-20"))
    return sorted(runs, key=lambda run: run["name"])


@pytest.mark.slow
def test_a_served_job_waits_its_turn_and_outlives_a_restart_of_the_server(project, served):
    (server, restart), out = served, project / "out" / "products"
    edit(project, "rebuild", schedule={"interval": 5})
    edit(project, "append", schedule=None)
    with running("bsse", "serve", cwd=project, env=server) as serving:
        with lock_index(Folder.at(out)):
            wait_until(lambda: has_logged(server, "waiting for it to end"))
            (run,) = started_runs(server, project, "rebuild")
            assert run["tags"].count(f"index:{out}") == 1
            assert not run["state"]["state_details"]["deployment_concurrency_lease_id"]
            restart()
        wait_until(lambda: started_runs(server, project, "rebuild")[0]["state_type"] != "RUNNING")
        assert started_runs(server, project, "rebuild")[0]["state_type"] == "COMPLETED"
        wait_until(lambda: any("publish-" in run["name"] for run in listed(server, "task_runs")))
        wait_until(lambda: has_logged(server, "nothing to do") or serving.poll() is not None)
        assert serving.poll() is None
    assert any("Published" in each["data"] for each in listed(server, "artifacts"))
    stages = {run["name"].partition("-")[0] for run in listed(server, "task_runs")}
    assert stages >= {"wait", "ingest", "gather", "learn", "encode", "tune", "buckets", "report"}
    assert has_logged(server, "learn ...") and bsse.open_index(out).info()["rows"] == 400


@pytest.mark.slow
def test_a_work_pool_runs_the_append_job_from_another_folder(project, server, client):
    data, out = project / "data" / "products", project / "out" / "products"
    bsse.build(data, out, id="sku", label="kind", client=client, **QUICK)
    pq.write_table(products(30, first=400), data / "second.parquet")
    edit(project, "append", workers=1, schedule={"cron": "0 0 29 2 *"})
    edit(project, "rebuild", schedule={"cron": "1 0 29 2 *"})
    subprocess.run(["sh", project / "flows" / "deploy.sh"], env=server, check=True, timeout=600)

    (deployment,) = [each for each in listed(server, "deployments") if each["name"] == "append"]
    assert [each["schedule"]["cron"] for each in deployment["schedules"]] == ["0 0 29 2 *"]
    assert deployment["tags"] == [f"index:{out}"]
    url = f"{server['PREFECT_API_URL']}/deployments/{deployment['id']}/create_flow_run"
    httpx.post(url, json={}, timeout=120, trust_env=False).raise_for_status()
    worker = [BIN / "prefect", "worker", "start", "--pool", "bsse", "--run-once"]
    subprocess.run(worker, env=server, cwd=data, check=True, timeout=900)
    assert bsse.open_index(out).info()["rows"] == 430


@pytest.mark.slow
def test_dedupe_and_link_run_as_jobs(project, server, client):
    rows = customers(500)
    index = bsse.build(rows, project / "people", id="id", label="account", client=client)
    rows[:40].to_csv(project / "new.csv", index=False)
    jobs = {
        "dedupe": {"out": "clusters.parquet", "previous": "clusters.parquet"},
        "link": {"out": "links.parquet", "data": "new.csv", "one_to_one": True},
    }
    for command, keys in jobs.items():
        job = {"version": 1, "command": command, "index": "people", "workers": 1} | keys
        (project / "conf" / f"{command}.yaml").write_text(yaml.safe_dump(job))
        run_bsse("run", command, cwd=project, env=server)
    assert pq.read_table(project / "clusters.parquet") == index.dedupe(client=client)
    links = index.link(project / "new.csv", one_to_one=True, client=client)
    assert pq.read_table(project / "links.parquet") == links
    assert len(links) > 35
    job = {"version": 1, "command": "dedupe", "data": "new.csv", "out": "few.parquet", "id": "id"}
    (project / "conf" / "table.yaml").write_text(yaml.safe_dump(job))
    run_bsse("run", "table", cwd=project, env=server)
    assert pq.read_table(project / "few.parquet") == bsse.dedupe(project / "new.csv", id="id")


@pytest.mark.slow
def test_a_job_builds_several_aspects(project, server, client):
    data, options = project / "data" / "products", QUICK | {"id": "sku"}
    aspects = {"kind": "label:kind", "size": "near:x0"}
    job = {"version": 1, "data": str(data), "out": "job", "aspects": aspects} | options
    (project / "conf" / "aspects.yaml").write_text(yaml.safe_dump(job))
    run_bsse("run", "aspects", cwd=project, env=server)
    direct = bsse.build(data, project / "direct", aspects=aspects, client=client, **options)
    asked = {"queries": products(5, first=900), "by": "kind=2,size=1"}
    assert bsse.open_index(project / "job").search(**asked) == direct.search(**asked)
    assert any("Correlation" in each["data"] for each in listed(server, "artifacts"))


@pytest.mark.slow
def test_jobs_keep_an_index_in_step_and_show_a_refusal(project, server, client):
    data, out = project / "data" / "products", project / "out" / "products"
    bsse.build(data, out, id="sku", label="kind", client=client, **QUICK)
    edit(project, "append", sync=True, fail_on_drift=True)
    pq.write_table(products(300, first=200), data / "first.parquet")
    run_bsse("run", "append", cwd=project, env=server)
    pq.write_table(products(300, shift=50), data / "first.parquet")
    assert "drifted" in run_bsse("run", "append", status=1, cwd=project, env=server).stderr
    assert any("Not published" in each["data"] for each in listed(server, "artifacts"))
    failed = wait_until(
        lambda: [run for run in listed(server, "task_runs") if run["state_type"] == "FAILED"]
    )
    assert [run["name"].partition("-")[0] for run in failed] == ["check"]
    assert [own["rows"] for own in bsse.open_index(out).versions()] == [400, 300]


@pytest.mark.slow
def test_the_nightly_tutorial_keeps_a_databases_entities_in_step(
    database, server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = customers(500).assign(updated=np.datetime64("2024-01-01") + np.arange(500))
    database.load("customers", pa.table(rows))
    (tmp_path / "conf").mkdir()
    runs = []
    page = (
        (Path(__file__).parents[2] / "docs/nightly.md")
        .read_text()
        .replace("postgresql://ann@db.example/crm", database.url)
    )
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "yaml":
            (tmp_path / block.split()[1]).write_text(block)
        elif language == "sql":
            answer = database.sql(*block.split(";"))
        else:
            for line in block.splitlines():
                if (arguments := shlex.split(line)[1:])[0] == "run":
                    run_bsse(*arguments, env=server)
                else:  # In this process, as start-up would take most of the time.
                    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
            runs.append(dict(database.sql("SELECT id, entity FROM customer_entities")))

    before, after = runs
    assert after.keys() == before.keys() - {"c1"} | {"again"} and after["again"] == after["c0"]
    ((_, old, new),) = answer
    assert {old, new} == {before["c2"], before["c3"]}
    del before["c1"]
    assert {
        id: new if entity == old else entity for id, entity in before.items()
    }.items() < after.items()
    merged = dict(database.sql('SELECT entity, "rows" FROM merged_customers'))
    assert merged.keys() == set(after.values()) and sum(merged.values()) == 500
