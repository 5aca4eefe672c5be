"""`build`, `append` and `delete`, as Python functions."""

from typing import Any

from bsse.execution.job import Runtime
from bsse.index import Index, Location, checked
from bsse.indexing.append import run_append
from bsse.indexing.build import run_build
from bsse.indexing.delete import run_delete
from bsse.options import AppendOptions, BuildOptions, DeleteOptions, takes


@takes(BuildOptions)
def build(data: Any, out: Location, *, client: Any = None, **options: Any) -> Index:
    """Learn a code, encode `data` and publish the index at `out`.

    `data`, `pairs`, `meta` and `link` may also be frames or arrays, and `model` an open index or a
    fitted `SimilarityEmbedding`. `client` is your own Dask client. Without that or a `scheduler`,
    local workers start for the call if the work needs them.
    """
    if isinstance(options.get("model"), Index):
        options["model"] = options["model"].version
    asked = checked(BuildOptions, data=data, out=out, **options)
    return Index(run_build(asked, Runtime(asked, client)).version)


@takes(AppendOptions)
def append(index: Location, data: Any, *, client: Any = None, **options: Any) -> Index:
    """Add the rows of `data`, which may also be a frame or an array, under the published model."""
    asked = checked(AppendOptions, index=index, data=data, **options)
    return Index(run_append(asked, Runtime(asked, client)).version)


@takes(DeleteOptions)
def delete(index: Location, ids: Any, *, client: Any = None, **options: Any) -> Index:
    """Remove the rows with these `ids`, which may also be a list or a frame."""
    asked = checked(DeleteOptions, index=index, ids=ids, **options)
    asked = asked.model_copy(update={"ids": ids})  # A list holds ids, and not locations.
    return Index(run_delete(asked, Runtime(asked, client)).version)
