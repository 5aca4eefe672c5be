"""The report's figures, each from what the build recorded."""

from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile

import numpy as np

from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.matching import PairQuality
from bsse.model.metadata import Curve, PairMetrics
from bsse.report.charts import Bar, Chart, Series, linear_axis, log_axis, share
from bsse.storage.layout import TableLayout
from bsse.words import counted, percent

_TOP_FEATURES = 12  # So many bars are about as tall as the chart beside them.
_MAX_SIZE_CLASSES = 10  # The same, for the bars of bucket sizes.
_MAX_RECALL_SHOWN = 0.99  # The last hundredth takes wide radii, which would squeeze the rest.
_LINE_STYLES = ("main", "baseline", "third")  # The style sheet has three colours for lines.


def roc(pair_metrics: PairMetrics) -> Chart:
    code, l1 = pair_metrics.roc, pair_metrics.l1_roc
    baseline, area = _baseline(pair_metrics)
    return Chart(
        linear_axis("Dissimilar pairs let in", 0, 1, share),
        linear_axis("Similar pairs found", 0, 1, share),
        [
            Series(f"This code, area {pair_metrics.roc_area:.3f}", "main", code.x, code.y),
            Series(f"{baseline}, area {area:.3f}", "baseline", l1.x, l1.y),
            Series("Guessing", "guide", [0, 1], [0, 1]),
        ],
    )


def distances(pair_metrics: PairMetrics) -> Chart:
    similar, dissimilar = pair_metrics.similar_distances, pair_metrics.dissimilar_distances
    radius = pair_metrics.calibration.radius
    y = linear_axis("Share of pairs", 0, max(similar.y + dissimilar.y), share)
    lines = [
        _steps("Similar", "main area", similar),
        _steps("Dissimilar", "baseline area", dissimilar),
    ]
    return Chart(
        linear_axis("Distance", 0, max(radius, *lines[0].x, *lines[1].x)),
        y,
        [*lines, Series(f"Radius {radius:.4g}", "marker", [radius, radius], [0, y.high])],
    )


def join_quality(calibration: DistanceCalibration) -> Chart:
    precision, recall = calibration.precision_and_recall()
    shown = slice(0, max(int(recall.searchsorted(_MAX_RECALL_SHOWN)) + 2, 2))
    radii = calibration.distances[shown]
    radius = calibration.radius
    return Chart(
        linear_axis("Radius", 0, max(radius, *radii)),
        linear_axis("Share of pairs", 0, 1, share),
        [
            Series("Precision", "main", radii, precision[shown].tolist()),
            Series("Recall", "baseline", radii, recall[shown].tolist()),
            Series(f"Default radius {radius:.4g}", "marker", [radius, radius], [0, 1]),
        ],
    )


def quality_by_bits(pair_metrics: PairMetrics) -> Chart:
    curve = pair_metrics.roc_area_by_bits
    baseline, l1 = _baseline(pair_metrics)
    x = log_axis("Bits", 1, max(curve.x), 2)
    areas = [*curve.y, l1]
    return Chart(
        x,
        linear_axis("ROC area", min(*areas, 0.95), max(areas)),
        [
            Series("The first bits of this code", "main", curve.x, curve.y),
            Series(baseline, "baseline", [x.low, x.high], [l1, l1]),
        ],
        [Series("", "main", curve.x[-1:], curve.y[-1:])],
    )


def recall(layout: TableLayout) -> Chart:
    """One line for the chosen key length, and one for each of the nearest others tried."""
    lengths = sorted({p.key_bits for p in layout.curve}, key=lambda n: abs(n - layout.key_bits))
    lines = []
    for length, style in zip(lengths, _LINE_STYLES, strict=False):
        points = sorted((p.touched, p.recall) for p in layout.curve if p.key_bits == length)
        lines.append(Series(f"{length}-bit keys", style, *zip(*points, strict=True)))
    dots = [
        Series("Chosen tables", "main", [layout.touched], [layout.recall]),
        Series("bsse search", "marker", [layout.cells.touched], [layout.cells.recall]),
    ]
    touched = [value for series in lines + dots for value in series.x if value > 0] or [1]
    x = log_axis("Rows touched", min(0.1, max(min(touched), 1e-6)), max(touched), 10, share)
    asked = [layout.target_recall] * 2
    lines.append(Series(f"Asked for {share(asked[0])}", "guide", [x.low, x.high], asked))
    lowest = min(0.9, *(value for series in lines + dots for value in series.y))
    return Chart(x, linear_axis("Recall at 10", lowest, 1, share), lines, dots)


def matcher_quality(quality: PairQuality, threshold: float) -> Chart:
    return Chart(
        linear_axis("Threshold", 0, 1),
        linear_axis("Share of pairs", min(0.9, *quality.precisions, *quality.recalls), 1, share),
        [
            Series("Precision", "main", quality.thresholds, quality.precisions),
            Series("Recall", "baseline", quality.thresholds, quality.recalls),
            Series(f"Default threshold {threshold:g}", "marker", [threshold] * 2, [0, 1]),
        ],
    )


def cluster_sizes(shares: dict[int, float]) -> list[Bar]:
    return [Bar(_sizes(size // 2 + 1, size), part, percent(part)) for size, part in shares.items()]


def features(names: Iterable[str], importance: Iterable[float]) -> list[Bar]:
    """Features of the same name, as those of a text's sketch are, count together."""
    totals = Counter[str]()
    for name, weight in zip(names, importance, strict=True):
        totals.update({name: weight})
    return [
        Bar(name, weight, percent(weight)) for name, weight in totals.most_common(_TOP_FEATURES)
    ]


def _sizes(low: int, high: int) -> str:
    return counted(high, "row") if low == high else f"{low:,} to {high:,} rows"


def bucket_sizes(layout: TableLayout) -> list[Bar]:
    ordered = sorted(layout.bucket_sizes, key=lambda size: size.up_to)
    classes = list(dropwhile(lambda size: not size.share, ordered))
    step = -(-len(classes) // _MAX_SIZE_CLASSES) or 1
    bars = []
    for start in range(0, len(classes), step):
        merged = classes[start : start + step]
        low, high = merged[0].up_to // 2 + 1, merged[-1].up_to
        total = sum(size.share for size in merged)
        bars.append(Bar(_sizes(low, high), total, percent(total)))
    return bars


def stages(seconds: dict[str, float]) -> list[Bar]:
    return [Bar(name.replace("_", " "), spent, duration(spent)) for name, spent in seconds.items()]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _baseline(pair_metrics: PairMetrics) -> tuple[str, float]:
    """The better plain distance, which is the one that the verdict quotes."""
    if pair_metrics.l1_roc_area >= pair_metrics.standardised_l1_roc_area:
        return "L1", pair_metrics.l1_roc_area
    return "Standardised L1", pair_metrics.standardised_l1_roc_area


def _steps(name: str, style: str, histogram: Curve) -> Series:
    """The outline of a histogram whose bins start at 0, closed down to the axis."""
    edges = np.linspace(0, histogram.x[-1] + histogram.x[0], len(histogram.x) + 1)
    return Series(name, style, edges.repeat(2).tolist(), [0, *np.repeat(histogram.y, 2), 0])
