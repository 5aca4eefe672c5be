"""Text with few values: one feature for each."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import number, values
from bsse.schema.definition import MAX_CATEGORIES, Column, Dtype

_FEW = 10
_SURELY_TEXT = 4 * MAX_CATEGORIES


@dataclass(frozen=True)
class CategoryProfile:
    """How often each text occurs. Of too many for categories, the first in sorted order stay."""

    counts: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "CategoryProfile") -> "CategoryProfile":
        if not other.counts:
            return self
        both = self.counts + other.counts
        return CategoryProfile(Counter(dict(sorted(both.items())[: MAX_CATEGORIES + 1])))

    def objection(self, asked_for: bool) -> str | None:
        """Why these cannot be categories."""
        n_values, n_cells = len(self.counts), self.counts.total()
        if n_values > MAX_CATEGORIES:
            return f"{'has' if asked_for else 'is text with'} more than {MAX_CATEGORIES:,} values"
        if n_values > max(n_cells // 2, min(_FEW, n_cells - 1), 1) and not asked_for:
            return f"is text with {n_values} values in {n_cells} rows"
        return None

    def names(self) -> tuple[str, ...]:
        """One for each feature. A 3 in one file is a 3.0 in the next."""
        twins = {f"{text}.0" for text in self.counts if text.lstrip("-").isdecimal()}
        return tuple(sorted(self.counts.keys() - twins))

    def amount(self) -> str | None:
        """An example, if most cells are numbers with a unit."""
        filled = {text: n for text, n in self.counts.items() if text.lower() not in values.MISSING}
        amounts = [
            t for t in filled if (bare := t.strip(number.UNITS)) != t and number.spells_number(bare)
        ]
        return amounts[0] if 2 * sum(filled[t] for t in amounts) > sum(filled.values()) else None

    def look_alikes(self, name: str) -> list[str]:
        """A warning if two values differ only in case or a final stop, as typing slips do."""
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
    found = pc.value_counts(_texts(column).drop_null())
    if len(found) > _SURELY_TEXT:  # Only the first would stay, and tidying the rest is slow.
        found = found.take(pc.bottom_k_unstable(found.field("values"), _SURELY_TEXT))
    for text, n in zip(*(part.to_pylist() for part in found.flatten()), strict=True):
        counts[values.tidy(text)] += n
    del counts[""]
    return CategoryProfile() + CategoryProfile(counts)


def encode(
    cells: pa.Array, column: Column, dtype: Dtype, unseen: Counter[tuple[str, str]]
) -> np.ndarray:
    """(n, categories). Values that training never saw are counted in `unseen`."""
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


def _texts(column: pa.Array) -> pa.Array:
    return values.nulled(column).cast(pa.large_string())


def _folded(text: str) -> str:
    return text.casefold().removesuffix(".0")  # pandas writes 3 as 3.0 once a value is missing.
