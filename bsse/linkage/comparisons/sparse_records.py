"""Sparse records: rows that hold too little to identify anything, however many are like them."""

import numpy as np

from bsse.kernels.tokens import GRAM, MEASURE, VALUE, row_hashes
from bsse.linkage.clustering.mean_linkage import components
from bsse.linkage.comparisons.record_pairs import RecordPairs, filled_cells
from bsse.text.fields import Records

MOST_PROBABLE = 0.01  # A pair with such a row gets no more, which is under any usual threshold.
LOOK_ALIKES = 12  # So many sparse rows with the same values are more likely strangers than copies.
BY_CHANCE = 3  # Columns such as city and country go together, so more occur than are expected.

_SPARSE = 0.6  # A row is sparse if it fills at most this share of the cells that a usual row does.


def are_unidentifiable(
    pairs: RecordPairs, usual_cells: float, n_rows: int, by_chance: int
) -> np.ndarray:
    """For each record: whether it is empty, or else sparse with many look-alikes in the index.

    Look-alikes were either counted, or `by_chance` are expected from how common its values are.
    """
    tokens, rarity, *_ = pairs.weighted
    sketcher, filled = pairs.sketcher, filled_cells(pairs.records).T
    n_cells = filled.sum(axis=1)
    if (n_cells > _SPARSE * usual_cells).all():
        return np.zeros(len(filled), bool)
    owners = np.repeat(np.arange(len(filled)), np.diff(tokens.starts))
    cells = owners * filled.shape[1] + tokens.columns
    words, values = tokens.kinds < GRAM, np.flatnonzero(tokens.kinds == VALUE)
    values = values[sketcher.counts(tokens.hashes[values]) > 0]
    # Were cells independent, this is the log of the rows among which one has them all.
    surprise = np.bincount(cells[words], rarity[words], filled.size).astype(np.float64)
    surprise[cells[values]] = rarity[values]
    expected = n_rows * np.exp(-surprise.reshape(filled.shape).sum(axis=1))
    counted = sketcher.counts(row_hashes(tokens)) * n_rows / sketcher.counted.rows
    # A number has two such tokens, and a vector many more.
    has_vector = np.bincount(owners[tokens.kinds == MEASURE], minlength=len(filled)) > 2 * n_cells
    is_common = (expected >= by_chance) | (counted >= LOOK_ALIKES)
    is_common |= (n_cells == 1) & (np.maximum(expected, counted) >= 2)
    return (n_cells == 0) | (is_common & ~has_vector & (n_cells <= _SPARSE * usual_cells))


def are_sparse_look_alikes(
    records: Records, matches: np.ndarray, usual_cells: float, directly: bool
) -> np.ndarray:
    """For each record: whether it is sparse, and `matches` connect it to many with just its cells.

    The build's counts know nothing of appended rows, nor of look-alikes that differ by a typo.
    If `directly`, no other row may connect them, as wrong matches can chain a whole table together.
    """
    filled = filled_cells(records).T
    _, patterns = np.unique(np.packbits(filled, axis=1), axis=0, return_inverse=True)
    if directly:
        matches = matches[patterns[matches[:, 0]] == patterns[matches[:, 1]]]
    crowds = components(matches, len(filled)) * len(filled) + patterns
    _, places, counts = np.unique(crowds, return_inverse=True, return_counts=True)
    return (counts[places] >= LOOK_ALIKES) & (filled.sum(axis=1) <= _SPARSE * usual_cells)
