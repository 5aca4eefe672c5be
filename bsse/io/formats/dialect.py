"""How a delimited file is laid out, from its first lines: the separator and the header."""

import csv
import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from bsse.errors import InputError
from bsse.schema.columns.number import spells_number
from bsse.schema.columns.vector import spells_list

PADDING = " \t\u00a0\0"
TOP_ROWS = 200
MAX_ROW_BYTES = 2**21

_SEPARATORS = ",;\t|"

csv.field_size_limit(max(csv.field_size_limit(), 8 * MAX_ROW_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str]
    named: bool
    n_cells: int  # in most rows, which a separator at their end makes more than the names
    data_start: int  # in bytes
    warnings: list[str]


def split_cells(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [
        ([cell.strip(PADDING) for cell in row], reader.line_num) for row in islice(reader, TOP_ROWS)
    ]


def read_dialect(head: bytes, is_whole: bool, name: str) -> Dialect:
    raw = head.splitlines(keepends=True)[: None if is_whole else -1]
    lines = [line.decode("utf-8-sig") for line in raw[: 8 * TOP_ROWS]]
    separator = _separator(lines, name)
    found = split_cells(lines, separator)
    # A quoted cell may go on past the last line.
    top = [row for row, _ in found[: None if is_whole or len(found) < 3 else -1]]
    if not any(map(any, top)):
        raise InputError(f"{name} is empty")
    at, names, warnings = _header(top, name)
    start = at + (names is not None)
    widths = Counter(len(row) for row in top[start:] if any(row) and len(row) >= len(top[at]))
    return Dialect(
        separator,
        names or [str(position) for position in range(len(top[at]))],
        names is not None,
        max(widths, key=widths.__getitem__, default=len(top[at])),
        sum(map(len, raw[: found[start - 1][1]])) if start else 0,
        warnings,
    )


def _separator(lines: list[str], name: str) -> str:
    """The one that gives the most rows one width, and then leaves the fewest others in cells."""
    if lines and (stated := lines[0].strip('"\r\n')).lower().startswith("sep=") and len(stated) > 4:
        return stated[4] if stated[4].isascii() else ","
    text = "".join(lines)
    marks = [mark for mark in _SEPARATORS if mark in text]
    if len(marks) < 2 and "," in marks:
        return ","
    whole = {}
    for mark in marks:
        rows = [row for row, _ in split_cells(lines, mark) if any(row)]
        usual = statistics.median_high([len(row) for row in rows[-5:]] or [0])
        if usual > 1:
            whole[mark] = [row for row in rows if len(row) == usual]
    best = [mark for mark in whole if len(whole[mark]) == max(map(len, whole.values()))]
    if len(best) < 2:
        return next(iter(best), ",")
    clean = {mark: sum(_is_clean(row, best) for row in whole[mark]) for mark in best}
    first, second, *_ = sorted(best, key=clean.__getitem__, reverse=True)
    if clean[first] == clean[second]:
        raise InputError(
            f"{name} splits evenly at both {first!r} and {second!r}; name the separator in a "
            f"first line of its own, such as sep={second}"
        )
    return first


def _is_clean(row: list[str], marks: list[str]) -> bool:
    mixed = (cell for cell in row if any(mark in cell for mark in marks))
    return all(spells_number(cell) or spells_list(cell) for cell in mixed)


def _header(top: list[list[str]], name: str) -> tuple[int, list[str] | None, list[str]]:
    """The first row that is no title, the names in it unless it is data, and warnings."""
    reach = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in top]
    # A title ends early. The header is the first row that goes as far right as the data do.
    usual = statistics.median_high([n for n in reach if n][-3:])
    at = next(i for i, n in enumerate(reach) if n >= usual)
    header, titles = top[at], [row for row in top[:at] if any(row)]
    titles = [row for row in titles if not row[0].lower().startswith("sep=")]
    if len(header) == 1 and any(mark in header[0] for mark in ",;\t"):
        raise InputError(f"{name} does not split into columns; is a quotation mark left open?")
    is_data = _is_data(header, top[at + 1 :])
    n_above = sum(map(bool, titles[-1])) if titles else 0
    if n_above and (is_data or (2 * n_above > len(header) and any(map(spells_number, header)))):
        raise InputError(
            f"{name}: the line above the data, starting {titles[-1][0][:40]!r}, has {n_above} "
            f"names for {len(header)} columns; give each column a name"
        )
    if is_data:
        return at, None, []
    warnings = []
    if titles:
        warnings.append(
            f"{name}: skipped {len(titles)} line(s) above the header, from {titles[0][0][:40]!r}"
        )
    if sum(map(spells_number, header)) * 2 > len(header):
        warnings.append(f"{name}: the first line, mostly numbers, was read as column names")
    return at, [cell or f"Unnamed: {position}" for position, cell in enumerate(header)], warnings


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether the first row is data, in a file without a header."""
    filled = [cell for cell in row if cell]
    if filled == [str(position) for position in range(len(filled))]:
        return False  # pandas numbers the columns of a bare array
    words = [i for i, c in enumerate(row) if c and not spells_number(c) and not spells_list(c)]
    recurs = (any(other[i : i + 1] == [row[i]] for other in below) for i in words)
    return len(words) < len(filled) and all(recurs)
