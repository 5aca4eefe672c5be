"""The ways in which two rows are compared. Each is the same whichever row comes first.

To add one, write a function of `Compared` and a field's place, and list it in `_BY_KIND`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, JaroWinkler
from scipy import sparse

from bsse.kernels import overlap
from bsse.kernels.overlap import dot_products, overlaps
from bsse.kernels.tokens import MEASURE
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, WeightedTokens

WHOLE_ROW, CONTEXT = -1, -2  # in place of a field
PLAIN_COSINE = 1  # its place among all comparisons
WORD_SLOTS = 2**17
AROUND = 10  # nearest rows that make a row's context
_FEW_WORDS = 4
_SPELT_CHARACTERS = 200  # Edit distances take time by the square of the length.


class Comparison(NamedTuple):
    name: str
    trend: int  # 1 if more can only speak for a match, -1 if only against, or 0
    values: np.ndarray  # (pairs,), NaN where either row is empty
    field: int = WHOLE_ROW


@dataclass(frozen=True)
class Compared:
    """(pairs, 2) rows of `records`."""

    sketcher: Sketcher
    records: Records
    pairs: np.ndarray

    @cached_property
    def weighted(self) -> WeightedTokens:
        return self.sketcher.weigh(self.records)

    @cached_property
    def sums(self) -> tuple[np.ndarray, np.ndarray]:
        """(fields, CELL_SUMS, sides, pairs) and (kinds of word, KIND_SUMS, sides, pairs)."""
        return _pairs_last(self._overlaps[0]), _pairs_last(self._overlaps[1])

    @cached_property
    def lacked_words(self) -> sparse.csr_array:
        """(pairs, WORD_SLOTS): the words that only one of the rows has."""
        sides, tokens = self._overlaps[2].T
        owners = sides % len(self.pairs)
        slots = (self.weighted.tokens.hashes[tokens] % WORD_SLOTS).astype(np.int32)
        sizes = 1 / np.sqrt(np.maximum(np.bincount(owners) / _FEW_WORDS, 1), dtype=np.float32)
        return sparse.csr_array((sizes[owners], (owners, slots)), (len(self.pairs), WORD_SLOTS))

    @cached_property
    def _overlaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tokens, rarity, _, weights = self.weighted
        both = np.vstack([self.pairs, self.pairs[:, ::-1]])
        return overlaps(tokens, rarity, weights, both, len(self.records.fields))

    @cached_property
    def cosine_parts(self) -> np.ndarray:
        """(fields, pairs): what each field adds to the cosine of the weighted tokens."""
        own = self.sums[0][:, overlap.WEIGHT_SHARED].mean(axis=1)
        return own / self._lengths(self.weighted.weights)

    @cached_property
    def plain_cosine(self) -> np.ndarray:
        tokens, rarity, *_ = self.weighted
        weights = rarity * (tokens.kinds != MEASURE)
        return dot_products(tokens, weights, self.pairs) / self._lengths(weights)

    @cached_property
    def filled(self) -> np.ndarray:
        """(fields, sides, pairs) bool."""
        return filled_cells(self.records)[:, self.pairs.T]

    def all(self) -> list[Comparison]:
        found = list(_whole_rows(self))
        for place, field in enumerate(self.records.fields):
            empty = ~self.filled[place].all(axis=0)
            for compare in _BY_KIND[field.kind]:
                for name, trend, values, _ in compare(self, place):
                    found.append(Comparison(name, trend, np.where(empty, np.nan, values), place))
            found.append(Comparison("either empty", 0, empty, place))
            found.append(Comparison("both empty", 0, ~self.filled[place].any(axis=0), place))
        return found

    def _lengths(self, weights: np.ndarray) -> np.ndarray:
        own = np.arange(len(self.records)).repeat(2).reshape(-1, 2)
        return (
            np.sqrt(dot_products(self.weighted.tokens, weights, own)[self.pairs].prod(axis=1))
            + 1e-9
        )


def in_context(distances: np.ndarray, around: np.ndarray) -> Iterator[Comparison]:
    """Distances are shares of the code: the pairs', and (sides, pairs, AROUND) to the nearest."""
    own, others = np.cos(np.pi * distances), np.cos(np.pi * around)
    is_best = np.abs(around[..., 0] - distances) < 1e-6
    found = {
        "lead over the best other": (1, own - np.where(is_best, others[..., 1], others[..., 0])),
        "lead over the third": (1, own - others[..., 2]),
        "lead over the tenth": (1, own - others[..., -1]),
        "rank": (-1, np.log1p((around < distances[:, None] - 1e-6).sum(axis=2))),
    }
    for name, (trend, sides) in found.items():
        yield from (both._replace(field=CONTEXT) for both in _both_ways(name, trend, sides))


def filled_cells(records: Records) -> np.ndarray:
    """(fields, rows) bool."""
    return np.array([
        np.asarray(text.is_valid()) | ~np.isnan(records.numbers[:, field.span]).all(axis=1)
        for field, text in zip(records.fields, records.texts, strict=True)
    ])  # fmt: skip


