"""Predicting from the labelled rows of a stored index."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.search.cells import CACHE_BYTES, CellSearch
from bsse.search.loaded import pick
from bsse.search.prediction import WITNESSES, local_spread, regress, vote, vote_signs
from bsse.search.scan import CodeIndex
from bsse.search.subsets import Subset
from bsse.storage.versions import Version

_BATCH_VALUES = 1 << 21
_SCANNED_ROWS = 1 << 18

Columns = dict[str, np.ndarray | pa.Array]


class Predictor:
    """Holds the answers of the labelled rows. It scans them exactly, unless they are very many."""

    def __init__(self, version: Version, cells: CellSearch | None = None) -> None:
        if version.neighbourhood is None:
            hows = {"none": "built without examples", "pairs": "learned from pairs"}
            how = hows.get(version.training.kind, "built without its label or target")
            raise InputError(
                f"this index was {how}, so it has nothing to predict; "
                "build it with --label or --target"
            )
        self.neighbourhood, self._embedding = version.neighbourhood, version.embedding
        self._confidence, schema, store = version.confidence, version.schema, version.store
        self._is_label, self._names = schema.label is not None, schema.answers
        answers, rows = [], []
        for chunk in range(store.n_chunks):
            # By position, as a label may itself be called `row`, `id` or `code`.
            table = store.read_rows(chunk).select(range(3, 3 + len(self._names)))
            empty = [column.is_null(nan_is_null=True).to_numpy() for column in table.columns]
            labelled = np.flatnonzero(~np.any(empty, axis=0))
            answers.append(table.rename_columns(self._names).take(labelled))
            rows.append(labelled + store.rows_of(chunk).start)
        self.answers, self.rows = pa.concat_tables(answers).combine_chunks(), np.concatenate(rows)
        if not len(self.rows):
            raise InputError(f"no row of the index has a value for {self._names[0]!r}")
        if self._is_label:
            self._labels, self._values = _numbered(self.answers[0].combine_chunks())
        else:
            self._targets = np.column_stack(self.answers.columns).astype(np.float64)
        self.neighbours = _searcher(version, cells, self.rows)
        self._stored, self._scaled = version.features, None
        fits = 8 * schema.width * len(self.rows) <= CACHE_BYTES
        if self._stored and self.neighbourhood.needs_features and fits:
            self._scaled = self._embedding.scaler.transform(self._stored.take(self.rows))

    def predict(self, features: np.ndarray, details: bool = False) -> Columns:
        """The label or target columns, for (queries, width) features."""
        if details and self._confidence is None:
            raise InputError(
                "this index has no held-out predictions to take --details from; build it again, "
                "with more examples if it had few"
            )
        k = self.neighbourhood.k
        near = self.neighbours(self._embedding.encode(features), max(k, WITNESSES))
        return self._read(features, *near, details)

    def read(self, features: np.ndarray, distances: np.ndarray, places: np.ndarray) -> pa.Table:
        """The same from given neighbours: (queries, k or more) places in `rows`, nearest first."""
        return pa.table(self._read(features, distances, places, details=False))

    def _read(
        self, features: np.ndarray, distances: np.ndarray, places: np.ndarray, details: bool
    ) -> Columns:
        width = features.shape[1] if self.neighbourhood.needs_features else 8
        step = max(1, _BATCH_VALUES // (self.neighbourhood.k * width))
        read = self._vote if self._is_label else self._regress
        blocks = (slice(at, at + step) for at in range(0, max(len(features), 1), step))
        first, *rest = (read(features[b], distances[b], places[b], details) for b in blocks)
        if not rest:
            return first
        return dict(
            zip(first, pa.concat_tables(map(pa.table, [first, *rest])).columns, strict=True)
        )

    def _vote(
        self, _: np.ndarray, distances: np.ndarray, places: np.ndarray, details: bool
    ) -> Columns:
        k, (name,), labels = self.neighbourhood.k, self._names, self._labels[places]
        winners = vote(distances[:, :k], labels[:, :k], self.neighbourhood)
        found: Columns = {name: pick(self._values, winners[winners >= 0])}
        if pa.types.is_list(kind := self.answers[0].type):
            starts = np.append(0, (winners >= 0).sum(axis=1).cumsum())
            found[name] = pa.ListArray.from_arrays(starts, found[name], kind)
        if details and self._confidence:
            agrees = (labels[:, :WITNESSES] == winners[:, :1, None]).any(axis=2)
            *slopes, intercept = self._confidence.slopes
            odds = vote_signs(distances[:, :WITNESSES], agrees) @ slopes + intercept
            found[f"{name}_probability"] = 0.5 + 0.5 * np.tanh(odds / 2)
        return found

    def _regress(
        self, features: np.ndarray, distances: np.ndarray, places: np.ndarray, details: bool
    ) -> Columns:
        k, targets, sure = self.neighbourhood.k, self._targets[places], self._confidence
        offsets = (
            self._offsets(features, places[:, :k]) if self.neighbourhood.needs_features else None
        )
        guesses = regress(distances[:, :k], targets[:, :k], self.neighbourhood, offsets)
        parts = {"": guesses}
        if details and sure:
            spreads = local_spread(distances[:, :WITNESSES], targets[:, :WITNESSES]) + sure.floors
            parts |= {
                "_low": guesses + spreads * sure.lows,
                "_high": guesses + spreads * sure.highs,
            }
        names = enumerate(self._names)
        return {name + end: own[:, place] for place, name in names for end, own in parts.items()}

    def _offsets(self, features: np.ndarray, places: np.ndarray) -> np.ndarray:
        scale = self._embedding.scaler.transform
        if self._scaled is not None:
            return self._scaled[places] - scale(features)[:, None]
        assert self._stored is not None
        distinct, inverse = np.unique(places, return_inverse=True)
        return scale(self._stored.take(self.rows[distinct]))[inverse] - scale(features)[:, None]


def _numbered(labels: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """(rows, most labels of a row) padded with -1, and the sorted labels that those number."""
    is_list = pa.types.is_list(labels.type)
    counts = labels.value_lengths().to_numpy() if is_list else np.ones(len(labels), np.int64)
    flat = labels.flatten() if is_list else labels
    values, padded = flat.unique().sort(), np.full((len(labels), counts.max()), -1)
    padded[np.arange(counts.max()) < counts[:, None]] = pc.index_in(flat, values)
    return padded, values


def _searcher(
    version: Version, cells: CellSearch | None, rows: np.ndarray
) -> Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]:
    """From codes and k to the distances and places in `rows`, each (queries, k)."""
    codes = version.store.codes
    if cells and len(rows) > _SCANNED_ROWS:
        places = np.full(codes.n_slots, -1)
        places[codes.slots_of(rows)] = np.arange(len(rows))
        if (subset := Subset(cells, places >= 0)).is_sublinear:

            def search(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
                found = subset.find(queries, k)
                return found.distances.reshape(-1, k), places[found.slots].reshape(-1, k)

            return search
    return CodeIndex(codes.take(rows), version.embedding.weights).search
