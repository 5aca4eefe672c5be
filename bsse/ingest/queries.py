"""Reading queries and test rows in the calling process, under the schema of an index."""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.folder import Folder
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.features import CellProblems
from bsse.ingest.scan import ScanContext
from bsse.io.batch_store import BatchStore
from bsse.io.catalog import resolve
from bsse.io.formats.fragments import SPLIT_BYTES
from bsse.io.inputs import Input
from bsse.io.splits import Splits
from bsse.schema.definition import Decimal, Schema, name_key

if TYPE_CHECKING:
    from bsse.text.sketcher import Sketcher

# The features of one batch of queries: 16 MB as float64.
_BATCH_VALUES = 2_000_000
# Narrow queries are cut sooner, because the results of a batch grow with its rows.
_MAX_BATCH_ROWS = 65_536
# A misspelt path must be an error, and not a query: a table's suffix, a URL, or one word with
# a / or any suffix.
_LIKE_A_PATH = re.compile(
    r"(?i)\.(csv|tsv|txt|parquet|pq|npy|zarr|gz|zst|xlsx|json)$|^\w+://|^\S*(/\S*|\.[a-z]\w+)$"
)

Warn = Callable[[str], None]


def _log(warning: str) -> None:
    logging.getLogger("bsse").warning("%s", warning)


class QueryRows(NamedTuple):
    """Queries or test rows that have been read."""

    features: np.ndarray
    known: pa.Table  # `id`, with any label or targets
    values: pa.Table | None = None  # the table of values, if the index reads text
    has_ids: bool = False  # whether `id` is from the id column, and not the rows' numbers

    def take(self, rows: np.ndarray) -> "QueryRows":
        values = None if self.values is None else self.values.take(rows)
        return QueryRows(self.features[rows], self.known.take(rows), values, self.has_ids)


def read_queries(
    data: Any,
    schema: Schema,
    *,
    decimal: Decimal | None = None,
    map: Any = None,
    are_stored: bool = False,
    sketcher: "Sketcher | None" = None,
    warn: Warn = _log,
    spill_bytes: int = SPLIT_BYTES,
) -> Iterator[QueryRows]:
    """Yield the queries in batches. Their ids are row numbers unless they have the id column.

    Files of `spill_bytes` or more are parsed into a temporary folder, and not into memory. If the
    rows `are_stored` by an index, they must have every column, under the index's own names.
    """
    queries = Input(_vector_as_row(data, schema), "the table of queries", flat_is_row=True)
    rows = RowsUnderSchema(
        queries, schema, decimal=decimal, map=map, answers=False, are_stored=are_stored
    )
    return _batches(rows, ["id"], sketcher, warn, spill_bytes)


def read_tests(
    data: Any,
    schema: Schema,
    meta: Any,
    decimal: Decimal | None,
    sketcher: "Sketcher | None",
    map: Any = None,
) -> QueryRows:
    """Read all the test rows at once. Their label or targets are null where absent."""
    tests = Input(data, "the table of test rows")
    rows = RowsUnderSchema(tests, schema, Input.optional(meta, "meta"), decimal=decimal, map=map)
    batches = list(_batches(rows, None, sketcher, _log, SPLIT_BYTES))
    if not batches:
        raise InputError(f"There are no rows in {tests.rows.name}")
    features, known, values, has_ids = zip(*batches, strict=True)
    texts = pa.concat_tables(values) if sketcher else None
    return QueryRows(np.concatenate(features), pa.concat_tables(known), texts, has_ids[0])


def text_as_row(data: Any, schema: Schema) -> Any:
    """Take a string for one row's text, if the index has one text column and it names no table.

    Documents may have several, since a query's words are sought in all of them.
    """
    if isinstance(data, list) and data and all(isinstance(text, str) for text in data):
        rows = [text_as_row(text, schema) for text in data]
        return rows if all(isinstance(row, dict) for row in rows) else data
    if not isinstance(data, str) or not schema.sketch:
        return data
    texts = [column.name for column in schema.columns if column.kind == "text"]
    if not texts or (len(texts) > 1 and not schema.retrieval) or _LIKE_A_PATH.search(data):
        return data
    if "://" in data:  # A sentence may quote an address.
        return {texts[-1]: data}
    location = resolve(data)
    is_table = location != os.path.abspath(data) or os.path.exists(location)
    return data if is_table and data else {texts[-1]: data}


def _vector_as_row(data: Any, schema: Schema) -> Any:
    """Take `{"emb": [0.1, 0.2]}` for one row if `emb` holds vectors, and not for two rows."""
    if not isinstance(data, dict):
        return data
    vectors = {name_key(column.name) for column in schema.columns if column.kind == "list"}
    for name, cell in data.items():
        if not _is_vector(cell):
            continue
        if schema.named and name_key(str(name)) in vectors:
            return [data]
        # An index of an array has no names, so there a lone column of its width is the vector.
        if not schema.named and len(data) == 1 and len(cell) == schema.width:
            return [data]
    return data


def _is_vector(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.ndim == 1 and cell.dtype.kind in "fiu"
    return isinstance(cell, list | tuple) and any(isinstance(item, Real) for item in cell)


def _batches(
    rows: RowsUnderSchema,
    names: list[str] | None,
    sketcher: "Sketcher | None",
    warn: Warn,
    spill_bytes: int,
) -> Iterator[QueryRows]:
    with ExitStack() as folders:

        def reader(table: Input) -> ScanContext:
            if not isinstance(table.rows, Splits) or table.rows.weight < spill_bytes:
                return ScanContext()
            path = folders.enter_context(tempfile.TemporaryDirectory(prefix="bsse-"))
            return ScanContext(store=BatchStore(Folder(path)))

        source = rows.read(reader)
        problems = CellProblems()
        has_ids = source.schema.id_column in source.locations
        step = min(_MAX_BATCH_ROWS, max(1, _BATCH_VALUES // source.schema.width))
        for start in range(0, source.n_rows, step):
            stop = min(start + step, source.n_rows)
            features, values = source.rows_of(start, stop, sketcher, problems)
            yield QueryRows(features, source.meta(start, stop, names), values, has_ids)
    for warning in source.warnings + problems.warnings(source.schema):
        warn(warning)
