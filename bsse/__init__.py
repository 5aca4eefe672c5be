"""Boosted similarity-sensitive embedding: learn what is similar, and search by it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bsse.errors import DamagedIndexError, InputError, RunError

if TYPE_CHECKING:
    from bsse.index import open_index
    from bsse.jobs.api import append, build
    from bsse.learning.estimator import SimilarityEmbedding
    from bsse.search.scan import CodeIndex

__version__ = "0.1.0"
__all__ = [
    "CodeIndex",
    "DamagedIndexError",
    "InputError",
    "RunError",
    "SimilarityEmbedding",
    "append",
    "build",
    "open_index",
]

# Loaded on first use, so that a search does not wait for Dask or scikit-learn.
_HOMES = {
    "CodeIndex": "bsse.search.scan",
    "SimilarityEmbedding": "bsse.learning.estimator",
    "append": "bsse.jobs.api",
    "build": "bsse.jobs.api",
    "open_index": "bsse.index",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bsse' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
