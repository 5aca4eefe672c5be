"""Reading an answer sheet: a file of `bsse suggest`, as it comes back from a spreadsheet.

A spreadsheet may change ids, as when it turns `007` into `7`. So ids are matched loosely, and the
column `CHECK`, a hash of the two original ids, picks the right rows among the matches.
"""

import hashlib
from collections.abc import Collection, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.io.output import is_csv, unguard
from bsse.io.table import ParsedTable
from bsse.schema.columns import boolean, keys, values

CHECK = "bsse_check"
VERDICTS = boolean.FLAGS | {"t": 1.0, "y": 1.0, "+1": 1.0, "f": 0.0, "n": 0.0, "-1": 0.0}
YES = 1
NO = 0
UNSURE = -1
BLANK = -2
_X = -3  # an x, whose meaning depends on the other answers in its file
WORDS = {YES: "yes", NO: "no", UNSURE: "?"}

_MEANINGS = VERDICTS | {"?": UNSURE, "u": UNSURE, "unsure": UNSURE, "skip": UNSURE, "x": _X}
# What a spreadsheet may add to an id, or take from it.
_LOOSENINGS = (
    (r"^[\s']+|\s+$", ""),
    (r"^\+?0*(\d+([.,]\d+)?)$", r"\1"),
    (r"^(\d+)(?:[.,]0+|([.,]\d*[1-9])0*)$", r"\1\2"),
)


class _Candidate(NamedTuple):
    """A row whose id a cell may have held, before a spreadsheet changed it."""

    row: int
    id: str


class Sheet(NamedTuple):
    """The pairs of a sheet that were answered."""

    pairs: np.ndarray  # (pairs, 2) rows, each in its own side's table
    answers: np.ndarray  # YES, NO or UNSURE
    warnings: list[str]
    unknown: np.ndarray  # (sides, answers) bool: the answered cells that name no row
    lines: np.ndarray  # the row in the sheet of each of those answers


def is_sheet(columns: Collection[str]) -> bool:
    """Tell a sheet from a plain table of pairs, by its check or by columns such as `left_name`."""
    sides = (
        {key.removeprefix(side) for key in columns if key.startswith(side)}
        for side in ("left_", "right_")
    )
    return "similar" in columns and (CHECK in columns or bool(set.intersection(*sides)))


def check_of(left_id: object, right_id: object) -> str:
    """Hash a pair of ids. A letter comes first, so that a spreadsheet keeps it as text."""
    return "k" + hashlib.blake2b(f"{left_id}\0{right_id}".encode(), digest_size=4).hexdigest()


def read_sheet(
    table: ParsedTable, sides: list[str], ids: list[Iterator[pa.Array]], skip_unknown: bool = False
) -> Sheet:
    """Read the answers, and find the rows of their pairs.

    `sides` are the keys of the columns `left` and `right`, and `ids` yield each side's table's ids.
    With `skip_unknown`, a pair with an id that names no row is left out, and is no error.
    """
    answers, warnings = read_answers(table)
    lines = np.flatnonzero(answers != BLANK)
    written = [_texts(table, key).take(lines) for key in sides]
    by_side = [_candidates(cells, stream) for cells, stream in zip(written, ids, strict=True)]
    checks = _texts(table, CHECK).take(lines).to_pylist()
    pairs = np.full((len(lines), 2), -1)
    # An empty cell is a mistake, and never the id of a deleted row.
    unknown = np.array([[not matches for matches in side] for side in by_side], bool)
    unknown &= np.array([values.present(cells) for cells in written])
    for place, line in enumerate(lines):
        if skip_unknown and unknown[:, place].any():
            continue
        candidates = [side[place] for side in by_side]
        fitting = [
            (left.row, right.row)
            for left, right in product(*candidates)
            if checks[place] in (None, check_of(left.id, right.id))
        ]
        if len(fitting) == 1:
            pairs[place] = fitting[0]
        elif answers[line] != UNSURE:
            cells = [side[place].as_py() for side in written]
            raise _unidentified(table, int(line), sides, cells, candidates)
    identified = pairs[:, 0] >= 0
    return Sheet(pairs[identified], answers[lines][identified], warnings, unknown, lines)


