"""Rows to search for, judge, predict or encode, read in this process as the index's own were."""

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

_BATCH_VALUES = 2_000_000


Warn = Callable[[str], None]


def _log(warning: str) -> None:
    logging.getLogger("bsse").warning("%s", warning)


class Rows(NamedTuple):
    features: np.ndarray
    known: pa.Table  # `id`, with any label or targets
    values: pa.Table | None = None  # where there is text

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
) -> Iterator[Rows]:
    """The ids are the id column if there is one, else row numbers. No rows yield nothing."""
    given = Input(data, "the queries", flat_is_row=True)
    return _batches(
        RowsUnderSchema(given, schema, decimal=decimal, answers=False), ["id"], sketcher, warn
    )


def read_tests(
    data: Any, schema: Schema, meta: Any, decimal: Decimal | None, sketcher: "Sketcher | None"
) -> Rows:
    """All the rows, with their label or targets null where absent."""
    given, beside = Input(data, "the test rows"), Input.given(meta, "meta")
    batches = list(
        _batches(RowsUnderSchema(given, schema, beside, decimal=decimal), None, sketcher)
    )
    if not batches:
        raise InputError(f"There are no rows in {given.rows.name}")
    features, known, values = zip(*batches, strict=True)
    texts = pa.concat_tables(values) if sketcher else None
    return Rows(np.concatenate(features), pa.concat_tables(known), texts)


def _batches(
    rows: RowsUnderSchema, names: list[str] | None, sketcher: "Sketcher | None", warn: Warn = _log
) -> Iterator[Rows]:
    with ExitStack() as folders:

        def reader(given: Input) -> Reader:
            if not isinstance(given.rows, Splits) or given.rows.weight < SPLIT_BYTES:
                return Reader()
            path = folders.enter_context(tempfile.TemporaryDirectory(prefix="bsse-"))
            return Reader(stash=BatchStore(Folder(path)))

        source, gaps = rows.read(reader), CellProblems()
        step = min(65_536, max(1, _BATCH_VALUES // source.schema.width))
        for start in range(0, source.n_rows, step):
            stop = min(start + step, source.n_rows)
            features, values = source.rows_of(start, stop, sketcher, gaps)
            yield Rows(features, source.meta(start, stop, names), values)
    for warning in source.warnings + gaps.warnings(source.schema):
        warn(warning)
