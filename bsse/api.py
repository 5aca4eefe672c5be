"""The commands that need no open index, as Python functions."""

from typing import Any

import pyarrow as pa

from bsse.execution.job import Runtime
from bsse.index import Index, Location, checked, is_index, open_index, run_to_result
from bsse.indexing.append import run_append
from bsse.indexing.build import run_build
from bsse.indexing.dedupe_table import run_table_dedupe
from bsse.indexing.delete import run_delete
from bsse.indexing.resolve import run_resolve
from bsse.linkage.dedupe import DedupeSummary
from bsse.options import (
    AppendOptions,
    BuildOptions,
    DedupeOptions,
    DeleteOptions,
    ResolveOptions,
    TableDedupeOptions,
    takes,
)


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


@takes(ResolveOptions)
def resolve(index: Location, *, client: Any = None, **options: Any) -> Index:
    """Store every row's entity in a new version. `pairs` may also be a frame.

    After the first time, only what has changed is scored and clustered.
    """
    asked = checked(ResolveOptions, index=index, **options)
    return Index(run_resolve(asked, Runtime(asked, client)).version)


@takes(TableDedupeOptions)
def dedupe(
    data: Any, out: Location | None = None, *, client: Any = None, **options: Any
) -> pa.Table | DedupeSummary:
    """The `id`, `cluster` and `probability` of every row of a table, or of an index.

    A table, which may also be a frame, needs no examples, and no index of it is kept. Given `out`,
    it writes the result there instead, and returns a summary.
    """
    if is_index(data):
        return open_index(data).dedupe(out, client=client, **DedupeOptions.among(options))
    asked = checked(TableDedupeOptions, data=data, out=out, **options)
    table, summary = run_to_result(run_table_dedupe, asked, client)
    return summary if table is None else table
