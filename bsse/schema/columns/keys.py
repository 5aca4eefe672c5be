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
    integers: bool = True
    untyped: bool = False  # CSV and folders' names have no types, so their digits may be integers.
    typed_text: bool = False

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
        """`types` are those of one label in each file."""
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
        column = _known(pc.unique(column))
    typed_text = values.is_text(column.type) and not untyped
    return KeyProfile(not typed_text and as_integers(column) is not None, untyped, typed_text)


def as_text(column: pa.Array) -> pa.Array:
    """Each value's text, null where empty. Whole floats lose their fraction: 7.0 is 7."""
    column = values.nulled(column)
    if pa.types.is_floating(column.type):
        floats = values.as_floats(column)
        whole = (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
        digits = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, digits, column.cast(pa.string()))
    return column.cast(pa.string())


def as_integers(column: pa.Array) -> pa.Array | None:
    """The column as int64, if that changes no value. 007 is not 7."""
    column, is_text = values.nulled(column), values.is_text(column.type)
    if not is_text and not values.is_number(column.type):
        return None
    try:
        column[:64].cast(pa.int64())  # Arrow fails slowly.
        integers = column.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return None if is_text and not integers.cast(column.type).equals(column) else integers


def read_ids(column: pa.Array, kind: IdType) -> pa.Array:
    ids = as_text(column) if kind == "string" else as_integers(column)
    if ids is None:
        raise BadCell(
            next(i for i in range(len(column)) if as_integers(column[i : i + 1]) is None),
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
    """Labels in the schema's type. An empty cell or list is null."""
    if not values.is_list(column.type):
        rows, flat = np.arange(len(column)), column
    elif schema.label_is_list:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        rows, flat = np.repeat(np.arange(len(column)), lengths), values.plain(column.flatten())
    else:
        raise BadCell(0, "a list, where the index has one label")
    kind = schema.label_type
    if (labels := _labels(flat, kind)) is None:
        at = next(i for i in range(len(flat)) if not _labels(flat[i : i + 1], kind))
        raise BadCell(int(rows[at]), f"{{value}} does not fit the index's {kind} labels")
    if not schema.label_is_list:
        return labels
    counts = np.bincount(rows[values.present(labels)], minlength=len(column))
    offsets = pa.array(np.append(0, counts.cumsum()), pa.int32())
    return pa.ListArray.from_arrays(offsets, labels.drop_null(), mask=pa.array(counts == 0))


def _labels(flat: pa.Array, kind: LabelType) -> pa.Array | None:
    if kind == "string":
        encoded = as_text(flat).dictionary_encode()
        texts = [unicodedata.normalize("NFC", t).strip() for t in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)
    if kind == "int64" and values.is_text(flat.type):
        encoded = flat.dictionary_encode()
        integers = as_integers(_known(encoded.dictionary))
        return None if integers is None else integers.take(encoded.indices)
    if kind == "int64":
        return as_integers(flat)
    floats, unread = boolean.read(flat) if kind == "bool" else number.read(flat)
    return None if unread.any() else pa.array(floats, mask=np.isnan(floats)).cast(kind)


def _known(texts: pa.Array) -> pa.Array:
    """Integer labels as R and pandas write them: NA for none, and 3.0 for 3."""
    missing = pc.is_in(pc.utf8_lower(texts), pa.array(["na", "nan", "n/a", "#n/a", "null"]))
    return pc.if_else(missing, None, pc.replace_substring_regex(texts, r"\.0$", ""))
