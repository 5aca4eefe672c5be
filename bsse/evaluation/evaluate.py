"""`bsse evaluate`: an index's quality on the user's own test rows, beside the plain distance's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.evaluation.distances import (
    STANDARDISED_L1,
    CosineDistance,
    NearestRows,
    PlainDistance,
    RealDistance,
    code_distances,
    nearest_in_chunks,
    plain_distances_of,
)
from bsse.evaluation.labels import labels_match, number_together
from bsse.evaluation.metrics import (
    ACCURACY,
    SQUARED_ERROR,
    K,
    mean_squared_error,
    precision_at,
    recall_at,
    roc_area,
)
from bsse.evaluation.pairs import TargetPairs, with_flags
from bsse.ingest.pairs import Pairs
from bsse.ingest.queries import QueryRows
from bsse.model.drift import Moments
from bsse.model.metadata import TOKEN_COSINE
from bsse.schema.blocks import column_blocks
from bsse.search.predictor import Predictor
from bsse.search.scan import CodeIndex
from bsse.storage.versions import Version

_BATCH_VALUES = 2**22  # Bounds the features that are held at one time to measure pairs.
_ROC_PAIRS = 2**15  # of each kind; the error of drawing them is then about 0.003 at most
_TARGET_ROWS = 2048  # from each side; bounds the search for pairs with near targets

Figures = dict[str, float | int | str | None]


@dataclass(frozen=True)
class _CodeSearch:
    """Test rows that search some of the index's rows exactly, by their codes."""

    version: Version
    tests: QueryRows
    rows: np.ndarray  # ascending

    @cached_property
    def _queries(self) -> np.ndarray:
        return self.version.aspect.embedding.encode(self.tests.features)

    def nearest(self, k: int) -> NearestRows:
        index = CodeIndex(
            self.version.store.codes.take(self.rows), self.version.aspect.embedding.weights
        )
        return NearestRows(*index.search(self._queries, min(k, len(self.rows))))

    def distances(self, pairs: np.ndarray) -> np.ndarray:
        """Return the distances of (n, 2) pairs of a test row and a position in `rows`."""
        stored = self.version.store.codes.take(self.rows[pairs[:, 1]])
        positions = np.column_stack([pairs[:, 0], len(self._queries) + np.arange(len(pairs))])
        codes = np.vstack([self._queries, stored])
        return code_distances(codes, positions, self.version.aspect.embedding.weights)


@dataclass(frozen=True)
class _RealSearch:
    """The same search as `_CodeSearch`, by a plain distance or by the stored vectors."""

    distance: PlainDistance | RealDistance
    queries: np.ndarray  # points
    rows: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]  # gives the points of some rows
    chunk_rows: int

    def nearest(self, k: int) -> NearestRows:
        starts = range(0, len(self.rows), self.chunk_rows)
        chunks = (self.read(self.rows[start : start + self.chunk_rows]) for start in starts)
        return nearest_in_chunks(self.distance, self.queries, chunks, min(k, len(self.rows)))

    def distances(self, pairs: np.ndarray) -> np.ndarray:
        rows = self.rows[pairs[:, 1]]
        distances = np.empty(len(pairs))
        n_batches = 1 + len(pairs) * self.queries.shape[1] // _BATCH_VALUES
        for batch in np.array_split(np.argsort(rows), n_batches):  # Each chunk is then read once.
            left = self.queries[pairs[batch, 0]]
            distances[batch] = self.distance.paired(left, self.read(rows[batch]))
        return distances


_Search = _CodeSearch | _RealSearch


