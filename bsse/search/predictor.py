"""Predicting a query's label or targets from the labelled rows of a stored index."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.search.cells import CACHE_BYTES, CellSearch
from bsse.search.loaded import take_unchecked
from bsse.search.prediction import (
    CONFIDENCE_NEIGHBOURS,
    confidence_features,
    local_spread,
    regress,
    vote,
)
from bsse.search.rescoring import Rescoring
from bsse.search.scan import CodeIndex
from bsse.search.subsets import Subset
from bsse.storage.versions import Version

_BATCH_VALUES = 1 << 21  # Bounds a batch's arrays of (queries, k, features) to 16 MB each.
_VALUES_WITHOUT_FEATURES = 8  # About how many numbers a neighbour takes if no features are needed.
_MAX_SCANNED_ROWS = 1 << 18  # Trades exact neighbours against the time of a full scan.
_ROUNDED_DEPTH = 3  # A rounded query must propose this many times the rows of an unrounded one.
_PROPOSAL_COST = 4  # Rescoring this many rows takes no longer than proposing one.
_WHY_NO_ANSWERS = {"none": "built without examples", "pairs": "learned from pairs"}

Columns = dict[str, np.ndarray | pa.Array]


class Predictor:
    """Predicts from the nearest labelled rows, whose codes and answers it holds in memory.

    `rows` are the labelled rows, and `answers` their label or targets. They are scanned exactly,
    unless they are very many. Their features are held too if the prediction needs them and they
    fit in `cache_bytes`. Where the index stores vectors, those decide which rows are nearest.
    """

    def __init__(
        self, version: Version, rescoring: Rescoring | None = None, cache_bytes: int = CACHE_BYTES
    ) -> None:
        if version.aspect.neighbourhood is None:
            if name := version.manifest.aspect:
                raise InputError(f"aspect {name!r} has no label or target, so nothing to predict")
            reason = _WHY_NO_ANSWERS.get(
                version.aspect.training.kind, "built without its label or target"
            )
            raise InputError(
                f"this index was {reason}, so it has nothing to predict; "
                "build it with --label or --target"
            )
        schema = version.schema
        self.neighbourhood = version.aspect.neighbourhood
        self.rows, self.answers = _labelled_rows(version)
        aspect = version.aspect
        self._rescoring = rescoring or Rescoring(aspect, CellSearch.of(aspect), cache_bytes)
        self._by_code = _neighbour_search(version, self._rescoring.cells, self.rows)
        self._slots = aspect.codes.slots_of(self.rows)
        self._embedding = version.aspect.embedding
        self._confidence = version.aspect.confidence
        self._names = schema.answers
        self._is_label = schema.label is not None
        if self._is_label:
            self._label_numbers, self._labels = _number_labels(self.answers[0].combine_chunks())
        else:
            self._targets = np.column_stack(self.answers.columns).astype(np.float64)
        self._stored_features = version.features
        self._scaled_features = None
        fits = 8 * schema.width * len(self.rows) <= cache_bytes
        if version.features and self.neighbourhood.needs_features and fits:
            features = version.features.take(self.rows)
            self._scaled_features = self._embedding.scaler.transform(features)

    def predict(self, features: np.ndarray, details: bool = False) -> Columns:
        """Predict the label or target columns for (queries, width) features.

        `details` adds a label's probability, or each target's interval.
        """
        if details and self._confidence is None:
            raise InputError(
                "this index has no held-out predictions to take --details from; build it again, "
                "with more examples if it had few"
            )
        distances, places = self.neighbours(
            features, max(self.neighbourhood.k, CONFIDENCE_NEIGHBOURS)
        )
        return self._predict_in_batches(features, distances, places, details)

    def neighbours(self, features: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances of each query's `k` nearest labelled rows, and their places."""
        vectors = self._rescoring.vectors
        if vectors is None or not len(features):
            return self._by_code(self._embedding.encode(features), k)
        queries, n_rows = self._rescoring.unrounded(features), len(self.rows)
        k = min(k, n_rows)
        depth = _ROUNDED_DEPTH * max(self._rescoring.depth, k)
        is_exact = n_rows <= _PROPOSAL_COST * depth
        step, parts = max(_BATCH_VALUES // (n_rows if is_exact else depth), 1), []
        for start in range(0, len(features), step):
            batch = queries.take(slice(start, start + step))
            places = np.broadcast_to(np.arange(n_rows), (len(batch.codes), n_rows))
            if not is_exact:
                _, places = self._by_code(batch.codes, depth)
            distances, columns = vectors.nearest(batch.vectors, self._slots[places], k)
            parts.append((distances, np.take_along_axis(places, columns, axis=1)))
        distances, places = map(np.concatenate, zip(*parts, strict=True))
        return distances, places

    def predict_from(
        self, features: np.ndarray, distances: np.ndarray, places: np.ndarray
    ) -> pa.Table:
        """Predict from neighbours that the caller has found.

        `places` (queries, k or more) are their places in `rows`, nearest first.
        """
        return pa.table(self._predict_in_batches(features, distances, places, details=False))

    def _predict_in_batches(
        self, features: np.ndarray, distances: np.ndarray, places: np.ndarray, details: bool
    ) -> Columns:
        width = features.shape[1] if self.neighbourhood.needs_features else _VALUES_WITHOUT_FEATURES
        batch_rows = max(1, _BATCH_VALUES // (self.neighbourhood.k * width))
        batches = []
        for start in range(0, max(len(features), 1), batch_rows):
            rows = slice(start, start + batch_rows)
            if self._is_label:
                batches.append(self._vote(distances[rows], places[rows], details))
            else:
                batches.append(
                    self._regress(features[rows], distances[rows], places[rows], details)
                )
        if len(batches) == 1:
            return batches[0]
        table = pa.concat_tables(map(pa.table, batches))
        return dict(zip(table.column_names, table.columns, strict=True))

    def _vote(self, distances: np.ndarray, places: np.ndarray, details: bool) -> Columns:
        k = self.neighbourhood.k
        (name,) = self._names
        labels = self._label_numbers[places]
        winners = vote(distances[:, :k], labels[:, :k], self.neighbourhood)
        predicted = take_unchecked(self._labels, winners[winners >= 0])
        if pa.types.is_list(label_type := self.answers[0].type):
            starts = np.append(0, (winners >= 0).sum(axis=1).cumsum())
            predicted = pa.ListArray.from_arrays(starts, predicted, label_type)
        columns: Columns = {name: predicted}
        if details and self._confidence:
            agrees = (labels[:, :CONFIDENCE_NEIGHBOURS] == winners[:, :1, None]).any(axis=2)
            *slopes, intercept = self._confidence.slopes
            log_odds = (
                confidence_features(distances[:, :CONFIDENCE_NEIGHBOURS], agrees) @ slopes
                + intercept
            )
            # This is the logistic function, in a form that cannot overflow.
            columns[f"{name}_probability"] = 0.5 + 0.5 * np.tanh(log_odds / 2)
        return columns

    def _regress(
        self, features: np.ndarray, distances: np.ndarray, places: np.ndarray, details: bool
    ) -> Columns:
        k = self.neighbourhood.k
        targets = self._targets[places]
        offsets = None
        if self.neighbourhood.needs_features:
            offsets = self._feature_offsets(features, places[:, :k])
        predicted = regress(distances[:, :k], targets[:, :k], self.neighbourhood, offsets)
        by_suffix = {"": predicted}
        if details and self._confidence:
            spreads = local_spread(
                distances[:, :CONFIDENCE_NEIGHBOURS], targets[:, :CONFIDENCE_NEIGHBOURS]
            )
            spreads += self._confidence.floors
            by_suffix["_low"] = predicted + spreads * self._confidence.lows
            by_suffix["_high"] = predicted + spreads * self._confidence.highs
        return {
            name + suffix: values[:, target]
            for target, name in enumerate(self._names)
            for suffix, values in by_suffix.items()
        }

    def _feature_offsets(self, features: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Each neighbour's scaled features less its query's, as (queries, k, width)."""
        scale = self._embedding.scaler.transform
        if self._scaled_features is not None:
            return self._scaled_features[places] - scale(features)[:, None]
        assert self._stored_features is not None
        distinct, inverse = np.unique(places, return_inverse=True)
        neighbours = scale(self._stored_features.take(self.rows[distinct]))
        return neighbours[inverse] - scale(features)[:, None]


def _labelled_rows(version: Version) -> tuple[np.ndarray, pa.Table]:
    """The rows that have a label or every target, and those values."""
    store = version.store
    names = version.schema.answers
    rows, answers = [], []
    for chunk in range(store.n_chunks):
        table = store.read_answers(chunk)
        is_missing = [column.is_null(nan_is_null=True).to_numpy() for column in table.columns]
        labelled = np.flatnonzero(~np.any(is_missing, axis=0))
        answers.append(table.rename_columns(names).take(labelled))
        rows.append(labelled + store.rows_of(chunk).start)
    if not any(map(len, rows)):
        raise InputError(f"no row of the index has a value for {names[0]!r}")
    return np.concatenate(rows), pa.concat_tables(answers).combine_chunks()


def _number_labels(labels: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Number the labels in sorted order, and return each row's numbers and the sorted labels.

    The numbers are (rows, most labels of a row), padded with -1.
    """
    is_list = pa.types.is_list(labels.type)
    counts = labels.value_lengths().to_numpy() if is_list else np.ones(len(labels), np.int64)
    flat = labels.flatten() if is_list else labels
    distinct = flat.unique().sort()
    numbers = np.full((len(labels), counts.max()), -1)
    numbers[np.arange(counts.max()) < counts[:, None]] = pc.index_in(flat, distinct)
    return numbers, distinct


def _neighbour_search(
    version: Version, cells: CellSearch, rows: np.ndarray
) -> Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]:
    """Make a search among `rows`. It gives distances and places in `rows`, both (queries, k)."""
    codes = version.store.codes
    if len(rows) > _MAX_SCANNED_ROWS:
        place_of_slot = np.full(codes.n_slots, -1)
        place_of_slot[codes.slots_of(rows)] = np.arange(len(rows))
        subset = Subset(cells, place_of_slot >= 0)

        def probe(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
            _, distances, slots, _ = subset.find(queries, k)
            return distances.reshape(-1, k), place_of_slot[slots].reshape(-1, k)

        if subset.is_sublinear:
            return probe
    return CodeIndex(codes.take(rows), version.aspect.embedding.weights).search
