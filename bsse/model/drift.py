"""Telling whether new rows still look like the training rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

_FAR_DEVIATIONS = 1.0
_FAR_SPREAD_RATIO = 3.0
_ROWS_FOR_SPREAD = 30


class Moments(BaseModel, frozen=True):
    """The mean and standard deviation of each feature, over a sample of rows."""

    rows: int
    mean: list[float | None]
    spread: list[float | None]  # null in an index whose values overflowed

    @classmethod
    def of(cls, imputed: np.ndarray) -> Self:
        values = imputed.astype(np.float64)
        return cls(rows=len(values), mean=values.mean(0).tolist(), spread=values.std(0).tolist())


def drift_warnings(trained: Moments, new: Moments, names: Sequence[str]) -> list[str]:
    """One warning if a feature's mean has moved far, or most features' spread has.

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
    else:
        return []
    return [f"The new rows have drifted from the training rows: {change}. Consider a rebuild."]
