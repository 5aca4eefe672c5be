"""A session of labelling: a queue of questions, a file of answers, and refits in between."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import pyarrow as pa

from bsse.ingest import answer_sheets
from bsse.io.output import cell_text, check_output, write_file
from bsse.linkage.active_learning import suggest
from bsse.linkage.active_learning.pool import QuestionPool
from bsse.linkage.active_learning.selection import choose_questions
from bsse.storage.answers import AnsweredPairs
from bsse.storage.versions import Version
from bsse.words import counted

_BATCH = 10  # The pool is refitted after so many answers.
_FIRST_BATCH = 20  # With no answer yet, it takes so many to find both kinds.
_SPARE = 40  # So many further questions keep a quick labeller busy while a refit runs.

Question = tuple[int, pa.Table]  # A place in the pool, and its row of the file.


class LabelSession:
    def __init__(self, version: Version, path: str) -> None:
        check_output(path)
        sheet = suggest.sheet_at(path)
        self._version, self._path = version, path
        self._kept = [answer_sheets.as_written(sheet)] if sheet else []
        self._saved = suggest.read_answers(version, path) if sheet else AnsweredPairs()
        self._earlier = AnsweredPairs.stored(version).plus(self._saved)
        self._given: list[tuple[Question, int]] = []
        self._pool = suggest.pool_for(version, self._earlier, _SPARE)
        self._refitter, self._news = ThreadPoolExecutor(1), ""
        self._refit: Future[tuple[QuestionPool, list[Question]]] | None = None
        self._latest, self._queue = self._plan(self._earlier)
        self._next_refit = _BATCH if len(self._earlier.pairs) else _FIRST_BATCH

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._refitter.shutdown(cancel_futures=True)

    @property
    def tally(self) -> str:
        """A count of the file's answers, in words. It is empty if there are none."""
        verdicts = self._saved.plus(self._new).verdicts
        kinds = ", ".join(
            f"{(verdicts == v).sum():,} {word}" for v, word in answer_sheets.WORDS.items()
        )
        return f"{counted(len(verdicts), 'answer')} ({kinds})" if len(verdicts) else ""

    def question(self) -> list[tuple[str, str, str]]:
        """The ids, and then each column's name and two cells. Empty when no pair is left."""
        if not self._queue:
            self._start_refit()
            self._take_refit()
        if not self._queue:
            return []
        cells = {name: cell_text(v) for name, v in self._queue[0][1].to_pylist()[0].items()}
        names = [name.removeprefix("left_") for name in cells if name.startswith("left_")]
        ids = "id", cells["left"], cells["right"]
        return [ids, *((name, cells[f"left_{name}"], cells[f"right_{name}"]) for name in names)]

    def answer(self, verdict: int) -> None:
        self._given.append((self._queue.pop(0), verdict))
        self._save()
        if self._refit and self._refit.done():
            self._take_refit()
        if len(self._given) >= self._next_refit:
            self._start_refit()
        self._drop_settled()

    def undo(self) -> bool:
        if not self._given:
            return False
        self._queue.insert(0, self._given.pop()[0])
        self._refit = None  # It may rest on that answer.
        self._save()
        return True

    def news(self) -> str:
        """What the last refit changed, once."""
        news, self._news = self._news, ""
        return news

    @property
    def _new(self) -> AnsweredPairs:
        places, verdicts = [q[0] for q, _ in self._given], [verdict for _, verdict in self._given]
        return AnsweredPairs(self._pool.pairs[places], np.array(verdicts, np.int8))

    def _plan(self, answers: AnsweredPairs) -> tuple[QuestionPool, list[Question]]:
        version, seed = self._version, suggest.seed_of(self._version)
        pool = self._pool.refitted(answers) if len(answers.decided.pairs) else self._pool
        explore = suggest.knows_nothing(version, answers)
        places = choose_questions(pool, answers, _FIRST_BATCH if explore else _BATCH, explore, seed)
        unsure = np.full(len(places), answer_sheets.UNSURE, np.int8)
        later = answers.plus(AnsweredPairs(pool.pairs[places], unsure))
        places = np.append(places, choose_questions(pool, later, _SPARE, False, seed))
        sheet = suggest.sheet_of(version, pool.pairs[places])
        return pool, [(place, sheet.slice(line, 1)) for line, place in enumerate(places)]

    def _start_refit(self) -> None:
        if self._refit is None:
            self._refit = self._refitter.submit(self._plan, self._earlier.plus(self._new))
            self._next_refit = len(self._given) + _BATCH

    def _take_refit(self) -> None:
        assert self._refit is not None
        before, (self._latest, self._queue) = self._latest, self._refit.result()
        changed = round(before.weights @ (before.matched != self._latest.matched))
        doubtful = self._latest.n_doubtful(self._earlier.plus(self._new))
        self._refit = None
        self._news = (
            f"Refitted: about {counted(changed, 'decision')} changed, "
            f"with about {counted(doubtful, 'doubtful pair')} left"
        )
        self._drop_settled()

    def _drop_settled(self) -> None:
        unanswered = self._pool.unanswered(self._earlier.plus(self._new))
        self._queue = [question for question in self._queue if unanswered[question[0]]]

    def _save(self) -> None:
        rows = [
            row.set_column(2, "similar", [[answer_sheets.WORDS[v]]]) for (_, row), v in self._given
        ]
        # With no answer left, the pair on show stands in the file unanswered.
        parts = [*self._kept, *rows] or [self._queue[0][1]]
        texts = [
            part.cast(pa.schema((n, pa.string()) for n in part.column_names)) for part in parts
        ]
        write_file([pa.concat_tables(texts, promote_options="default")], self._path)
