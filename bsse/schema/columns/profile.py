"""All that a column's cells show, as far as its use calls for."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import category, date, keys, number, text, values, vector
from bsse.schema.columns.category import CategoryProfile
from bsse.schema.columns.date import DateProfile
from bsse.schema.columns.keys import KeyProfile
from bsse.schema.columns.number import NumberProfile
from bsse.schema.columns.values import Place
from bsse.schema.columns.vector import VectorProfile

Use = Literal[
    "guess",
    "guess from text",
    "number",
    "written number",
    "date",
    "category",
    "id",
    "label",
    "kept",
    "none",
]
"""`guess` and `number` let plain numbers be parsed at once, and forget how they were written."""

AS_WRITTEN: dict[Use, Use] = {"guess": "guess from text", "number": "written number"}


@dataclass(frozen=True)
class Profile:
    types: frozenset[pa.DataType] = frozenset()
    n_rows: int = 0  # of the files that have the column
    n_filled: int = 0
    n_unlisted: int = 0  # numbers that `categories` leaves out
    n_pointed: int = 0  # batches that had a decimal point, and were parsed with it
    n_padded: int = 0  # batches with a number such as 007
    n_timed: int = 0  # batches with a time of day
    numbers: NumberProfile = field(default_factory=NumberProfile)
    dates: DateProfile = field(default_factory=DateProfile)
    categories: CategoryProfile = field(default_factory=CategoryProfile)
    vectors: VectorProfile = field(default_factory=VectorProfile)
    keys: KeyProfile = field(default_factory=KeyProfile)

    def __add__(self, other: "Profile") -> "Profile":
        sums = (getattr(self, f.name) + getattr(other, f.name) for f in fields(self)[1:])
        return Profile(self.types | other.types, *sums)

    @property
    def holds_lists(self) -> bool:
        return (
            any(map(values.is_list, self.types)) or 2 * self.vectors.lengths.total() > self.n_filled
        )


def profile(column: pa.Array, use: Use, untyped: bool, start: Place) -> tuple[Profile, pa.Array]:
    """Of one batch, with the cells to keep: as numbers, where that saves parsing them again."""
    found = Profile(frozenset([column.type]), len(column), len(column) - column.null_count)
    if use == "none" or not found.n_filled:
        return found, column
    if use in ("id", "label"):
        return _of_keys(found, column, untyped, use == "label"), column
    if use == "kept":
        return _of_kept(found, column, untyped, start), column
    if use == "date":
        return replace(found, dates=date.profile(column, start)), column
    if use == "category":
        return _with_categories(found, column), column
    kept = column
    if use in AS_WRITTEN and values.is_text(column.type):
        floats = number.parsed(column)
        if floats is not None and not np.isnan(values.as_floats(floats)).all():
            found, column = replace(found, n_pointed=values.may_hold(column, ".")), floats
            kept = floats if found.n_pointed or not number.loses_spelling(kept) else kept
    if use in ("number", "written number"):
        found = replace(found, numbers=number.profile(column, start))
    else:
        found = _guess(found, column, start, use != "guess")
    return found, kept


def _guess(found: Profile, column: pa.Array, start: Place, list_numbers: bool) -> Profile:
    if text.is_list_of_texts(column.type):
        return found
    if vector.holds_lists(column):
        found = replace(found, vectors=vector.profile(column))
        if found.holds_lists:
            return found
    numbers = number.profile(column, start)
    if not numbers.n_other and numbers.n_read and not list_numbers:
        return replace(found, numbers=numbers, n_unlisted=numbers.n_read)
    dates = date.profile(column, start) if numbers.n_other else DateProfile()
    found = replace(found, numbers=numbers, dates=dates)
    return found if values.is_date(column.type) else _with_categories(found, column)


def _with_categories(found: Profile, column: pa.Array) -> Profile:
    if not values.is_scalar(column.type):
        return found
    return replace(found, categories=category.profile(column))


def _of_kept(found: Profile, column: pa.Array, untyped: bool, start: Place) -> Profile:
    if not values.is_scalar(column.type):
        return found
    found = replace(_guess(found, column, start, True), keys=keys.profile(column, untyped, False))
    if not values.is_text(column.type):
        return found
    padded = pc.match_substring_regex(column, r"^\s*(\+|0\d)").true_count
    return replace(found, n_padded=bool(padded), n_timed=values.may_hold(column, ":"))


def _of_keys(found: Profile, column: pa.Array, untyped: bool, is_label: bool) -> Profile:
    n_filled = int(values.present(values.nulled(column)).sum())
    found = replace(found, n_filled=n_filled, keys=keys.profile(column, untyped, is_label))
    return _with_categories(found, column) if is_label and not found.keys.integers else found
