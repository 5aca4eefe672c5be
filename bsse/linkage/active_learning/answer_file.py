"""The file that a person's answers are saved to. It is a sheet of `suggest`, and so a `--pairs`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest import answer_sheets
from bsse.io.output import check_output, write_file
from bsse.linkage.active_learning import suggest
from bsse.storage.answers import AnsweredPairs
from bsse.storage.row_keys import INDEX, are_among
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.words import counted


class Lines(NamedTuple):
    """Some lines of the file, and the answers that they give."""

    sheet: pa.Table  # Every cell is text.
    answers: AnsweredPairs


class Edit(NamedTuple):
    added: Lines
    removed: Lines  # These were earlier answers for the same pairs.


class AnswerFile:
    """Each change reads the file first, so it keeps what another program has saved there."""

    def __init__(self, version: Version, path: str) -> None:
        check_output(path)
        self.path, self._version = path, version
        self._lines = Lines(pa.table({}), AnsweredPairs())
        self.reload()

    @property
    def answers(self) -> AnsweredPairs:
        return self._lines.answers

    @property
    def tally(self) -> str:
        """A count of the answers, in words. It is empty if there are none."""
        verdicts = self.answers.verdicts
        kinds = ", ".join(
            f"{(verdicts == v).sum():,} {word}" for v, word in answer_sheets.WORDS.items()
        )
        return f"{counted(len(verdicts), 'answer')} ({kinds})" if len(verdicts) else ""

    def reload(self) -> None:
        parsed = suggest.sheet_at(self.path)
        sheet = _as_text(answer_sheets.as_written(parsed)) if parsed else pa.table({})
        # Finding the pairs' rows reads every id of the index, so that is done only after a change.
        if _verdicts_by_ids(sheet) == _verdicts_by_ids(self._lines.sheet):
            self._lines = Lines(sheet, self.answers)
        elif parsed:
            self._lines = Lines(sheet, suggest.read_answers(self._version, self.path))
        else:
            self._lines = Lines(sheet, AnsweredPairs())

    def record(self, answers: AnsweredPairs, sheet: pa.Table | None = None) -> Edit:
        """Save these answers in place of any for the same pairs. `sheet` is that of the pairs."""
        sheet = suggest.sheet_of(self._version, answers.pairs) if sheet is None else sheet
        words = [answer_sheets.WORDS[verdict] for verdict in answers.verdicts.tolist()]
        added = Lines(_as_text(sheet.set_column(2, "similar", [words])), answers)
        return Edit(added, self._replace(added, added))

    def revert(self, edit: Edit) -> None:
        self._replace(edit.added, edit.removed)

    def _replace(self, old: Lines, new: Lines) -> Lines:
        """Put `new` in place of all lines on the pairs of `old`, and return those lines."""
        self.reload()
        sheet, answers = self._lines
        on_lines = self._are_among(sheet, old.sheet)
        on_pairs = are_among(answers.pairs, old.answers.pairs)
        # An empty slice keeps the columns in a file whose last answer is taken back.
        parts = [_take(sheet, ~on_lines), new.sheet, old.sheet[:0]]
        written = pa.concat_tables(parts, promote_options="default")
        write_file([written], self.path)
        self._lines = Lines(written, answers.take(~on_pairs).plus(new.answers))
        return Lines(_take(sheet, on_lines), answers.take(on_pairs))

    def _are_among(self, sheet: pa.Table, others: pa.Table) -> np.ndarray:
        """Which lines are on a pair of `others`. A line's check outlasts a change to its ids."""
        pairs = {(left, right) for left, right, _ in _verdicts_by_ids(others)}
        if not self._version.link:
            pairs |= {(right, left) for left, right in pairs}
        checks = {answer_sheets.check_of(*pair) for pair in pairs}
        lines = zip(
            *(_cells(sheet, n) for n in ("left", "right", answer_sheets.CHECK)), strict=True
        )
        return np.array([line[:2] in pairs or line[2] in checks for line in lines], bool)


def key_of(version: Version, id: str, table: int = INDEX) -> int:
    """The key of the row that an answer names."""
    if (key := StoredTables(version).find(table, id)) is None:
        raise InputError(f"there is no id {id!r} in version {version.manifest.version}")
    return key


def _as_text(sheet: pa.Table) -> pa.Table:
    return sheet.cast(pa.schema((name, pa.string()) for name in sheet.column_names))


def _take(sheet: pa.Table, wanted: np.ndarray) -> pa.Table:
    return sheet.filter(wanted) if len(sheet) else sheet


def _cells(sheet: pa.Table, name: str) -> list[str | None]:
    return sheet[name].to_pylist() if name in sheet.column_names else [None] * len(sheet)


def _verdicts_by_ids(sheet: pa.Table) -> list[tuple[str | None, ...]]:
    return list(zip(*(_cells(sheet, name) for name in ("left", "right", "similar")), strict=True))