def evaluate_pairs(version: Version, tests: QueryRows, pairs: Pairs) -> Figures:
    """Evaluate by listed pairs. `pairs.left` holds rows of `tests`, and `right` of the index."""
    n_rows = version.manifest.rows
    queries, left = np.unique(pairs.left, return_inverse=True)
    roc_pairs = np.column_stack([left, pairs.right])
    similar = pairs.similar
    # A pair's key is its query times the number of rows, plus its row.
    similar_keys = np.unique(roc_pairs[similar] @ [n_rows, 1])
    n_relevant = np.bincount(similar_keys // n_rows, minlength=len(queries))
    has_partner = n_relevant > 0
    if similar.all():  # Random pairs stand in for dissimilar ones.
        drawn = np.random.default_rng(0).integers((len(queries), n_rows), size=(_ROC_PAIRS, 2))
        roc_pairs = np.vstack([roc_pairs, drawn[~np.isin(drawn @ [n_rows, 1], similar_keys)]])
        similar = np.arange(len(roc_pairs)) < len(similar)

    def measure(search: _Search) -> Figures:
        keys = np.arange(len(queries))[:, None] * n_rows + search.nearest(K).positions
        hits = np.isin(keys, similar_keys)[has_partner]
        return _roc(search, roc_pairs, similar) | _retrieval(hits, n_relevant[has_partner])

    figures = _beside_plain(measure, version, tests.take(queries), np.arange(n_rows))
    return {"queries": int(has_partner.sum()), **figures}


def evaluate_labels_or_targets(version: Version, predictor: Predictor, tests: QueryRows) -> Figures:
    """Evaluate by the test rows' label or targets. Rows that lack them are left out."""
    answers = tests.known.drop_columns("id")
    empty = [column.is_null(nan_is_null=True).to_numpy() for column in answers.columns]
    labelled = np.flatnonzero(~np.any(empty, axis=0))
    if not len(labelled):
        raise InputError(
            f"no test row has a value for {' and '.join(map(repr, answers.column_names))}; "
            "add the column, pass it as --meta, or give --pairs"
        )
    evaluate = _evaluate_labels if version.schema.label else _evaluate_targets
    figures = evaluate(version, predictor, tests.take(labelled), answers.take(labelled))
    return {"queries": len(labelled), **figures}


def _evaluate_labels(
    version: Version, predictor: Predictor, tests: QueryRows, answers: pa.Table
) -> Figures:
    row_labels, query_labels = number_together(predictor.answers[0], answers[0])
    roc_pairs, similar = _draw_label_pairs(query_labels, row_labels)
    n_relevant = _count_relevant(query_labels, row_labels)

    def measure(search: _Search) -> Figures:
        neighbours = search.nearest(max(K, predictor.neighbourhood.k))
        predicted = predictor.predict_from(tests.features, *neighbours)
        correct = labels_match(*number_together(answers[0], predicted[0]))
        hits = labels_match(query_labels[:, None], row_labels[neighbours.positions[:, :K]])
        accuracy = {ACCURACY: float(correct.mean())}
        return _roc(search, roc_pairs, similar) | accuracy | _retrieval(hits, n_relevant)

    return _beside_plain(measure, version, tests, predictor.rows)


def _evaluate_targets(
    version: Version, predictor: Predictor, tests: QueryRows, answers: pa.Table
) -> Figures:
    truth = np.column_stack(answers.columns)
    row_targets = np.column_stack(predictor.answers.columns)
    within = version.manifest.settings.get("within")
    roc_pairs, similar = _draw_target_pairs(truth, row_targets, within)

    def measure(search: _Search) -> Figures:
        predicted = predictor.predict_from(
            tests.features, *search.nearest(predictor.neighbourhood.k)
        )
        error = mean_squared_error((np.column_stack(predicted.columns) - truth).ravel())
        return _roc(search, roc_pairs, similar) | {SQUARED_ERROR: float(error)}

    return _beside_plain(measure, version, tests, predictor.rows)


def _beside_plain(
    measure: Callable[[_Search], Figures], version: Version, tests: QueryRows, rows: np.ndarray
) -> Figures:
    """Give each of the code's figures a `plain_` twin, which is None if no features are kept.

    Where vectors are stored, those of search get a `rescored_` twin too. `predict` reads the
    vectors without being asked, so its figures come from them.
    """
    by_plain, by_vectors = _plain_search(version, tests, rows), _vector_search(version, tests, rows)
    plain, rescored = (measure(search) if search else {} for search in (by_plain, by_vectors))
    plain_name = by_plain.distance.name if by_plain else None
    figures: Figures = {"rows": len(rows), "plain_distance": plain_name}
    for name, value in measure(_CodeSearch(version, tests, rows)).items():
        figures |= {name: value, f"plain_{name}": plain.get(name)}
        if rescored:
            key = name if name in (ACCURACY, SQUARED_ERROR) else f"rescored_{name}"
            figures[key] = rescored[name]
    return figures


def _vector_search(version: Version, tests: QueryRows, rows: np.ndarray) -> _RealSearch | None:
    aspect = version.aspect
    if aspect.rescorer is None or (vectors := aspect.vectors) is None:
        return None
    distance = RealDistance(aspect.rescorer, aspect.embedding)

    def read(some: np.ndarray) -> np.ndarray:
        return distance.of_stored(vectors.take(some))

    return _RealSearch(distance, distance.points(tests.features), rows, read, vectors.chunk_rows)


def _plain_search(version: Version, tests: QueryRows, rows: np.ndarray) -> _RealSearch | None:
    """Search by the plain distance that the build compared its code with."""
    store, sketcher, stored = version.store, version.sketcher, version.features
    distance: PlainDistance
    if sketcher and version.schema.records:
        distance = CosineDistance(TOKEN_COSINE, fill=np.zeros(1), scale=np.ones(1))
        queries = sketcher.plain_sketch(tests.values)
    elif stored:
        aspect, spreads = version.aspect, np.array(version.record(Moments).spread)
        blocks = column_blocks(version.schema, sketcher)
        distances = plain_distances_of(aspect.embedding.scaler, spreads, blocks)
        name = aspect.task_metrics.plain_distance if aspect.task_metrics else STANDARDISED_L1
        distance, queries = distances[name], tests.features
    else:
        return None

    def read(some: np.ndarray) -> np.ndarray:
        if sketcher and version.schema.records:
            return distance.points(sketcher.plain_sketch(store.take(store.read_values, some)))
        assert stored is not None
        return distance.points(stored.take(some))

    return _RealSearch(distance, distance.points(queries), rows, read, store.chunk_rows)


def _roc(search: _Search, pairs: np.ndarray, similar: np.ndarray) -> Figures:
    has_both_kinds = similar.any() and not similar.all()
    return {"roc_area": roc_area(search.distances(pairs), similar) if has_both_kinds else None}


def _retrieval(hits: np.ndarray, n_relevant: np.ndarray) -> Figures:
    # A query that has no relevant row in the index has nothing to recall.
    recalls = recall_at(K, hits, n_relevant)[n_relevant > 0]
    return {
        "precision_at_10": float(precision_at(K, hits, per_query=False)),
        "recall_at_10": float(recalls.mean()) if len(recalls) else None,
    }


def _count_relevant(query_labels: np.ndarray, row_labels: np.ndarray) -> np.ndarray:
    """Count the rows that share a label with each query."""
    if row_labels.shape[1] == 1:
        return np.bincount(row_labels[:, 0], minlength=query_labels.max() + 1)[query_labels[:, 0]]
    distinct, numbers = np.unique(query_labels, axis=0, return_inverse=True)
    return np.array([labels_match(labels, row_labels).sum() for labels in distinct])[numbers]


def _draw_label_pairs(
    query_labels: np.ndarray, row_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw pairs of a query and a row for the ROC area, and flag the similar ones."""
    rng = np.random.default_rng(0)
    queries = rng.integers(len(query_labels), size=_ROC_PAIRS)
    # A similar row is drawn from the run of sorted rows that have the query's first label.
    order = np.argsort(row_labels[:, 0], kind="stable")
    starts = row_labels[order, 0].searchsorted(query_labels[queries, 0], "left")
    stops = row_labels[order, 0].searchsorted(query_labels[queries, 0], "right")
    has_run = stops > starts
    partners = order[rng.integers(starts[has_run], stops[has_run])]
    others = rng.integers(len(row_labels), size=_ROC_PAIRS)
    differ = ~labels_match(query_labels[queries], row_labels[others])
    return with_flags(
        similar=np.column_stack([queries[has_run], partners]),
        dissimilar=np.column_stack([queries, others])[differ],
    )


def _draw_target_pairs(
    query_targets: np.ndarray, row_targets: np.ndarray, within: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Draw pairs of a query and a row for the ROC area, and flag the similar ones."""
    rng = np.random.default_rng(0)
    queries = rng.permutation(len(query_targets))[:_TARGET_ROWS]
    rows = rng.permutation(len(row_targets))[:_TARGET_ROWS]
    spreads = row_targets.std(axis=0)
    units = np.where((spreads > 0) & (within is None), spreads, 1)
    generator = TargetPairs(
        np.vstack([query_targets[queries], row_targets[rows]]) / units, within, rng
    )
    drawn = np.vstack([generator.similar(_ROC_PAIRS, rng), generator.dissimilar(_ROC_PAIRS, rng)])
    drawn.sort(axis=1)
    across = drawn[(drawn[:, 0] < len(queries)) & (drawn[:, 1] >= len(queries))]
    pairs = np.column_stack([queries[across[:, 0]], rows[across[:, 1] - len(queries)]])
    return pairs, generator.is_similar(across)
