"""Telling whether new rows still look like the training rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

DRIFTED = "The new rows have drifted from the training rows"

# Lower limits than these would notice smaller changes, and raise more false alarms.
_BY_CHANCE = 1e-3  # A change counts only if rows like the training rows show it more seldom.
_SHIFT_DEVIATIONS = 1.0  # The standard deviations by which a mean may move in a large batch.
_SHIFT_STANDARD_ERRORS = 6  # In a small batch it may move this many standard errors further.
_SPREAD_RATIO = 3.0  # How many times as much the median feature may vary.
_OTHER_UNITS_RATIO = 100.0  # How many times as much any one feature may vary.
_MIN_ROWS_FOR_SPREAD = 30  # The spread of fewer rows is too noisy to compare.
_MIN_EMPTY_ROWS = 5  # Fewer rows may all lack a value that no training row lacked.


class Moments(BaseModel, frozen=True):
    """The mean and standard deviation of each feature, over a sample of rows."""

    rows: int
    mean: list[float | None]
    spread: list[float | None]  # null in an index whose values overflowed
    missing: list[float] = []  # the share of each that was imputed; unknown in format 1

    @classmethod
    def of(cls, features: np.ndarray, fill: np.ndarray) -> Self:
        """Measure all features, or only the first ones, with `fill` for missing values."""
        is_missing = np.isnan(features)
        values = np.where(is_missing, fill[: features.shape[1]], features).astype(np.float64)
        return cls(
            rows=len(values),
            mean=values.mean(axis=0).tolist(),
            spread=values.std(axis=0).tolist(),
            missing=is_missing.mean(axis=0).tolist(),
        )


def is_strangely_empty(n_rows: int, usually_missing: float) -> bool:
    """Whether so many rows would hardly all lack a value by chance."""
    return n_rows >= _MIN_EMPTY_ROWS and usually_missing**n_rows < _BY_CHANCE


def drift_warning(change: str) -> str:
    return f"{DRIFTED}: {change}. Consider a rebuild."


def drift_warnings(trained: Moments, new: Moments, names: Sequence[str]) -> list[str]:
    """Give one warning if a feature's mean or scale has moved far, or most features' spread has.

    `new` may have only the first features.
    """
    old_means = np.array(trained.mean[: len(new.mean)], float)
    old_spreads = np.array(trained.spread[: len(new.mean)], float)
    # A constant feature plays no part in the code.
    varied = np.flatnonzero((old_spreads > 0) & np.isfinite(old_means))
    if len(varied) == 0:
        return []
    # Both are in units of the feature's standard deviation in training.
    shifts = np.abs(np.array(new.mean, float) - old_means)[varied] / old_spreads[varied]
    spreads = np.array(new.spread, float)[varied] / old_spreads[varied]
    least = _beyond_chance(new.rows, len(varied))

    # Pooling the spreads keeps a few outliers in a sparse feature from counting as a shift.
    pooled_shifts = np.where(shifts > least, shifts / (np.hypot(1, spreads) / np.sqrt(2)), 0)
    if pooled_shifts.max() > _SHIFT_DEVIATIONS + _SHIFT_STANDARD_ERRORS / np.sqrt(new.rows):
        worst = varied[pooled_shifts.argmax()]
        change = f"{names[worst]!r} has mean {new.mean[worst]:.4g}, not {trained.mean[worst]:.4g}"
        return [drift_warning(change)]
    if new.rows >= _MIN_ROWS_FOR_SPREAD and np.median(spreads) > _SPREAD_RATIO:
        return [drift_warning(f"their features vary {np.median(spreads):.1f} times as much")]
    scales = np.hypot(spreads, shifts)  # the root mean square distance from the training mean
    if scales.max() > max(_OTHER_UNITS_RATIO, least):
        name = names[varied[scales.argmax()]]
        return [drift_warning(f"{name!r} varies {scales.max():,.0f} times as much")]
    return []


def _beyond_chance(n_rows: int, n_features: int) -> float:
    """The standard deviations from the mean at which so many rows would hardly all lie by chance.

    Features are seldom normal: a row of a category that 1 row in 50 has is 7 deviations out. But
    under any distribution, a row lies z deviations to one side with a chance of 1 / (1 + z^2) at
    most (Cantelli's inequality). This solves for the z at which that chance, for all rows at once
    and in any feature, is `_BY_CHANCE`. With 10 features it is 100 for one row, and 2.3 for five.
    """
    return float(np.sqrt((n_features / _BY_CHANCE) ** (1 / n_rows) - 1))