def read_answers(table: ParsedTable) -> tuple[np.ndarray, list[str]]:
    """Return each row's answer as YES, NO, UNSURE or BLANK, and warnings.

    An x is a tick to some people and a cross to others. It means yes, unless its file also has a
    yes; then it means no. If the file has both yes and no, an x counts as unanswered.
    """
    cells = _texts(table, "similar")
    meanings, _ = boolean.read(cells, _MEANINGS)
    if (odd := np.isnan(meanings) & values.present(cells)).any():
        raise InputError(
            f"{table.place(int(odd.argmax()), 'similar')}: {cells[odd.argmax()].as_py()[:40]!r} is "
            "not understood; answer y, n or ?, and put notes in another column"
        )
    answers = np.nan_to_num(meanings, nan=BLANK).astype(int)
    warnings = []
    spans = pairwise([*table.file_starts, table.n_rows])
    for file, span in zip(table.files, spans, strict=True):
        in_file = answers[slice(*span)]
        if (marks := in_file == _X).any():
            meaning = next((answer for answer in (YES, NO) if answer not in in_file), UNSURE)
            in_file[marks] = meaning
            said = {YES: "yes", NO: "no", UNSURE: "unanswered, as it also has both yes and no"}
            warnings.append(f"{file}: its {marks.sum():,} x count as {said[meaning]}")
    if n_skipped := int(np.isin(answers, (UNSURE, BLANK)).sum()):
        warnings.append(
            f"{n_skipped:,} unanswered row(s), blank or ?, were skipped in {table.name}"
        )
    return answers, warnings


def has_answers(table: ParsedTable) -> bool:
    return bool(values.present(_texts(table, "similar")).any())


def as_written(table: ParsedTable) -> pa.Table:
    """Return every cell as text. An x is spelt out, as more answers could change its meaning."""
    cells = {name: _texts(table, key) for key, name in table.names.items()}
    if is_csv(table.files[0]):  # Writing the cells again will guard them again.
        cells = {name: _unguarded(column) for name, column in cells.items()}
    said = _texts(table, "similar")
    answers, _ = read_answers(table)
    spelt = pa.array([WORDS.get(answer) for answer in answers], pa.string())
    marked = pa.array(boolean.read(said, _MEANINGS)[0] == _X)
    cells[table.names["similar"]] = pc.if_else(marked, spelt, said)
    standard = {table.names[key]: key for key in ("left", "right", "similar")}
    return pa.table({standard.get(name, name): column for name, column in cells.items()})


def _texts(table: ParsedTable, key: str) -> pa.Array:
    return table.role(key, keys.as_text, 0, table.n_rows)


def _unguarded(cells: pa.Array) -> pa.Array:
    return pa.array([cell and unguard(cell) for cell in cells.to_pylist()], pa.string())


def _loosened(ids: pa.Array) -> pa.Array:
    if not values.is_text(ids.type):
        return ids.cast(pa.string())
    for pattern, replacement in _LOOSENINGS:
        ids = pc.replace_substring_regex(ids, pattern, replacement)
    return ids.cast(pa.string())


def _candidates(written: pa.Array, ids: Iterator[pa.Array]) -> list[list[_Candidate]]:
    """For each cell, list the rows whose id it may have been."""
    wanted = _loosened(written)
    by_loose_id: dict[str | None, list[_Candidate]] = {}
    start = 0
    for chunk in ids:
        loose = _loosened(chunk)
        for place in np.flatnonzero(pc.is_in(loose, wanted)).tolist():
            candidate = _Candidate(start + place, str(chunk[place]))
            by_loose_id.setdefault(loose[place].as_py(), []).append(candidate)
        start += len(chunk)
    by_cell = []
    for cell, loose in zip(written.to_pylist(), wanted.to_pylist(), strict=True):
        matches = by_loose_id.get(loose, [])
        # A zero that is still there shows that the cell was not taken for a number.
        intact = [match for match in matches if match.id == cell and cell.startswith("0")]
        by_cell.append(intact if intact and cell != loose else matches)
    return by_cell


def _unidentified(
    table: ParsedTable, line: int, sides: list[str], cells: list, candidates: list[list[_Candidate]]
) -> InputError:
    for key, cell, matches in zip(sides, cells, candidates, strict=True):
        if len(matches) != 1:
            could = " or ".join(repr(match.id) for match in matches[:3])
            problem = f"{cell!r} may have been {could}" if matches else f"unknown id {cell or ''!r}"
            return InputError(
                f"{table.place(line, key)}: {problem}. If a spreadsheet changed it, type it again "
                "as text. If its row was appended, build from that file too"
            )
    return InputError(
        f"{table.row_place(line)}: {cells[0]!r} and {cells[1]!r} are not the pair that was "
        f"suggested there. Was an id changed, or one column sorted alone? If they are right, "
        f"clear this row's {CHECK}"
    )
