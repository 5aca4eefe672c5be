"""The page's sessions of labelling and of review. All tabs share them, and one file of answers."""

import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.index import Index
from bsse.ingest.answer_sheets import NO, UNSURE, YES
from bsse.io.output import cell_text
from bsse.linkage.active_learning.answer_file import AnswerFile
from bsse.linkage.active_learning.differences import is_overlooked
from bsse.linkage.active_learning.label_session import ROUND, LabelSession
from bsse.linkage.active_learning.review_session import ReviewSession
from bsse.linkage.pipeline import SMALL_ROWS
from bsse.report.summary import can_stop, round_lines
from bsse.search.cells import CellSearch
from bsse.server.row_views import row_views
from bsse.storage.entities import StoredEntities
from bsse.storage.ids import named_rows
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.text.fields import Field

if TYPE_CHECKING:
    from bsse.server.page import Labelling, Reviewing

_VERDICTS = {"yes": YES, "no": NO, "unsure": UNSURE}
_LISTED_CLUSTERS = 12  # So many fit beside the cluster on show.
_TITLE_CELLS = 2  # A cluster is listed by so many of a row's cells.
_READ_ONLY = "the page only reads; start `bsse api` with --answers FILE to save answers"
_LINKED = "the answers' left ids are those of the linked table, so review only reads"


class Sessions:
    """Each version has its own sessions, which go with it."""

    def __init__(self, answers: str | None, by: str | None) -> None:
        self._path, self._by, self._lock = answers, by, threading.Lock()
        self._files = WeakKeyDictionary[Index, AnswerFile]()
        self._labelling = WeakKeyDictionary[Index, LabelSession]()
        self._reviewing = WeakKeyDictionary[Index, ReviewSession]()

    def label(self, index: Index, body: "Labelling") -> dict[str, Any]:
        version = self._version(index)
        with self._lock:
            if (file := self._file(index)) is None:
                raise InputError(_READ_ONLY)
            if index not in self._labelling:
                self._labelling[index] = LabelSession(version, file)
            session = self._labelling[index]
            if body.action == "undo":
                session.undo()
            elif body.action != "show":
                if body.pair is None:
                    raise InputError("pair: name the two ids that the answer is about")
                session.answer(_VERDICTS[body.action], body.pair)
            return _question_view(version, session) | {"tally": file.tally}

    def review(self, index: Index, body: "Reviewing") -> dict[str, Any]:
        version = self._version(index)
        with self._lock:
            file = None if version.link else self._file(index)
            if index not in self._reviewing:
                StoredTables(version).require_values("review")
                cells = index.cells if version is index.version else CellSearch.of(version.aspect)
                clusters = _clusters(index, self._by)
                self._reviewing[index] = ReviewSession(version, cells, file, *clusters)
            if body.action != "show" and file is None:
                raise InputError(_LINKED if version.link else _READ_ONLY)
            session = self._reviewing[index]
            view = _cluster_view(version, session, _act(version, session, body))
            return view | {"can_decide": bool(file), "tally": file.tally if file else ""}

    def _version(self, index: Index) -> Version:
        if self._by is None and index.version.manifest.further_aspects:
            names = ", ".join(index.version.aspects)
            raise InputError(f"start `bsse api` with --by, to label or review one of: {names}")
        return index.version.by(self._by)

    def _file(self, index: Index) -> AnswerFile | None:
        if not len(index):
            raise InputError("every row of this index has been deleted")
        if self._path is None:
            return None
        if index in self._files:
            self._files[index].reload()
        else:
            self._files[index] = AnswerFile(self._version(index), self._path)
        return self._files[index]


def _question_view(version: Version, session: LabelSession) -> dict[str, Any]:
    question, progress = session.question(), session.progress()
    return {
        "pair": question.ids if question else None,
        "columns": question.columns if question else [],
        "why_none": session.why_none,
        "given": session.n_given,
        "round": ROUND,
        "matches": progress.matches,
        "doubtful": progress.doubtful,
        "changed": progress.changed,
        "can_stop": can_stop(progress),
        "last_build": round_lines(version.round) if version.round else [],
    }


