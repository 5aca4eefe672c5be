"""Questions as a table to fill in, and the answers that come back."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest import answer_sheets
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.io.locations import shown
from bsse.io.output import holds_result
from bsse.io.table import ParsedTable
from bsse.linkage.active_learning.pool import QuestionPool
from bsse.linkage.active_learning.selection import choose_questions
from bsse.storage.answers import AnsweredPairs
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

MOST_QUESTIONS = 5000  # Choosing takes time by the square of the questions.
_SAMPLED_ROWS = 2500  # The questions are chosen among so many rows' candidates.


def suggest(version: Version, n: int, pairs: Any = None) -> pa.Table:
    """A sheet of `n` questions. `pairs` are answers that the index was not built with."""
    if n > MOST_QUESTIONS:
        raise InputError(f"n is at most {MOST_QUESTIONS:,}; short rounds teach more")
    new = AnsweredPairs() if pairs is None else read_answers(version, pairs)
    answers = AnsweredPairs.stored(version).plus(new)
    pool = pool_for(version, answers, n)
    if len(new.pairs):
        pool = pool.refitted(answers)
    places = choose_questions(pool, answers, n, knows_nothing(version, answers), seed_of(version))
    if len(places) < n:
        logger.warning("only %d unanswered pair(s) were found%s", len(places), why_few(version))
    return sheet_of(version, pool.pairs[places])


def pool_for(version: Version, answers: AnsweredPairs, n_questions: int) -> QuestionPool:
    """A pool from other rows in each round. Pairs that the index's labels settle are closed."""
    seed = seed_of(version) + len(answers.pairs)
    pool = QuestionPool.of(version, max(_SAMPLED_ROWS, n_questions), seed, answers)
    if label := version.schema.label:
        keys, places = np.unique(pool.pairs, return_inverse=True)
        labels = StoredTables(version).rows(keys, [label])[label].to_pylist()
        is_labelled = np.array([cell not in (None, "", []) for cell in labels], bool)
        pool.open[is_labelled[places].all(axis=1)] = False
    return pool


def why_few(version: Version) -> str:
    """The end of a sentence that says that the questions have run out."""
    label = version.schema.label
    return f", as two rows that both have a label in {label!r} need no answer" if label else ""


def seed_of(version: Version) -> int:
    return int(version.manifest.settings.get("seed", 0))


def knows_nothing(version: Version, answers: AnsweredPairs) -> bool:
    return not version.aspect.has_examples and not len(answers.decided.pairs)


def sheet_of(version: Version, pairs: np.ndarray) -> pa.Table:
    """The questions about (pairs, 2) keys. Inside one table, the earlier row is on the left."""
    tables, sides = StoredTables(version), (pairs if version.link else np.sort(pairs)).T
    left, right = (tables.ids(side) for side in sides)
    columns = {"left": left, "right": right, "similar": pa.nulls(len(pairs), pa.string())}
    for name, cells in telling_first(version, tables.shown(sides.ravel())).items():
        columns |= {f"left_{name}": cells[: len(pairs)], f"right_{name}": cells[len(pairs) :]}
    checks = map(answer_sheets.check_of, left.to_pylist(), right.to_pylist())
    return pa.table(columns | {answer_sheets.CHECK: pa.array(checks, pa.string())})


def telling_first(version: Version, cells: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """The columns by their importance to the matcher, without those that are wholly empty."""
    importance = version.matching.importance if version.matching else {}
    names = sorted(cells, key=lambda name: -importance.get(name, 0))
    return {
        name: cells[name]
        for name in names
        if not len(cells[name]) or any(cell not in (None, "") for cell in cells[name].to_pylist())
    }


def read_answers(version: Version, pairs: Any) -> AnsweredPairs:
    tables = StoredTables(version)
    file = PairRows(Input(pairs, "the table of answers")).read()
    listed = tables.pairs(file, tables.query_table, unknown="skip unless most")
    for warning in listed.warnings:
        logger.warning("%s", warning)
    keys = np.column_stack([listed.left, listed.right])
    return AnsweredPairs.of(keys, listed.similar, listed.unsure)


def sheet_at(path: str) -> ParsedTable | None:
    """The suggestions that a file holds already. Anything else there is refused."""
    if not holds_result(path):
        return None
    refusal = f"{shown(path)} is no file of suggestions, and would be lost; name another file"
    try:
        table = PairRows(Input(path)).whole()
    except InputError as error:
        raise InputError(refusal) from error
    if table.n_rows and not answer_sheets.is_sheet(table.names):
        raise InputError(refusal)
    return table if table.n_rows else None


def holds_answers(path: str) -> bool:
    if not holds_result(path, "similar"):
        return False
    try:
        return answer_sheets.has_answers(PairRows(Input(path)).whole())
    except InputError:
        return False


def refuse_to_lose_answers(path: str) -> None:
    if holds_answers(path):
        raise InputError(f"{shown(path)} holds answers, which would be lost; name another file")
