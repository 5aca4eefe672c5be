"""Reading queries and test rows in the calling process, under the schema of an index."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.folder import Folder
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.features import CellProblems
from bsse.ingest.scan import Reader
from bsse.io.batch_store import BatchStore
from bsse.io.formats.fragments import SPLIT_BYTES
from bsse.io.inputs import Input
from bsse.io.splits import Splits
from bsse.schema.definition import Decimal, Schema

if TYPE_CHECKING:
    from bsse.text.sketcher import Sketcher

# The features of one batch of queries: 16 MB as float64.
_BATCH_VALUES = 2_000_000
# Narrow queries are cut sooner, because the results of a batch grow with its rows.
_MAX_BATCH_ROWS = 65_536

Warn = Callable[[str], None]


def _log(warning: str) -> None:
    logging.getLogger("bsse").warning("%s", warning)


class Rows(NamedTuple):
    """Queries or test rows that have been read."""

    features: np.ndarray
    known: pa.Table  # `id`, with any label or targets
    values: pa.Table | None = None  # the table of values, if the index reads text

    def take(self, rows: np.ndarray) -> "Rows":
        values = None if self.values is None else self.values.take(rows)
        return Rows(self.features[rows], self.known.take(rows), values)


def read_queries(
    data: Any,
    schema: Schema,
    *,
    decimal: Decimal | None = None,
    sketcher: "Sketcher | None" = None,
    warn: Warn = _log,
    spill_bytes: int = SPLIT_BYTES,
) -> Iterator[Rows]:
    """Yield the queries in batches. Their ids are row numbers unless they have the id column.

    Files of `spill_bytes` or more are parsed into a temporary folder, and not into memory.
    """
    queries = Input(data, "the queries", flat_is_row=True)
    rows = RowsUnderSchema(queries, schema, decimal=decimal, answers=False)
    return _batches(rows, ["id"], sketcher, warn, spill_bytes)


def read_tests(
    data: Any, schema: Schema, meta: Any, decimal: Decimal | None, sketcher: "Sketcher | None"
) -> Rows:
    """Read all the test rows at once. Their label or targets are null where absent."""
    tests = Input(data, "the test rows")
    rows = RowsUnderSchema(tests, schema, Input.given(meta, "meta"), decimal=decimal)
    batches = list(_batches(rows, None, sketcher, _log, SPLIT_BYTES))
    if not batches:
        raise InputError(f"There are no rows in {tests.rows.name}")
    features, known, values = zip(*batches, strict=True)
    texts = pa.concat_tables(values) if sketcher else None
    return Rows(np.concatenate(features), pa.concat_tables(known), texts)


def _batches(
    rows: RowsUnderSchema,
    names: list[str] | None,
    sketcher: "Sketcher | None",
    warn: Warn,
    spill_bytes: int,
) -> Iterator[Rows]:
    with ExitStack() as folders:

        def reader(table: Input) -> Reader:
            if not isinstance(table.rows, Splits) or table.rows.weight < spill_bytes:
                return Reader()
            path = folders.enter_context(tempfile.TemporaryDirectory(prefix="bsse-"))
            return Reader(store=BatchStore(Folder(path)))

        source = rows.read(reader)
        problems = CellProblems()
        step = min(_MAX_BATCH_ROWS, max(1, _BATCH_VALUES // source.schema.width))
        for start in range(0, source.n_rows, step):
            stop = min(start + step, source.n_rows)
            features, values = source.rows_of(start, stop, sketcher, problems)
            yield Rows(features, source.meta(start, stop, names), values)
    for warning in source.warnings + problems.warnings(source.schema):
        warn(warning)
