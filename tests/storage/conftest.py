import pytest

from benchmarks.s3_server import s3_server
from tests.support import free_port


@pytest.fixture(scope="session")
def s3_port():
    """One for all tests, as a process keeps the connections of the inputs that it has staged."""
    return free_port()


@pytest.fixture
def store(s3_port, monkeypatch):
    """With the bucket `bucket`, and the only S3 that this process knows meanwhile."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # So that a short outage is as bad as a long one.
    monkeypatch.setattr("bsse.s3.OUTAGE_SECONDS", 30)
    with s3_server(port=s3_port) as server:
        yield server
