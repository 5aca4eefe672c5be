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
"""The result of reading cells: their values with NaN where missing, and which were unreadable."""

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?")

# Learning squares values and sums the squares, which must stay finite in float64.
LARGEST = 1e100
# A check that may fail is first tried on this many cells, as Arrow is slow to fail a whole cast.
TRIAL_CELLS = 64

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Place(NamedTuple):
    """A row within a split. Its row in the table is known only once all splits are counted."""

    split: int
    row: int


class Ambiguity(NamedTuple):
    """A cell that can be read in two ways, such as 1,234 or 01/02/2024."""

    place: Place
    text: str

    @classmethod
    def first(cls, column: pa.Array, marked: Mask, start: Place) -> "Ambiguity | None":
        """Return the first `marked` cell, if any, of a batch that begins at `start`."""
        row = int(marked.argmax())
        place = Place(start.split, start.row + row)
        return cls(place, column[row].as_py()) if marked[row] else None


def earliest(*ambiguities: Ambiguity | None) -> Ambiguity | None:
    return min(filter(None, ambiguities), default=None)


class AmbiguousCell(Exception):
    """Nothing settles which way a cell is to be read."""

    def __init__(self, cell: Ambiguity) -> None:
        self.cell = cell


class BadCell(Exception):
    """A cell in this `row` of a batch cannot be read.

    The caller that knows the file names the place, and puts the cell in place of `{value}`.
    """

    def __init__(self, row: int, problem: str) -> None:
        self.row = row
        self.problem = problem


def refuse(bad: Mask, problem: str) -> None:
    """Raise a BadCell for the first cell that is marked as `bad`, if there is one."""
    if bad.any():
        raise BadCell(int(bad.argmax()), f"{{value}} {problem}")


def checked(read: Read, expected: str) -> Floats:
    """Return the values that were read, or refuse the first cell that was not."""
    values, unread = read
    refuse(unread, f"is not {expected}; fix or empty it")
    return values


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def is_number(kind: pa.DataType) -> bool:
    """Tell whether cells of this type can be read as numbers without parsing."""
    return (
        pa.types.is_floating(kind)
        or pa.types.is_integer(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_boolean(kind)
        or pa.types.is_duration(kind)
        or pa.types.is_null(kind)
    )


def is_scalar(kind: pa.DataType) -> bool:
    return is_text(kind) or is_number(kind) or is_date(kind)


def plain(column: pa.Array) -> pa.Array:
    """Return `column` without dictionary, extension or view encoding."""
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
        return plain(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def flattened(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the items of a column's lists, and the row of each. A single value is one item."""
    rows = np.arange(len(column))
    if not is_list(column.type):
        return column, rows
    return plain(column.flatten()), np.repeat(rows, list_lengths(column))


def as_lists(items: pa.Array, rows: np.ndarray, n_rows: int) -> pa.Array:
    """Undo `flattened`. Null items are dropped, and a row without any item is null."""
    counts = np.bincount(rows[present(items)], minlength=n_rows)
    offsets = pa.array(np.append(0, counts.cumsum()), pa.int32())
    return pa.ListArray.from_arrays(offsets, items.drop_null(), mask=pa.array(counts == 0))


def list_lengths(lists: pa.Array) -> np.ndarray:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def tidy(text: str) -> str:
    """Trim and normalise text, so that texts that look the same are equal."""
    return unicodedata.normalize("NFKC", text).strip()


def by_distinct(column: pa.Array, read: Callable[[pa.Array], Floats]) -> Read:
    """Read a text column by parsing each distinct text once.

    `read` gets the texts tidied and in lower case, and gives NaN for those that it cannot parse.
    """
    encoded = column.dictionary_encode()
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(encoded.dictionary, "NFKC")))
    values = np.append(read(texts) if len(texts) else [], np.nan)
    unread = np.isnan(values) & np.append(~as_mask(pc.is_in(texts, pa.array(MISSING))), False)
    positions = encoded.indices.fill_null(len(texts)).to_numpy()
    return values[positions], unread[positions]


def as_mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def as_floats(column: pa.Array) -> Floats:
    if pa.types.is_decimal(column.type):  # Arrow's own cast can miss the nearest double.
        column = column.cast(pa.string())
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def may_hold(column: pa.Array, character: str) -> bool:
    """Tell quickly whether any cell of a text column may hold an ASCII character.

    A slice shares its buffer with the whole column, so the character may lie outside the slice.
    """
    return bool((np.frombuffer(column.buffers()[2] or b"", np.uint8) == ord(character)).any())


def present(column: pa.Array) -> Mask:
    """Mark the cells that are neither null nor NaN."""
    return ~as_mask(column.is_null(nan_is_null=True))


def all_read(values: Floats) -> Read:
    return values, np.zeros(len(values), bool)


def none_read(column: pa.Array) -> Read:
    return np.full(len(column), np.nan), present(column)


def seconds(column: pa.Array) -> Read:
    return all_read(as_floats(column.cast(pa.int64())) / _PER_SECOND[column.type.unit])


def needs_float64(values: Floats) -> bool:
    """Tell whether float32 would change any value."""
    with np.errstate(over="ignore", invalid="ignore"):
        parts = values[:TRIAL_CELLS], values  # The first few usually settle it.
        return any((np.abs(part.astype(np.float32) - part) > 0).any() for part in parts)


def largest_value(dtype: str) -> float:
    """Return the largest magnitude that a feature of this dtype may have."""
    return min(float(np.finfo(dtype).max), LARGEST)


def too_large(values: np.ndarray, dtype: str) -> Mask | None:
    """Mark the values past `largest_value`, or return None if there is none."""
    limit = largest_value(dtype)
    if not values.size:
        return None
    largest = max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None))
    return np.abs(values) > limit if largest > limit else None


def nulled(column: pa.Array) -> pa.Array:
    """Return `column` with null in place of NaN and of blank text."""
    if is_text(column.type):
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    return column
