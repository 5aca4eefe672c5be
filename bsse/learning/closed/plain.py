"""Codes of a plain distance, which need no examples."""

import heapq

import numpy as np

from bsse.learning.closed.rotation import Sketch, rotated_code
from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights
from bsse.model.projections import Axis
from bsse.model.scaling import Scaler
from bsse.model.spaces import spread_of

_FEWEST_VECTOR_FEATURES = 32  # In fewer, a row's length says too much for an angle to drop it.
_EVEN_SHARE = 0.25  # of the features, over which a vector's variance is spread at the least
_MOST_ROWS = 2048


def is_vector(imputed: np.ndarray) -> bool:
    """Whether rows are many features in one unit, as embeddings and pixels are.

    In mixed units a few columns hold nearly all the variance, so their effective number is small.
    """
    spread = spread_of(imputed)
    variances = (spread / (spread.max() or 1)) ** 2
    effective = variances.sum() ** 2 / ((variances**2).sum() or 1)
    varied = np.count_nonzero(spread)
    return bool(varied >= _FEWEST_VECTOR_FEATURES and effective >= _EVEN_SHARE * varied)


def fit_angles(
    sample: np.ndarray, scaler: Scaler, n_bits: int, seed: int, aligned: bool, evened: bool
) -> Embedding:
    """Bits that keep the angles between centred rows. `rotated_code` explains the options."""
    sketch = Sketch(len(scaler.fill), seed)
    return rotated_code(sample, scaler, sketch, None, n_bits, seed, aligned, evened)


def fit_levels(
    sample: np.ndarray, scaler: Scaler, n_bits: int, own_units: bool = False
) -> Embedding:
    """Bits that keep L1: thresholds on single features, each weighing the step that it marks.

    Each bit splits the run of values, in any column, whose rounding error it cuts most. Bits
    that are left when every value is told apart weigh 0. With `own_units`, errors and steps are
    measured before scaling.
    """
    scaled = scaler.transform(sample[:: -(-len(sample) // _MOST_ROWS)])
    columns = np.sort(scaled.T.astype(np.float64), axis=1)
    units = np.ones(len(columns))
    if own_units and (varied := scaler.scale > 0).any():
        units[varied] = scaler.scale[varied].min() / scaler.scale[varied]
    measured = columns * units[:, None]
    offers = [_best_split(measured, column, 0, len(scaled)) for column in range(len(columns))]
    heapq.heapify(offers)
    cuts: dict[int, list[int]] = {}
    for _ in range(n_bits):
        loss, column, start, at, stop = heapq.heappop(offers)
        if loss == 0:
            break
        cuts.setdefault(column, []).append(at)
        heapq.heappush(offers, _best_split(measured, column, start, at))
        heapq.heappush(offers, _best_split(measured, column, at, stop))
    chosen, thresholds, weights = np.zeros(n_bits, np.int64), np.zeros(n_bits), np.zeros(n_bits)
    bit = 0
    for column, places in cuts.items():
        values, ats = columns[column], np.sort(places)
        own = slice(bit, bit := bit + len(ats))
        chosen[own], thresholds[own] = column, (values[ats - 1] + values[ats]) / 2
        weights[own] = np.diff([run.mean() for run in np.split(measured[column], ats)])
    order = np.argsort(-weights, kind="stable")
    return Embedding(scaler, Axis(chosen[order]), thresholds[order], round_weights(weights[order]))


def _best_split(
    columns: np.ndarray, column: int, start: int, stop: int
) -> tuple[float, int, int, int, int]:
    """The change in squared error, which is 0 if the values are equal, and where to split."""
    values = columns[column, start:stop]
    if values[0] == values[-1]:
        return 0.0, column, start, start, stop
    below = np.arange(1, len(values))
    gains = (values - values.mean()).cumsum()[:-1] ** 2 * len(values) / (below * below[::-1])
    gains[values[:-1] == values[1:]] = 0
    return -float(gains.max()), column, start, start + 1 + int(gains.argmax()), stop
