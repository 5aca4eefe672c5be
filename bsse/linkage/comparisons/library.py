"""The ways in which two records are compared, each a function with a name.

A matcher stores the names that it was trained with. So a released function must go on giving the
same features; to improve on it, add another with `@comparison`, and list it in `FOR_KIND`. Every
feature must be the same whichever row comes first.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bsse.kernels import overlap
from bsse.kernels.alignment import align
from bsse.linkage.comparisons.record_pairs import RecordPairs
from bsse.model.matching import NamedComparison
from bsse.text.fields import Field

FOR, AGAINST, EITHER = 1, -1, 0  # What a higher value of a feature says about a match.

WHOLE_ROW = NamedComparison("whole row")
CONTEXT = NamedComparison("context")
PLAIN_COSINE = 1  # The place of this feature in every vector, as `WHOLE_ROW` comes first.

_EARTH_METRES = 6_371_000  # Its mean radius.
_SAME_SPOT_METRES = 10  # Coordinates are seldom more exact.
_SAME_DISTANCE = 1e-6  # Shares of a code that differ by less are equal but for rounding.


class Feature(NamedTuple):
    name: str
    trend: int  # FOR, AGAINST or EITHER.
    values: np.ndarray  # (pairs,)
    needs_both: bool = True  # Whether it is missing where either of the two cells is empty.


Compare = Callable[[RecordPairs, int], Iterator[Feature]]
"""Gives features of the pairs, from the field at a place. Whole-row comparisons ignore that."""

LIBRARY: dict[str, Compare] = {}


def comparison(name: str) -> Callable[[Compare], Compare]:
    """Enter a function in the library. Stored matchers know it by `name`, which must not change."""
    return lambda compare: LIBRARY.setdefault(name, compare)


_FORMAT_2 = {
    "text": ("equality", "tokens", "spelling", "emptiness"),
    "category": ("equality", "emptiness"),
    "number": ("equality", "spelling", "difference", "emptiness"),
    "date": ("equality", "spelling", "difference", "emptiness"),
    "measure": ("difference", "emptiness"),
    "vector": ("direction", "emptiness"),
}
"""What every matcher of format 2 reads, by the kind of field. This must never change."""

FOR_KIND = _FORMAT_2 | {"text": (*_FORMAT_2["text"], "words")}
"""What a new matcher reads, by the kind of field."""


def comparisons_for(fields: Sequence[Field], context: bool) -> list[NamedComparison]:
    """The comparisons that a new matcher reads."""
    listed = _listed(FOR_KIND, [field for field in fields if field.compared], context=False)
    listed += [NamedComparison("distance", latitude.name) for latitude, _ in places_among(fields)]
    return [*listed, CONTEXT] if context else listed


def places_among(fields: Sequence[Field]) -> list[tuple[Field, Field]]:
    """The latitudes and longitudes that belong together, which are taken to be in one order."""
    forms = (
        [field for field in fields if field.form == form] for form in ("latitude", "longitude")
    )
    return list(zip(*forms, strict=False))


def comparisons_of_format_2(fields: Sequence[Field], context: bool) -> list[NamedComparison]:
    return _listed(_FORMAT_2, fields, context)


def _listed(
    by_kind: dict[str, tuple[str, ...]], fields: Sequence[Field], context: bool
) -> list[NamedComparison]:
    of_fields = [NamedComparison(name, f.name) for f in fields for name in by_kind[f.kind]]
    return [WHOLE_ROW, *of_fields, CONTEXT] if context else [WHOLE_ROW, *of_fields]


@comparison(WHOLE_ROW.name)
def whole_row(pairs: RecordPairs, _: int) -> Iterator[Feature]:
    """Tokens shared anywhere in the two rows, which forgives a value in the wrong column."""
    cells, both_filled = pairs.cell_sums, pairs.filled[:, 0] & pairs.filled[:, 1]
    yield Feature("cosine", FOR, pairs.cosine)
    yield Feature("plain cosine", FOR, pairs.plain_cosine)
    # Only cells that both rows fill count here, so an empty one counts neither way.
    shared = (cells[:, overlap.WEIGHT_SHARED] * both_filled[:, None]).sum(axis=0)
    weight = (cells[:, overlap.WEIGHT] * both_filled[:, None]).sum(axis=0)
    yield from _both_ways("weight shared", FOR, np.minimum(_share(shared, weight), 2))
    total = cells.sum(axis=0)
    grams = _share(total[overlap.GRAMS_ANYWHERE], total[overlap.GRAMS])
    yield from _both_ways("3-grams shared", FOR, grams)
    yield Feature("rarity of equal cells", FOR, total[overlap.EQUAL_RARITY, 0])
    alike = _share(cells[:, overlap.GRAMS_ANYWHERE], cells[:, overlap.GRAMS]).max(axis=1)
    worded = both_filled & (cells[:, overlap.GRAMS] > 0).all(axis=1)
    yield Feature("likeness of cells", FOR, (alike * worded).sum(axis=0))
    yield Feature("unlikeness of cells", AGAINST, ((1 - alike) * worded).sum(axis=0))
    for kind, sums in zip(("words", "numbers", "codes"), pairs.kind_sums, strict=True):
        yield Feature(f"{kind} shared", FOR, sums[overlap.KIND_SHARED].min(axis=0))
        rarest = sums[overlap.KIND_RAREST_SHARED].max(axis=0)
        yield Feature(f"rarest of the {kind} shared", FOR, rarest)
        yield from _both_ways(f"{kind} lacked", AGAINST, sums[overlap.KIND_LACKED])
        rarest = sums[overlap.KIND_RAREST_LACKED]
        yield from _both_ways(f"rarest of the {kind} lacked", AGAINST, rarest)
        yield from _both_ways(f"{kind} nearly shared", EITHER, sums[overlap.KIND_BEST_NEAR])


@comparison(CONTEXT.name)
def context(pairs: RecordPairs, _: int) -> Iterator[Feature]:
    """How the pair stands among each row's nearest other rows."""
    distances, nearest = pairs.neighbourhoods()
    cosine, others = np.cos(np.pi * distances), np.cos(np.pi * nearest)
    is_best = np.abs(nearest[..., 0] - distances) < _SAME_DISTANCE
    best_other = np.where(is_best, others[..., 1], others[..., 0])
    yield from _both_ways("lead over the best other", FOR, cosine - best_other)
    yield from _both_ways("lead over the third", FOR, cosine - others[..., 2])
    yield from _both_ways("lead over the tenth", FOR, cosine - others[..., -1])
    n_nearer = (nearest < distances[:, None] - _SAME_DISTANCE).sum(axis=2)
    yield from _both_ways("rank", AGAINST, np.log1p(n_nearer))


