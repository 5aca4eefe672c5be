"""Reading a list of ids: a Python list, or a table with the id column or with a single column."""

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


def read_id_list(id_list: Any, schema: Schema) -> tuple[pa.Array, pa.Array]:
    """Return the ids twice: as they were written, and in the type of the index's ids.

    In the second, an id is null if it cannot have that type.
    """
    if isinstance(id_list, str | os.PathLike) or is_frame(id_list):
        written = _from_table(Input(locate(id_list), "the ids"), schema)
    else:
        ids = (
            id_list.to_pylist()
            if hasattr(id_list, "to_pylist")
            else np.atleast_1d(id_list).tolist()
        )
        written = pa.array([None if id is None else _spelt(id) for id in ids], pa.string())
    if written.null_count:
        raise InputError(f"id number {written.is_null().index(True).as_py() + 1:,} is empty")
    if schema.id_type == "string":
        return written, written
    if (whole := keys.as_integers(written)) is not None:
        return written, whole
    singly = (keys.as_integers(written[at : at + 1]) for at in range(len(written)))
    return written, pa.concat_arrays(
        [pa.nulls(1, pa.int64()) if id is None else id for id in singly]
    )


def _spelt(id: Any) -> str:
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _from_table(id_list: Input, schema: Schema) -> pa.Array:
    if not isinstance(splits := id_list.rows, Splits):
        raise InputError(f"ids come in a table, and {splits.name} is none")
    names = [key for key in splits.first.names if key not in splits.incidental]
    wanted = schema.id_column or "id"
    if (key := splits.find(wanted)) is None:
        key = names[0] if len(names) == 1 else splits.require(wanted, ", which holds the ids")
    table = scan(splits, ScanRequest.of_roles([key]), Reader()).table
    if not table.n_rows:
        return pa.array([], pa.string())
    ids = table.role(key, keys.as_text, 0, table.n_rows)
    return ids if splits.typed else unguarded(ids)


def headline_of(id_list: Any, schema: Schema) -> str | None:
    """Return the first line of a CSV file of one column, if that may be an id and not a header."""
    if not isinstance(id_list, str | os.PathLike):
        return None
    splits = Input(locate(id_list)).rows
    assert isinstance(splits, Splits)
    names = list(splits.first.names.values())
    unsure = len(names) == 1 and splits.named and not splits.typed
    return names[0] if unsure and splits.find(schema.id_column or "id") is None else None
