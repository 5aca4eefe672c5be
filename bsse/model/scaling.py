"""Bringing features in any units to one scale, and filling in missing ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from bsse.kernels.encoding import GRID_LIMIT, amplify, interpolate, standardise

_KNOTS = 33  # Quantile scaling is linear between these, in steps of about 3% of the rows.
_TRIMMED_SHARE = 0.005  # of each tail, so that a few wild values cannot set a column's spread
_MOST_UNTRIMMED_ROWS = 20  # Among so few rows, the extremes are too much of the data to trim.
_SAMPLE_VALUES = 2**20  # Bounds the time of sorting every column.
_FEWEST_SAMPLE_ROWS = 2048  # Very wide rows still need this many for their tails to show.
_FEWEST_VECTOR_FEATURES = 32  # In fewer, a row's length says too much for an angle to drop it.
_EVEN_SHARE = 0.25  # Tuned. A higher share takes more vectors with a few loud features for tables.
_ROUNDING = 1e-5  # of a vector's usual spread: about a hundred times the rounding of float32
_LARGEST_SCORE = 6.0  # After damping, few standard scores are larger.


class Block(BaseModel, frozen=True):
    """Features that are weighed as one: a text's, a vector's, or those of all other columns."""

    name: str
    kind: Literal["text", "vector", "table"]
    spans: list[tuple[int, int]]  # the start and the stop of each run of its features
    weight: float = 1.0  # its variance after scaling, beside that of the other blocks

    @property
    def features(self) -> np.ndarray:
        return np.concatenate([np.arange(*span) for span in self.spans])


@dataclass(frozen=True)
class Scaler:
    """Imputes and scales each value alone, so that a row is scaled the same in any batch."""

    fill: np.ndarray  # (width,) medians, in the features' own units
    centre: np.ndarray  # (width,)
    scale: np.ndarray  # (width,) 0 for a constant column
    knots: np.ndarray  # (width, knots) quantiles; no knots unless the scaling is by quantile
    levels: np.ndarray  # (width, knots) the rank of each knot, from 0 to 1
    gains: np.ndarray | None = None  # (width,) applied last, to weigh the blocks of features

    def impute(self, features: np.ndarray) -> np.ndarray:
        """Replace each NaN of the (n, width) features, and keep their own units."""
        return np.where(np.isnan(features), self.fill, features)

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Scale (n, width) features to float32 values on the grid of `bsse.kernels.encoding`."""
        if features.shape[1] != len(self.fill):  # The kernels check no bounds.
            raise ValueError(f"expected {len(self.fill)} features, found {features.shape[1]}")
        precision = np.float32 if features.dtype == np.float32 else np.float64
        features = np.ascontiguousarray(features, precision)
        if self.knots.size:
            features = interpolate(features, self.fill, self.knots, self.levels)
        scaled = standardise(features, self.fill, self.centre, self.scale)
        return scaled if self.gains is None else amplify(scaled, self.gains)


