"""Dask's profiler must not hang a worker that has garbage to collect."""

import subprocess
import sys

# Unguarded, Python 3.11.7 hangs here.
PROFILING = """
import gc, sys, threading
from bsse.execution.frames import guard_current_frames

guard_current_frames()
for threshold in range(1, 30):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    gc.collect()
    cycle = [threading.local()]
    cycle.append(cycle)
    del cycle
    gc.set_threshold(threshold)
    print(len(sys._current_frames()))
    gc.set_threshold(700)
print(gc.isenabled())
"""


def test_a_look_at_all_threads_survives_a_collection():
    done = subprocess.run([sys.executable, "-c", PROFILING], capture_output=True, timeout=60)
    assert done.stdout.split()[-2:] == [b"30", b"True"]