def _pairs_last(sums: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(sums.reshape(len(sums), np.prod(sums.shape[1:])).T)
    return flat.reshape(*sums.shape[1:], 2, len(sums) // 2)


def _both_ways(name: str, trend: int, sides: np.ndarray) -> Iterator[Comparison]:
    yield Comparison(f"{name}, the less", trend, sides.min(axis=0))
    yield Comparison(f"{name}, the more", trend, sides.max(axis=0))


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / (whole + np.float32(1e-9))


def _whole_rows(compared: Compared) -> Iterator[Comparison]:
    (cells, kinds), both = compared.sums, compared.filled[:, 0] & compared.filled[:, 1]
    yield Comparison("cosine", 1, compared.cosine_parts.sum(axis=0))
    yield Comparison("plain cosine", 1, compared.plain_cosine)
    # An empty cell then counts neither way.
    shared, whole = (
        (cells[:, sum_] * both[:, None]).sum(axis=0)
        for sum_ in (overlap.WEIGHT_SHARED, overlap.WEIGHT)
    )
    yield from _both_ways("weight shared", 1, np.minimum(_share(shared, whole), 2))
    total = cells.sum(axis=0)
    yield from _both_ways(
        "3-grams shared", 1, _share(total[overlap.GRAMS_ANYWHERE], total[overlap.GRAMS])
    )
    yield Comparison("rarity of equal cells", 1, total[overlap.EQUAL_RARITY, 0])
    alike = _share(cells[:, overlap.GRAMS_ANYWHERE], cells[:, overlap.GRAMS]).max(axis=1)
    worded = both & (cells[:, overlap.GRAMS, 0] > 0)
    yield Comparison("likeness of cells", 1, (alike * worded).sum(axis=0))
    yield Comparison("unlikeness of cells", -1, ((1 - alike) * worded).sum(axis=0))
    for name, own in zip(("words", "numbers", "codes"), kinds, strict=True):
        yield Comparison(f"{name} shared", 1, own[overlap.KIND_SHARED].min(axis=0))
        yield Comparison(
            f"rarest of the {name} shared", 1, own[overlap.KIND_RAREST_SHARED].max(axis=0)
        )
        yield from _both_ways(f"{name} lacked", -1, own[overlap.KIND_LACKED])
        yield from _both_ways(f"rarest of the {name} lacked", -1, own[overlap.KIND_RAREST_LACKED])
        yield from _both_ways(f"{name} nearly shared", 0, own[overlap.KIND_BEST_NEAR])


def _equality(compared: Compared, place: int) -> Iterator[Comparison]:
    yield Comparison("rarity if equal", 1, compared.sums[0][place, overlap.EQUAL_RARITY, 0])


def _tokens(compared: Compared, place: int) -> Iterator[Comparison]:
    own = compared.sums[0][place]
    for name, first in (("3-grams", overlap.GRAMS), ("words", overlap.WORDS)):
        whole, here, anywhere = own[first : first + 3]
        yield Comparison(f"cosine of {name}", 1, _share(here[0], np.sqrt(whole.prod(axis=0))))
        yield from _both_ways(f"{name} found", 1, _share(anywhere, whole))
    yield Comparison("rarest word shared", 1, own[overlap.RAREST_SHARED].max(axis=0))
    yield from _both_ways("rarest word lacked", -1, own[overlap.RAREST_LACKED])


def _spelling(compared: Compared, place: int) -> Iterator[Comparison]:
    texts = pc.utf8_slice_codeunits(compared.records.texts[place], 0, _SPELT_CHARACTERS)
    left, right = (texts.take(side) for side in compared.pairs.T)
    differ = np.flatnonzero(pc.not_equal(left, right).fill_null(False))
    cells = texts.to_numpy(zero_copy_only=False)
    sides = [cells[side].tolist() for side in compared.pairs[differ].T]

    def scored(scorer: Callable[..., float], if_equal: float) -> np.ndarray:
        found = np.full(len(left), if_equal, np.float32)
        if len(differ):
            found[differ] = process.cpdist(sides[0], sides[1], scorer=scorer, dtype=np.float32)
        return found

    lengths = np.asarray(pc.utf8_length(texts).fill_null(1))[compared.pairs.T]
    edits = scored(OSA.distance, 0)
    yield Comparison("edits", -1, np.log1p(edits))
    yield Comparison("share unedited", 1, 1 - edits / lengths.max(axis=0))
    yield Comparison("Jaro-Winkler", 1, scored(JaroWinkler.similarity, 1))
    if compared.records.fields[place].kind == "text":
        yield Comparison("token-set ratio", 1, scored(fuzz.token_set_ratio, 100) / 100)
        yield from _both_ways("length", 0, np.log(lengths))


def _difference(compared: Compared, place: int) -> Iterator[Comparison]:
    left, right = compared.records.numbers[compared.pairs.T, compared.records.fields[place].start]
    gap = np.abs(left - right)
    yield Comparison("difference", -1, np.log1p(gap))
    yield Comparison("relative difference", -1, gap / (np.abs(left) + np.abs(right) + 1e-300))


def _direction(compared: Compared, place: int) -> Iterator[Comparison]:
    yield Comparison("nearness", 1, compared.sums[0][place, overlap.MEASURES_SHARED, 0])


_BY_KIND: dict[str, tuple[Callable[[Compared, int], Iterator[Comparison]], ...]] = {
    "text": (_equality, _tokens, _spelling),
    "category": (_equality,),
    "number": (_equality, _spelling, _difference),
    "date": (_equality, _spelling, _difference),
    "measure": (_difference,),
    "vector": (_direction,),
}
