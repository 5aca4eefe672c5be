"""An index's quality on the user's own test rows, beside the plain distance's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.evaluation.labels import number_labels, share_a_label
from bsse.ingest.pairs import Pairs
from bsse.ingest.queries import Rows
from bsse.kernels.hamming import as_words, paired_distances
from bsse.learning.examples.pairs import TargetPairs
from bsse.learning.selection.assessment import roc_area
from bsse.learning.selection.fold_scorer import K, nearest
from bsse.model.drift import Moments
from bsse.model.spaces import STANDARDISED_L1, TOKENS, PlainSpace
from bsse.search.predictor import Predictor
from bsse.search.scan import CodeIndex
from bsse.storage.versions import Version

_BLOCK_VALUES = 2**22
_ROC_PAIRS = 2**15
_TARGET_ROWS = 2048  # from each side, among which near targets are sought

Figures = dict[str, float | int | str | None]
NearestRows = tuple[np.ndarray, np.ndarray]  # (queries, k) distances, and places among the rows


@dataclass(frozen=True)
class _Contest:
    """Test rows against some of the index's rows, by the code and by the plain distance."""

    version: Version
    tests: Rows
    rows: np.ndarray  # ascending

    @property
    def features(self) -> np.ndarray:
        return self.tests.features

    @cached_property
    def _plain_queries(self) -> np.ndarray:
        sketcher = self.version.sketcher
        is_records = sketcher and self.version.schema.records
        return (
            sketcher.plain_sketch(self.tests.values) if sketcher and is_records else self.features
        )

    def _plain_rows(self, rows: np.ndarray) -> np.ndarray:
        version, store = self.version, self.version.store
        if version.sketcher and version.schema.records:
            return version.sketcher.plain_sketch(store.take(store.read_values, rows))
        assert version.features is not None
        return version.features.take(rows)

    @cached_property
    def plain(self) -> PlainSpace | None:
        version = self.version
        if version.schema.records:
            return PlainSpace(TOKENS, np.zeros(1), np.ones(1))
        if version.features is None:
            return None
        name = version.grade.plain_distance if version.grade else STANDARDISED_L1
        return PlainSpace.of(
            name, version.embedding.scaler, np.array(version.record(Moments).spread)
        )

    def neighbours(self, k: int) -> Iterator[tuple[str, NearestRows]]:
        """The exact nearest by each distance, under the prefix of its figures."""
        embedding, k = self.version.embedding, min(k, len(self.rows))
        codes = self.version.store.codes.take(self.rows)
        yield "", CodeIndex(codes, embedding.weights).search(embedding.encode(self.features), k)
        if self.plain:
            yield "plain_", self._plain_neighbours(self.plain, k)

    def roc_areas(self, pairs: np.ndarray, similar: np.ndarray) -> Figures:
        """`pairs` holds a test row and a place among the rows."""
        if similar.all() or not similar.any():
            return {"roc_area": None}
        embedding, plain_queries = self.version.embedding, self._plain_queries
        queries, rows = pairs[:, 0], self.rows[pairs[:, 1]]
        codes = embedding.encode(self.features)[queries], self.version.store.codes.take(rows)
        distances = paired_distances(as_words(codes[0]), as_words(codes[1]), embedding.weights)
        areas: Figures = {"roc_area": roc_area(distances, similar)}
        if self.plain:
            order, apart = np.argsort(rows), np.empty(len(rows))  # Each chunk is then read once.
            for part in np.array_split(
                order, 1 + len(order) * plain_queries.shape[1] // _BLOCK_VALUES
            ):
                sides = plain_queries[queries[part]], self._plain_rows(rows[part])
                apart[part] = self.plain.paired(*map(self.plain.points, sides))
            areas["plain_roc_area"] = roc_area(apart, similar)
        return areas

    def _plain_neighbours(self, space: PlainSpace, k: int) -> NearestRows:
        size, queries = self.version.store.chunk_rows, space.points(self._plain_queries)
        distances = np.full((len(queries), k), np.inf, np.float32)
        places = np.zeros((len(queries), k), np.int64)
        for start in range(0, len(self.rows), size):
            points = space.points(self._plain_rows(self.rows[start : start + size]))
            step = max(_BLOCK_VALUES // len(points), 1)
            for block in (slice(at, at + step) for at in range(0, len(queries), step)):
                both = np.hstack([distances[block], space.between(queries[block], points)])
                distances[block], best = nearest(both, k)
                earlier = np.take_along_axis(places[block], np.minimum(best, k - 1), 1)
                places[block] = np.where(best < k, earlier, start + best - k)
        return distances, places


def evaluate_pairs(version: Version, tests: Rows, pairs: Pairs) -> Figures:
    """`pairs.left` holds rows of `tests`, and `pairs.right` rows of the index."""
    n_rows = version.manifest.rows
    asked, left = np.unique(pairs.left, return_inverse=True)
    contest = _Contest(version, tests.take(asked), np.arange(n_rows))
    listed, similar = np.column_stack([left, pairs.right]), pairs.similar
    true = np.unique(listed[similar] @ [n_rows, 1])
    if similar.all():  # Random pairs stand in for dissimilar ones.
        drawn = np.random.default_rng(0).integers((len(asked), n_rows), size=(_ROC_PAIRS, 2))
        listed = np.vstack([listed, drawn[~np.isin(drawn @ [n_rows, 1], true)]])
        similar = np.arange(len(listed)) < len(similar)
    figures, partners = (
        contest.roc_areas(listed, similar),
        np.bincount(true // n_rows, minlength=len(asked)),
    )
    for prefix, (_, rows) in contest.neighbours(K):
        hits = np.isin(np.arange(len(asked))[:, None] * n_rows + rows, true)
        figures |= _retrieval(prefix, hits[partners > 0], partners[partners > 0])
    return _finished(contest, figures, int(np.count_nonzero(partners)))


def evaluate_labels_or_targets(version: Version, predictor: Predictor, tests: Rows) -> Figures:
    """Rows with no label or target, on either side, cannot be judged and are left out."""
    answers = tests.known.drop_columns("id")
    empty = [column.is_null(nan_is_null=True).to_numpy() for column in answers.columns]
    known = np.flatnonzero(~np.any(empty, axis=0))
    if not len(known):
        raise InputError(
            f"no test row has a value for {' and '.join(map(repr, answers.column_names))}; "
            "add the column, pass it as --meta, or give --pairs"
        )
    contest = _Contest(version, tests.take(known), predictor.rows)
    measure = _label_figures if version.schema.label else _target_figures
    return _finished(contest, measure(contest, predictor, answers.take(known)), len(known))


def _label_figures(contest: _Contest, predictor: Predictor, answers: pa.Table) -> Figures:
    n_queries, n_rows, rng = len(answers), len(predictor.rows), np.random.default_rng(0)
    found = dict(contest.neighbours(max(K, predictor.neighbourhood.k)))
    guesses = [predictor.read(contest.features, *near) for near in found.values()]
    # Numbered together, in the order: the index's rows, the test rows, each distance's guesses.
    labels = number_labels(pa.concat_tables([predictor.answers, answers, *guesses])[0])[1]
    rows, queries = labels[:n_rows], n_rows + np.arange(n_queries)

    def alike(query: np.ndarray, row: np.ndarray) -> np.ndarray:
        return share_a_label(labels, np.column_stack([queries[query], row]))

    asked = rng.integers(n_queries, size=_ROC_PAIRS)
    order = np.argsort(rows[:, 0], kind="stable")
    low, high = (
        rows[order, 0].searchsorted(labels[queries[asked], 0], s) for s in ("left", "right")
    )
    partners = order[rng.integers(low[high > low], high[high > low])]
    strangers = np.column_stack([asked, rng.integers(n_rows, size=_ROC_PAIRS)])
    pairs = np.vstack(
        [np.column_stack([asked[high > low], partners]), strangers[~alike(*strangers.T)]]
    )
    figures, n_partners = (
        contest.roc_areas(pairs, alike(*pairs.T)),
        _count_partners(labels[queries], rows),
    )
    for number, (prefix, (_, near)) in enumerate(found.items(), 1):
        top = near[:, :K]
        hits = alike(np.repeat(np.arange(n_queries), top.shape[1]), top.ravel()).reshape(top.shape)
        right = alike(np.arange(n_queries), queries + number * n_queries)
        figures |= {f"{prefix}accuracy": float(right.mean())} | _retrieval(prefix, hits, n_partners)
    return figures


def _count_partners(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] == 1:
        return np.bincount(rows[:, 0], minlength=queries.max() + 1)[queries[:, 0]]
    distinct, numbers = np.unique(queries, axis=0, return_inverse=True)
    return np.array([np.isin(rows, own[own >= 0]).any(axis=1).sum() for own in distinct])[numbers]


def _target_figures(contest: _Contest, predictor: Predictor, answers: pa.Table) -> Figures:
    rng, within = np.random.default_rng(0), contest.version.manifest.settings.get("within")
    truth, stored = (np.column_stack(table.columns) for table in (answers, predictor.answers))
    queries, rows = (rng.permutation(len(side))[:_TARGET_ROWS] for side in (truth, stored))
    both, spread = np.vstack([truth[queries], stored[rows]]), stored.std(axis=0)
    source = TargetPairs(both / np.where((spread > 0) & (within is None), spread, 1), within, rng)
    drawn = np.sort(
        np.vstack([source.similar(_ROC_PAIRS, rng), source.dissimilar(_ROC_PAIRS, rng)])
    )
    drawn = drawn[(drawn[:, 0] < len(queries)) & (drawn[:, 1] >= len(queries))]
    pairs = np.column_stack([queries[drawn[:, 0]], rows[drawn[:, 1] - len(queries)]])
    figures = contest.roc_areas(pairs, source.is_similar(drawn))
    for prefix, near in contest.neighbours(predictor.neighbourhood.k):
        guesses = np.column_stack(predictor.read(contest.features, *near).columns)
        figures[f"{prefix}mean_squared_error"] = float(np.mean((guesses - truth) ** 2))
    return figures


def _retrieval(prefix: str, hits: np.ndarray, n_partners: np.ndarray) -> Figures:
    """A query that has no partner in the index has nothing to recall."""
    recalls = hits.sum(axis=1)[n_partners > 0] / n_partners[n_partners > 0]
    return {
        f"{prefix}precision_at_10": float(hits.mean()),
        f"{prefix}recall_at_10": float(recalls.mean()) if len(recalls) else None,
    }


def _finished(contest: _Contest, figures: Figures, n_queries: int) -> Figures:
    """Every figure beside its plain one, which is None if the index keeps no features."""
    own = [name for name in figures if not name.startswith("plain_")]
    return {
        "queries": n_queries,
        "rows": len(contest.rows),
        "plain_distance": contest.plain.name if contest.plain else None,
        **{key: figures.get(key) for name in own for key in (name, f"plain_{name}")},
    }
