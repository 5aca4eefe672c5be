"""One writer at a time, on a disk and on S3, through pauses, outages and clocks that are set."""

import json
import os
import shutil
import subprocess
import sys
import time

import pyarrow.csv
import pytest

import bsse
from bsse.errors import BusyError, InputError, RunError
from bsse.execution.job import Runtime
from bsse.execution.lock import LAPSE_SECONDS, Holder
from bsse.folder import Folder
from bsse.indexing.append import run_append
from bsse.io.output import write_file
from bsse.options import AppendOptions
from bsse.settings import RunSettings
from bsse.storage.index_lock import IndexLock, lock_index
from bsse.storage.publish import rollback
from bsse.storage.verify import verify
from tests.support import products, wait_until


@pytest.fixture(scope="module")
def original(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    bsse.build(products(), out, id="sku", ignore="kind", method="plain", shards=1, client=client)
    return out


@pytest.fixture
def on_disk(original, tmp_path):
    return Folder.at(shutil.copytree(original, tmp_path / "index"))


@pytest.fixture
def on_s3(original, store):
    index = Folder.at("s3://bucket/index[1]")
    for name in Folder.at(original).files():
        index.write(name, (original / name).read_bytes())
    return index


@pytest.fixture(params=["on_disk", "on_s3"])
def index(request):
    return request.getfixturevalue(request.param)


QUICK_RENEWAL = 0.4  # seconds


def newest_claim(index):
    return f".bsse/claims/{max(filter(str.isdigit, (index / '.bsse/claims').names()))}"


def edit_claim(index, **changes):
    name = newest_claim(index)
    index.write(name, json.dumps(json.loads(index.read(name)) | changes).encode())


def age_claim(index):
    os.utime(index.path(newest_claim(index)), (0, time.time() - LAPSE_SECONDS - 1))


def is_held(index):
    try:
        with lock_index(index, QUICK_RENEWAL):
            return False
    except BusyError:
        return True


def test_a_second_writer_is_refused_until_the_first_ends(on_disk):
    with (
        lock_index(on_disk, QUICK_RENEWAL),
        pytest.raises(RunError, match=f"process {os.getpid()}"),
    ):
        rollback(on_disk.url, "1")
    assert rollback(on_disk.url, "1").startswith("000001")


def test_a_silent_writer_elsewhere_loses_its_claim(on_disk):
    edit_claim(on_disk, host="elsewhere", released=False)
    with pytest.raises(RunError, match="elsewhere"):
        rollback(on_disk.url, "1")
    age_claim(on_disk)
    assert not is_held(on_disk)


def test_a_dead_writer_here_loses_its_claim_at_once_even_if_its_pid_is_reused(on_disk):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        holder = Holder.of(other.pid).model_dump()
        edit_claim(on_disk, **holder)
        assert is_held(on_disk)
        edit_claim(on_disk, started=holder["started"] - 60, after_boot=holder["after_boot"] - 60)
        assert not is_held(on_disk)
        other.communicate(b"\n")
    edit_claim(on_disk, **holder | {"namespace": 1})  # Its pid says nothing in our container.
    assert is_held(on_disk)
    edit_claim(on_disk, **holder)
    assert not is_held(on_disk)


def test_a_live_writer_keeps_its_claim_when_the_clock_is_set(on_disk):
    with lock_index(on_disk, QUICK_RENEWAL):
        edit_claim(on_disk, started=Holder.of(os.getpid()).started - 3600)
        assert is_held(on_disk)
        age_claim(on_disk)
        assert is_held(on_disk)


@pytest.mark.parametrize("pause", ["after confirming", "just before the write"])
def test_a_paused_writer_cannot_overwrite_a_later_version(index, pause, monkeypatch):
    owner, step = (IndexLock, "confirm") if pause == "after confirming" else (Folder, "stamp")
    usual = getattr(owner, step)

    def paused(*arguments):
        result = usual(*arguments)
        if (
            len((index / "versions").names()) == 2
            and len(bsse.open_index(index.url).versions()) == 2
        ):
            monkeypatch.setattr(owner, step, usual)
            edit_claim(index, released=True)  # As if it had lapsed.
            bsse.append(index.url, products(7, first=500))
        return result

    monkeypatch.setattr(owner, step, paused)
    with pytest.raises(RunError, match="took over"):
        bsse.append(index.url, products(3, first=400))
    assert bsse.open_index(index.url).info()["rows"] == 407


def test_a_writer_that_pauses_after_publishing_prunes_no_later_version(on_disk, monkeypatch):
    usual = IndexLock.make_current

    def paused(lock, version):
        usual(lock, version)
        monkeypatch.setattr(IndexLock, "make_current", usual)
        edit_claim(on_disk, released=True)
        bsse.append(on_disk.url, products(7, first=500))

    monkeypatch.setattr(IndexLock, "make_current", paused)
    bsse.append(on_disk.url, products(3, first=400), keep_versions=2)
    assert bsse.open_index(on_disk.url).info()["rows"] == 410


def test_renewal_goes_on_after_a_request_has_failed_for_good(on_s3, store, monkeypatch):
    monkeypatch.setattr("bsse.s3.OUTAGE_SECONDS", 0)
    with lock_index(on_s3, QUICK_RENEWAL):
        name = newest_claim(on_s3)
        store.stop()
        time.sleep(2)
        store.start()
        on_s3.remove(name)
        wait_until(lambda: on_s3.exists(name), seconds=20)


def test_a_passing_outage_loses_no_run(on_s3, store, caplog):
    def run_stage(name, stage):
        if name in ("encode", "publish"):
            store.drop_out(1)
        stage()

    runtime = Runtime(RunSettings(), run_stage=run_stage)
    version = run_append(
        AppendOptions(data=products(3, first=400), index=on_s3.url), runtime
    ).version
    assert version.manifest.rows == 403 and verify(version) == []
    assert caplog.text.count("does not answer") == 2


def test_brackets_in_an_output_are_part_of_its_name(store):
    store.files.pipe_file("bucket/res1.csv", b"mine")
    for rows in (3, 2):
        write_file([products(rows)], "s3://bucket/res[1].csv")
    written = pyarrow.csv.read_csv(pyarrow.BufferReader(store.files.cat_file("bucket/res[1].csv")))
    assert written == products(2) and store.files.cat_file("bucket/res1.csv") == b"mine"


@pytest.mark.parametrize("fault", [InputError, RunError, OSError, KeyboardInterrupt])
def test_a_first_build_that_cannot_resume_leaves_nothing(fault, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr("bsse.execution.dask_cluster._remote_client", fail)
    for out in (tmp_path / "new", tmp_path):
        with pytest.raises(fault):
            bsse.build(products(), out, label="kind", scheduler="tcp://127.0.0.1:1")
        assert tmp_path.exists() and not list(tmp_path.iterdir())