def _clusters(index: Index, by: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster as a number, and its probability. A row with no entity yet is alone."""
    if StoredEntities.of(index.version):
        table = index.entities()
    elif len(index) <= SMALL_ROWS:
        table = index.dedupe(by=by)
    else:
        raise InputError(
            f"review of more than {SMALL_ROWS:,} rows needs stored entities; run `bsse resolve`"
        )
    assert isinstance(table, pa.Table)
    names = table[1].combine_chunks()
    numbers = np.array(pc.dictionary_encode(names).indices.fill_null(-1), np.int64)
    numbers[numbers < 0] = numbers.max() + 1 + np.arange(names.null_count)
    return numbers, np.array(table["probability"].fill_null(1.0))


def _act(version: Version, session: ReviewSession, body: "Reviewing") -> int | None:
    """Carry out a decision, and return a row of the cluster to show. None is the most doubtful."""
    if body.action == "undo":
        return session.undo()
    if body.id is None:
        if body.action != "show":
            raise InputError("id: name a row of the cluster")
        return None
    (key,), others = _keys(version, [body.id]), _keys(version, body.rows)
    if body.action == "confirm":
        session.confirm(np.append(key, others[others != key]), _keys(version, body.outsiders))
        waiting = np.intersect1d(
            _keys(version, [body.next] if body.next else []), session.waiting()[0]
        )
        return int(waiting[0]) if len(waiting) else None
    if body.action == "take out":
        return session.take_out(key)
    if body.action == "join":
        if len(others) != 1:
            raise InputError("rows: name the one row to join")
        session.join(key, others[0])
    return int(key)


def _keys(version: Version, ids: list[int | str]) -> np.ndarray:
    written, rows = named_rows(version, [*map(str, ids)])
    if (rows < 0).any():
        raise InputError(f"there is no id {written[int(rows.argmin())].as_py()!r} in the index")
    return version.store.codes.slots_of(rows)


def _cluster_view(version: Version, session: ReviewSession, key: int | None) -> dict[str, Any]:
    waiting, probabilities, sizes = session.waiting()
    view = {"waiting": len(waiting), "can_undo": session.can_undo, "queue": [], "cluster": None}
    if key is None and not len(waiting):
        return view
    cluster = session.cluster_of(waiting[0] if key is None else key)
    # The list moves along with a person who skips clusters.
    places = np.flatnonzero(np.isin(waiting, cluster.rows))
    first = max(places[0] - _LISTED_CLUSTERS // 2, 0) if len(places) else 0
    listed = slice(first, first + _LISTED_CLUSTERS)
    groups = waiting[listed], cluster.rows, cluster.outsiders
    views = iter(row_views(version, np.concatenate(groups)))
    queue, rows, outsiders = ([next(views) for _ in group] for group in groups)
    compared = {column.name for column in version.schema.columns}
    merged = {name: cell_text(cell) for name, cell in cluster.merged.items()}
    fields = {field.name: field for field in version.schema.sketched_fields}
    for row in (*rows, *outsiders):
        row["overlooked"] = _overlooked(row, merged, fields)
    return view | {
        "queue": [
            {"id": row["id"], "title": _title(row, compared), "size": size, "probability": chance}
            for row, size, chance in zip(
                queue, sizes[listed].tolist(), probabilities[listed].tolist(), strict=True
            )
        ],
        "cluster": {
            "size": cluster.size,
            "merged": list(merged.items()),
            "rows": _with(rows, probability=cluster.probabilities),
            "outsiders": _with(
                outsiders,
                probability=cluster.outsider_probabilities,
                size=cluster.outsider_sizes,
                kept_apart=cluster.kept_apart,
            ),
        },
    }


def _overlooked(row: dict[str, Any], merged: dict[str, str], fields: dict[str, Field]) -> list[str]:
    """The columns in which a row differs from the merged record, but not to a matcher."""
    differing = ((name, text) for name, text in row["cells"] if text != merged.get(name, text))
    return [
        name
        for name, text in differing
        if name in fields and is_overlooked(text, merged[name], fields[name])
    ]


def _title(row: dict[str, Any], compared: set[str]) -> str:
    filled = [text for name, text in row["cells"] if text and name in compared]
    return " ".join(filled[:_TITLE_CELLS]) or row["id"]


def _with(rows: list[dict[str, Any]], **columns: np.ndarray) -> list[dict[str, Any]]:
    return [
        row | {n: v[place].item() for n, v in columns.items()} for place, row in enumerate(rows)
    ]
