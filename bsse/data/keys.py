"""Ids and labels: values that are compared for equality, so they must come through unchanged."""

import unicodedata
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.data import cells
from bsse.data.schema import IdType, LabelType, Schema
from bsse.data.tables import Table
from bsse.errors import InputError

_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"


def as_text(column: pa.Array) -> pa.Array:
    """Each value's text, null where empty. Whole floats lose their fraction: 7.0 is 7."""
    column = cells.nulled(column)
    if pa.types.is_floating(column.type) and (whole := as_integers(column)) is not None:
        column = whole
    return column.cast(pa.string())


def as_integers(column: pa.Array) -> pa.Array | None:
    """The column as int64, if that changes no value. 007 is not 7."""
    column = cells.nulled(column)
    if cells.is_text(column.type):
        if pc.all(pc.match_substring_regex(column, _INTEGER)).as_py() is False:
            return None
    elif not cells.is_number(column.type):
        return None
    try:
        return column.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def id_type(table: Table, name: str) -> IdType:
    """int64 if every id is an integer that fits. Text of a typed table stays text."""
    require_scalar(table, name)
    if not table.from_text and any(map(cells.is_text, table.types[name])):
        return "string"
    fits = all(as_integers(column) is not None for _, column in table.column(name))
    return "int64" if fits else "string"


def read_ids(table: Table, name: str, kind: IdType) -> Iterator[pa.Array]:
    require_scalar(table, name)
    for start, column in table.column(name):
        ids = as_text(column) if kind == "string" else _integers(table, name, column, start)
        if ids.null_count:
            row = start + int(cells.present(ids).argmin())
            raise InputError(f"{table.place(row, name)}: the id is empty")
        yield ids


def label_type(table: Table, name: str) -> tuple[LabelType, bool]:
    """The type of one label, and whether a row holds a list of them."""
    kinds = [kind for kind in table.types[name] if not pa.types.is_null(kind)]
    is_list = any(map(cells.is_list, kinds))
    if is_list:
        kinds = [kind.value_type if cells.is_list(kind) else kind for kind in kinds]
    if nested := [kind for kind in kinds if pa.types.is_nested(kind)]:
        raise InputError(f"Column {name!r} of {table.name} holds {nested[0]}, not labels")
    if table.from_text:
        fits = all(as_integers(_known(column)) is not None for _, column in table.column(name))
        return "int64" if fits else "string", False
    if kinds and all(map(pa.types.is_boolean, kinds)):
        return "bool", is_list
    if kinds and all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds):
        return "int64", is_list
    if kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        # pandas turns integer labels into floats as soon as one is missing.
        fits = not is_list and all(as_integers(c) is not None for _, c in table.column(name))
        return "int64" if fits else "float64", is_list
    return "string", is_list


def label_arrow_type(schema: Schema) -> pa.DataType:
    scalar = pa.type_for_alias(schema.label_type)
    return pa.list_(scalar) if schema.label_is_list else scalar


def read_labels(table: Table, name: str, schema: Schema) -> Iterator[pa.Array]:
    """Labels in the schema's type. An empty cell or list is null."""
    for start, column in table.column(name):
        if not cells.is_list(column.type):
            rows, values = np.arange(len(column)), column
        elif schema.label_is_list:
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            rows, values = np.repeat(np.arange(len(column)), lengths), cells.plain(column.flatten())
        else:
            raise InputError(f"{table.place(start, name)}: a list, where the index has one label")
        labels = _labels(values, schema.label_type)
        if labels is None:
            at = next(
                i for i in range(len(values)) if not _labels(values[i : i + 1], schema.label_type)
            )
            raise InputError(
                f"{table.place(start + int(rows[at]), name)}: {values[at].as_py()!r} does not fit "
                f"the index's {schema.label_type} labels"
            )
        if schema.label_is_list:
            counts = np.bincount(rows[cells.present(labels)], minlength=len(column))
            offsets = pa.array(np.append(0, counts.cumsum()), pa.int32())
            labels = pa.ListArray.from_arrays(
                offsets, labels.drop_null(), mask=pa.array(counts == 0)
            )
        yield labels


def _labels(values: pa.Array, kind: LabelType) -> pa.Array | None:
    if kind == "string":
        encoded = as_text(values).dictionary_encode()
        texts = [unicodedata.normalize("NFC", t).strip() for t in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)
    if kind == "int64":
        return as_integers(_known(values))
    floats, unread = cells.flags(values) if kind == "bool" else cells.numbers(values)
    return None if unread.any() else pa.array(floats, mask=np.isnan(floats)).cast(kind)


def _known(column: pa.Array) -> pa.Array:
    """Integer labels as R and pandas write them: NA for none, and 3.0 for 3."""
    if not cells.is_text(column.type):
        return column
    missing = pc.is_in(pc.utf8_lower(column), pa.array(["na", "nan", "n/a", "#n/a", "null"]))
    return pc.if_else(missing, None, pc.replace_substring_regex(column, r"\.0$", ""))


def _integers(table: Table, name: str, column: pa.Array, start: int) -> pa.Array:
    ids = as_integers(column)
    if ids is None:
        row = next(i for i in range(len(column)) if as_integers(column[i : i + 1]) is None)
        raise InputError(
            f"{table.place(start + row, name)}: unknown kind of id {column[row].as_py()!r}; "
            "the rows of this index have plain integer ids (row numbers, unless --id is given)"
        )
    return ids


def require_scalar(table: Table, name: str) -> None:
    for kind in table.types[name]:
        if not (cells.is_text(kind) or cells.is_number(kind) or cells.is_date(kind)):
            raise InputError(f"Column {name!r} of {table.name} holds {kind}, not integers or text")
