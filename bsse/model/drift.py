"""Telling whether new rows still look like the training rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

DRIFTED = "The new rows have drifted from the training rows"

_OTHER_UNITS = 100.0  # spreads, which even a rare flag in a small batch stays under
_FEWEST_EMPTY, _BY_CHANCE = 5, 1e-3
_FAR_DEVIATIONS = 1.0
_FAR_SPREAD_RATIO = 3.0
_ROWS_FOR_SPREAD = 30


class Moments(BaseModel, frozen=True):
    """The mean and standard deviation of each feature, over a sample of rows."""

    rows: int
    mean: list[float | None]
    spread: list[float | None]  # null in an index whose values overflowed
    missing: list[float] = []  # the share of each that was imputed; unknown in format 1

    @classmethod
    def of(cls, features: np.ndarray, fill: np.ndarray) -> Self:
        """`features` may be only the first ones."""
        gaps = np.isnan(features)
        values = np.where(gaps, fill[: features.shape[1]], features).astype(np.float64)
        moments = {"mean": values.mean(0), "spread": values.std(0), "missing": gaps.mean(0)}
        return cls(rows=len(values), **{name: own.tolist() for name, own in moments.items()})


def is_strangely_empty(n_rows: int, usually_missing: float) -> bool:
    """Whether so many rows would hardly all lack a value by chance."""
    return n_rows >= _FEWEST_EMPTY and usually_missing**n_rows < _BY_CHANCE


def drift_warning(change: str) -> str:
    return f"{DRIFTED}: {change}. Consider a rebuild."


def drift_warnings(trained: Moments, new: Moments, names: Sequence[str]) -> list[str]:
    """One warning if a feature's mean or scale has moved far, or most features' spread has.

    `new` may have only the first features.
    """
    own = slice(len(new.mean))
    means, spreads = np.array(
        [[trained.mean[own], new.mean], [trained.spread[own], new.spread]], float
    )
    # A constant feature plays no part in the code.
    varied = np.flatnonzero((spreads[0] > 0) & np.isfinite(means[0]))
    if len(varied) == 0:
        return []
    before, after = spreads[:, varied]
    # Pooling the spreads keeps a few outliers in a sparse feature from counting as a shift.
    pooled = np.hypot(before, after) / np.sqrt(2)
    shift = np.abs(means[1] - means[0])[varied] / pooled
    ratio = float(np.median(after / before))
    if shift.max() > _FAR_DEVIATIONS + 6 / np.sqrt(new.rows):
        worst = varied[shift.argmax()]
        change = f"{names[worst]!r} has mean {new.mean[worst]:.4g}, not {trained.mean[worst]:.4g}"
    elif new.rows >= _ROWS_FOR_SPREAD and ratio > _FAR_SPREAD_RATIO:
        change = f"their features vary {ratio:.1f} times as much"
    elif (reach := np.hypot(after, (means[1] - means[0])[varied]) / before).max() > _OTHER_UNITS:
        change = f"{names[varied[reach.argmax()]]!r} varies {reach.max():,.0f} times as much"
    else:
        return []
    return [drift_warning(change)]
