"""Readying a version for requests: checking its files, and loading what its verbs will need."""

import contextlib
from collections.abc import Callable, Iterator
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
    if not len(index):
        return
    rows = sample_rows(version)
    for verb in _verbs(index):
        with contextlib.suppress(InputError):  # Not every index has something to predict.
            verb(as_queries(rows[:1]))
            verb(as_queries(rows))


def sample_rows(version: Version) -> list[dict[str, Any]]:
    """Rows that the index can read: stored ones if it has text, and otherwise a made-up one."""
    rows: list[dict[str, Any]] = [{}] * _SAMPLED_ROWS
    for aspect in version.aspects.values():
        made_up = {column.name: _any_cell(column) for column in aspect.schema.columns}
        rows = [made_up | row for row in rows]
        if aspect.schema.sketch:
            tables = StoredTables(aspect)
            values = tables.values(tables.sample(INDEX, _SAMPLED_ROWS, np.random.default_rng(0)))
            stored = values.select([name for name in made_up if name in values.column_names])
            rows = [row | cells for row, cells in zip(rows, stored.to_pylist(), strict=False)]
    return rows


def _verbs(index: Index) -> Iterator[Callable[[Any], Any]]:
    version = index.version
    yield partial(_load_cells, index, None)
    yield from (index.search, index.predict)
    for name, aspect in version.aspects.items():
        if version.manifest.further_aspects:
            yield partial(_load_cells, index, name)
        if aspect.aspect.rescorer:
            yield partial(index.search, by=name, rescore=True)
        yield partial(index.encode, by=name)
        if aspect.schema.records:
            yield partial(index.match, by=name)
            yield partial(_judge_with_themselves, index, name)


def _load_cells(index: Index, aspect: str | None, rows: Any) -> None:
    """An exact search of one row loads all cells, if they fit in memory."""
    index.search(rows if isinstance(rows, dict) else rows[:1], exact=True, by=aspect)


def _judge_with_themselves(index: Index, aspect: str, rows: Any) -> None:
    index.judge(rows, rows, by=aspect)


def _any_cell(column: Column) -> Any:
    if column.kind == "list":
        return [0.0] * column.length
    return column.categories[0] if column.categories else _ANY_CELL.get(column.kind)
