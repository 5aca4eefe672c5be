import threading

import pytest
from moto.server import ThreadedMotoServer

from bsse.s3 import RetryingS3
from tests.support import free_port


class Store:
    """An S3 server that can go away, and come back with its objects."""

    def __init__(self, port):
        self.port, self.server = port, None

    def start(self):
        self.server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.server.start()

    def stop(self):
        self.server.stop()
        self.server._server.server_close()

    def drop_out(self, seconds):
        self.stop()
        threading.Timer(seconds, self.start).start()


@pytest.fixture(scope="session")
def s3_port():
    """One for all tests, as a process keeps the connections of the inputs that it has staged."""
    return free_port()


@pytest.fixture
def store(s3_port, monkeypatch):
    """With the bucket `bucket`, and the only S3 that this process knows meanwhile."""
    (store := Store(s3_port)).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # So that a short outage is as bad as a long one.
    monkeypatch.setattr("bsse.s3.OUTAGE_SECONDS", 30)
    RetryingS3.clear_instance_cache()  # An earlier test's would lack these credentials.
    store.files = RetryingS3(skip_instance_cache=True, use_listings_cache=False)
    store.files.mkdir("bucket")
    yield store
    store.files.rm("bucket", recursive=True)
    store.stop()
    RetryingS3.clear_instance_cache()
