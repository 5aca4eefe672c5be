"""Readying a version for requests: checking its files, and loading what its verbs will need."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bsse.errors import InputError
from bsse.index import Index
from bsse.schema.definition import Column
from bsse.server.conversion import as_queries
from bsse.storage.names import BUCKETS
from bsse.storage.row_keys import INDEX
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

_SAMPLED_ROWS = 256  # Their candidates lie in nearly every chunk and row group of a million rows.
_ANY_CELL: dict[str, Any] = {"number": 0.0, "boolean": False, "date": "2000-01-01"}


def warm(index: Index) -> None:
    """Raises DamagedIndexError if a file that a verb may read is not what the manifest says."""
    version = index.version
    for name in version.manifest.files:
        if BUCKETS not in name.split("/"):  # Only SQL reads those, and they are the largest.
            version.read(name)
    index.info()
    if not len(index):
        return
    index.cells.load_if_it_pays()
    rows = sample_rows(version)
    verbs: list[Callable[[Any], Any]] = [index.search, index.encode, index.predict]
    if version.aspect.rescorer:
        verbs.append(partial(index.search, rescore=True))
    if version.schema.records:
        verbs += [index.match, lambda queries: index.judge(queries, queries)]
    for verb in verbs:
        with contextlib.suppress(InputError):  # Not every index has something to predict.
            verb(as_queries(rows[:1]))
            verb(as_queries(rows))


def sample_rows(version: Version) -> list[dict[str, Any]]:
    """Rows that the index can read: stored ones if it has text, and otherwise a made-up one."""
    made_up = {column.name: _any_cell(column) for column in version.schema.columns}
    if not version.schema.sketch:
        return [made_up] * _SAMPLED_ROWS
    tables = StoredTables(version)
    keys = tables.sample(INDEX, _SAMPLED_ROWS, np.random.default_rng(0))
    values = tables.values(keys)
    stored = values.select([name for name in made_up if name in values.column_names])
    return [made_up | row for row in stored.to_pylist()]


def _any_cell(column: Column) -> Any:
    if column.kind == "list":
        return [0.0] * column.length
    return column.categories[0] if column.categories else _ANY_CELL.get(column.kind)
