"""Checking the arrays that a caller gives as examples of similarity."""

import warnings
from dataclasses import astuple

import numpy as np
from numpy.typing import ArrayLike

from bsse.data.pairs import clean_pairs
from bsse.errors import InputError
from bsse.learning.examples.labels import number_labels
from bsse.learning.examples.records import Similarity


def similarity_from_pairs(
    n_rows: int, pairs: ArrayLike, similar: ArrayLike | None, groups: ArrayLike | None
) -> Similarity:
    listed = np.asarray(pairs)
    if listed.ndim != 2 or listed.shape[1] != 2 or listed.dtype.kind not in "iu" or not len(listed):
        raise InputError(
            f"pairs must be (n, 2) integer row numbers, not {listed.dtype} {listed.shape}"
        )
    outside = listed[(listed < 0) | (listed >= n_rows)]
    if len(outside):
        raise InputError(f"pairs name row {outside[0]}, but X has rows 0 to {n_rows - 1}")
    flags = np.ones(len(listed), bool) if similar is None else np.asarray(similar)
    if flags.shape != (len(listed),) or not np.isin(flags, (1, 0, -1)).all():
        raise InputError("similar must hold True or False (or 1, 0, -1) for each pair")
    left, right, verdicts, notes = astuple(clean_pairs(listed[:, 0], listed[:, 1], flags == 1))
    for note in notes:
        warnings.warn(note, stacklevel=4)
    rows, places = np.unique(np.column_stack([left, right]), return_inverse=True)
    return Similarity(rows, places.reshape(-1, 2), verdicts, groups=_groups(n_rows, groups, rows))


def similarity_from_values(
    n_rows: int, y: ArrayLike, kind: str, groups: ArrayLike | None
) -> Similarity:
    """`kind` is "label", "target" or "auto", by which floats are targets."""
    values = _one_for_each_row(n_rows, y, "y")
    if kind == "target" or (kind == "auto" and values.dtype.kind == "f"):
        try:
            targets = values.astype(np.float64).reshape(n_rows, -1)
        except (TypeError, ValueError) as error:
            raise InputError(f"targets must be numbers: {error}") from None
        rows = np.flatnonzero(~np.isnan(targets).any(axis=1))
        return Similarity(rows, targets=targets[rows], groups=_groups(n_rows, groups, rows))
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        # scikit-learn's form for several labels to a row: one column of flags for each label.
        values = np.where(values, np.arange(values.shape[1]), np.nan)
    rows, labels = number_labels(values)
    return Similarity(rows, labels=labels, groups=_groups(n_rows, groups, rows))


def _one_for_each_row(n_rows: int, given: ArrayLike, name: str) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:  # Lists of labels, of different lengths.
        values = np.asarray(given, dtype=object)
    if values.ndim not in (1, 2) or len(values) != n_rows:
        raise InputError(f"{name} has shape {values.shape}, but X has {n_rows} rows")
    return values


def _groups(n_rows: int, groups: ArrayLike | None, rows: np.ndarray) -> np.ndarray | None:
    """Rows with no group form one group together."""
    if groups is None:
        return None
    places, numbers = number_labels(_one_for_each_row(n_rows, groups, "groups"))
    numbered = np.full(n_rows, -1, np.int64)
    numbered[places] = numbers[:, 0]
    return numbered[rows]
