"""Categorical columns, which are one-hot encoded: each distinct text is a feature."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import number, values
from bsse.schema.definition import MAX_CATEGORIES, Column, Dtype

# This many values are categories even in a small table, as long as one of them is repeated.
_FEW_VALUES = 10
# The distinct texts of a batch that are counted. The margin allows for those that tidying joins.
_MAX_COUNTED = 4 * MAX_CATEGORIES


@dataclass(frozen=True)
class CategoryProfile:
    """How often each text occurs.

    Only the first `MAX_CATEGORIES + 1` in sorted order are kept, which shows if there are too many.
    """

    counts: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "CategoryProfile") -> "CategoryProfile":
        if not other.counts:
            return self
        both = self.counts + other.counts
        return CategoryProfile(Counter(dict(sorted(both.items())[: MAX_CATEGORIES + 1])))

    def objection(self, asked_for: bool) -> str | None:
        """Say why the texts cannot be categories, or return None if they can.

        `asked_for` is whether the user named the column in `--category`.
        """
        n_values = len(self.counts)
        n_cells = self.counts.total()
        if n_values > MAX_CATEGORIES:
            return f"{'has' if asked_for else 'is text with'} more than {MAX_CATEGORIES:,} values"
        if n_values > max(n_cells // 2, min(_FEW_VALUES, n_cells - 1), 1) and not asked_for:
            return f"is text with {n_values} values in {n_cells} rows"
        return None

    def names(self) -> tuple[str, ...]:
        """Return the sorted categories. `3.0` is left out beside `3`, as they are one value."""
        as_floats = {f"{text}.0" for text in self.counts if text.lstrip("-").isdecimal()}
        return tuple(sorted(self.counts.keys() - as_floats))

    def amount_with_unit(self) -> str | None:
        """Return an example such as `5%` if most cells are numbers with a unit, or else None."""
        filled = {text: n for text, n in self.counts.items() if text.lower() not in values.MISSING}
        amounts = list(filter(_has_unit, filled))
        n_amounts = sum(filled[text] for text in amounts)
        return amounts[0] if 2 * n_amounts > sum(filled.values()) else None

    def look_alikes(self, name: str) -> list[str]:
        """Return a warning if two values differ only in case, spacing or a final stop."""
        seen: dict[str, str] = {}
        for text in sorted(self.counts):
            other = seen.setdefault(re.sub(r"\s+", " ", text.casefold()).rstrip("."), text)
            if other != text and len(text) > 1:
                return [
                    f"Column {name!r} has both {other!r} and {text!r}, which count as different"
                ]
        return []


def profile(column: pa.Array) -> CategoryProfile:
    counts: Counter[str] = Counter()
    distinct = pc.value_counts(_texts(column).drop_null())
    if len(distinct) > _MAX_COUNTED:  # Only the first would stay, and tidying the rest is slow.
        distinct = distinct.take(pc.bottom_k_unstable(distinct.field("values"), _MAX_COUNTED))
    for text, n in zip(*(part.to_pylist() for part in distinct.flatten()), strict=True):
        counts[values.tidy(text)] += n
    del counts[""]
    return CategoryProfile() + CategoryProfile(counts)  # Adding drops those past the limit.


def encode(
    cells: pa.Array, column: Column, dtype: Dtype, unseen: Counter[tuple[str, str]]
) -> np.ndarray:
    """One-hot encode the cells as (cells, categories), with NaN for an empty cell.

    A value that training never saw is all zeros, and is counted in `unseen`.
    """
    if not values.is_scalar(cells.type):
        values.refuse(values.present(cells), "is not a category")
    encoded = _texts(cells).dictionary_encode()
    positions = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
    texts = [values.tidy(text) for text in encoded.dictionary.to_pylist()] + [""]
    exact = {category: slot for slot, category in enumerate(column.categories)}
    folded = {_folded(category): slot for category, slot in exact.items()}
    slots = np.array([exact.get(text, folded.get(_folded(text), -1)) for text in texts])
    for text, slot, n in zip(texts, slots, np.bincount(positions), strict=False):
        if text and slot < 0:
            unseen[column.name, text] += int(n)
    hot = (slots[positions, None] == np.arange(column.width)).astype(dtype)
    hot[np.array([not text for text in texts])[positions]] = np.nan
    return hot


def _has_unit(text: str) -> bool:
    bare = text.strip(number.UNITS)
    return bare != text and number.spells_number(bare)


def _texts(column: pa.Array) -> pa.Array:
    return values.nulled(column).cast(pa.large_string())


def _folded(text: str) -> str:
    return text.casefold().removesuffix(".0")  # pandas writes 3 as 3.0 once a value is missing.
