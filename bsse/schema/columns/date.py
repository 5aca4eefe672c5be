"""Columns of dates and times.

A date is read as seconds since 1970, in UTC unless its text names a zone. A time without a date is
read as seconds since midnight.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import values
from bsse.schema.columns.values import Ambiguity, AmbiguousCell, Floats, Place, Read, earliest

_YEAR = r"(?:\d{4}|\d\d)"
_DAYS = (
    r"\d{4}[./-]\d\d?[./-]\d\d?",
    rf"\d\d?[./-]\d\d?[./-]{_YEAR}",
    rf"\d\d?[ -][a-z]{{3,}}\.?[ ,-]+{_YEAR}",
    r"[a-z]{3,}\.? \d\d?,? \d{4}",
)
_PARTS = rf"^(?P<day>{'|'.join(_DAYS)})?(?:^|[ t,]+|$)(?P<clock>\d\d?:\d\d.*?)?(?:z| utc)?$"
_CLOCKS = [
    f"%Y {clock}".format(seconds)
    for clock, seconds in product(("%H:%M{}", "%H:%M{}%z", "%I:%M{}%p"), ("", ":%S", ":%S.%n"))
]
_PLAIN_DAY = r"^\d{4}-\d\d-\d\d$"
_PLAIN_SECONDS = "SELECT epoch(try_strptime(day, '%Y-%m-%d')) FROM parts"
# DuckDB parses the dates, because Arrow's strptime would read 31 February as 3 March.
_SECONDS = r"""
    SELECT CASE WHEN day = '' THEN 0
                WHEN regexp_matches(day, '^\d{{4}}') THEN epoch(try_strptime(day, '%Y %m %d'))
                ELSE epoch(try_strptime(day, {days})) END
         + CASE WHEN clock = '' THEN 0 ELSE epoch(try_strptime('1970 ' || clock, {clocks})) END
    FROM (SELECT regexp_replace(regexp_replace(day, '([a-z]{{3}})[a-z]*', '\1'),
                                '[ ./,-]+', ' ', 'g') AS day,
                 replace(replace(clock, ' ', ''), ',', '.') AS clock FROM parts)
"""


@dataclass(frozen=True)
class DateProfile:
    """How many cells read as dates, and what they show of the order of day and month."""

    n_read: int = 0
    float64: bool = False  # whether float32 would change a value
    day_votes: int = 0  # cells that only read day first, less those that only read month first
    ambiguity: Ambiguity | None = None  # the first cell such as 01/02/2024

    def __add__(self, other: "DateProfile") -> "DateProfile":
        return DateProfile(
            self.n_read + other.n_read,
            self.float64 or other.float64,
            self.day_votes + other.day_votes,
            earliest(self.ambiguity, other.ambiguity),
        )

    def day_first(self, trained: bool | None) -> bool | None:
        """Tell whether the day comes first, by these cells or else by the `trained` order.

        Returns None if the order never matters. Raises AmbiguousCell if nothing settles it.
        """
        if self.day_votes:
            return self.day_votes > 0
        if self.ambiguity and trained is None:
            raise AmbiguousCell(self.ambiguity)
        return trained


def profile(column: pa.Array, start: Place) -> DateProfile:
    day_first, not_day_first = read(column, day_first=True)
    month_first, not_month_first = read(column, day_first=False)
    return DateProfile(
        int(np.count_nonzero(~np.isnan(np.fmax(day_first, month_first)))),
        values.needs_float64(day_first) or values.needs_float64(month_first),
        int(not_month_first.sum()) - int(not_day_first.sum()),
        Ambiguity.first(column, np.abs(day_first - month_first) > 0, start),
    )


def read(column: pa.Array, day_first: bool) -> Read:
    """Read cells as seconds. `day_first` only settles dates such as 01/02/2024."""
    if values.is_text(column.type):
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                if len(column) > values.TRIAL_CELLS:
                    column[: values.TRIAL_CELLS].cast(kind)
                return values.seconds(column.cast(kind))
        return values.by_distinct(column, partial(_read_texts, day_first))
    if pa.types.is_date(column.type):
        return values.seconds(column.cast(pa.timestamp("s")))
    if pa.types.is_time(column.type):
        return values.seconds(column.cast(pa.time64("ns")))
    return values.seconds(column) if values.is_date(column.type) else values.none_read(column)


def _read_texts(day_first: bool, texts: pa.Array) -> Floats:
    seconds = np.full(len(texts), np.nan)
    # One mistyped date keeps Arrow from parsing a column, so the plain ones have a quick way here.
    plain = values.as_mask(pc.match_substring_regex(texts, _PLAIN_DAY))
    if plain.any():
        seconds[plain] = _query(_PLAIN_SECONDS, pa.table({"day": texts.filter(plain)}))
    likely = ~plain & values.as_mask(pc.match_substring_regex(texts, r"\d"))
    likely[likely] = values.as_mask(pc.match_substring_regex(texts.filter(likely), _PARTS))
    if likely.any():
        parts = pa.Table.from_struct_array(pc.extract_regex(texts.filter(likely), _PARTS))
        order = "%d %m" if day_first else "%m %d"
        days = [f"{day} {year}" for day in (order, "%d %b", "%b %d") for year in ("%y", "%Y")]
        seconds[likely] = _query(_SECONDS.format(days=days, clocks=_CLOCKS), parts)
    return seconds


def _query(sql: str, parts: pa.Table) -> Floats:
    with _database().cursor() as cursor:
        return values.as_floats(pa.table(cursor.register("parts", parts).sql(sql))[0])


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1}).execute("SET GLOBAL TimeZone = 'UTC'")
