"""Comparing two versions of an index on the same held-out rows, for `--max-drop`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.evaluation.labels import labels_match, number_together
from bsse.evaluation.metrics import K, variance_explained
from bsse.ingest.queries import read_queries
from bsse.search.cells import CellSearch
from bsse.search.predictor import Predictor
from bsse.storage.holdout import NO_PARTNER, as_queries, holdout_slots, read_holdout, stored_cells
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version


class Scores(NamedTuple):
    measure: str
    rows: int
    old: float
    new: float


def compare_versions(old: Version, new: Version) -> Scores:
    """Score both on the old version's holdout, since a corrupted input spoils the new one's.

    The new holdout serves if there is no old one, or if the new model needs columns that it lacks.
    """
    if old.schema.answers != new.schema.answers:
        raise InputError("the two versions have other labels or targets")
    problem = "neither version keeps rows to ask, as with --link or --no-keep-features"
    for owner in (old, new):
        if not (holdout := read_holdout(owner)):
            continue
        score, measure = _score_pairs, "recall at 10"
        if owner.schema.answers:
            score = _score_predictions
            measure = "accuracy" if owner.schema.label else "share of variance explained"
        try:
            scores = [score(version, owner, holdout) for version in (old, new)]
        except InputError as error:
            problem = f"the two versions read other columns ({error})"
            continue
        if len(scores[0]):
            return Scores(measure, len(scores[0]), float(scores[0].mean()), float(scores[1].mean()))
    raise InputError(problem)


def _features(version: Version, owner: Version, cells: pa.Table) -> np.ndarray:
    """The features that `version` makes of rows that `owner` stored."""
    batches = read_queries(
        as_queries(cells, owner.schema),
        version.schema,
        decimal=owner.schema.decimal,
        are_stored=True,
        sketcher=version.sketcher,
        warn=lambda _: None,
    )
    return np.concatenate([batch.features for batch in batches])


def _score_pairs(version: Version, owner: Version, holdout: pa.Table) -> np.ndarray:
    """For each held-out row, whether its partner is among the nearest."""
    features = _features(version, owner, pa.Table.from_struct_array(holdout["cells"]))
    slots, partners = holdout_slots(holdout).T
    codes = version.aspect.embedding.encode(features)
    queries, partners = codes[partners != NO_PARTNER], partners[partners != NO_PARTNER]
    if not len(queries):
        return np.zeros(0)
    search = CellSearch.of(version.aspect)
    nearest, tables = search.find(queries, K + 1, exact=True), StoredTables(owner)
    has_ids = version.schema.id_column and owner.schema.id_column
    are_held = np.isin(partners, slots).all()  # A holdout of format 2 lacks the partners.
    if has_ids or not (are_held or tables.have_values):
        hits = _texts(nearest.ids) == _texts(tables.ids(partners))[nearest.queries]
    else:  # Row numbers do not last across builds, so a partner is recognised by its code.
        if are_held:
            wanted = codes[slots.searchsorted(partners)]
        else:
            wanted = version.aspect.embedding.encode(
                _features(version, owner, stored_cells(owner, partners))
            )
        hits = (StoredTables(version).codes(nearest.slots) == wanted[nearest.queries]).all(axis=1)
    return hits.reshape(len(queries), -1).any(axis=1)


def _score_predictions(version: Version, owner: Version, holdout: pa.Table) -> np.ndarray:
    """For each held-out row, how well the other rows predict its label or targets."""
    known = pa.Table.from_struct_array(holdout["known"])
    features = _features(version, owner, pa.Table.from_struct_array(holdout["cells"]))
    predictor = Predictor(version)
    distances, places = predictor.neighbours(features, predictor.neighbourhood.k + 1)
    # A row must not answer for itself. Row numbers do not last, so without ids a copy stands in.
    rescorer = version.aspect.rescorer
    rounding = np.square(rescorer.steps).sum() / 4 if rescorer else 0
    itself = (distances <= rounding) & (np.arange(places.shape[1]) == 0)
    if version.schema.id_column and owner.schema.id_column:
        ids = _texts(version.store.ids_of(predictor.rows[places.ravel()])).reshape(places.shape)
        itself = ids == _texts(known[0])[:, None]
    others = np.argsort(itself, axis=1, kind="stable")[:, : max(places.shape[1] - 1, 1)]
    near = (np.take_along_axis(array, others, 1) for array in (distances, places))
    guesses, truth = predictor.predict_from(features, *near), known.remove_column(0)
    if owner.schema.label:
        kind = pa.list_(pa.string()) if owner.schema.label_is_list else pa.string()
        return labels_match(*number_together(truth[0].cast(kind), guesses[0].cast(kind)))
    wanted = np.column_stack(truth.columns)
    squares = np.square(np.column_stack(guesses.columns) - wanted)
    return variance_explained(squares, np.maximum(wanted.var(axis=0), 1e-300)).mean(axis=1)


def _texts(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.array(ids.cast(pa.string()).to_pylist(), object)