@comparison("emptiness")
def emptiness(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    yield Feature("either empty", EITHER, ~pairs.filled[place].all(axis=0), needs_both=False)
    yield Feature("both empty", EITHER, ~pairs.filled[place].any(axis=0), needs_both=False)


@comparison("equality")
def equality(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """Exact agreement, which counts for more the rarer the value is."""
    yield Feature("rarity if equal", FOR, pairs.cell_sums[place, overlap.EQUAL_RARITY, 0])


@comparison("tokens")
def tokens(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """Words and 3-grams that the two cells share, or lack."""
    sums = pairs.cell_sums[place]
    for name, first in (("3-grams", overlap.GRAMS), ("words", overlap.WORDS)):
        whole, here, anywhere = sums[first : first + 3]
        yield Feature(f"cosine of {name}", FOR, _share(here[0], np.sqrt(whole.prod(axis=0))))
        yield from _both_ways(f"{name} found", FOR, _share(anywhere, whole))
    yield Feature("rarest word shared", FOR, sums[overlap.RAREST_SHARED].max(axis=0))
    yield from _both_ways("rarest word lacked", AGAINST, sums[overlap.RAREST_LACKED])


@comparison("spelling")
def spelling(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """Edit distances between the two cells."""
    edits, jaro_winkler, token_set_ratio, lengths = (of[place] for of in pairs.edit_distances)
    yield Feature("edits", AGAINST, np.log1p(edits))
    yield Feature("share unedited", FOR, 1 - edits / lengths.max(axis=0))
    yield Feature("Jaro-Winkler", FOR, jaro_winkler)
    if pairs.records.fields[place].kind == "text":
        yield Feature("token-set ratio", FOR, token_set_ratio / 100)
        yield from _both_ways("length", EITHER, np.log(lengths))


@comparison("words")
def words(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """Words that agree but for a typo, or as initials, abbreviations, acronyms or nicknames."""
    cells = pairs.pairs + place * len(pairs.records)
    shares, explained, unexplained = align(*pairs.words, cells, pairs.equivalents)
    yield from _both_ways("words explained", FOR, shares)
    yield Feature("rarity explained", FOR, np.log1p(explained.min(axis=0)))
    yield from _both_ways("rarest word unexplained", AGAINST, unexplained)


@comparison("distance")
def distance(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """The great-circle distance, from the latitude at `place` and its longitude."""
    fields = pairs.records.fields
    longitude = dict(places_among(fields))[fields[place]]
    north, east = (
        np.radians(pairs.records.numbers[pairs.pairs.T, field.start])
        for field in (fields[place], longitude)
    )
    haversine = np.sin((north[0] - north[1]) / 2) ** 2
    haversine += np.cos(north).prod(axis=0) * np.sin((east[0] - east[1]) / 2) ** 2
    metres = 2 * _EARTH_METRES * np.arcsin(np.sqrt(np.clip(haversine, 0, 1)))
    yield Feature("log of the metres", AGAINST, np.log(metres + _SAME_SPOT_METRES))


@comparison("difference")
def difference(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """How far apart two numbers or dates are."""
    left, right = pairs.records.numbers[pairs.pairs.T, pairs.records.fields[place].start]
    gap = np.abs(left - right)
    yield Feature("difference", AGAINST, np.log1p(gap))
    yield Feature("relative difference", AGAINST, gap / (np.abs(left) + np.abs(right) + 1e-300))


@comparison("direction")
def direction(pairs: RecordPairs, place: int) -> Iterator[Feature]:
    """The cosine of two centred vectors."""
    yield Feature("nearness", FOR, pairs.cell_sums[place, overlap.MEASURES_SHARED, 0])


def _both_ways(name: str, trend: int, sides: np.ndarray) -> Iterator[Feature]:
    """A measurement of (sides, pairs) as two features that do not depend on the rows' order."""
    yield Feature(f"{name}, the less", trend, np.minimum(sides[0], sides[1]))
    yield Feature(f"{name}, the more", trend, np.maximum(sides[0], sides[1]))


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / (whole + np.float32(1e-9))
