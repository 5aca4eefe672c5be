"""Reading a list of ids: a Python list, or a table with the id column or with a single column."""

import logging
import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.ingest.guarded_ids import Ids, restore_ids
from bsse.ingest.scan import ScanContext, ScanRequest, scan
from bsse.io.catalog import locate
from bsse.io.inputs import Input, is_frame
from bsse.io.locations import MissingInputError
from bsse.io.output import unguard
from bsse.io.splits import Splits
from bsse.schema.columns import keys
from bsse.schema.definition import Schema

logger = logging.getLogger("bsse")


def read_id_list(id_list: Any, schema: Schema, ids: Ids) -> tuple[pa.Array, pa.Array]:
    """Return the listed ids twice: as text, and in the type of the index's ids.

    In the second, an id is null if it cannot have that type. The index's `ids` are read only to
    settle what a CSV file leaves in doubt: an apostrophe, or whether its first line is a header.
    """
    if isinstance(id_list, pa.RecordBatchReader):  # An erasure reads its ids for each version.
        raise InputError("a RecordBatchReader can be read only once; pass its read_all() as ids")
    if isinstance(id_list, str | os.PathLike) or is_frame(id_list):
        texts = _from_table(Input(locate(id_list), "the table of ids"), schema, ids)
    else:
        texts = _from_sequence(id_list)
    if texts.null_count:
        raise InputError(f"id number {texts.is_null().index(True).as_py() + 1:,} is empty")
    return texts, texts if schema.id_type == "string" else _as_integers(texts)


def _from_sequence(id_list: Any) -> pa.Array:
    if hasattr(id_list, "to_pylist"):
        items = id_list.to_pylist()
    else:
        items = np.atleast_1d(id_list).tolist()
    return pa.array([None if item is None else _spelt(item) for item in items], pa.string())


def _spelt(id: Any) -> str:
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _as_integers(texts: pa.Array) -> pa.Array:
    texts = keys.without_zero_fraction(texts)
    if (integers := keys.as_integers(texts)) is not None:
        return integers
    singly = (keys.as_integers(texts[row : row + 1]) for row in range(len(texts)))
    return pa.concat_arrays([pa.nulls(1, pa.int64()) if id is None else id for id in singly])


def _from_table(id_list: Input, schema: Schema, ids: Ids) -> pa.Array:
    try:
        splits = id_list.rows
    except MissingInputError as error:  # An id is easily given in place of the file.
        raise InputError(f"{error}; ids come in a file, one on each line") from None
    if not isinstance(splits, Splits):
        raise InputError(f"ids come in a table, and {splits.name} is none")
    id_column = schema.id_column or "id"
    names = splits.first.names
    columns = [key for key in names if key not in splits.incidental]
    is_lone_column = len(columns) == 1 and splits.find(id_column) is None
    key = columns[0] if is_lone_column else splits.require(id_column, ", which holds the ids")
    scanned = scan(splits, ScanRequest.of_roles([key]), ScanContext())
    table = scanned.table
    # The notes on a lone column would call its first line a header, which is decided below.
    for warning in id_list.warnings + ([] if is_lone_column else scanned.warnings):
        logger.warning("%s", warning)
    texts = pa.array([], pa.string())
    if table.n_rows:
        texts = table.role(key, keys.as_text, 0, table.n_rows)
    if splits.typed:
        return texts
    # A header that pandas wrote starts with its index, and a line of data does not.
    may_lack_header = is_lone_column and splits.named and key == next(iter(names))
    if may_lack_header and _starts_with_an_id(splits.name, names[key], ids):
        texts = pa.concat_arrays([pa.array([names[key]]), texts])
    return restore_ids(texts, ids, splits.name) if schema.id_type == "string" else texts


def _starts_with_an_id(file: str, first_line: str, ids: Ids) -> bool:
    """Tell whether the first line of a file is an id, and warn wherever that is a guess."""
    spellings = pa.array([first_line, unguard(first_line)])
    is_an_id = any(pc.is_in(chunk.cast(pa.string()), spellings).true_count for chunk in ids())
    if not is_an_id:
        logger.warning(
            "%s: the first line, %r, is no id and was read as a header", file, first_line
        )
    elif first_line == "0":
        logger.warning(
            "%s: the first line was read as the id 0, though pandas also writes 0 as a header", file
        )
    return is_an_id
