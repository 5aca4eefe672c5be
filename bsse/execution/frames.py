"""A guard against a deadlock of Python before 3.11.12 (CPython's issue 106883).

Dask's profiler calls `sys._current_frames` a hundred times a second. If a garbage collection starts
inside that call and frees a `threading.local`, as each request to S3 leaves, the worker hangs.
"""

import gc
import sys
from types import FrameType

_current_frames = sys._current_frames


def guard_current_frames() -> None:
    """Do as later Pythons do, for the rest of this process's life."""
    if sys.version_info < (3, 11, 12):
        sys._current_frames = _current_frames_without_collecting


def _current_frames_without_collecting() -> dict[int, FrameType]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return _current_frames()
    finally:
        if was_enabled:
            gc.enable()
