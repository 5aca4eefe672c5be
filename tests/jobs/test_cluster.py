import importlib

import pytest

from bsse.jobs.runner import DaskRunner


class Unimportable:
    def __reduce__(self):
        return importlib.import_module, ("a_module_that_workers_lack",)


def test_a_task_that_a_worker_cannot_load_is_an_error_and_the_workers_live_on(client):
    with pytest.raises(ImportError, match="a_module_that_workers_lack"):
        DaskRunner(client).map(str, [Unimportable()], "load")
    assert DaskRunner(client).map(abs, [-1, 2, -3], "abs") == [1, 2, 3]
