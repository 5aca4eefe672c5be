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
    lengths: Counter[int] = field(default_factory=Counter)  # of the lists that are not empty
    float64: bool = False

    def __add__(self, other: "VectorProfile") -> "VectorProfile":
        if not other.lengths:
            return self
        return VectorProfile(self.lengths + other.lengths, self.float64 or other.float64)

    @property
    def usual_length(self) -> int:
        return max(sorted(self.lengths), key=self.lengths.__getitem__)


def holds_lists(column: pa.Array) -> bool:
    """Text does if its first cell spells one, such as [1, 2.5] or [1 2.5]."""
    if not values.is_text(column.type):
        return values.is_list(column.type)
    return spells_list(column[int(values.present(column).argmax())].as_py() or "")


def spells_list(text: str) -> bool:
    return bool(_LIST.fullmatch(text))


def profile(column: pa.Array) -> VectorProfile:
    lists = _as_lists(column)
    lengths, counts = np.unique(_lengths(lists), return_counts=True)
    flat = values.plain(lists.flatten())
    float64 = flat.type != pa.float32() and values.needs_float64(number.read(flat)[0])
    found = zip(lengths[lengths > 0].tolist(), counts[lengths > 0].tolist(), strict=True)
    return VectorProfile(Counter(dict(found)), float64)


def encode(cells: pa.Array, length: int) -> Floats:
    lists = _as_lists(cells)
    if not values.is_list(lists.type):
        values.refuse(values.present(lists), "is not a list")
        return np.full((len(cells), length), np.nan)
    lengths = _lengths(lists)
    if (wrong := (lengths != 0) & (lengths != length)).any():
        values.refuse(wrong, f"has {lengths[wrong][0]} values where {length} are expected")
    flat, unread = number.read(values.plain(lists.flatten()))
    strays = np.zeros(len(cells), bool)
    strays[np.flatnonzero(lengths)[np.flatnonzero(unread) // length]] = True
    filled = values.checked((flat, strays), "a list of numbers").reshape(-1, length)
    if lengths.all():
        return filled
    found = np.full((len(cells), length), np.nan)
    found[lengths > 0] = filled
    return found


def _as_lists(column: pa.Array) -> pa.Array:
    if not values.is_text(column.type):
        return column
    return pc.split_pattern_regex(values.nulled(pc.utf8_trim(column, "[] \n")), r"[,\s]+")


def _lengths(lists: pa.Array) -> np.ndarray:
    return np.asarray(pc.list_value_length(lists).fill_null(0))
