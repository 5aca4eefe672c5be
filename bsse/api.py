"""`build`, `append` and `delete`, as Python functions."""

import os
from typing import Any

from bsse.folder import Folder
from bsse.index import Index
from bsse.indexing.append import AppendRequest, run_append
from bsse.indexing.build import run_build
from bsse.indexing.delete import run_delete
from bsse.indexing.draft import Runtime
from bsse.indexing.request import BuildRequest
from bsse.io.catalog import locate
from bsse.schema.definition import Decimal
from bsse.settings import BuildSettings, RunSettings, check, check_with_running

Location = str | os.PathLike[str]


def build(
    data: Any,
    out: Location,
    *,
    pairs: Any = None,
    meta: Any = None,
    link: Any = None,
    model: Any = None,
    force: bool = False,
    client: Any = None,
    **options: Any,
) -> Index:
    """Learn a code, encode `data` and publish the index at `out`.

    `data`, `pairs`, `meta` and `link` are locations, catalog names, frames or arrays. `options`
    are those of `bsse build`, such as `label="kind"` or `bits=64`. Without a `client` or a
    `scheduler`, local workers start for the call. `model` is an index or a fitted
    `SimilarityEmbedding` to encode with, in place of learning.
    """
    settings, running = check_with_running(BuildSettings, options)
    model = model.version if isinstance(model, Index) else model
    request = BuildRequest(
        locate(data),
        Folder.at(locate(out)),
        settings,
        locate(pairs),
        locate(meta),
        force,
        locate(link),
        locate(model),
    )
    return Index(run_build(request, Runtime(running, client)).version)


def append(
    index: Location,
    data: Any,
    *,
    meta: Any = None,
    decimal: Decimal | None = None,
    new_files: bool = False,
    replace: bool = False,
    sync: bool = False,
    fail_on_drift: bool = False,
    client: Any = None,
    **options: Any,
) -> Index:
    """Add the rows of `data` under the published model. `options` are those of `bsse append`."""
    request = AppendRequest(
        locate(data),
        Folder.at(locate(index)),
        locate(meta),
        decimal,
        new_files,
        replace,
        sync,
        fail_on_drift,
    )
    return Index(run_append(request, Runtime(check(RunSettings, options), client)).version)


def delete(
    index: Location, ids: Any, *, erase: bool = False, client: Any = None, **options: Any
) -> Index:
    """Remove the rows with these `ids`: a list, a table, or a table's location.

    With `erase`, every earlier version goes too, so that no file holds the rows.
    """
    runtime = Runtime(check(RunSettings, options), client)
    return Index(run_delete(Folder.at(locate(index)), ids, erase, runtime).version)
