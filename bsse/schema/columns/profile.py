"""The profile of a column: all the statistics of its cells that its use calls for."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from bsse.schema.columns import boolean, category, date, keys, number, text, values, vector
from bsse.schema.columns.category import CategoryProfile
from bsse.schema.columns.date import DateProfile
from bsse.schema.columns.keys import KeyProfile
from bsse.schema.columns.number import NumberProfile
from bsse.schema.columns.values import Place
from bsse.schema.columns.vector import VectorProfile

Use = Literal[
    "guess",  # a feature whose kind is to be inferred
    "guess from text",  # the same, and its cells stay text even if they look like numbers
    "number",
    "written number",  # a number whose cells stay text, as the decimal mark is not yet known
    "date",
    "category",
    "id",
    "label",
    "kept",  # a column of `--keep`
    "none",  # a column that is stored, but not profiled
]
"""What a column is read for, which decides the statistics that are gathered."""

PARSED_EARLY: tuple[Use, ...] = ("guess", "number")
"""The uses under which a batch of plain numbers is parsed at once, and its text forgotten."""


@dataclass(frozen=True)
class Profile:
    """The statistics of one column. Those that its use does not call for stay at their defaults."""

    types: frozenset[pa.DataType] = frozenset()
    n_rows: int = 0  # the rows of the files that have the column
    n_filled: int = 0  # the cells that are not null
    n_uncounted_numbers: int = 0  # the numbers that `categories` leaves out
    n_batches_with_point: int = 0  # those that were parsed with a point as the decimal mark
    n_batches_with_code: int = 0  # those with digits that a float would not give back
    n_batches_with_time: int = 0  # those with a time of day
    numbers: NumberProfile = field(default_factory=NumberProfile)
    dates: DateProfile = field(default_factory=DateProfile)
    categories: CategoryProfile = field(default_factory=CategoryProfile)
    vectors: VectorProfile = field(default_factory=VectorProfile)
    keys: KeyProfile = field(default_factory=KeyProfile)

    def __add__(self, other: "Profile") -> "Profile":
        summed = (item.name for item in fields(self) if item.name != "types")
        sums = {name: getattr(self, name) + getattr(other, name) for name in summed}
        return Profile(types=self.types | other.types, **sums)

    @property
    def holds_lists(self) -> bool:
        """Whether the column has a list type, or most of its texts spell lists of numbers."""
        n_lists = self.vectors.lengths.total()
        return any(map(values.is_list, self.types)) or 2 * n_lists > self.n_filled

    @property
    def holds_flags(self) -> bool:
        """Whether every cell is a yes, a no or a missing value."""
        return bool(self.categories.counts) and boolean.are_flags(self.categories.counts)


def profile(column: pa.Array, use: Use, untyped: bool, start: Place) -> tuple[Profile, pa.Array]:
    """Profile one batch of a column, which begins at `start`. It is `untyped` if it is from CSV.

    Also returns the cells to store, which are numbers where that saves parsing them again.
    """
    basic = Profile(frozenset([column.type]), len(column), len(column) - column.null_count)
    if use == "none" or not basic.n_filled:
        return basic, column
    if use in ("id", "label"):
        return _profile_keys(basic, column, untyped, use == "label"), column
    if use == "kept":
        return _profile_kept(basic, column, untyped, start), column
    if use == "date":
        return replace(basic, dates=date.profile(column, start)), column
    if use == "category":
        return _with_categories(basic, column), column
    to_store = column
    floats = number.parsed(column) if use in PARSED_EARLY and values.is_text(column.type) else None
    if floats is not None and not np.isnan(values.as_floats(floats)).all():
        has_code = number.plain_numbers_hold_codes(column, floats)
        basic = replace(basic, n_batches_with_point=int(values.may_hold(column, ".")))
        column, to_store = floats, column if has_code else floats
    else:
        has_code = number.holds_codes(column)
    basic = replace(basic, n_batches_with_code=int(has_code))
    if use in ("number", "written number"):
        return replace(basic, numbers=number.profile(column, start)), to_store
    return _profile_any_kind(basic, column, start, count_numbers=use != "guess"), to_store


def _profile_any_kind(
    basic: Profile, column: pa.Array, start: Place, count_numbers: bool
) -> Profile:
    """Try the cells as each kind of column in turn, as far as they leave the kind in doubt.

    A batch of numbers alone is counted as categories too only with `count_numbers`.
    """
    if text.is_list_of_texts(column.type):
        return basic
    if vector.holds_lists(column):
        basic = replace(basic, vectors=vector.profile(column))
        if basic.holds_lists:
            return basic
    numbers = number.profile(column, start)
    if not numbers.n_other and numbers.n_read and not count_numbers:
        return replace(basic, numbers=numbers, n_uncounted_numbers=numbers.n_read)
    dates = date.profile(column, start) if numbers.n_other else DateProfile()
    profiled = replace(basic, numbers=numbers, dates=dates)
    return profiled if values.is_date(column.type) else _with_categories(profiled, column)


def _with_categories(profiled: Profile, column: pa.Array) -> Profile:
    if not values.is_scalar(column.type):
        return profiled
    return replace(profiled, categories=category.profile(column))


def _profile_kept(basic: Profile, column: pa.Array, untyped: bool, start: Place) -> Profile:
    if not values.is_scalar(column.type):
        return basic
    profiled = _profile_any_kind(basic, column, start, count_numbers=True)
    profiled = replace(profiled, keys=keys.profile(column, untyped, is_label=False))
    if not values.is_text(column.type):
        return profiled
    has_code = number.holds_codes(column)
    has_time = values.may_hold(column, ":")
    return replace(profiled, n_batches_with_code=int(has_code), n_batches_with_time=int(has_time))


def _profile_keys(basic: Profile, column: pa.Array, untyped: bool, is_label: bool) -> Profile:
    n_filled = int(values.present(values.nulled(column)).sum())
    profiled = replace(basic, n_filled=n_filled, keys=keys.profile(column, untyped, is_label))
    if is_label and not profiled.keys.integers:
        return _with_categories(profiled, column)
    return profiled
