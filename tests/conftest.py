import os

import pytest
from hypothesis import settings

from tests.databases import Database, new_postgresql

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def client():
    """Two real worker processes, shared by the tests that do not kill them."""
    from bsse.execution.dask_cluster import connect
    from bsse.settings import RunSettings

    with connect(RunSettings(workers=2)) as client:
        yield client


@pytest.fixture(scope="session")
def runner(client):
    from bsse.execution.dask_runner import DaskRunner

    return DaskRunner(client)


@pytest.fixture
def postgresql():
    """An empty database with pgvector, on the server that `.ci/postgresql` starts."""
    with new_postgresql() as database:
        yield database


@pytest.fixture
def sqlite(tmp_path):
    return Database(f"sqlite:///{tmp_path}/crm.db")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue(request.param)
