"""Two versions of an index, asked the same rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.evaluation.labels import labels_match, number_together
from bsse.evaluation.metrics import K, mean_squared_error, recall_at, variance_explained
from bsse.ingest.queries import read_queries
from bsse.search.cells import CellSearch
from bsse.search.predictor import Predictor
from bsse.storage.codes import parquet_table
from bsse.storage.holdout import holdout_queries
from bsse.storage.names import HOLDOUT
from bsse.storage.versions import Version


class Scores(NamedTuple):
    measure: str
    rows: int
    old: float
    new: float


def compare_versions(old: Version, new: Version) -> Scores:
    """On the old version's exam, since a corrupted input spoils the new one's for both.

    The new exam serves if there is no old one, or if the new model needs columns that it lacks.
    """
    if old.schema.answers != new.schema.answers:
        raise InputError("the two versions have other labels or targets")
    problem = "neither version keeps rows to ask, as with --link or --no-keep-features"
    for owner in (own for own in (old, new) if HOLDOUT in own.manifest.files):
        if not len(exam := parquet_table(owner.read(HOLDOUT))):
            continue
        try:
            scores = [_score(version, owner, exam) for version in (old, new)]
        except InputError as error:
            problem = f"the two versions read other columns ({error})"
            continue
        schema = owner.schema
        measure = "accuracy" if schema.label else "share of variance explained"
        return Scores(measure if schema.answers else "recall at 10", len(exam), *scores)
    raise InputError(problem)


def _score(version: Version, owner: Version, exam: pa.Table) -> float:
    known, questions = (
        pa.Table.from_struct_array(exam["known"]),
        holdout_queries(exam, owner.schema),
    )
    batches = read_queries(
        questions,
        version.schema,
        decimal=owner.schema.decimal,
        sketcher=version.sketcher,
        warn=lambda _: None,
    )
    features = np.concatenate([own.features for own in batches])
    codes, weights = version.embedding.encode(features), version.embedding.weights
    if not owner.schema.answers:
        found = CellSearch(version.folder, version.manifest.tables, weights).find(
            codes, K + 1, exact=True
        )
        partners = _texts(owner.store.ids_of(exam["partner"].to_numpy()))
        hits = (_texts(found.ids) == partners[found.queries]).reshape(len(exam), -1)
        return float(recall_at(K + 1, hits, n_relevant=1).mean())
    predictor = Predictor(version)
    distances, places = predictor.neighbours(codes, predictor.neighbourhood.k + 1)
    # A row must not answer for itself. Row numbers do not last, so without ids a copy stands in.
    itself = (distances == 0) & (np.arange(places.shape[1]) == 0)
    if version.schema.id_column and owner.schema.id_column:
        ids = _texts(version.store.ids_of(predictor.rows[places.ravel()])).reshape(places.shape)
        itself = ids == _texts(known[0])[:, None]
    others = np.argsort(itself, axis=1, kind="stable")[:, : max(places.shape[1] - 1, 1)]
    near = (np.take_along_axis(own, others, 1) for own in (distances, places))
    guesses, truth = predictor.read(features, *near), known.remove_column(0)
    if owner.schema.label:
        kind = pa.list_(pa.string()) if owner.schema.label_is_list else pa.string()
        return float(
            labels_match(*number_together(truth[0].cast(kind), guesses[0].cast(kind))).mean()
        )
    wanted = np.column_stack(truth.columns)
    errors = mean_squared_error((np.column_stack(guesses.columns) - wanted).T)  # of each target
    return float(variance_explained(errors, np.maximum(wanted.var(axis=0), 1e-300)).mean())


def _texts(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.array(ids.cast(pa.string()).to_pylist(), object)
