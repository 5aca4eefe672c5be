"""What all kinds of column share: Arrow's types, empty cells, and a cell that cannot be read."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Read = tuple[Floats, Mask]
"""Values with NaN where missing, and the cells that could not be read."""

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?")

LARGEST = 1e100

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Place(NamedTuple):
    """A row, before the splits ahead of its own have been counted."""

    split: int
    row: int


class Ambiguity(NamedTuple):
    """The first cell that reads two ways."""

    place: Place
    text: str

    @classmethod
    def first(cls, column: pa.Array, marked: Mask, start: Place) -> "Ambiguity | None":
        row = int(marked.argmax())
        place = Place(start.split, start.row + row)
        return cls(place, column[row].as_py()) if marked[row] else None


def earliest(*doubts: Ambiguity | None) -> Ambiguity | None:
    return min(filter(None, doubts), default=None)


class BadCell(Exception):
    """The reader that knows the file adds the place, and puts the cell in place of `{value}`."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def refuse(bad: Mask, problem: str) -> None:
    if bad.any():
        raise BadCell(int(bad.argmax()), f"{{value}} {problem}")


def checked(read: Read, expected: str) -> Floats:
    refuse(read[1], f"is not {expected}; fix or empty it")
    return read[0]


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = ("floating", "integer", "decimal", "boolean", "duration", "null")
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def is_scalar(kind: pa.DataType) -> bool:
    return is_text(kind) or is_number(kind) or is_date(kind)


def plain(column: pa.Array) -> pa.Array:
    """`column` without dictionary, extension or view encoding."""
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
        return plain(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def tidy(text: str) -> str:
    """One spelling for text that looks the same."""
    return unicodedata.normalize("NFKC", text).strip()


def by_distinct(column: pa.Array, read: Callable[[pa.Array], Floats]) -> Read:
    """`read` gets each distinct text once, tidied and in lower case, and gives NaN if it fails."""
    encoded = column.dictionary_encode()
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(encoded.dictionary, "NFKC")))
    values = np.append(read(texts) if len(texts) else [], np.nan)
    unread = np.isnan(values) & np.append(~as_mask(pc.is_in(texts, pa.array(MISSING))), False)
    positions = encoded.indices.fill_null(len(texts)).to_numpy()
    return values[positions], unread[positions]


def as_mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def as_floats(column: pa.Array) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def may_hold(column: pa.Array, character: str) -> bool:
    """Whether a text column's bytes hold an ASCII character. A slice shares those of its whole."""
    return bool((np.frombuffer(column.buffers()[2] or b"", np.uint8) == ord(character)).any())


def present(column: pa.Array) -> Mask:
    """The cells that are neither null nor NaN."""
    return ~as_mask(column.is_null(nan_is_null=True))


def all_read(values: Floats) -> Read:
    return values, np.zeros(len(values), bool)


def none_read(column: pa.Array) -> Read:
    return np.full(len(column), np.nan), present(column)


def seconds(column: pa.Array) -> Read:
    return all_read(as_floats(column.cast(pa.int64())) / _PER_SECOND[column.type.unit])


def needs_float64(values: Floats) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        parts = values[:16], values  # The first few usually settle it.
        return any((np.abs(part.astype(np.float32) - part) > 0).any() for part in parts)


def largest_value(dtype: str) -> float:
    """What `dtype` holds and learning can square."""
    return min(float(np.finfo(dtype).max), LARGEST)


def too_large(values: np.ndarray, dtype: str) -> Mask | None:
    """The values past `largest_value`, if there are any."""
    limit = largest_value(dtype)
    if (
        not values.size
        or not max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > limit
    ):
        return None
    return np.abs(values) > limit


def nulled(column: pa.Array) -> pa.Array:
    """`column` with null in place of NaN and of blank text."""
    if is_text(column.type):
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    return column
