"""Checking the arrays that a caller of the estimator gives as examples."""

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from bsse.errors import InputError
from bsse.evaluation.labels import as_arrow
from bsse.ingest.pairs import Pairs, clean_pairs
from bsse.learning.examples.reading import GROUP, LabelColumns


def checked_pairs(n_rows: int, pairs: ArrayLike, similar: ArrayLike | None) -> Pairs:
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
    return clean_pairs(listed[:, 0], listed[:, 1], flags == 1)


def checked_answers(
    n_rows: int, y: ArrayLike | None, kind: str, groups: ArrayLike | None
) -> LabelColumns:
    """Check `y` and `groups`. `kind` is "label", "target", or "auto" to take floats as targets."""
    columns = {} if y is None else _columns(_one_for_each_row(n_rows, y, "y"), kind)
    label = "label" if "label" in columns else None
    targets = () if label else tuple(columns)
    if groups is not None:
        columns[GROUP] = as_arrow(_one_for_each_row(n_rows, groups, "groups"))
    table = pa.table(columns)
    return LabelColumns(lambda chunk: table, n_rows, n_rows, label, targets, GROUP in columns)


def _columns(values: np.ndarray, kind: str) -> dict[str, pa.Array]:
    if kind == "target" or (kind == "auto" and values.dtype.kind == "f"):
        try:
            targets = values.astype(np.float64).reshape(len(values), -1)
        except (TypeError, ValueError) as error:
            raise InputError(f"targets must be numbers: {error}") from None
        return {f"target {number}": pa.array(column) for number, column in enumerate(targets.T)}
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        # scikit-learn's form for several labels to a row: one column of flags for each label.
        return {"label": pa.array([np.flatnonzero(flags) for flags in values])}
    return {"label": as_arrow(values)}


def _one_for_each_row(n_rows: int, array: ArrayLike, name: str) -> np.ndarray:
    try:
        values = np.asarray(array)
    except ValueError:  # Lists of labels, of different lengths.
        values = np.asarray(array, dtype=object)
    if values.ndim not in (1, 2) or len(values) != n_rows:
        raise InputError(f"{name} has shape {values.shape}, but X has {n_rows} rows")
    return values
