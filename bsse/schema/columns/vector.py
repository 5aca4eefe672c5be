"""Lists of numbers, all of one length: one feature for each position."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import number, values
from bsse.schema.columns.values import Floats

_LIST = re.compile(r"\[([-+.,\d\se]|nan|null)++\]", re.IGNORECASE)


@dataclass(frozen=True)
class VectorProfile:
    """How many lists have each length. Empty lists are not counted."""

    lengths: Counter[int] = field(default_factory=Counter)
    float64: bool = False  # whether float32 would change a value

    def __add__(self, other: "VectorProfile") -> "VectorProfile":
        if not other.lengths:
            return self
        return VectorProfile(self.lengths + other.lengths, self.float64 or other.float64)

    @property
    def usual_length(self) -> int:
        return max(sorted(self.lengths), key=self.lengths.__getitem__)


def holds_lists(column: pa.Array) -> bool:
    """Tell whether cells are lists. Text is if its first cell looks like [1, 2.5] or [1 2.5]."""
    if not values.is_text(column.type):
        return values.is_list(column.type)
    return spells_list(column[int(values.present(column).argmax())].as_py() or "")


def spells_list(text: str) -> bool:
    return bool(_LIST.fullmatch(text))


def profile(column: pa.Array) -> VectorProfile:
    lists = _parsed(column)
    lengths, counts = np.unique(values.list_lengths(lists), return_counts=True)
    flat = values.plain(lists.flatten())
    float64 = flat.type != pa.float32() and values.needs_float64(number.read(flat)[0])
    by_length = zip(lengths[lengths > 0].tolist(), counts[lengths > 0].tolist(), strict=True)
    return VectorProfile(Counter(dict(by_length)), float64)


def encode(cells: pa.Array, length: int) -> Floats:
    """Read the cells as (cells, length), with NaN for an empty list. Other lengths are refused."""
    lists = _parsed(cells)
    if not values.is_list(lists.type):
        values.refuse(values.present(lists), "is not a list")
        return np.full((len(cells), length), np.nan)
    lengths = values.list_lengths(lists)
    if (wrong := (lengths != 0) & (lengths != length)).any():
        values.refuse(wrong, f"has {lengths[wrong][0]} values where {length} are expected")
    flat, unread = number.read(values.plain(lists.flatten()))
    unread_rows = np.zeros(len(cells), bool)
    unread_rows[np.flatnonzero(lengths)[np.flatnonzero(unread) // length]] = True
    filled = values.checked((flat, unread_rows), "a list of numbers").reshape(-1, length)
    if lengths.all():
        return filled
    features = np.full((len(cells), length), np.nan)
    features[lengths > 0] = filled
    return features


def _parsed(column: pa.Array) -> pa.Array:
    if not values.is_text(column.type):
        return column
    return pc.split_pattern_regex(values.nulled(pc.utf8_trim(column, "[] \n")), r"[,\s]+")
