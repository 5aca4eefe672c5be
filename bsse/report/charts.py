"""Chart geometry in percent of the plot. The page sets labels as text, so they never shrink."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Format = Callable[[float], str]

_MAX_TICKS = 6  # More labels would overlap on a narrow screen.


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """How far along the axis `value` is, from 0 to 100."""
        scale: Callable[[float], float] = math.log if self.logarithmic else float
        value = min(max(value, self.low), self.high)
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(100 * share, 2)


@dataclass(frozen=True)
class Series:
    """`style` is a class of the style sheet. Without a name, a series is not in the legend."""

    name: str
    style: str
    x: Sequence[float]
    y: Sequence[float]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Series]
    dots: list[Series] = field(default_factory=list)

    def points(self, series: Series) -> list[tuple[float, float]]:
        """Each point's distance from the left and from the top, in percent of the plot."""
        pairs = zip(series.x, series.y, strict=True)
        return [(self.x.place(x), round(100 - self.y.place(y), 2)) for x, y in pairs]


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    text: str


def short(value: float) -> str:
    """Abbreviate a large number: 1,500,000 becomes 1.5M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if value >= size:
            return f"{value / (1e3 if suffix == 'k' else size):.3g}{suffix}"
    return f"{value:,.6g}"


def share(value: float) -> str:
    return f"{value * 100:.6f}".rstrip("0").rstrip(".") + "%"


def linear_axis(title: str, low: float, high: float, label: Format = short) -> Axis:
    """An axis from a round number at or below `low` to one at or above `high`."""
    high = high if high > low else low + 1
    unit = 10.0 ** math.floor(math.log10((high - low) / _MAX_TICKS))
    for step in (unit * factor for factor in (1, 2, 5, 10, 20, 50)):
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if last - first < _MAX_TICKS:
            break
    ticks = {n * step: label(round(n * step, 12)) for n in range(first, last + 1)}
    return Axis(title, first * step, last * step, ticks)


def log_axis(title: str, low: float, high: float, base: int, label: Format = short) -> Axis:
    first = math.floor(math.log(low, base) + 1e-9)
    last = max(first + 1, math.ceil(math.log(high, base) - 1e-9))
    # Labels of powers are long, so there is room for fewer of them.
    step = math.ceil((last - first) / (_MAX_TICKS - 2))
    ticks = {float(base) ** n: label(float(base) ** n) for n in range(last, first - 1, -step)}
    return Axis(title, float(base) ** first, float(base) ** last, ticks, logarithmic=True)
