"""Telling a vector from a table, and the plain code of a table. A vector's is in `rotation`."""

import heapq
from typing import NamedTuple

import numpy as np

from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights
from bsse.model.projections import Axis
from bsse.model.scaling import Scaler, column_spreads, fit_scaler, is_vector

_SHAPE_VALUES = 2**20  # enough to tell a vector from a table by its spreads
_FEWEST_SHAPE_ROWS = 256  # Very wide rows still need this many for their spreads.
_MOST_ROWS = 2048  # Bounds the time of sorting and splitting every column.


class _Split(NamedTuple):
    """The best threshold in the run `start:stop` of a column's sorted values."""

    error_change: (
        float  # negative, or 0 if the values are equal; first, so that a heap orders by it
    )
    column: int
    start: int
    cut: int
    stop: int


def holds_vectors(rows: np.ndarray) -> bool:
    """Tell whether the rows are vectors, by a sample that is just large enough."""
    step = min(rows.size // _SHAPE_VALUES, len(rows) // _FEWEST_SHAPE_ROWS)
    sample = rows[:: max(step, 1)]
    return is_vector(column_spreads(fit_scaler(sample, "standard").impute(sample)))


def fit_thresholds(
    sample: np.ndarray, scaler: Scaler, n_bits: int, original_units: bool = False
) -> Embedding:
    """Fit bits that keep L1: thresholds on single features, each weighing the step that it marks.

    Each bit splits the run of values, in any column, whose quantisation error it cuts most. Bits
    that are left when every value is told apart weigh 0. With `original_units`, errors and steps
    are measured before scaling.
    """
    scaled = scaler.transform(sample[:: -(-len(sample) // _MOST_ROWS)])
    columns = np.sort(scaled.T.astype(np.float64), axis=1)
    units = np.ones(len(columns))
    if original_units and (varied := scaler.scale > 0).any():
        units[varied] = scaler.scale[varied].min() / scaler.scale[varied]
    in_units = columns * units[:, None]
    bit_columns = np.zeros(n_bits, np.int64)
    thresholds = np.zeros(n_bits)
    weights = np.zeros(n_bits)
    n_filled = 0
    for column, unsorted_cuts in _choose_cuts(in_units, n_bits).items():
        cuts = np.sort(unsorted_cuts)
        bits = slice(n_filled, n_filled + len(cuts))
        bit_columns[bits] = column
        thresholds[bits] = (columns[column, cuts - 1] + columns[column, cuts]) / 2
        weights[bits] = np.diff([run.mean() for run in np.split(in_units[column], cuts)])
        n_filled += len(cuts)
    order = np.argsort(-weights, kind="stable")
    projection = Axis(bit_columns[order])
    return Embedding(scaler, projection, thresholds[order], round_weights(weights[order]))


def _choose_cuts(columns: np.ndarray, n_cuts: int) -> dict[int, list[int]]:
    """Cut the (width, n) sorted columns greedily. Return the positions of each column's cuts."""
    splits = [_best_split(columns, column, 0, columns.shape[1]) for column in range(len(columns))]
    heapq.heapify(splits)
    cuts: dict[int, list[int]] = {}
    for _ in range(n_cuts):
        best = heapq.heappop(splits)
        if best.error_change == 0:
            break
        cuts.setdefault(best.column, []).append(best.cut)
        heapq.heappush(splits, _best_split(columns, best.column, best.start, best.cut))
        heapq.heappush(splits, _best_split(columns, best.column, best.cut, best.stop))
    return cuts


def _best_split(columns: np.ndarray, column: int, start: int, stop: int) -> _Split:
    values = columns[column, start:stop]
    if values[0] == values[-1]:
        return _Split(0.0, column, start, start, stop)
    n_below = np.arange(1, len(values))
    gains = (values - values.mean()).cumsum()[:-1] ** 2 * len(values) / (n_below * n_below[::-1])
    gains[values[:-1] == values[1:]] = 0
    return _Split(-float(gains.max()), column, start, start + 1 + int(gains.argmax()), stop)
