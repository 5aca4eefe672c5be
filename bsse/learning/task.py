"""Deciding from the data whether examples name classes, entities, or queries and documents.

A new row usually belongs to one of the known classes, but to an entity that has no label yet. So a
code may memorise classes, and must not memorise entities. Three things are measured, in this order:

1. whether the unlabelled rows lie among the labelled ones, as they do in classes;
2. whether the rows of a label are near copies of one text;
3. where labels are many and small, whether memorising them gains more on held-out rows than it
   loses on held-out labels.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.evaluation.metrics import average_precision
from bsse.learning.closed.plain import holds_vectors
from bsse.learning.closed.rotation import CountSketch
from bsse.learning.examples import split
from bsse.learning.examples.sampler import sample_rows
from bsse.learning.examples.types import Similarity
from bsse.model.rescorer import squared_distances
from bsse.model.scaling import fit_scaler
from bsse.settings import AskedTask

ReadPoints = Callable[[np.ndarray], np.ndarray]
"""Reads any rows as points whose Euclidean distance is their plain distance."""

ReadValues = Callable[[np.ndarray], pa.Table]
"""Reads the values of any rows."""

_QUERY_LENGTH = 0.5  # A query is shorter than this share of its document, and a record is not.
_FEWEST_ENTITIES = 8  # Fewer labels are taken for classes, however alike their rows.
_MOST_ENTITY_ROWS = 1000  # Labels with more rows on average are classes, and no row need be read.
_LABELLED_ROWS = 1200  # The race solves systems of this size.
_ROWS_OF_A_LABEL = 32  # More would leave too few labels among those rows.
_UNLABELLED_ROWS = 4096  # More tell the two readings apart when more rows are labelled.

# The share of a labelled row's unlabelled neighbours that are missing is near 0 in classes, and
# near 1 in entities that were labelled whole.
_APART = 0.5
_STANDARD_ERRORS = 2.0  # The share must also differ from the other reading's by more than luck.

# Texts of a class share a few words. When two texts are this much nearer than a random pair, by
# their squared distances, they share most.
_NEAR_COPY_RATIO = 0.7

# Each entry is (fewest labels, most rows to a label on average) for labels that may be entities.
_MANY_AND_SMALL = ((10, 3), (40, 16))
_FOLDS = 4  # Each holds out a quarter of the rows, or of the labels.
_PENALTY = 0.3  # of the kernel ridge regression, whose kernel is 1 for a row with itself
_CLASS_LEAD = 0.02  # of mean average precision. A tie goes to entities, which assume less.


class Reading(NamedTuple):
    are_entities: bool
    reason: str  # It completes "The labels were read as classes, because ...".
    unlabelled_apart: bool = False  # as in `Similarity`
    retrieval: bool = False

    def applied_to(self, similarity: Similarity | None) -> Similarity | None:
        return similarity and replace(
            similarity,
            entities=self.are_entities,
            task_reason=self.reason,
            unlabelled_apart=self.unlabelled_apart,
            retrieval=self.retrieval,
        )


def read_task(
    asked: AskedTask, similarity: Similarity | None, n_rows: int, read: ReadPoints, is_text: bool
) -> Reading:
    """Decide what the examples name. `is_text` says whether the points are those of free text."""
    if similarity is not None and similarity.targets is not None:
        return Reading(False, "")
    reading = Reading(True, "")
    if similarity is not None and similarity.labels is not None and asked != "classes":
        reading = _read_labels(similarity, n_rows, read, is_text)
    if asked == "auto":
        return reading
    reason = "that task was asked for"
    return Reading(asked == "entities", reason, reading.unlabelled_apart, asked == "retrieval")


def read_linked(similarity: Similarity, read: ReadPoints | None, values: ReadValues) -> Reading:
    """Decide whether a second table holds queries for the index, or records of its entities.

    `read` is None unless the rows may be records.
    """
    if read is None:
        return Reading(False, "the pairs join two tables", retrieval=True)
    assert similarity.pairs is not None
    pairs = np.sort(similarity.rows[similarity.pairs[similarity.similar]], axis=1)
    pairs = np.random.default_rng(0).permutation(pairs)[: _LABELLED_ROWS // 2]
    documents, queries = (values(rows) for rows in pairs.T)
    # A query is one text. A record has several columns, however short they are.
    n_filled = sum(
        column.null_count < len(column)
        for column in queries.columns
        if not pa.types.is_nested(column.type)
    )
    if len(pairs) > 1 and n_filled == 1 and queries.nbytes < _QUERY_LENGTH * documents.nbytes:
        squares = squared_distances(*np.split(read(pairs.T.ravel()), 2))
        if not _are_near_copies(squares, np.eye(len(pairs), dtype=bool)):
            return Reading(False, "the linked rows are short, and no near copies", retrieval=True)
    return Reading(True, "")


def _read_labels(similarity: Similarity, n_rows: int, read: ReadPoints, is_text: bool) -> Reading:
    assert similarity.labels is not None
    _, labels, sizes = np.unique(similarity.labels[:, 0], return_inverse=True, return_counts=True)
    if len(sizes) < _FEWEST_ENTITIES or sizes.mean() > _MOST_ENTITY_ROWS:
        return Reading(False, "they are few or large")
    if sizes.max() == 1:
        return Reading(True, "no two rows have the same one")
    rng = np.random.default_rng(0)
    # Where the labelled rows are only a sample, the other rows are not known to be unlabelled.
    is_whole = similarity.labelled_rows in (None, len(labels))
    unlabelled = sample_rows(n_rows, similarity.rows, _UNLABELLED_ROWS * is_whole, rng)
    rows_per_label = sizes.mean()
    if not (len(unlabelled) or is_text or _are_many_and_small(len(sizes), rows_per_label)):
        return Reading(False, "each has many rows")

    kept = np.flatnonzero(split.rank_in_label(labels, rng) < _ROWS_OF_A_LABEL)
    partnered = np.flatnonzero(sizes[labels[kept]] > 1)
    kept = kept[
        split.whole_units(split.shuffle_units(labels[kept], rng), _LABELLED_ROWS, partnered)
    ]
    points, others = np.split(read(np.append(similarity.rows[kept], unlabelled)), [len(kept)])
    squares = squared_distances(points, points)
    np.fill_diagonal(squares, np.inf)
    same = labels[kept, None] == labels[kept]

    # Good and Turing's estimate, from half of the rows, of how often a new row has a new label.
    novelty = float(np.mean(0.5 ** (sizes[labels] - 1.0)))
    if len(others):
        # Under classes, each kept row of a label stands beside this many unlabelled ones.
        beside = len(others) / len(labels) * sizes[labels[kept]] / same.sum(axis=1)
        to_unlabelled = squared_distances(points, others).min(axis=1)
        missing, error = _missing_neighbours(squares, same, to_unlabelled, beside)
        if missing > max(_APART, error):
            return Reading(True, "the unlabelled rows lie apart from the labelled ones", True)
        if missing < min(_APART, 1 - error):
            novelty = float(np.mean(sizes[labels] == 1))
            rows_per_label += (1 - novelty) * (n_rows - len(labels)) / len(sizes)
    if is_text and _are_near_copies(squares, same):
        return Reading(True, "the rows of each are near copies")
    if not _are_many_and_small(len(sizes), rows_per_label):
        shared = rows_per_label > sizes.mean()
        return Reading(False, "the unlabelled rows share them" if shared else "each has many rows")

    known = _gain_of_memorising(squares, labels[kept], rng.permutation(len(kept)))
    unseen = _gain_of_memorising(squares, labels[kept], split.shuffle_units(labels[kept], rng))
    # What carries over to unseen labels is learned under either reading.
    if (1 - novelty) * known + novelty * unseen - max(unseen, 0) > _CLASS_LEAD:
        return Reading(False, "learning each one helped held-out rows")
    return Reading(True, "they are many and small, and learning each one did not help")


def scaled_points(features: np.ndarray) -> np.ndarray:
    """Scale features as the plain code would, for `read_task`."""
    scaler = fit_scaler(features, "shared" if holds_vectors(features) else "standard")
    return CountSketch(features.shape[1], 0).transform(scaler.transform(features))


def _are_many_and_small(n_labels: int, rows_per_label: float) -> bool:
    return any(n_labels >= fewest and rows_per_label <= most for fewest, most in _MANY_AND_SMALL)


def _missing_neighbours(
    squares: np.ndarray, same: np.ndarray, to_unlabelled: np.ndarray, beside: np.ndarray
) -> tuple[float, float]:
    """Estimate the share of the unlabelled neighbours that classes would have, but that are absent.

    Returns the share, and how far luck may move it. Only rows whose nearest labelled row has their
    own label count, since the distance says nothing about the others.
    """
    to_own = np.where(same, squares, np.inf).min(axis=1)
    to_other = np.where(same, np.inf, squares).min(axis=1)
    counted = to_own < to_other
    if not counted.any():
        return 0.0, np.inf
    # Labelled rows from one source are near each other, whatever their labels.
    expected = max(np.mean(1 / (1 + beside[counted])), np.mean(to_other < to_unlabelled))
    observed = np.mean(to_own[counted] < to_unlabelled[counted])
    room = max(1 - expected, 1e-9)
    error = np.sqrt(expected / (room * counted.sum()))
    return float((observed - expected) / room), float(_STANDARD_ERRORS * error)


def _are_near_copies(squares: np.ndarray, same: np.ndarray) -> bool:
    within = squares[same & np.isfinite(squares)]
    return bool(np.median(within) <= _NEAR_COPY_RATIO * np.median(squares[~same]))


def _gain_of_memorising(squares: np.ndarray, labels: np.ndarray, units: np.ndarray) -> float:
    """Return what a regression onto the labels adds to the mean average precision of held-out rows.

    The rows of one of the `units` are held out together.
    """
    finite = np.nan_to_num(squares, posinf=0)
    plain = -finite / (finite.mean() or 1)
    kernel = np.exp(plain)
    gains = []
    for fold in range(_FOLDS):
        held_out = units % _FOLDS == fold
        columns = labels[~held_out, None] == np.unique(labels[~held_out])
        system = kernel[np.ix_(~held_out, ~held_out)] + _PENALTY * np.eye(len(columns))
        outputs = kernel[:, ~held_out] @ np.linalg.solve(system, columns - columns.mean(axis=0))
        outputs /= np.linalg.norm(outputs, axis=1, keepdims=True) + 1e-12
        is_other = np.isfinite(squares[held_out])
        relevant = (labels[held_out, None] == labels) & is_other
        precisions = []
        for nearness in (plain[held_out], plain[held_out] + outputs[held_out] @ outputs.T):
            ranking = np.argsort(np.where(is_other, -nearness, np.inf), axis=1)
            precisions.append(average_precision(np.take_along_axis(relevant, ranking, axis=1)))
        gains.append((precisions[1] - precisions[0])[relevant.any(axis=1)])
    return float(np.concatenate(gains).mean())
