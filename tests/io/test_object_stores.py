"""Object stores: a real S3 server that misbehaves on request, and Azure's form of URL."""

import io
import socket
from urllib.parse import urlsplit

import deltalake
import fsspec
import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from benchmarks.s3_server import moto, s3_server
from bsse.folder import Folder
from bsse.io.inputs import Input
from bsse.io.locations import shown
from bsse.storage.index_lock import lock_index
from tests.ingest.sources import open_source

CONFLICT = b"<Error><Code>ConditionalRequestConflict</Code><Message>Try again</Message></Error>"


class FaultyS3:
    """moto, which refuses the next `conflicts` conditional writes and cuts the next downloads."""

    def __init__(self):
        self.conflicts = 0
        self.cuts = 0

    def __call__(self, request, start_response):
        is_conditional = {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & request.keys()
        if self.conflicts and request["REQUEST_METHOD"] == "PUT" and is_conditional:
            self.conflicts -= 1
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start_response("409 Conflict", [("Content-Length", str(len(CONFLICT)))])
            yield CONFLICT
            return
        content = b"".join(moto(request, start_response))
        if self.cuts and request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]:
            self.cuts -= 1
            yield content[: len(content) // 2]
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return
        yield content


@pytest.fixture
def s3():
    faults = FaultyS3()
    with s3_server(faults) as server:
        faults.files = server.files
        faults.files.retries = 1  # So that one cut is as bad as several in a row.
        faults.files.mkdir("faulty")
        yield faults


def features_of(location):
    source = open_source(location)
    return source.features(0, source.n_rows).tolist()


def test_an_empty_folder_made_in_the_console_can_take_an_index(s3):
    s3.files.call_s3("put_object", Bucket="faulty", Key="index/", Body=b"")
    folder = Folder.at("s3://faulty/index")
    assert folder.names() == folder.files() == []
    with lock_index(folder):
        folder.write("a", b"1")
    assert "a" in folder.names() and "index" not in folder.names()


def test_a_conditional_write_is_tried_again_after_a_conflict(s3):
    folder = Folder.at("s3://faulty/index")
    s3.conflicts = 1
    folder.create("CURRENT", b"1")
    folder.write("draft", b"2")
    s3.conflicts = 1
    assert folder.replace_if("CURRENT", folder.stamp("CURRENT"), "draft")
    assert folder.read("CURRENT") == b"2" and not s3.conflicts
    s3.conflicts = 1
    with pytest.raises(FileExistsError):
        folder.create("CURRENT", b"3")


@pytest.mark.parametrize("block_bytes", [2**20, 300], ids=["in one piece", "in ranges"])
def test_a_download_that_is_cut_is_tried_again(block_bytes, s3):
    rows = np.arange(200.0).reshape(100, 2)
    np.save(npy := io.BytesIO(), rows)
    folder = Folder.at("s3://faulty/data")
    folder.write("rows.npy", npy.getvalue())
    folder.write("rows.csv", b"a,b\n" + b"".join(b"%d,%d\n" % (a, b) for a, b in rows))
    s3.files.default_block_size = block_bytes
    for read, expected in [
        (lambda: folder.read("rows.npy"), npy.getvalue()),
        (lambda: folder.read_range("rows.npy", 10, 500), npy.getvalue()[10:500]),
        (lambda: features_of("s3://faulty/data/rows.csv"), rows.tolist()),
        (lambda: features_of("s3://faulty/data/rows.npy"), rows.tolist()),
    ]:
        s3.cuts = 2
        assert read() == expected and not s3.cuts


@pytest.mark.parametrize("name", ["table", "my%20table"])
def test_a_partition_of_a_delta_table_on_s3(name, s3, tmp_path):
    table = pa.table({"x": [1, 2, 3], "region": ["eu", "eu", "us"]})
    deltalake.write_deltalake(tmp_path, table, partition_by=["region"])
    deltalake.DeltaTable(tmp_path).delete("x = 1")
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        s3.files.pipe_file(f"faulty/{name}/{file.relative_to(tmp_path)}", file.read_bytes())
    assert features_of(f"s3://faulty/{name}/region=eu") == [[2]]


class AzurePaths(MemoryFileSystem):
    """Files in memory under adlfs's paths, in which the container comes before the URL's path."""

    protocol = "abfss"

    @classmethod
    def _strip_protocol(cls, path):
        url = urlsplit(path)
        return f"/{url.username}{url.path}" if url.username else super()._strip_protocol(path)


@pytest.mark.parametrize("pattern", ["", "/*.csv"])
def test_an_azure_folder_is_read_from_its_container(pattern):
    fsspec.register_implementation("abfss", AzurePaths, clobber=True)
    folder = "abfss://box@account.dfs.core.windows.net/rows"
    for number in (1, 2):
        Folder.at(folder).write(f"{number}.csv", b"x\n%d\n" % number)
    assert Folder.at(folder).files() == ["1.csv", "2.csv"]
    assert features_of(folder + pattern) == [[1], [2]]
    assert list(Input(folder + pattern).sources) == [f"{folder}/1.csv", f"{folder}/2.csv"]
    assert shown("abfss://box:secret@account/rows") == "abfss://account/rows"
