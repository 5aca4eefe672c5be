"""The flow against Prefect's own servers."""

import os
import subprocess

import httpx
import pyarrow.parquet as pq
import pytest
import yaml

import bsse
from benchmarks.people import customers
from bsse.cli.scheduling import init
from tests.support import BIN, QUICK, free_port, listens, products, run_bsse, running, wait_until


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
def server(home):
    port = free_port()
    environment = home | {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    }
    options = ["--host", "127.0.0.1", "--port", port, "--no-ui"]
    with running("prefect", "server", "start", *options, env=environment):
        wait_until(lambda: listens(port))
        yield environment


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
    url = f"{server['PREFECT_API_URL']}/{kind}/filter"
    return httpx.post(url, json={}, timeout=120, trust_env=False).raise_for_status().json()


@pytest.mark.slow
def test_a_failed_flow_on_the_embedded_server_exits_with_the_cause(project, home):
    edit(project, "rebuild", label="colour")
    assert "colour" in run_bsse("run", "rebuild", status=2, cwd=project, env=home).stderr


def test_a_served_job_fires_on_its_schedule_with_a_task_for_each_stage(project, server):
    edit(project, "rebuild", schedule={"interval": 5})
    edit(project, "append", schedule=None)
    with running("bsse", "serve", cwd=project, env=server):
        wait_until(lambda: any("Published" in each["data"] for each in listed(server, "artifacts")))
        wait_until(lambda: any("publish-" in run["name"] for run in listed(server, "task_runs")))
        wait_until(lambda: any(log["message"] == "learn ..." for log in listed(server, "logs")))
    stages = {run["name"].partition("-")[0] for run in listed(server, "task_runs")}
    assert stages >= {"ingest", "gather", "learn", "encode", "tune", "buckets", "report"}
    assert bsse.open_index(project / "out" / "products").info()["rows"] == 400
    assert "nothing to do" in run_bsse("run", "rebuild", cwd=project, env=server).stderr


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
    assert [own["rows"] for own in bsse.open_index(out).versions()] == [400, 300]
