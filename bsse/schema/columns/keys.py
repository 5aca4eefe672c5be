"""Ids and labels: values that are compared for equality, so they must come through unchanged."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import boolean, number, values
from bsse.schema.columns.values import BadCell
from bsse.schema.definition import IdType, LabelType, Schema


@dataclass(frozen=True)
class KeyProfile:
    """What the cells of an id or label column show of its type."""

    integers: bool = True  # whether int64 holds every value unchanged
    untyped: bool = False  # CSV and folders' names have no types, so their digits may be integers.
    typed_text: bool = False  # whether a file with types, such as Parquet, calls them text

    def __add__(self, other: "KeyProfile") -> "KeyProfile":
        return KeyProfile(
            self.integers and other.integers,
            self.untyped or other.untyped,
            self.typed_text or other.typed_text,
        )

    @property
    def id_type(self) -> IdType:
        return "int64" if self.integers and not self.typed_text else "string"

    def label_type(self, types: frozenset[pa.DataType]) -> LabelType:
        """Choose the labels' type. `types` are the Arrow types that the files give one label."""
        if self.untyped:
            return self.id_type
        if types and all(map(pa.types.is_boolean, types)):
            return "bool"
        if types and all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in types):
            return "int64"
        if types and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in types):
            # pandas turns integer labels into floats as soon as one is missing.
            return "int64" if self.integers else "float64"
        return "string"


def profile(column: pa.Array, untyped: bool, is_label: bool) -> KeyProfile:
    if untyped and is_label:
        column = _integer_spellings(pc.unique(column))
    typed_text = values.is_text(column.type) and not untyped
    return KeyProfile(not typed_text and as_integers(column) is not None, untyped, typed_text)


def as_text(column: pa.Array) -> pa.Array:
    """Return each value as text, or null if it is empty. The float 7.0 becomes `7`."""
    column = values.nulled(column)
    if pa.types.is_floating(column.type):
        floats = values.as_floats(column)
        whole = (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
        digits = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, digits, column.cast(pa.string()))
    return column.cast(pa.string())


def as_integers(column: pa.Array) -> pa.Array | None:
    """Return the column as int64, or None if that would change a value, as it would `007`."""
    column = values.nulled(column)
    is_text = values.is_text(column.type)
    if not is_text and not values.is_number(column.type):
        return None
    try:
        column[: values.TRIAL_CELLS].cast(pa.int64())
        integers = column.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return None if is_text and not integers.cast(column.type).equals(column) else integers


def without_zero_fraction(column: pa.Array) -> pa.Array:
    """Turn the text `7.0` into `7`, as pandas writes integers so once a value is missing.

    A number of over 15 digits stays as it is, since it may have been rounded on its way.
    """
    if not values.is_text(column.type):
        return column
    return pc.replace_substring_regex(column, r"^(-?\d{1,15})[.,]0{1,2}$", r"\1")


def first_non_integer(column: pa.Array) -> int:
    """Return the row of the first cell that `as_integers` cannot read. There must be one."""
    return next(row for row in range(len(column)) if as_integers(column[row : row + 1]) is None)


def read_ids(column: pa.Array, kind: IdType) -> pa.Array:
    """Read ids as the type `kind`. An empty id, or one of another type, is a BadCell."""
    ids = as_text(column) if kind == "string" else as_integers(column)
    if ids is None:
        raise BadCell(
            first_non_integer(column),
            "unknown kind of id {value}; the rows of this index have plain integer ids "
            "(row numbers, unless --id is given)",
        )
    if ids.null_count:
        raise BadCell(int(values.present(ids).argmin()), "the id is empty")
    return ids


def label_arrow_type(schema: Schema) -> pa.DataType:
    scalar = pa.type_for_alias(schema.label_type)
    return pa.list_(scalar) if schema.label_is_list else scalar


def read_labels(column: pa.Array, schema: Schema) -> pa.Array:
    """Read labels as the schema's type. An empty cell or an empty list becomes null."""
    if values.is_list(column.type) and not schema.label_is_list:
        raise BadCell(0, "a list, where the index has one label")
    flat, rows = values.flattened(column)
    kind = schema.label_type
    if (labels := _labels(flat, kind)) is None:
        at = next(i for i in range(len(flat)) if not _labels(flat[i : i + 1], kind))
        raise BadCell(int(rows[at]), f"{{value}} does not fit the index's {kind} labels")
    return values.as_lists(labels, rows, len(column)) if schema.label_is_list else labels


def _labels(flat: pa.Array, kind: LabelType) -> pa.Array | None:
    """Return single labels as the type `kind`, or None if any of them does not fit it."""
    if kind == "string":
        encoded = as_text(flat).dictionary_encode()
        texts = [unicodedata.normalize("NFC", t).strip() for t in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)
    if kind == "int64" and values.is_text(flat.type):
        encoded = flat.dictionary_encode()
        integers = as_integers(_integer_spellings(encoded.dictionary))
        return None if integers is None else integers.take(encoded.indices)
    if kind == "int64":
        return as_integers(flat)
    floats, unread = boolean.read(flat) if kind == "bool" else number.read(flat)
    return None if unread.any() else pa.array(floats, mask=np.isnan(floats)).cast(kind)


def _integer_spellings(texts: pa.Array) -> pa.Array:
    """Undo how R and pandas write integer labels: `NA` becomes null, and `3.0` becomes `3`."""
    missing = pc.is_in(pc.utf8_lower(texts), pa.array(["na", "nan", "n/a", "#n/a", "null"]))
    return pc.if_else(missing, None, pc.replace_substring_regex(texts, r"\.0$", ""))
