"""Real commands in real processes, killed and starved."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.storage.verify import verify
from bsse.storage.versions import open_version
from tests.support import (
    QUICK,
    flags,
    products,
    run_bsse,
    running,
    session_members,
    stored_codes,
    wait_until,
)

SLOW = {"id": "sku", "label": "kind", "method": "boostpro", "projection": "linear", "bits": 100}
SLOW["scaling"] = "standard"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "products.parquet"
    pq.write_table(products(), path)
    return path


@pytest.fixture(scope="module")
def undisturbed(data, client, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    bsse.build(data, out, client=client, **SLOW)
    return stored_codes(out)


def building(data, out):
    options = flags(out=out, workers=2, **SLOW)
    return running("bsse", "build", data, *options, stderr=subprocess.PIPE)


def reach(process, stage):
    assert any(line.startswith(f"{stage} ...") for line in process.stderr)


def saved_rounds(out):
    return [path for path in out.glob(".bsse/work/*/checkpoints/*") if "boost" in path.name]


def kill_a_worker(process):
    members = session_members(process)
    next(member for member in members if "spawn_main" in " ".join(member.cmdline())).kill()


@pytest.mark.slow
def test_killed_workers_cost_only_time(data, tmp_path, undisturbed):
    with building(data, tmp_path) as process:
        wait_until(lambda: saved_rounds(tmp_path))
        kill_a_worker(process)
        reach(process, "buckets")
        kill_a_worker(process)
        assert process.wait() == 0, process.stderr.read()
    np.testing.assert_array_equal(stored_codes(tmp_path), undisturbed)
    assert verify(open_version(tmp_path)) == []


@pytest.mark.slow
def test_a_killed_driver_resumes_to_the_same_codes(data, tmp_path, undisturbed, client, caplog):
    with building(data, tmp_path) as process:
        wait_until(lambda: saved_rounds(tmp_path))
        process.kill()
        wait_until(lambda: not session_members(process))
    assert not (tmp_path / "CURRENT").exists()
    with caplog.at_level("INFO", "bsse"):
        bsse.build(data, tmp_path, client=client, **SLOW)
    assert "gather: done by an earlier run" in caplog.text
    np.testing.assert_array_equal(stored_codes(tmp_path), undisturbed)


@pytest.mark.slow
def test_ctrl_c_gives_one_line_and_leaves_no_process(data, tmp_path):
    with building(data, tmp_path) as process:
        reach(process, "learn")
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read()
        assert said.startswith("error: interrupted") and said.count("\n") == 1, said
        assert process.wait() == 1
        wait_until(lambda: not session_members(process))


@pytest.mark.slow
def test_a_write_that_the_disk_refuses_gives_a_short_message(data, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    options = flags(out=tmp_path, **SLOW)
    done = run_bsse("build", data, *options, status=1, preexec_fn=limit_files)
    assert done.stderr.splitlines()[-1].startswith(f"error: File too large: {tmp_path}")
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.slow
def test_of_two_writers_at_once_one_is_refused_and_no_row_is_lost(data, tmp_path, client):
    out, paths = tmp_path / "index", [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    bsse.build(data, out, id="sku", label="kind", client=client, **QUICK)
    for first, path in zip((400, 500), paths, strict=True):
        pq.write_table(products(10, first), path)
    with running("bsse", "append", out, paths[0], "--workers", 1, stderr=subprocess.PIPE) as writer:
        reach(writer, "compare")
        writer.send_signal(signal.SIGSTOP)
        assert "another writer" in run_bsse("append", out, paths[1], status=1).stderr
        writer.send_signal(signal.SIGCONT)
        assert writer.wait() == 0
    assert bsse.append(out, paths[1], client=client).info()["rows"] == 420


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_import_loads_no_cluster(data, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, bsse\n"
        "assert not {'prefect', 'distributed'} & set(sys.modules)\n"
        f"index = bsse.build(sys.argv[1], 'index', id='sku', label='kind', workers=1, **{QUICK})\n"
        "print(index.info()['rows'])\n"
    )
    printed = subprocess.check_output([sys.executable, script, data], cwd=tmp_path, timeout=900)
    assert printed == b"400\n"
