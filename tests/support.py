"""Small data sets, and real processes to run bsse in."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from bsse.storage.versions import open_version

QUICK = {"method": "joint", "projection": "linear", "scaling": "standard", "bits": 20}
BIN = Path(sys.executable).parent


def unpack_released(name, folder):
    """An archive of what a release stored."""
    with tarfile.open(Path(__file__).parent / f"storage/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def flags(**options):
    return [text for name, value in options.items() for text in (f"--{name}", str(value))]


def products(n=400, first=0, shift=0.0):
    """Rows whose kind shows in two features, beside four louder ones that say nothing."""
    rng = np.random.default_rng(first)
    kinds = rng.integers(0, 4, n)
    signal = np.stack([kinds % 2, kinds // 2]) + rng.normal(0, 0.1, (2, n))
    features = np.vstack([signal, rng.normal(shift, 3, (4, n))])
    columns = {
        "sku": [f"p{first + row:05d}" for row in range(n)],
        "kind": np.array(list("abcd"))[kinds],
    }
    return pa.table(columns | {f"x{place}": values for place, values in enumerate(features)})


def sentences(kinds, n_words, rng):
    """Made-up words, of which about half are from a few that each kind of sentence favours."""
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (900, 5))
    words = np.array(["".join(word) for word in letters])
    shape = len(kinds), n_words
    favoured = 10 * kinds[:, None] + rng.integers(10, size=shape)
    chosen = np.where(rng.random(shape) < 0.5, favoured, rng.integers(100, 900, shape))
    return [" ".join(row) for row in words[chosen]]


def twins(n=2400, width=2048):
    """Rows so wide that they span several chunks, and pairs of rows alike in eight features."""
    rng = np.random.default_rng(0)
    features = rng.normal(0, 1, (n, width)).astype(np.float32)
    pairs = rng.permutation(n).reshape(-1, 2)
    features[pairs[:, 1], :8] = features[pairs[:, 0], :8]
    return features, pairs


def stored_codes(index):
    version = open_version(index)
    return version.store.codes.read_rows(0, version.manifest.rows)


def run_bsse(*arguments, status=0, **options):
    command = [BIN / "bsse", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def info(index, **options):
    return json.loads(run_bsse("info", index, "--json", **options).stdout)


@contextlib.contextmanager
def running(program, *arguments, **options):
    """A process of this environment, ended afterwards with all that it started."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    command = [BIN / program, *map(str, arguments)]
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for member in session_members(process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def session_members(process):
    """The living processes that `process` started, even if it has died."""
    members = []
    for other in psutil.process_iter():
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                members.append(other)
    return members


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
