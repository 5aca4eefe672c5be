"""Predicting from the labelled rows of a stored index."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.search.cells import CACHE_BYTES
from bsse.search.prediction import regress, vote
from bsse.search.scan import CodeIndex
from bsse.storage.versions import Version

_BATCH_VALUES = 1 << 21


class Predictor:
    """Holds the codes and answers of the labelled rows, and scans them exactly."""

    def __init__(self, version: Version) -> None:
        if version.neighbourhood is None:
            how = "learned from pairs" if version.assessment else "built without examples"
            raise InputError(
                f"this index was {how}, so it has nothing to predict; "
                "build it with --label or --target"
            )
        self.neighbourhood, self._embedding = version.neighbourhood, version.embedding
        schema, store = version.schema, version.store
        self._is_label = schema.label is not None
        names = [schema.label] if schema.label else list(schema.targets)
        answers, codes, rows = [], [], []
        for chunk in range(store.n_chunks):
            # By position, as a label may itself be called `row`, `id` or `code`.
            table = store.read_rows(chunk).select(range(3, 3 + len(names))).rename_columns(names)
            empty = [column.is_null(nan_is_null=True).to_numpy() for column in table.columns]
            labelled = np.flatnonzero(~np.any(empty, axis=0))
            answers.append(table.take(labelled))
            codes.append(store.read_codes(chunk)[labelled])
            rows.append(labelled + store.rows_of(chunk).start)
        self.answers = pa.concat_tables(answers).combine_chunks()
        self.rows = np.concatenate(rows)
        self._scan = CodeIndex(np.concatenate(codes), version.embedding.weights)
        self._stored = version.features
        self._features: np.ndarray | None = None
        fits = 8 * schema.width * len(self.rows) <= CACHE_BYTES
        if self._stored and self.neighbourhood.needs_features and fits:
            self._features = self._stored.take(self.rows)

    def predict(self, features: np.ndarray) -> pa.Table:
        """The label or target columns, for (queries, width) features."""
        codes = self._embedding.encode(features)
        return self.read(features, *self._scan.search(codes, self.neighbourhood.k))

    def read(self, features: np.ndarray, distances: np.ndarray, places: np.ndarray) -> pa.Table:
        """The same from given neighbours: (queries, k or more) places in `rows`, nearest first."""
        k = self.neighbourhood.k
        width = features.shape[1] if self.neighbourhood.needs_features else 8
        step = max(1, _BATCH_VALUES // (k * width))
        blocks = (slice(at, at + step) for at in range(0, len(features), step))
        batches = [self._read_batch(features[b], distances[b, :k], places[b, :k]) for b in blocks]
        return pa.concat_tables(batches) if batches else self.answers.slice(0, 0)

    def _read_batch(
        self, features: np.ndarray, distances: np.ndarray, places: np.ndarray
    ) -> pa.Table:
        answers = self.answers.take(places.ravel())
        if self._is_label:
            columns = [self._vote(distances, answers[0].combine_chunks())]
        else:
            targets = np.column_stack(answers.columns).astype(np.float64).reshape(*places.shape, -1)
            offsets = self._offsets(features, places) if self.neighbourhood.needs_features else None
            columns = list(regress(distances, targets, self.neighbourhood, offsets).T)
        return pa.table(columns, answers.column_names)

    def _vote(self, distances: np.ndarray, labels: pa.Array) -> pa.Array:
        is_list = pa.types.is_list(labels.type)
        counts = labels.value_lengths().to_numpy() if is_list else np.ones(len(labels), np.int64)
        encoded = (labels.flatten() if is_list else labels).dictionary_encode()
        # Numbered in sorted order, so that a tie does not depend on the other queries.
        values = encoded.dictionary.sort()
        numbers = np.array(pc.index_in(encoded.dictionary, values))[encoded.indices]
        padded = np.full((len(labels), counts.max()), -1)
        padded[np.arange(counts.max()) < counts[:, None]] = numbers
        winners = vote(distances, padded.reshape(*distances.shape, -1), self.neighbourhood)
        chosen = values.take(winners[winners >= 0])
        starts = np.append(0, (winners >= 0).sum(axis=1).cumsum())
        return pa.ListArray.from_arrays(starts, chosen, labels.type) if is_list else chosen

    def _offsets(self, features: np.ndarray, places: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(places, return_inverse=True)
        if self._features is None:
            assert self._stored is not None
            neighbours = self._stored.take(self.rows[distinct])
        else:
            neighbours = self._features[distinct]
        scale = self._embedding.scaler.transform
        return scale(neighbours)[inverse] - scale(features)[:, None]
