"""A real `bsse api` process, and the same routes in the test's own process."""

import contextlib
import re
import subprocess

from starlette.testclient import TestClient

from bsse.server.app import create_app
from bsse.server.live_index import LiveIndex
from bsse.storage.versions import open_version
from tests.support import running


@contextlib.contextmanager
def server(index, *arguments, port=0, **options):
    """The URL and the process, whose log can be read from `stderr` once it has ended."""
    command = "api", index, "--port", port, *arguments
    with running("bsse", *command, stderr=subprocess.PIPE, **options) as process:
        while not (url := re.search(r"http://\S+", line := process.stderr.readline())):
            assert line, "the server did not start"
        yield url[0], process


def stop(process):
    """Send SIGTERM, and return the log."""
    process.terminate()
    log = process.stderr.read()
    assert process.wait() == 0, log
    assert "Traceback" not in log, log
    return log


def in_process(index, answers=None, by=None, token=None):
    """A client, and the index that it is served from, which follows only when it is told to."""
    live = LiveIndex(open_version(index))
    app = create_app(live, answers and str(answers), by, token, ["localhost"])
    return TestClient(app, "http://localhost:8000"), live
