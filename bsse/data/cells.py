"""What one cell says: a number, a yes or no, a date, or nothing."""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?")
FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.' ]\d{3})+(,\d*)?"),
}
_NUMERIC_DATE = re.compile(r"(\d{1,4})([./-])(\d{1,2})\2(\d{1,4})(?:[ t,]+(.+))?")
_DAY_MONTH = re.compile(r"(\d{1,2})[ -]([a-z]{3})[a-z]*\.?[ ,-]+(\d{4}|\d\d)(?:[ ,]+(.+))?")
_MONTH_DAY = re.compile(r"([a-z]{3})[a-z]*\.? (\d{1,2}),? (\d{4})(?:[ ,]+(.+))?")
_CLOCK = re.compile(r"(\d{1,2})(:\d\d.*?)(?: ?([ap])m)?")
_LIST = re.compile(r"\[([-+.,\d\se]|nan|null)+\]", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = ("integer", "floating", "decimal", "boolean", "duration", "null")
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def plain(column: pa.Array) -> pa.Array:
    """`column` without dictionary, extension or view encoding."""
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
        return plain(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def spells_lists(column: pa.Array) -> bool:
    first = next((cell.as_py() for cell in column if cell.is_valid), None)
    return isinstance(first, str) and bool(_LIST.fullmatch(first))


def as_lists(column: pa.Array) -> pa.Array:
    """Text such as [1, 2.5] or [1 2.5], which is how lists come out in CSV, as lists of text."""
    if not is_text(column.type):
        return column
    return pc.split_pattern_regex(nulled(pc.utf8_trim(column, "[] \n")), r"[,\s]+")


def tidy(text: str) -> str:
    """One spelling for text that looks the same."""
    return unicodedata.normalize("NFKC", text).strip()


def number_with_mark(text: str, mark: str) -> float | None:
    """The value of `text` if `mark` is its decimal mark."""
    text = tidy(text).lower().replace("\u2212", "-").replace("\u2019", "'")
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^\d{mark}+-]", "", text)
    elif mark == "," and "." in text:
        return None
    text = text.replace(mark, ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def read_number(text: str, decimal: str) -> float | None:
    """The value of `text`. `decimal` only settles what reads both ways, such as 1,234."""
    value = number_with_mark(text, decimal)
    return number_with_mark(text, "," if decimal == "." else ".") if value is None else value


def read_flag(text: str) -> float | None:
    word = tidy(text).lower()
    return FLAGS.get(word.removesuffix(".0"))


def read_date(text: str, day_first: bool) -> float | None:
    """Seconds since 1970 (UTC unless the text says otherwise), or since midnight for a time."""
    text = tidy(text).lower()
    if found := _NUMERIC_DATE.fullmatch(text):
        first, _, second, third, clock = found.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        else:
            day, month, year = (first, second, third) if day_first else (second, first, third)
    elif found := _DAY_MONTH.fullmatch(text):
        day, month, year, clock = found.groups()
    elif found := _MONTH_DAY.fullmatch(text):
        month, day, year, clock = found.groups()
    else:
        year, month, day, clock = "1970", "1", "1", text
    with suppress(ValueError):
        if len(year) == 2:
            year = str(datetime.strptime(year, "%y").year)
        number = _MONTHS.index(month) + 1 if month.isalpha() else int(month)
        moment = datetime.combine(date(int(year), number, int(day)), _clock(clock or "0:00"))
        if len(year) == 4:
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _clock(text: str) -> time:
    found = _CLOCK.fullmatch(text.removesuffix(" utc"))
    if not found:
        raise ValueError(text)
    hour, rest, half = found.groups()
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return time.fromisoformat(f"{hours:02}{rest.upper().replace(' ', '')}")


def each(column: pa.Array, read: Callable[[str], float | None]) -> tuple[Floats, Mask]:
    """Apply `read` to each distinct text. Returns values (NaN if missing) and the unread cells."""
    encoded = column.dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    values = [math.nan if text.strip().lower() in MISSING else read(text) for text in texts]
    unread = np.array([value is None for value in values] + [False])
    positions = encoded.indices.fill_null(len(texts)).to_numpy()
    return np.array([*values, None], dtype=np.float64)[positions], unread[positions]


def numbers(column: pa.Array, decimal: str = ".") -> tuple[Floats, Mask]:
    """The column as float64 with NaN where missing, and the cells that are not numbers."""
    if is_text(column.type):
        with suppress(pa.ArrowInvalid):
            if decimal == ".":
                return numbers(column.cast(pa.float64()))
            if not contains(column, "."):
                return numbers(pc.replace_substring(column, ",", ".").cast(pa.float64()))
        return each(column, lambda text: read_number(text, decimal))
    if not is_number(column.type):
        return _unread(column)
    if pa.types.is_duration(column.type):
        return _seconds(column)
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values, np.zeros(len(column), bool)


def flags(column: pa.Array) -> tuple[Floats, Mask]:
    """Like `numbers`, for true and false."""
    if is_text(column.type):
        return each(column, read_flag)
    values, unread = numbers(column)
    return values, unread | ~(np.isin(values, (0, 1)) | np.isnan(values))


def dates(column: pa.Array, day_first: bool) -> tuple[Floats, Mask]:
    """Like `numbers`, for dates and times, in seconds."""
    if is_text(column.type):
        with suppress(pa.ArrowInvalid):
            return _seconds(column.cast(pa.timestamp("us")))
        return each(column, lambda text: read_date(text, day_first))
    if pa.types.is_date(column.type):
        return _seconds(column.cast(pa.timestamp("s")))
    if pa.types.is_time(column.type):
        return _seconds(column.cast(pa.time64("ns")))
    return _seconds(column) if is_date(column.type) else _unread(column)


def contains(column: pa.Array, part: str) -> bool:
    return bool(pc.any(pc.match_substring(column, part)).as_py())


def present(column: pa.Array) -> Mask:
    """The cells that are neither null nor NaN."""
    return ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def _seconds(column: pa.Array) -> tuple[Floats, Mask]:
    ticks, unread = numbers(column.cast(pa.int64()))
    return ticks / _PER_SECOND[column.type.unit], unread


def _unread(column: pa.Array) -> tuple[Floats, Mask]:
    return np.full(len(column), np.nan), present(column)


def nulled(column: pa.Array) -> pa.Array:
    """`column` with null in place of NaN and of blank text."""
    if is_text(column.type):
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    return column
