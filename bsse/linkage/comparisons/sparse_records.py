"""Rows that hold too little to identify anything, however many others are just like them."""

import numpy as np

from bsse.kernels.tokens import GRAM, MEASURE, VALUE, row_hashes
from bsse.linkage.comparisons.library import Compared, filled_cells
from bsse.text.fields import Records

MOST_PROBABLE = 0.01
"""Of a pair with a thin row."""
LOOK_ALIKES = 12

_SPARSE = 0.6  # of the cells that the usual row fills


def are_thin(compared: Compared, usual_cells: float, n_rows: int) -> np.ndarray:
    """bool for each row: empty; or sparse, and expected or seen to have many look-alikes."""
    tokens, rarity, *_ = compared.weighted
    sketcher, filled = compared.sketcher, filled_cells(compared.records).T
    n_cells, owners = filled.sum(axis=1), np.repeat(np.arange(len(filled)), np.diff(tokens.starts))
    cells = owners * filled.shape[1] + tokens.columns
    words, values = tokens.kinds < GRAM, np.flatnonzero(tokens.kinds == VALUE)
    values = values[sketcher.counts(tokens.hashes[values]) > 0]
    # Were cells independent, this is the log of the rows among which one has them all.
    surprise = np.bincount(cells[words], rarity[words], filled.size).astype(np.float64)
    surprise[cells[values]] = rarity[values]
    expected = n_rows * np.exp(-surprise.reshape(filled.shape).sum(axis=1))
    seen = sketcher.counts(row_hashes(tokens)) * n_rows / sketcher.counted.rows
    has_vector = np.bincount(owners[tokens.kinds == MEASURE], minlength=len(filled)) > 2 * n_cells
    common = np.maximum(expected, seen) >= np.where(n_cells == 1, 2, LOOK_ALIKES)
    return (n_cells == 0) | (common & ~has_vector & (n_cells <= _SPARSE * usual_cells))


def are_a_thin_crowd(records: Records, groups: np.ndarray, usual_cells: float) -> np.ndarray:
    """bool for each row: sparse, with many in its group that fill just the same cells.

    The build's counts know nothing of appended rows, nor of look-alikes that differ by a typo.
    """
    filled = filled_cells(records).T
    patterns = np.column_stack([groups, np.packbits(filled, axis=1)])
    _, places, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    return (counts[places] >= LOOK_ALIKES) & (filled.sum(axis=1) <= _SPARSE * usual_cells)
