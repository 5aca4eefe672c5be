"""Questions as a table to fill in, and the answers that come back."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest import answer_sheets
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.io.locations import filesystem, shown
from bsse.io.table import Table
from bsse.linkage.active_learning.pool import QuestionPool
from bsse.linkage.active_learning.selection import choose
from bsse.linkage.stored_records import StoredRows
from bsse.storage.answers import AnsweredPairs
from bsse.storage.values import StoredValues
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

MOST_QUESTIONS = 5000

_ASKED_ROWS = 2500


def suggest(version: Version, n: int, pairs: Any = None) -> pa.Table:
    """`pairs` are answers that the index was not built with."""
    if n > MOST_QUESTIONS:
        raise InputError(f"n is at most {MOST_QUESTIONS:,}; short rounds teach more")
    new = AnsweredPairs() if pairs is None else read_answers(version, pairs)
    answers = AnsweredPairs.stored(version).plus(new)
    survey = survey_for(version, answers, n)
    if len(new.pairs):
        survey = survey.refitted(answers)
    places = choose(survey, answers, n, knows_nothing(version, answers), seed_of(version))
    if len(places) < n:
        logger.warning("only %d unanswered pair(s) were found", len(places))
    return sheet_of(version, survey.pairs[places])


def survey_for(version: Version, answers: AnsweredPairs, n_questions: int) -> QuestionPool:
    """Each round samples other rows. Pairs that the index's labels settle are closed."""
    stored = StoredRows(version)
    asked = stored.sample(max(_ASKED_ROWS, n_questions), seed_of(version) + len(answers.pairs))
    survey = QuestionPool.of(stored, asked, answers)
    if label := version.schema.label:
        rows, places = np.unique(survey.pairs, return_inverse=True)
        cells = version.store.take(version.store.read_rows, rows)[label].to_pylist()
        survey.open[
            np.array([cell not in (None, "", []) for cell in cells])[places].all(axis=1)
        ] = 0
    return survey


def seed_of(version: Version) -> int:
    return int(version.manifest.settings.get("seed", 0))


def knows_nothing(version: Version, answers: AnsweredPairs) -> bool:
    return version.training.kind == "none" and not len(answers.decided.pairs)


def sheet_of(version: Version, pairs: np.ndarray) -> pa.Table:
    """Inside one table, the earlier row is on the left."""
    stored, sides = StoredValues(version), (pairs if version.link else np.sort(pairs)).T
    ids = [stored.ids(side) for side in sides]
    columns = {"left": ids[0], "right": ids[1], "similar": pa.nulls(len(pairs), pa.string())}
    for name, cells in stored.shown(sides.ravel()).items():
        columns |= {f"left_{name}": cells[: len(pairs)], f"right_{name}": cells[len(pairs) :]}
    checks = map(answer_sheets.check_of, *(own.to_pylist() for own in ids))
    return pa.table(columns | {answer_sheets.CHECK: pa.array(checks, pa.string())})


def read_answers(version: Version, pairs: Any) -> AnsweredPairs:
    listed = StoredValues(version).pairs(PairRows(Input(pairs, "the answers")).read())
    for warning in listed.warnings:
        logger.warning("%s", warning)
    return AnsweredPairs.of(
        np.column_stack([listed.left, listed.right]), listed.similar, listed.unsure
    )


def sheet_at(path: str) -> Table | None:
    """The suggestions that a file holds already. Anything else there is refused."""
    fs, target = filesystem(path)
    if not fs.exists(target) or not fs.size(target):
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
    fs, target = filesystem(path)
    try:
        return fs.isfile(target) and answer_sheets.has_answers(PairRows(Input(path)).whole())
    except InputError:
        return False


def refuse_to_lose_answers(path: str) -> None:
    if holds_answers(path):
        raise InputError(f"{shown(path)} holds answers, which would be lost; name another file")
