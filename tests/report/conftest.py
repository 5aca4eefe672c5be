import numpy as np
import pyarrow as pa
import pytest

from bsse.model.calibration import LogisticCalibration
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.metadata import (
    Curve,
    Estimate,
    PairMetrics,
    Recipe,
    TaskMetrics,
    TrainingInfo,
    Trial,
)
from bsse.report.summary import Findings
from bsse.storage.layout import CellLayout, CurvePoint, SizeClass, TableLayout
from bsse.storage.manifest import Manifest

HOSTILE = ["<script>alert(1)</script>", "a\"b'c", "[red]|![x](http://x)", "\x1b[31m", "w" * 300]


def curve(x, y):
    return Curve(x=list(x), y=list(y))


@pytest.fixture
def records():
    """Findings and examples, with hostile text throughout."""
    rates = np.linspace(0, 1, 50)
    centres = np.arange(40) + 0.5
    near, far = (np.exp(-((centres - mean) ** 2) / 40) / 11 for mean in (8, 24))
    pair_metrics = PairMetrics(
        calibration=LogisticCalibration(radius=15.5, intercept=4, slope=-0.3),
        held_out=True,
        similar_pairs=1200,
        dissimilar_pairs=3400,
        roc_area=0.97,
        l1_roc_area=0.8,
        standardised_l1_roc_area=0.88,
        roc=curve(rates, rates**0.03),
        l1_roc=curve(rates, rates**0.25),
        similar_distances=curve(centres, near),
        dissimilar_distances=curve(centres, far),
        roc_area_by_bits=curve([1, 4, 16, 100], [0.6, 0.8, 0.93, 0.97]),
        feature_importance=[0.4, 0.3, 0.2, 0.1, 0],
    )
    recipe = Recipe(method="joint", projection="neural", scaling="standard")
    training = TrainingInfo(
        kind="label",
        recipe=recipe,
        semi_supervised=False,
        similar_pairs=9000,
        dissimilar_pairs=9000,
        trials=[Trial(recipe=recipe, score=0.91, chosen=True)],
        measure="mean average precision; higher is better",
        reason="It scored best.",
    )
    layout = TableLayout(
        keys=[list(range(16))] * 8,
        shards=7,
        target_recall=0.95,
        recall=0.96,
        touched=0.008,
        curve=[
            CurvePoint(key_bits=bits, tables=n, recall=1 - 0.67**n, touched=n * 2.0 ** (6 - bits))
            for bits in (12, 16, 20, 24)
            for n in (1, 2, 4, 8)
        ],
        bucket_sizes=[SizeClass(up_to=2**n, share=1 / 24) for n in range(24)],
        largest_bucket=8_000_000,
        cells=CellLayout(centroids="", count=64, shards=1, margin=1, recall=0.97, touched=0.002),
    )
    manifest = Manifest.model_construct(
        version="v1",
        created="2026-01-02T03:04:05+00:00",
        bsse_version="0.1.0",
        settings={"label": HOSTILE[0]},
        rows=20_000_000,
        bits=100,
        feature_names=HOSTILE,
        tables=layout,
        warnings=HOSTILE,
        seconds={"ingest": 2.0, "learn": 300.0, "encode": 0.0},
    )
    columns = {"query_id": HOSTILE, "rank": [1] * 5, "id": HOSTILE, "distance": [0.25] * 5}
    examples = pa.table(columns | {HOSTILE[0]: [HOSTILE, None, [], ["a"], ["b"]]})
    figure = Estimate(value=0.9, low=0.87, high=0.93, plain=0.8, standing="better")
    task_metrics = TaskMetrics(
        task="classes",
        plain_distance="cosine",
        queries=500,
        rows=4000,
        folds=5,
        figures={"accuracy": figure},
    )
    calibration = DistanceCalibration(
        distances=[5, 10, 100], shares=[0.01, 0.09, 0.9], probabilities=[0.9, 0.2, 0.001]
    )
    return Findings(manifest, training, pair_metrics, task_metrics, calibration), examples
