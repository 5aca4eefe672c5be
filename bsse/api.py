"""`build` and `append`, as Python functions."""

import os
from typing import Any

from bsse.data.catalog import locate
from bsse.data.schema import Decimal
from bsse.folder import Folder
from bsse.index import Index
from bsse.jobs.append import AppendRequest, run_append
from bsse.jobs.build import BuildRequest, run_build
from bsse.jobs.run import Runtime
from bsse.settings import BuildSettings, RunSettings, check

Location = str | os.PathLike[str]


def build(
    data: Any,
    out: Location,
    *,
    pairs: Any = None,
    meta: Any = None,
    link: Any = None,
    force: bool = False,
    client: Any = None,
    **options: Any,
) -> Index:
    """Learn a code, encode `data` and publish the index at `out`.

    `data`, `pairs`, `meta` and `link` are locations, catalog names, frames or arrays. `options`
    are those of `bsse build`, such as `label="kind"` or `bits=64`. Without a `client` or a
    `scheduler`, local workers start for the call.
    """
    running = {name: options.pop(name) for name in RunSettings.model_fields if name in options}
    settings = check(BuildSettings, options)
    request = BuildRequest(
        locate(data),
        Folder.at(locate(out)),
        settings,
        locate(pairs),
        locate(meta),
        force,
        locate(link),
    )
    return Index(run_build(request, Runtime(check(RunSettings, running), client)).version)


def append(
    index: Location,
    data: Any,
    *,
    meta: Any = None,
    decimal: Decimal | None = None,
    new_files: bool = False,
    client: Any = None,
    **options: Any,
) -> Index:
    """Add the rows of `data` under the published model. `options` are those of `bsse append`."""
    request = AppendRequest(
        locate(data), Folder.at(locate(index)), locate(meta), decimal, new_files
    )
    return Index(run_append(request, Runtime(check(RunSettings, options), client)).version)
