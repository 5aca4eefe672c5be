"""Finding the separator and the header of a delimited file from its first lines."""

import csv
import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from bsse.errors import InputError
from bsse.schema.columns.number import spells_number
from bsse.schema.columns.vector import spells_list

PADDING = " \t\u00a0\0"
# The rows that are looked at. More would allow a longer preamble, and slow the opening of a file.
TOP_ROWS = 200
# This bounds what is read before an open quotation mark or a missing line end is noticed.
MAX_ROW_BYTES = 2**21
# A row may span several lines, where its quoted cells hold line breaks.
_TOP_LINES = 8 * TOP_ROWS

_SEPARATORS = ",;\t|"

csv.field_size_limit(max(csv.field_size_limit(), 8 * MAX_ROW_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str]
    named: bool  # False if the file has no header, so that `names` are numbers
    n_cells: int  # in most rows; more than the names if each row ends in a separator
    data_start: int  # the offset of the first data row, in bytes
    warnings: list[str]


def split_cells(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Split the first rows into cells. Each comes with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [
        ([cell.strip(PADDING) for cell in row], reader.line_num) for row in islice(reader, TOP_ROWS)
    ]


def read_dialect(head: bytes, is_whole: bool, name: str) -> Dialect:
    """Find the dialect of the file `name` from `head`, its first bytes or, if `is_whole`, all."""
    raw = head.splitlines(keepends=True)
    if not is_whole:
        raw = raw[:-1]
    lines = [line.decode("utf-8-sig") for line in raw[:_TOP_LINES]]
    separator = _separator(lines, name)
    rows_with_ends = split_cells(lines, separator)
    top = [row for row, _ in rows_with_ends]
    if not is_whole and len(top) >= 3:
        top.pop()  # A quoted cell may go on past the last line.
    if not any(map(any, top)):
        raise InputError(f"{name} is empty")
    header_row, names, warnings = _header(top, name)
    start = header_row if names is None else header_row + 1
    n_lines_above = rows_with_ends[start - 1][1] if start else 0
    widths = Counter(
        len(row) for row in top[start:] if any(row) and len(row) >= len(top[header_row])
    )
    return Dialect(
        separator,
        names or [str(position) for position in range(len(top[header_row]))],
        names is not None,
        max(widths, key=widths.__getitem__, default=len(top[header_row])),
        sum(map(len, raw[:n_lines_above])),
        warnings,
    )


def _separator(lines: list[str], name: str) -> str:
    """Choose the separator that splits the most rows into the same number of cells.

    In a tie, the one that leaves the fewest other separators inside cells wins. Excel's first line
    `sep=;` overrides both rules.
    """
    if lines and (stated := lines[0].strip('"\r\n')).lower().startswith("sep=") and len(stated) > 4:
        return stated[4] if stated[4].isascii() else ","
    text = "".join(lines)
    marks = [mark for mark in _SEPARATORS if mark in text]
    if len(marks) < 2 and "," in marks:
        return ","
    even_rows = {}
    for mark in marks:
        rows = [row for row, _ in split_cells(lines, mark) if any(row)]
        usual = statistics.median_high([len(row) for row in rows[-5:]] or [0])
        if usual > 1:
            even_rows[mark] = [row for row in rows if len(row) == usual]
    best = [mark for mark in even_rows if len(even_rows[mark]) == max(map(len, even_rows.values()))]
    if len(best) < 2:
        return next(iter(best), ",")
    clean = {mark: sum(_is_clean(row, best) for row in even_rows[mark]) for mark in best}
    first, second, *_ = sorted(best, key=clean.__getitem__, reverse=True)
    if clean[first] == clean[second]:
        raise InputError(
            f"{name} splits evenly at both {first!r} and {second!r}; name the separator in a "
            f"first line of its own, such as sep={second}"
        )
    return first


def _is_clean(row: list[str], marks: list[str]) -> bool:
    """Tell whether `marks` occur in the row only inside numbers and lists of numbers."""
    mixed = (cell for cell in row if any(mark in cell for mark in marks))
    return all(spells_number(cell) or spells_list(cell) for cell in mixed)


def _header(top: list[list[str]], name: str) -> tuple[int, list[str] | None, list[str]]:
    """Find the first row below any title lines.

    Returns its position, its names (None if it is a row of data), and warnings.
    """
    last_filled = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in top]
    # A title ends early. The header is the first row that goes as far right as the data do.
    usual = statistics.median_high([n for n in last_filled if n][-3:])
    header_row = next(i for i, n in enumerate(last_filled) if n >= usual)
    header = top[header_row]
    titles = [row for row in top[:header_row] if any(row) and not row[0].lower().startswith("sep=")]
    if len(header) == 1 and any(mark in header[0] for mark in ",;\t"):
        raise InputError(f"{name} does not split into columns; is a quotation mark left open?")
    is_data = _is_data(header, top[header_row + 1 :])
    n_above = sum(map(bool, titles[-1])) if titles else 0
    if n_above and (is_data or (2 * n_above > len(header) and any(map(spells_number, header)))):
        raise InputError(
            f"{name}: the line above the data, starting {titles[-1][0][:40]!r}, has {n_above} "
            f"names for {len(header)} columns; give each column a name"
        )
    if is_data:
        return header_row, None, []
    warnings = []
    if titles:
        warnings.append(
            f"{name}: skipped {len(titles)} line(s) above the header, from {titles[0][0][:40]!r}"
        )
    if sum(map(spells_number, header)) * 2 > len(header):
        warnings.append(f"{name}: the first line, mostly numbers, was read as column names")
    return (
        header_row,
        [cell or f"Unnamed: {position}" for position, cell in enumerate(header)],
        warnings,
    )


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether the first row is data: it has a number, and each of its words recurs below."""
    filled = [cell for cell in row if cell]
    if filled == [str(position) for position in range(len(filled))]:
        return False  # pandas numbers the columns of a bare array
    words = [i for i, c in enumerate(row) if c and not spells_number(c) and not spells_list(c)]
    recurs = (any(other[i : i + 1] == [row[i]] for other in below) for i in words)
    return len(words) < len(filled) and all(recurs)
