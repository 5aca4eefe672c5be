"""Boosted similarity-sensitive embedding: learn what is similar, and search by it."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bsse.errors import DamagedIndexError, InputError, RunError
from bsse.version import __version__ as __version__

if TYPE_CHECKING:
    from bsse.api import append, build, dedupe, delete, resolve
    from bsse.index import open_index
    from bsse.learning.estimator import SimilarityEmbedding
    from bsse.search.scan import CodeIndex

__all__ = [
    "CodeIndex",
    "DamagedIndexError",
    "InputError",
    "RunError",
    "SimilarityEmbedding",
    "append",
    "build",
    "dedupe",
    "delete",
    "open_index",
    "resolve",
]

# Loaded on first use, so that a search does not wait for Dask or scikit-learn.
_HOMES = {
    "CodeIndex": "bsse.search.scan",
    "SimilarityEmbedding": "bsse.learning.estimator",
    "append": "bsse.api",
    "build": "bsse.api",
    "dedupe": "bsse.api",
    "delete": "bsse.api",
    "open_index": "bsse.index",
    "resolve": "bsse.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bsse' has no attribute {name!r}")
    if (module := sys.modules.get(_HOMES[name])) and hasattr(module, name):
        return getattr(module, name)
    # Libraries make many objects as they load, and nearly all live on, so sweeping them is wasted.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return getattr(import_module(_HOMES[name]), name)
    finally:
        if was_enabled:
            gc.enable()
