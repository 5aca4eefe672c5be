"""Settles what reads two ways, 1,234 and 01/02/2024, from the other values or not at all."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from bsse.data import cells
from bsse.data.schema import Decimal
from bsse.data.tables import Table
from bsse.errors import InputError

_TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_MARKS: tuple[Decimal, Decimal] = (".", ",")


def decimal_mark(
    table: Table, names: Sequence[str], given: Decimal | None, trained: Decimal | None = None
) -> Decimal | None:
    """The decimal mark of the number columns `names`, or `trained` if nothing shows it."""
    names = [name for name in names if any(map(cells.is_text, table.types[name]))]
    if given or not names or (trained != "," and not _has_comma(table, names)):
        return given or trained
    shown: set[Decimal] = set()
    doubts: dict[str, tuple[int, str, str]] = {}
    for start, columns in table.batches(names):
        for name, column in columns.items():
            if not cells.is_text(column.type):
                continue
            two_ways = pc.match_substring_regex(column, _TWO_WAYS)
            for mark in _MARKS:
                marked = pc.match_substring(column, mark)
                row = pc.index(pc.and_(marked, two_ways), True).as_py()
                if row >= 0:
                    doubts.setdefault(mark, (start + row, name, column[row].as_py()))
                for text in column.filter(pc.and_not(marked, two_ways))[:20].to_pylist():
                    fits = [m for m in _MARKS if cells.number_with_mark(text, m) is not None]
                    shown.update(fits if len(fits) == 1 else ())
    if len(shown) == 1:
        return shown.pop()
    if not shown and trained:
        doubts.pop(",", None)
    if doubts:
        row, name, text = doubts.get(",") or doubts["."]
        raise InputError(
            f"{table.place(row, name)}: {text!r} is ambiguous, a whole number or a fraction; "
            "give the decimal mark with --decimal . or --decimal ,"
        )
    return trained


def day_first(table: Table, name: str, trained: bool | None = None) -> bool | None:
    """Whether the column writes the day before the month. None if that never matters."""
    if not any(map(cells.is_text, table.types[name])):
        return trained
    votes, doubt = 0, None
    for start, column in table.column(name):
        as_day, not_day = cells.dates(column, day_first=True)
        as_month, not_month = cells.dates(column, day_first=False)
        votes += int(not_month.sum()) - int(not_day.sum())
        differ = np.flatnonzero(np.abs(as_day - as_month) > 0)
        if doubt is None and differ.size:
            doubt = (start + int(differ[0]), column[differ[0]].as_py())
    if votes:
        return votes > 0
    if doubt and trained is None:
        raise InputError(
            f"{table.place(doubt[0], name)}: {doubt[1]!r} is ambiguous, day first or month first; "
            "write dates as 2024-01-31"
        )
    return trained


def _has_comma(table: Table, names: Sequence[str]) -> bool:
    return any(
        cells.is_text(column.type) and cells.contains(column, ",")
        for _, columns in table.batches(names)
        for column in columns.values()
    )
