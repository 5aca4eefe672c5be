"""A scheduler and workers started on their own, that share only an S3 bucket with the driver."""

import contextlib
import os
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
import s3fs
import zarr
from distributed import Client

import bsse
from bsse.errors import RunError
from bsse.folder import Folder
from bsse.storage.arrays import StoredArray
from tests.support import (
    QUICK,
    flags,
    free_port,
    info,
    listens,
    products,
    run_bsse,
    running,
    wait_until,
)

SECRET = "a-secret-that-must-not-leak"


@pytest.fixture(scope="module")
def s3():
    """The environment of a process that may use the bucket, and a file system for it."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running("moto_server", "--host", "127.0.0.1", "--port", port):
        wait_until(lambda: listens(port))
        files = s3fs.S3FileSystem(key="key", secret=SECRET, endpoint_url=url)
        files.mkdir("bucket")
        keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": SECRET}
        yield os.environ | keys | {"AWS_ENDPOINT_URL": url}, files


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", 1, "--no-nanny"]
    with contextlib.ExitStack() as stack:
        scheduler, *_ = [
            stack.enter_context(
                running("dask", *command, *local, env=s3[0], cwd=tmp_path_factory.mktemp("node"))
            )
            for command in (["scheduler", "--port", port], worker, worker)
        ]
        with Client(address, timeout=300, set_as_default=False) as client:
            client.wait_for_workers(2)
        yield address, scheduler


@pytest.mark.slow
def test_build_append_search_and_verify_on_s3(s3, cluster, tmp_path):
    environment, files = s3
    table = products()
    features = np.column_stack(table.drop_columns(["sku", "kind"]).columns)
    zarr.create_array(tmp_path / "x.zarr", data=features, chunks=(150, 6))
    files.put(str(tmp_path / "x.zarr"), "bucket/x.zarr", recursive=True)
    pq.write_table(table.select(["kind"]), "bucket/meta.parquet", filesystem=files)
    np.save(tmp_path / "more.npy", features[:5] + 0.01)
    index, here = "s3://bucket/index", {"env": environment, "cwd": tmp_path}

    options = flags(meta="s3://bucket/meta.parquet", label="kind", scheduler=cluster[0], **QUICK)
    built = run_bsse("build", "s3://bucket/x.zarr", "--out", index, *options, **here)
    run_bsse("append", index, "more.npy", "--scheduler", cluster[0], **here)
    run_bsse("search", index, "more.npy", "--radius", 0, "-o", "found.parquet", **here)
    run_bsse("verify", index, **here)

    found = pq.read_table(tmp_path / "found.parquet").select(["query_id", "id"]).to_pylist()
    assert all({"query_id": row, "id": 400 + row} in found for row in range(5))
    assert info(index, **here)["buckets"].startswith(f"{index}/versions/000002")
    stored = files.cat("bucket/index", recursive=True, on_error="omit")
    assert len(stored) > 20
    assert not any(SECRET.encode() in content for content in stored.values())
    assert SECRET not in built.stdout + built.stderr


def test_single_rows_of_an_array_are_read_from_s3(s3):
    folder = Folder.at("s3://bucket/rows")
    folder._fs_by_process[os.getpid()] = s3[1]  # The environment has no credentials.
    array = StoredArray(folder, "vectors", 3000, 100, "uint8", 2000)
    values = np.random.default_rng(0).integers(256, size=(3000, 100), dtype=np.uint8)
    array.write_chunk(0, values[:2000])
    with pytest.raises(RunError, match="missing"):
        array.read_slots(np.array([0, 2000]))
    array.write_chunk(1, values[2000:])
    slots = np.array([0, 3, 900, 1999, 2000, 2999])
    np.testing.assert_equal(array.read_slots(slots), values[slots])


@pytest.mark.slow
def test_a_folder_on_s3_may_have_marker_objects(s3, tmp_path):
    environment, files = s3
    for key in ("marked", "marked/", "marked/part/"):
        files.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")
    pq.write_table(products(), "bucket/marked/part/0.parquet", filesystem=files)
    options = flags(out=tmp_path, id="sku", ignore="kind", method="plain", workers=1)
    run_bsse("build", "s3://bucket/marked", *options, env=environment)
    assert info(tmp_path)["rows"] == 400


def test_only_one_writer_can_create_a_claim_on_s3(s3):
    claims = Folder.at("s3://bucket/claims")
    claims._fs_by_process[os.getpid()] = s3[1]  # The environment has no credentials.
    claims.create("1", b"first")
    with pytest.raises(FileExistsError):
        claims.create("1", b"second")
    assert claims.read("1") == b"first"


def test_a_worker_with_another_bsse_is_found_before_any_work(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("bsse.version.release", lambda: "9.9")
    with pytest.raises(RunError, match=r"but this process has bsse 9\.9"):
        bsse.build(products(), tmp_path, id="sku", label="kind", scheduler=cluster[0], **QUICK)
    assert not (tmp_path / "versions").exists()


def test_storage_that_workers_cannot_see_is_found_before_any_work(cluster):
    with pytest.raises(RunError, match="cannot see memory://index"):
        bsse.build(products(), "memory://index", id="sku", label="kind", scheduler=cluster[0])


def test_a_scheduler_that_dies_gives_a_short_message(cluster, tmp_path):
    """Last in this file, as it ends the cluster."""
    address, scheduler = cluster
    pq.write_table(products(), tmp_path / "products.parquet")
    options = flags(out="index", id="sku", label="kind", method="boostpro", scheduler=address)
    here = {"cwd": tmp_path, "stderr": subprocess.PIPE}
    with running("bsse", "build", "products.parquet", *options, **here) as build:
        assert any(line.startswith("learn ...") for line in build.stderr)
        scheduler.kill()
        assert build.wait(600) == 1
        assert build.stderr.read() == "error: lost the Dask scheduler; run again to resume\n"
