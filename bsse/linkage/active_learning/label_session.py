"""A session of labelling: a queue of questions, a file of answers, and refits in between."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bsse.ingest import answer_sheets
from bsse.io.output import cell_text
from bsse.linkage.active_learning import suggest
from bsse.linkage.active_learning.answer_file import AnswerFile, Edit, key_of
from bsse.linkage.active_learning.differences import Runs, marked
from bsse.linkage.active_learning.pool import QuestionPool
from bsse.linkage.active_learning.selection import choose_questions
from bsse.linkage.clustering.decisions import refuse_contradictions
from bsse.model.matching import RoundSummary
from bsse.storage.answers import AnsweredPairs
from bsse.storage.row_keys import are_among
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.words import counted

ROUND = 50  # The rule for when to stop was measured on rounds of so many answers.

_BATCH = 10  # The pool is refitted after so many answers.
_FIRST_BATCH = 20  # With no answer yet, it takes so many to find both kinds.
_SPARE = 40  # So many further questions keep a quick labeller busy while a refit runs.


class Question(NamedTuple):
    pair: np.ndarray  # (1, 2) row keys.
    line: pa.Table  # Its line of the file.

    @property
    def ids(self) -> tuple[str, str]:
        return cell_text(self.line["left"][0].as_py()), cell_text(self.line["right"][0].as_py())


class ShownPair(NamedTuple):
    ids: tuple[str, str]
    columns: list[tuple[str, Runs, Runs]]  # Each one's name and two cells.


class LabelSession:
    def __init__(self, version: Version, file: AnswerFile) -> None:
        self._version, self._file = version, file
        self._stored = AnsweredPairs.stored(version)
        self._given: list[tuple[Question, Edit]] = []
        self._pool = suggest.pool_for(version, self._answers, _SPARE)
        self._refitter, self._news = ThreadPoolExecutor(1), ""
        self._refit: Future[tuple[QuestionPool, list[Question]]] | None = None
        self._latest, self._queue = self._plan(self._answers)
        self._matched = {0: self._latest.matched}  # By the answers given before each refit.
        self._next_refit = _BATCH if len(self._answers.pairs) else _FIRST_BATCH
        self._refitted_at = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._refitter.shutdown(cancel_futures=True)

    @property
    def n_given(self) -> int:
        """The answers of this session, which `undo` can take back."""
        return len(self._given)

    @property
    def why_none(self) -> str:
        return f"No pair is left to ask about{suggest.why_few(self._version)}."

    def question(self) -> ShownPair | None:
        """The pair to ask about now. None when no pair is left."""
        self._drop_settled()
        if not self._queue:
            self._start_refit()
            self._take_refit()
        if not self._queue:
            return None
        cells = {name: cell_text(v) for name, v in self._queue[0].line.to_pylist()[0].items()}
        names = [name.removeprefix("left_") for name in cells if name.startswith("left_")]
        fields = {field.name: field for field in self._version.schema.sketched_fields}
        columns = [
            (name, *marked(cells[f"left_{name}"], cells[f"right_{name}"], fields.get(name)))
            for name in names
        ]
        return ShownPair(self._queue[0].ids, columns)

    def answer(self, verdict: int, ids: tuple[str, str] | None = None) -> None:
        """Answer the present question, or the pair with these `ids`, which a tab may show."""
        queued = (question for question in self._queue if ids in (None, question.ids))
        if (question := next(queued, None)) is None:
            assert ids is not None
            question = self._earlier_question(ids, verdict)
        answer = AnsweredPairs(question.pair, np.array([verdict], np.int8))
        self._given.append((question, self._file.record(answer, question.line)))
        self._queue = [other for other in self._queue if other is not question]
        if self._refit and self._refit.done():
            self._take_refit()
        if len(self._given) >= self._next_refit:
            self._start_refit()

    def undo(self) -> bool:
        if not self._given:
            return False
        question, edit = self._given[-1]
        self._file.revert(edit)
        self._given.pop()
        self._queue.insert(0, question)
        self._refit = None  # It may rest on that answer.
        return True

    def news(self) -> str:
        """What the last refit changed, once."""
        news, self._news = self._news, ""
        return news

    def progress(self) -> RoundSummary:
        """Where the last refit left the pool. `changed` is None until this session has a round."""
        latest, changed = self._latest, None
        if earlier := [n for n in self._matched if n <= self._refitted_at - ROUND]:
            changed = round(latest.weights @ (self._matched[max(earlier)] != latest.matched))
        return RoundSummary(
            answers=len(self._file.answers.pairs),
            matches=round(latest.weights @ latest.matched),
            doubtful=latest.n_doubtful(self._answers),
            changed=changed,
        )

    @property
    def _answers(self) -> AnsweredPairs:
        return self._stored.plus(self._file.answers)

    def _earlier_question(self, ids: tuple[str, str], verdict: int) -> Question:
        """A pair that has left the queue. Other answers may have settled it since."""
        version = self._version
        left = key_of(version, ids[0], StoredTables(version).query_table)
        pair = np.array([[left, key_of(version, ids[1])]])
        if not version.link:
            others = self._file.answers.take(~are_among(self._file.answers.pairs, pair))
            after = others.plus(AnsweredPairs(pair, np.array([verdict], np.int8)))
            refuse_contradictions(version, after.decided, 0, "Not saved")
        return Question(pair, suggest.sheet_of(version, pair))

    def _plan(self, answers: AnsweredPairs) -> tuple[QuestionPool, list[Question]]:
        version, seed = self._version, suggest.seed_of(self._version)
        pool = self._pool.refitted(answers) if len(answers.decided.pairs) else self._pool
        explore = suggest.knows_nothing(version, answers)
        places = choose_questions(pool, answers, _FIRST_BATCH if explore else _BATCH, explore, seed)
        unsure = np.full(len(places), answer_sheets.UNSURE, np.int8)
        later = answers.plus(AnsweredPairs(pool.pairs[places], unsure))
        pairs = pool.pairs[np.append(places, choose_questions(pool, later, _SPARE, False, seed))]
        sheet = suggest.sheet_of(version, pairs)
        return pool, [Question(pair[None], sheet.slice(n, 1)) for n, pair in enumerate(pairs)]

    def _start_refit(self) -> None:
        if self._refit is None:
            self._refit = self._refitter.submit(self._plan, self._answers)
            self._next_refit = len(self._given) + _BATCH

    def _take_refit(self) -> None:
        assert self._refit is not None
        before, (self._latest, self._queue) = self._latest, self._refit.result()
        changed = round(before.weights @ (before.matched != self._latest.matched))
        doubtful = self._latest.n_doubtful(self._answers)
        self._refit, self._refitted_at = None, self._next_refit - _BATCH
        self._matched[self._refitted_at] = self._latest.matched
        self._news = (
            f"Refitted: about {counted(changed, 'decision')} changed, "
            f"with about {counted(doubtful, 'doubtful pair')} left"
        )
        self._drop_settled()

    def _drop_settled(self) -> None:
        if self._queue:
            places = self._pool.places(np.vstack([question.pair for question in self._queue]))
            is_open = np.append(self._pool.unanswered(self._answers), True)[places]
            self._queue = [q for q, keep in zip(self._queue, is_open, strict=True) if keep]
