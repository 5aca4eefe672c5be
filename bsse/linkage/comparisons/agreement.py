"""One figure for how well two cells agree, whatever their column holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bsse.linkage.comparisons.library import places_among
from bsse.linkage.comparisons.vectors import ComparisonVectors
from bsse.text.fields import Field

_BY_CHANCE = 0.6  # Unrelated cells often keep this share of their characters unedited.
_TYPO = 0.9  # The likeness of cells that differ by one edit.
_TAILS = 0.001, 0.01, 0.05, 0.2, 1.0  # So few random pairs are as near as a pair of measures ...
_LIKENESSES = 0.9, 0.8, 0.6, 0.4, 0.0  # ... that has this likeness.


class Agreement(NamedTuple):
    """Both arrays are (pairs, columns)."""

    likeness: np.ndarray  # From 0 to 1, or NaN if a cell is empty.
    rarity: np.ndarray  # That of the value if the cells are equal, and else 0.


@dataclass(frozen=True)
class ColumnAgreement:
    """Reads agreement from comparison vectors. Those of `random` pairs give measures a scale."""

    fields: tuple[Field, ...]
    random: ComparisonVectors

    @classmethod
    def of(cls, fields: tuple[Field, ...], random: ComparisonVectors) -> "ColumnAgreement":
        """A latitude stands for its longitude too."""
        longitudes = [longitude for _, longitude in places_among(fields)]
        return cls(tuple(f for f in fields if f.compared and f not in longitudes), random)

    def __call__(self, vectors: ComparisonVectors) -> Agreement:
        columns = [self._of_column(vectors, field) for field in self.fields]
        return Agreement(*(np.column_stack(part) for part in zip(*columns, strict=True)))

    def _of_column(self, vectors: ComparisonVectors, field: Field) -> tuple[np.ndarray, np.ndarray]:
        features, none = vectors.of_column(field.name), np.zeros(len(vectors.values))
        if "log of the metres" in features:
            return self._by_rank(features, field, "log of the metres", 1), none
        if field.kind == "measure":
            return self._by_rank(features, field, "difference", 1), none
        if field.kind == "vector":
            return self._by_rank(features, field, "nearness", -1), none
        rarity = np.nan_to_num(features["rarity if equal"])
        if field.kind == "category":
            return np.sign(features["rarity if equal"]), rarity
        unedited = features["share unedited"]
        likeness = np.where(unedited > _BY_CHANCE, unedited, unedited / 2)
        is_typo = (np.expm1(features["edits"]).round() <= 1) & (unedited > _BY_CHANCE)
        likeness = np.maximum(likeness, _TYPO * is_typo)
        if field.kind == "text":
            # A matcher of format 2 did not compare words.
            words = sum(
                features.get(f"words explained, the {side}", 0) for side in ("less", "more")
            )
            likeness = np.maximum(likeness, np.maximum(features["cosine of 3-grams"], words / 2))
        return np.minimum(likeness, 1), rarity

    def _by_rank(
        self, features: dict[str, np.ndarray], field: Field, name: str, sign: int
    ) -> np.ndarray:
        gaps, by_chance = sign * features[name], sign * self.random.of_column(field.name)[name]
        by_chance = np.sort(by_chance[~np.isnan(by_chance)])
        tails = by_chance.searchsorted(gaps) / max(len(by_chance), 1)
        return np.where(np.isnan(gaps), np.nan, np.interp(tails, _TAILS, _LIKENESSES))
