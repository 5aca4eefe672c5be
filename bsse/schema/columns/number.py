"""Numbers, as people write them: 1.5, 1,5, 1,234.5, 1.234,5, 1 234,5 and 1.5e3."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import values
from bsse.schema.columns.values import Ambiguity, Floats, Place, Read, earliest
from bsse.schema.definition import Decimal

_GROUPERS: dict[Decimal, str] = {".": ",", ",": "."}
_SPELLINGS = {
    mark: rf"[+-]?(([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(e[+-]?[0-9]+)?|inf|infinity"
    rf"|[1-9][0-9]{{0,2}}([{other}' ][0-9]{{3}})+([{mark}][0-9]*)?)"
    for mark, other in _GROUPERS.items()
}
_EITHER = re.compile("|".join(_SPELLINGS.values()), re.IGNORECASE)
_TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_TELLING_CELLS = 20
UNITS = "$€£¥% "


@dataclass(frozen=True)
class NumberProfile:
    n_read: int = 0
    n_other: int = 0
    float64: bool = False
    comma: bool = False
    shown: frozenset[Decimal] = frozenset()  # the decimal marks that some cell can only have
    comma_doubt: Ambiguity | None = None  # as 1,234
    point_doubt: Ambiguity | None = None  # as 1.234

    def __add__(self, other: "NumberProfile") -> "NumberProfile":
        return NumberProfile(
            self.n_read + other.n_read,
            self.n_other + other.n_other,
            self.float64 or other.float64,
            self.comma or other.comma,
            self.shown | other.shown,
            earliest(self.comma_doubt, other.comma_doubt),
            earliest(self.point_doubt, other.point_doubt),
        )

    @property
    def prevails(self) -> bool:
        """Whether the column is numbers. The minority are strays, which reading will name."""
        return self.n_read >= max(self.n_other, 1)


def profile(column: pa.Array, start: Place) -> NumberProfile:
    is_text = values.is_text(column.type)
    comma = is_text and values.may_hold(column, ",")
    found, unread = read(column, "," if comma else ".")
    counts = len(found) - int(np.count_nonzero(np.isnan(found))), int(np.count_nonzero(unread))
    if not is_text or not counts[0]:
        return NumberProfile(*counts, values.needs_float64(found))
    two_ways = values.as_mask(pc.match_substring_regex(column, _TWO_WAYS))
    shown, doubts = set[Decimal](), []
    for mark in ",.":
        marked = values.as_mask(pc.match_substring(column, mark))
        doubts.append(Ambiguity.first(column, marked & two_ways, start))
        for text in column.take(np.flatnonzero(marked & ~two_ways)[:_TELLING_CELLS]).to_pylist():
            fits = [m for m, form in _SPELLINGS.items() if re.fullmatch(form, _spelling(text))]
            shown.update(fits if len(fits) == 1 else ())
    float64 = any(doubts) or values.needs_float64(found)
    return NumberProfile(*counts, float64, comma, frozenset(shown), *doubts)


def decimal_mark(columns: Iterable[NumberProfile], trained: Decimal | None) -> Decimal | None:
    """The mark that the cells show, or else `trained`. LookupError if some then read two ways."""
    whole = sum(columns, NumberProfile())
    if trained != "," and not whole.comma:
        return trained
    if len(whole.shown) == 1:
        return next(iter(whole.shown))
    settled = trained and not whole.shown
    if doubt := (None if settled else whole.comma_doubt) or whole.point_doubt:
        raise LookupError(doubt)
    return trained


def spells_number(text: str) -> bool:
    return bool(_EITHER.fullmatch(_spelling(text)))


def parsed(column: pa.Array, mark: Decimal = ".") -> pa.Array | None:
    """A text column as float64, if Arrow alone reads all its cells. That is many times faster."""
    if mark == ",":
        if values.may_hold(column, "."):
            return None
        column = pc.replace_substring(column, ",", ".")
    # Arrow fails slowly, so a few cells go first.
    for prepare in (lambda cells: cells, _without_missing):
        with suppress(pa.ArrowInvalid):
            prepare(column[:64]).cast(pa.float64())
            return prepare(column).cast(pa.float64())
    return None


def loses_spelling(column: pa.Array) -> bool:
    """Whether text without a point has digits that a float would not give back, as 01234 has."""
    lengths = pc.binary_length(column)
    marked = pc.or_(pc.starts_with(column, "0"), pc.starts_with(column, "+"))
    return bool(pc.or_(pc.and_(marked, pc.greater(lengths, 1)), pc.greater(lengths, 15)).true_count)


def without_units(column: pa.Array) -> pa.Array:
    return pc.utf8_trim(column, UNITS) if values.is_text(column.type) else column


def read(column: pa.Array, mark: Decimal = ".") -> Read:
    """`mark` only settles what reads both ways, such as 1,234."""
    if values.is_text(column.type):
        if (floats := parsed(column, mark)) is None:
            return values.by_distinct(column, partial(_read_texts, mark))
        column = floats
    if not values.is_number(column.type):
        return values.none_read(column)
    if pa.types.is_duration(column.type):
        return values.seconds(column)
    return values.all_read(values.as_floats(column))


def _spelling(text: str) -> str:
    return values.tidy(text).lower().replace("\u2212", "-").replace("\u2019", "'")


def _without_missing(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(column), pa.array(values.MISSING)), None, column)


def _read_texts(preferred: Decimal, texts: pa.Array) -> Floats:
    texts = pc.replace_substring(pc.replace_substring(texts, "\u2212", "-"), "\u2019", "'")
    found = np.full(len(texts), np.nan)
    for mark in sorted(_SPELLINGS, key=lambda mark: mark == preferred):
        fits = values.as_mask(pc.match_substring_regex(texts, f"^{_SPELLINGS[mark]}$"))
        groupers = "[,' ]" if mark == "." else "[.' ]"
        bare = pc.replace_substring_regex(texts.filter(fits), rf"^\+|{groupers}", "")
        found[fits] = values.as_floats(pc.replace_substring(bare, mark, "."))
    return found