def fit_scaler(sample: np.ndarray, kind: str, blocks: Sequence[Block] = ()) -> Scaler:
    """Fit a scaler of some `kind` to (n, width) rows.

    `standard` gives each column a spread of 1, `shared` divides all by one spread, and
    `quantile` standardises each column's ranks. None is thrown by a few wild values.

    Each of any `blocks` then gets the share of the variance that its weight says. Under `shared`,
    only the features of one text or vector share a spread.
    """
    step = -(-len(sample) // max(_SAMPLE_VALUES // sample.shape[1], _FEWEST_SAMPLE_ROWS))
    columns = np.array(sample[::step].T, np.float64, order="C")
    fill = _fill_in(columns)
    columns.sort(axis=1)
    knots = levels = np.empty((len(columns), 0))
    centre, spread = _moments(columns)
    varies = np.ones(len(spread), bool)
    for features in [block.features for block in blocks] or [np.arange(len(spread))]:
        varies[features] = _beyond_rounding(spread[features])
    if kind == "quantile":
        knots, levels = _quantiles(columns)
        ranks = interpolate(np.ascontiguousarray(columns.T), fill, knots, levels).T
        centre, spread = _moments(ranks.astype(np.float64))
    spread *= varies
    scaler = Scaler(fill, centre, _reciprocal(spread), knots, levels)
    if blocks:
        reach = np.abs(columns[:, [0, -1]] - centre[:, None]).max(axis=1)
        return _balanced(scaler, blocks, spread, reach if kind == "shared" else None)
    if kind != "shared" or not spread.any():
        return scaler
    shared = spread.max() * np.sqrt(np.mean((spread / spread.max()) ** 2))
    return replace(scaler, scale=(spread > 0) / shared)


def is_vector(spreads: np.ndarray) -> bool:
    """Tell whether features of these spreads are many in one unit, as embeddings and pixels are.

    In mixed units a few columns hold nearly all the variance, so their effective number is small.
    """
    variances = (spreads / (spreads.max() or 1)) ** 2
    n_effective = variances.sum() ** 2 / ((variances**2).sum() or 1)
    n_varied = np.count_nonzero(spreads)
    return bool(n_varied >= _FEWEST_VECTOR_FEATURES and n_effective >= _EVEN_SHARE * n_varied)


def column_spreads(values: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, even where its squares would overflow or vanish."""
    largest = np.abs(values).max(axis=0).astype(np.float64) + 1e-300
    return largest * (values / largest).std(axis=0)


def _beyond_rounding(spreads: np.ndarray) -> np.ndarray:
    """Flag the features that vary. In a table, a tiny spread may only mean a large unit."""
    return spreads > (_ROUNDING * np.median(spreads) if is_vector(spreads) else 0)


def _balanced(
    scaler: Scaler, blocks: Sequence[Block], spread: np.ndarray, reach: np.ndarray | None
) -> Scaler:
    """Give each block its share. Given the features' `reach`, a text or vector keeps its shape."""
    scale, gains, largest = scaler.scale.copy(), np.zeros(len(spread)), np.zeros(len(spread))
    for block in blocks:
        features = block.features
        if not spread[features].any():
            continue
        largest[features] = _LARGEST_SCORE
        is_one_unit = block.kind == "text" or is_vector(spread[features])
        if reach is not None and is_one_unit:
            # Topics have long tails that carry their meaning, so no value may be damped.
            scale[features] = (spread[features] > 0) / reach[features].max()
            largest[features] = 1
        gains[features] = np.sqrt(block.weight / np.sum((spread * scale)[features] ** 2))
    if gains.any():
        gains *= np.sqrt(np.count_nonzero(gains) / np.sum((spread * scale * gains) ** 2))
        gains /= max(1, (gains * largest).max() / GRID_LIMIT)
    return replace(scaler, scale=scale, gains=gains)


def _fill_in(columns: np.ndarray) -> np.ndarray:
    """Sort (width, n) columns and put their medians in place of NaN. Return the medians."""
    columns.sort(axis=1)
    missing = np.isnan(columns)
    middle = (~missing).sum(axis=1) // 2
    medians = np.nan_to_num(columns[np.arange(len(columns)), middle])
    np.copyto(columns, medians[:, None], where=missing)
    return medians


def _quantiles(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and levels of sorted columns. Equal values share their middle rank."""
    n_rows = columns.shape[1]
    knots = np.ascontiguousarray(columns[:, np.linspace(0, n_rows - 1, _KNOTS).astype(int)])
    ranks = [
        column.searchsorted(values, "left") + column.searchsorted(values, "right")
        for column, values in zip(columns, knots, strict=True)
    ]
    return knots, np.array(ranks) / (2 * n_rows)


def _moments(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the winsorised mean and deviation of sorted (width, n) columns."""
    n_rows = columns.shape[1]
    trimmed = int(np.ceil(_TRIMMED_SHARE * n_rows)) if n_rows > _MOST_UNTRIMMED_ROWS else 0
    low, high = columns[:, trimmed], columns[:, -1 - trimmed]
    # A column that is nearly always one value has nothing but its tails.
    flat = low == high
    low, high = np.where(flat, columns[:, 0], low), np.where(flat, columns[:, -1], high)
    # Measured within the range, so that squares neither overflow nor vanish in extreme units.
    span = high - low
    within = np.clip((columns - low[:, None]) * _reciprocal(span)[:, None], 0, 1)
    return low + span * within.mean(axis=1), span * within.std(axis=1)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 1e-300)
