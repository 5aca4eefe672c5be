"""The ways in which `predict` may read a query's neighbours, and the choice among them."""

import numpy as np

from bsse.evaluation.intervals import advantage, caution_for
from bsse.learning.examples.records import ExampleSummary, Partition
from bsse.model.records import Neighbourhood
from bsse.model.scaling import fit_scaler

_VOTERS = 8, 1, 4, 16, 64
_REGRESSION_ROWS = 256
_WIDE_ROWS = 128  # Past this many features, a regression on all those rows is too slow.
_NARROW_CHOICE = 3
_LINEAR_FIT_ROWS = 2048
_LINEAR_FIT_VALUES = 2**21
# What a plane through all rows takes for noise is partly curvature, which a local one fits.
_LOCAL_SHARE_OF_PENALTY = 0.25


def choices_for(outline: ExampleSummary, penalty: float) -> list[Neighbourhood]:
    """The one that is usually best comes first. `penalty` is from `linear_fit`."""
    if outline.task == "entities":
        return [Neighbourhood(k=1)]  # An entity may have only one row to vote for it.
    if outline.kind != "target":
        return [Neighbourhood(k=k) for k in _VOTERS] if outline.kind == "label" else []
    # In a small table the neighbourhood is much of the table, so its far rows count less.
    decay = float(np.interp(outline.training_rows, (500, 4000), (6, 2.5)))
    most = _REGRESSION_ROWS if outline.width <= _WIDE_ROWS else _WIDE_ROWS
    k = int(np.clip(outline.training_rows // 1.4, 1, most))
    ridge, narrow = max(_LOCAL_SHARE_OF_PENALTY * penalty, 1.0), max(k // 4, 1)
    choices = [
        (k, ridge),
        (k, ridge / 10),
        (k, 16 * ridge),
        (narrow, 4 * ridge),
        (k // 16 + 1, None),
    ]
    return [Neighbourhood(k=rows, decay=decay, ridge=ridge) for rows, ridge in choices]


def racing_choice(outline: ExampleSummary, penalty: float) -> Neighbourhood | None:
    """How a race predicts targets: in the usual way, or from fewer rows where that is slow."""
    if outline.task != "targets":
        return None
    return choices_for(outline, penalty)[0 if outline.width <= _WIDE_ROWS else _NARROW_CHOICE]


def choose(scores: np.ndarray) -> int:
    """The first of (choices, queries) scores, unless another is clearly higher."""
    return int(np.argmax([advantage(own, scores[0], caution_for(own)) for own in scores]))


def linear_fit(
    gallery: Partition, known: np.ndarray, asked: np.ndarray
) -> tuple[float, np.ndarray]:
    """A ridge regression on places `known`: its best penalty, and its squared errors on `asked`."""
    from sklearn.linear_model import RidgeCV

    features, targets = gallery.features, gallery.selection.targets
    assert targets is not None
    known = known[: int(np.clip(_LINEAR_FIT_VALUES // features.shape[1], 256, _LINEAR_FIT_ROWS))]
    scale = fit_scaler(features[known], "standard").transform
    model = RidgeCV(np.logspace(-1, 5, 13)).fit(
        scale(features[known]).astype(float), targets[known]
    )
    found = model.predict(scale(features[asked])).reshape(len(asked), -1)
    return float(model.alpha_), (found - targets[asked]) ** 2
