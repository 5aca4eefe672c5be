import importlib

import pytest

from bsse.jobs.cluster import run_tasks


class Unimportable:
    def __reduce__(self):
        return importlib.import_module, ("a_module_that_workers_lack",)


def test_a_task_that_a_worker_cannot_load_is_an_error_and_the_workers_live_on(client):
    with pytest.raises(ImportError, match="a_module_that_workers_lack"):
        run_tasks(client, str, [Unimportable()], "load")
    assert run_tasks(client, abs, [-1, 2, -3], "abs") == [1, 2, 3]
