"""The kernels' cache, in a copy of the package that real processes load."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bsse

HELPER = "from bsse.kernels.jit import inlined\n@inlined\ndef step(x):\n    return x + {}\n"
SLOW_HELPER = """import time, numba.extending
def step(x): ...
@numba.extending.overload(step)
def while_compiling(x):
    time.sleep(1.5)
    return lambda x: x + 1
"""
USER = """from bsse.kernels.helper import step
from bsse.kernels.jit import kernel
@kernel
def stepped(x):
    return step(x)
"""
CALL = "from bsse.kernels.user import stepped as f; print({}, sum(f.stats.cache_hits.values()))"
# Neither process stores anything until both have compiled.
TOGETHER = """import glob, os, time
from bsse.kernels.user import stepped
usual = os.replace
def replace(*paths):
    open(f"ready-{os.getpid()}", "w").close()
    while len(glob.glob("ready-*")) < 2:
        time.sleep(0.01)
    usual(*paths)
os.replace = replace
"""
# Root can write anywhere, so it becomes `nobody`. It first loads all that numba needs, since
# Python itself may be installed where only root can read.
WITHOUT_ROOT = """import os, numba, bsse.kernels.jit
numba.njit(lambda x: x + 1)(1)
if os.getuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
assert not os.access("bsse/kernels/__pycache__", os.W_OK)
"""


@pytest.fixture
def public_folder():
    """A folder that other users can enter, as they cannot enter `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def kernels(public_folder, monkeypatch):
    monkeypatch.chdir(public_folder)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    copy = shutil.copytree(
        Path(bsse.__file__).parent,
        public_folder / "bsse",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (copy / "kernels/helper.py").write_text(HELPER.format(1))
    (copy / "kernels/user.py").write_text(USER)
    return copy / "kernels"


def call(expression, setup=""):
    """Return what the expression gives, and then how many kernels came from the cache."""
    command = [sys.executable, "-B", "-c", setup + CALL.format(expression)]
    return subprocess.check_output(command, text=True, timeout=300).strip()


def test_a_changed_helper_is_compiled_again_and_the_old_kernel_removed(kernels):
    assert call("f(1)") == "2 0"
    (kernels / "helper.py").write_text(HELPER.format(5))
    assert call("f(1)") == "6 0"
    assert len(list(kernels.glob("__pycache__/*.kernel"))) == 1


def test_processes_that_need_one_kernel_compile_it_once(kernels):
    (kernels / "helper.py").write_text(SLOW_HELPER)
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(call, ["f(1)"] * 2)) == ["2 0", "2 1"]


def test_compiling_together_loses_nothing_and_damage_heals(kernels):
    scripts = (f"{TOGETHER}stepped({value})" for value in (1, 0.5))
    both = [subprocess.Popen([sys.executable, "-B", "-c", script]) for script in scripts]
    assert [process.wait(300) for process in both] == [0, 0]
    assert call("f(1), f(0.5)") == "2 1.5 2"
    for path in kernels.glob("__pycache__/*"):
        path.write_bytes(path.read_bytes()[:-40])
    assert call("f(1)") == "2 0"
    assert call("f(1)") == "2 1"


@pytest.mark.parametrize("home_is_writable", [False, True])
def test_a_read_only_install_uses_its_compiled_kernels(
    kernels, public_folder, monkeypatch, home_is_writable
):
    assert call("f(1)") == "2 0"
    (kernels / "__pycache__").chmod(0o555)
    home = public_folder / "home"
    home.mkdir()
    home.chmod(0o777 if home_is_writable else 0o555)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert call("f(1)", WITHOUT_ROOT) == "2 1"
    # A kernel that the install lacks is compiled, and then kept if there is anywhere to keep it.
    assert call("f(0.5)", WITHOUT_ROOT) == "1.5 0"
    assert call("f(0.5)", WITHOUT_ROOT) == f"1.5 {int(home_is_writable)}"
