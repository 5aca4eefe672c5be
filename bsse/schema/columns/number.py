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
from bsse.schema.columns.values import Ambiguity, AmbiguousCell, Floats, Place, Read, earliest
from bsse.schema.definition import Decimal

_GROUPERS: dict[Decimal, str] = {".": ",", ",": "."}
_SPELLINGS = {
    mark: rf"[+-]?(([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(e[+-]?[0-9]+)?|inf|infinity"
    rf"|[1-9][0-9]{{0,2}}([{other}' ][0-9]{{3}})+([{mark}][0-9]*)?)"
    for mark, other in _GROUPERS.items()
}
_EITHER = re.compile("|".join(_SPELLINGS.values()), re.IGNORECASE)
_TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# The cells of a batch that are searched for its decimal mark. Each is matched in Python, slowly.
_MARK_SAMPLE_CELLS = 20
# float64 gives back any decimal number of up to this many digits.
_EXACT_DIGITS = 15
# A number that starts with + or 0, or whose whole part has 16 digits or more, perhaps in groups.
_CODE = r"^\s*(\+|0\d|-?\d{16}|-?\d{1,3}([.,'\pZ]\d{3}){5})"
UNITS = "$€£¥% "


@dataclass(frozen=True)
class NumberProfile:
    """How many cells read as numbers, and what they show of the decimal mark."""

    n_read: int = 0
    n_other: int = 0  # the cells that are neither numbers nor missing
    float64: bool = False  # whether float32 would change a value
    has_comma: bool = False
    sure_marks: frozenset[Decimal] = frozenset()  # the only decimal mark that some cell can have
    comma_ambiguity: Ambiguity | None = None  # the first cell such as 1,234
    point_ambiguity: Ambiguity | None = None  # the first cell such as 1.234

    def __add__(self, other: "NumberProfile") -> "NumberProfile":
        return NumberProfile(
            self.n_read + other.n_read,
            self.n_other + other.n_other,
            self.float64 or other.float64,
            self.has_comma or other.has_comma,
            self.sure_marks | other.sure_marks,
            earliest(self.comma_ambiguity, other.comma_ambiguity),
            earliest(self.point_ambiguity, other.point_ambiguity),
        )

    @property
    def n_cells(self) -> int:
        """The number of cells that are not missing."""
        return self.n_read + self.n_other

    @property
    def is_majority(self) -> bool:
        """Whether at least half of the cells are numbers, which makes it a column of numbers."""
        return self.n_read >= max(self.n_other, 1)


def profile(column: pa.Array, start: Place) -> NumberProfile:
    is_text = values.is_text(column.type)
    has_comma = is_text and values.may_hold(column, ",")
    numbers, unread = read(column, "," if has_comma else ".")
    n_read = len(numbers) - int(np.count_nonzero(np.isnan(numbers)))
    n_other = int(np.count_nonzero(unread))
    if not is_text or not n_read:
        return NumberProfile(n_read, n_other, values.needs_float64(numbers))
    two_ways = values.as_mask(pc.match_substring_regex(column, _TWO_WAYS))
    sure_marks: set[Decimal] = set()
    ambiguities = []
    for mark in ",.":
        marked = values.as_mask(pc.match_substring(column, mark))
        ambiguities.append(Ambiguity.first(column, marked & two_ways, start))
        for text in column.take(
            np.flatnonzero(marked & ~two_ways)[:_MARK_SAMPLE_CELLS]
        ).to_pylist():
            fits = [m for m, form in _SPELLINGS.items() if re.fullmatch(form, _spelling(text))]
            if len(fits) == 1:
                sure_marks.update(fits)
    float64 = any(ambiguities) or values.needs_float64(numbers)
    return NumberProfile(n_read, n_other, float64, has_comma, frozenset(sure_marks), *ambiguities)


def decimal_mark(columns: Iterable[NumberProfile], trained: Decimal | None) -> Decimal | None:
    """Return the decimal mark that the columns' cells show, or else the `trained` one.

    Raises AmbiguousCell if that leaves a cell that reads two ways.
    """
    whole = sum(columns, NumberProfile())
    if trained != "," and not whole.has_comma:
        return trained
    if len(whole.sure_marks) == 1:
        return next(iter(whole.sure_marks))
    settled = trained and not whole.sure_marks
    if whole.comma_ambiguity and not settled:
        raise AmbiguousCell(whole.comma_ambiguity)
    if whole.point_ambiguity:
        raise AmbiguousCell(whole.point_ambiguity)
    return trained


def spells_number(text: str) -> bool:
    return bool(_EITHER.fullmatch(_spelling(text)))


def parsed(column: pa.Array, mark: Decimal = ".") -> pa.Array | None:
    """Parse text as float64 by Arrow's cast, which is fast. Returns None if any cell fails."""
    if mark == ",":
        if values.may_hold(column, "."):
            return None
        column = pc.replace_substring(column, ",", ".")
    for prepare in (lambda cells: cells, _without_missing):
        with suppress(pa.ArrowInvalid):
            prepare(column[: values.TRIAL_CELLS]).cast(pa.float64())
            return prepare(column).cast(pa.float64())
    return None


def holds_codes(column: pa.Array) -> bool:
    """Tell whether a float would not give back some cell's digits, as of `03909` or `+49`."""
    if values.is_text(column.type):
        return bool(pc.match_substring_regex(column, _CODE).true_count)
    if not pa.types.is_integer(column.type):
        return False
    return any(abs(end or 0) >= 10**_EXACT_DIGITS for end in pc.min_max(column).as_py().values())


def plain_numbers_hold_codes(texts: pa.Array, floats: pa.Array) -> bool:
    """Answer as `holds_codes` does, and far sooner, for texts that `parsed` has read."""
    _, offsets, content = texts.buffers()
    width = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    edges: np.ndarray = np.frombuffer(offsets, width)[texts.offset :][: len(texts) + 1]
    characters = np.frombuffer(content, np.uint8)
    first, second = (characters.take(edges[:-1] + place, mode="clip") for place in (0, 1))
    is_padded = (first == ord("0")) & (second != ord(".")) & (np.diff(edges) > 1)
    is_long = np.abs(values.as_floats(floats)) >= 10**_EXACT_DIGITS
    suspects = is_padded | is_long | (first == ord("+"))
    return bool(suspects.any()) and holds_codes(texts.filter(suspects))


def without_units(column: pa.Array) -> pa.Array:
    return pc.utf8_trim(column, UNITS) if values.is_text(column.type) else column


def read(column: pa.Array, mark: Decimal = ".") -> Read:
    """Read cells as numbers. The decimal `mark` only settles cells such as 1,234."""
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
    numbers = np.full(len(texts), np.nan)
    # The preferred mark goes last, so that it overwrites the other reading.
    for mark in sorted(_SPELLINGS, key=lambda mark: mark == preferred):
        fits = values.as_mask(pc.match_substring_regex(texts, f"^{_SPELLINGS[mark]}$"))
        groupers = "[,' ]" if mark == "." else "[.' ]"
        bare = pc.replace_substring_regex(texts.filter(fits), rf"^\+|{groupers}", "")
        numbers[fits] = values.as_floats(pc.replace_substring(bare, mark, "."))
    return numbers
