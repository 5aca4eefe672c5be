"""A file of suggested pairs, as it comes back from a spreadsheet."""

import hashlib
from collections.abc import Collection, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.io.table import Table
from bsse.schema.columns import boolean, keys, values

CHECK = "bsse_check"
VERDICTS = boolean.FLAGS | {"t": 1.0, "y": 1.0, "+1": 1.0, "f": 0.0, "n": 0.0, "-1": 0.0}
YES, NO, UNSURE, BLANK, _MARK = 1, 0, -1, -2, -3
WORDS = {YES: "yes", NO: "no", UNSURE: "?"}

_MEANINGS = VERDICTS | {"?": UNSURE, "u": UNSURE, "unsure": UNSURE, "skip": UNSURE, "x": _MARK}
# What a spreadsheet may add to an id, or take from it.
_LOOSENINGS = (
    (r"^[\s']+|\s+$", ""),
    (r"^\+?0*(\d+([.,]\d+)?)$", r"\1"),
    (r"^(\d+)(?:[.,]0+|([.,]\d*[1-9])0*)$", r"\1\2"),
)


class Sheet(NamedTuple):
    pairs: np.ndarray  # (pairs, 2) rows, each in its own side's table
    answers: np.ndarray  # YES, NO or UNSURE
    warnings: list[str]


def is_sheet(columns: Collection[str]) -> bool:
    sides = (
        {key.removeprefix(side) for key in columns if key.startswith(side)}
        for side in ("left_", "right_")
    )
    return "similar" in columns and (CHECK in columns or bool(set.intersection(*sides)))


def check_of(left_id: object, right_id: object) -> str:
    """Tells a pair whose ids have changed. A letter comes first, so that it stays text."""
    return "k" + hashlib.blake2b(f"{left_id}\0{right_id}".encode(), digest_size=4).hexdigest()


def read_sheet(table: Table, sides: list[str], ids: list[Iterator[pa.Array]]) -> Sheet:
    """`sides` are the keys of left and right, and `ids` stream each one's table."""
    answers, warnings = read_answers(table)
    lines = np.flatnonzero(answers != BLANK)
    written = [_texts(table, key).take(lines) for key in sides]
    readings = [_readings(own, stream) for own, stream in zip(written, ids, strict=True)]
    checks, pairs = _texts(table, CHECK).take(lines).to_pylist(), np.full((len(lines), 2), -1)
    for place, line in enumerate(lines):
        fitting = [
            (left, right)
            for (left, left_id), (right, right_id) in product(*(own[place] for own in readings))
            if checks[place] in (None, check_of(left_id, right_id))
        ]
        if len(fitting) == 1:
            pairs[place] = fitting[0]
        elif answers[line] != UNSURE:
            cells = [own[place].as_py() for own in written]
            raise _lost(table, int(line), sides, cells, [own[place] for own in readings])
    found = pairs[:, 0] >= 0
    return Sheet(pairs[found], answers[lines][found], warnings)


def read_answers(table: Table) -> tuple[np.ndarray, list[str]]:
    """An x is a tick to some and a cross to others, so it means what its file leaves unsaid."""
    cells = _texts(table, "similar")
    found, _ = boolean.read(cells, _MEANINGS)
    if (odd := np.isnan(found) & values.present(cells)).any():
        raise InputError(
            f"{table.place(int(odd.argmax()), 'similar')}: {cells[odd.argmax()].as_py()[:40]!r} is "
            "not understood; answer y, n or ?, and put notes in another column"
        )
    answers, warnings = np.nan_to_num(found, nan=BLANK).astype(int), []
    spans = pairwise([*table.file_starts, table.n_rows])
    for file, span in zip(table.files, spans, strict=True):
        own = answers[slice(*span)]
        if (marks := own == _MARK).any():
            meaning = YES if YES not in own else NO if NO not in own else UNSURE
            own[marks] = meaning
            said = {YES: "yes", NO: "no", UNSURE: "unanswered, as it also has both yes and no"}
            warnings.append(f"{file}: its {marks.sum():,} x count as {said[meaning]}")
    if n_skipped := int((answers < NO).sum()):
        warnings.append(
            f"{n_skipped:,} unanswered row(s), blank or ?, were skipped in {table.name}"
        )
    return answers, warnings


def has_answers(table: Table) -> bool:
    return bool(values.present(_texts(table, "similar")).any())


def as_written(table: Table) -> pa.Table:
    """Every cell as text. An x is spelt out, as further answers could change what it means."""
    cells = {name: _texts(table, key) for key, name in table.names.items()}
    said, answers = _texts(table, "similar"), read_answers(table)[0]
    spelt = pa.array([WORDS.get(answer) for answer in answers], pa.string())
    marked = pa.array(boolean.read(said, _MEANINGS)[0] == _MARK)
    cells[table.names["similar"]] = pc.if_else(marked, spelt, said)
    own = {table.names[key]: key for key in ("left", "right", "similar")}
    return pa.table({own.get(name, name): column for name, column in cells.items()})


def _texts(table: Table, key: str) -> pa.Array:
    return table.role(key, keys.as_text, 0, table.n_rows)


def _loosened(ids: pa.Array) -> pa.Array:
    if not values.is_text(ids.type):
        return ids.cast(pa.string())
    for pattern, replacement in _LOOSENINGS:
        ids = pc.replace_substring_regex(ids, pattern, replacement)
    return ids.cast(pa.string())


def _readings(written: pa.Array, ids: Iterator[pa.Array]) -> list[list[tuple[int, str]]]:
    """For each cell, the row and id of all that it may have been."""
    wanted, start = _loosened(written), 0
    found: dict[str | None, list[tuple[int, str]]] = {}
    for run in ids:
        loose = _loosened(run)
        for place in np.flatnonzero(pc.is_in(loose, wanted)).tolist():
            found.setdefault(loose[place].as_py(), []).append((start + place, str(run[place])))
        start += len(run)
    readings = []
    for cell, loose in zip(written.to_pylist(), wanted.to_pylist(), strict=True):
        own = found.get(loose, [])
        # A zero that is still there shows that the cell was not taken for a number.
        intact = [reading for reading in own if reading[1] == cell and cell.startswith("0")]
        readings.append(intact if intact and cell != loose else own)
    return readings


def _lost(
    table: Table, line: int, sides: list[str], cells: list, readings: list[list[tuple[int, str]]]
) -> InputError:
    for key, cell, own in zip(sides, cells, readings, strict=True):
        if len(own) != 1:
            could = " or ".join(repr(id) for _, id in own[:3])
            problem = f"{cell!r} may have been {could}" if own else f"unknown id {cell or ''!r}"
            return InputError(
                f"{table.place(line, key)}: {problem}. If a spreadsheet changed it, type it again "
                "as text. If its row was appended, build from that file too"
            )
    return InputError(
        f"{table.row_place(line)}: {cells[0]!r} and {cells[1]!r} are not the pair that was "
        f"suggested there. Was an id changed, or one column sorted alone? If they are right, "
        f"clear this row's {CHECK}"
    )
