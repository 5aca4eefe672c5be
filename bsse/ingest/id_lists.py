"""Ids that name stored rows: a table with the id column or with one column, or a plain list."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.scan import Reader, ScanRequest, scan
from bsse.io.catalog import locate
from bsse.io.inputs import Input, is_frame
from bsse.io.output import unguarded
from bsse.io.splits import Splits
from bsse.schema.columns import keys
from bsse.schema.definition import Schema


def read_id_list(given: Any, schema: Schema) -> tuple[pa.Array, pa.Array]:
    """Each id as it is written, and in the index's type: null if none of its ids is like it."""
    if isinstance(given, str | os.PathLike) or is_frame(given):
        written = _from_table(Input(locate(given), "the ids"), schema)
    else:
        ids = given.to_pylist() if hasattr(given, "to_pylist") else np.atleast_1d(given).tolist()
        written = pa.array([None if id is None else _spelt(id) for id in ids], pa.string())
    if written.null_count:
        raise InputError(f"id number {written.is_null().index(True).as_py() + 1:,} is empty")
    if schema.id_type == "string":
        return written, written
    if (whole := keys.as_integers(written)) is not None:
        return written, whole
    each = (keys.as_integers(written[at : at + 1]) for at in range(len(written)))
    return written, pa.concat_arrays(
        [pa.nulls(1, pa.int64()) if own is None else own for own in each]
    )


def _spelt(id: Any) -> str:
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _from_table(given: Input, schema: Schema) -> pa.Array:
    if not isinstance(splits := given.rows, Splits):
        raise InputError(f"ids come in a table, and {splits.name} is none")
    names = [key for key in splits.first.names if key not in splits.incidental]
    wanted = schema.id_column or "id"
    if (key := splits.find(wanted)) is None:
        key = names[0] if len(names) == 1 else splits.require(wanted, ", which holds the ids")
    table = scan(splits, ScanRequest({key: "none"}, None, frozenset([key])), Reader()).table
    ids = (
        table.role(key, keys.as_text, 0, table.n_rows)
        if table.n_rows
        else pa.array([], pa.string())
    )
    return ids if splits.fragments[0].header.typed else unguarded(ids)


def headline_of(given: Any, schema: Schema) -> str | None:
    """The name of a file's only column, which is an id if the file has no header."""
    if not isinstance(given, str | os.PathLike):
        return None
    splits = Input(locate(given)).rows
    assert isinstance(splits, Splits)
    names, header = list(splits.first.names.values()), splits.fragments[0].header
    unsure = len(names) == 1 and header.named and not header.typed
    return names[0] if unsure and splits.find(schema.id_column or "id") is None else None
