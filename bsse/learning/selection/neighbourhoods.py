"""The ways in which `predict` may read a query's neighbours, and the choice among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bsse.evaluation.intervals import advantage, errors_for_a_clear_win
from bsse.evaluation.metrics import higher_is_better
from bsse.evaluation.scorers import Measures
from bsse.learning.examples.types import ExampleSummary, Partition
from bsse.model.metadata import Neighbourhood
from bsse.model.scaling import fit_scaler

_VOTER_COUNTS = (8, 1, 4, 16, 64)  # the default, and then a range for clean to noisy labels

_REGRESSION_ROWS = 256  # More neighbours steady a local regression, and slow every prediction.
_WIDE = 128  # Past this many features that is too slow, and it takes this many neighbours.
_NEIGHBOUR_DIVISOR = 1.4  # A fold's model has fewer rows than the whole table to take them from.

# Tuned. In a small table the neighbourhood is much of the table, so its far rows must count less.
_DECAY_TABLE_ROWS = (500, 4000)
_DECAYS = (6, 2.5)

# What a plane through all rows takes for noise is partly curvature, which a local plane fits.
_LOCAL_SHARE_OF_PENALTY = 0.25

_RIDGE_PENALTIES = np.logspace(-1, 5, 13)  # half decades, from nearly none to nearly a flat fit
_RIDGE_VALUES = 2**21  # Bounds the time of the ridge regression, within these numbers of rows:
_RIDGE_ROWS = (256, 2048)


class RidgeBaseline(NamedTuple):
    penalty: float
    errors: np.ndarray  # (queries, targets)


class _Regressions(NamedTuple):
    """The neighbourhoods that are tried for targets."""

    usual: Neighbourhood
    flexible: Neighbourhood
    stiff: Neighbourhood
    narrow: Neighbourhood
    mean: Neighbourhood


def candidate_neighbourhoods(summary: ExampleSummary, penalty: float) -> list[Neighbourhood]:
    """List the ways to predict, the default first. `penalty` is from `ridge_baseline`."""
    if summary.task == "entities":
        return [Neighbourhood(k=1)]  # An entity may have only one row to vote for it.
    if summary.kind == "label":
        return [Neighbourhood(k=k) for k in _VOTER_COUNTS]
    return list(_regressions(summary, penalty)) if summary.kind == "target" else []


def trial_neighbourhood(summary: ExampleSummary, penalty: float) -> Neighbourhood | None:
    """Say how a trial predicts targets: in the usual way, or from fewer rows where that is slow."""
    if summary.task != "targets":
        return None
    regressions = _regressions(summary, penalty)
    return regressions.usual if summary.width <= _WIDE else regressions.narrow


def quickest_neighbourhoods(summary: ExampleSummary, penalty: float) -> list[Neighbourhood]:
    """List the least that a score needs: a weighted mean for targets, and otherwise nothing."""
    return [_regressions(summary, penalty).mean] if summary.task == "targets" else []


def best_neighbourhood(folds: Sequence[list[Measures]]) -> int:
    """Return the number of the neighbourhood with the best headline figure over some folds.

    Each fold has measures for each neighbourhood. The first wins unless another is clearly better.
    """
    if not folds:
        return 0
    headlines = []
    for of_neighbourhood in zip(*folds, strict=True):
        name, values = next(iter(Measures.concatenate(of_neighbourhood).figures.items()))
        headlines.append(higher_is_better(name, values))
    n_errors = errors_for_a_clear_win(len(headlines[0]))
    return int(np.argmax([advantage(values, headlines[0], n_errors) for values in headlines]))


def ridge_baseline(gallery: Partition, training: np.ndarray, queries: np.ndarray) -> RidgeBaseline:
    """Fit one ridge regression to the gallery's positions `training`, and test it on `queries`."""
    from sklearn.linear_model import RidgeCV

    features, targets = gallery.features, gallery.selection.targets
    assert targets is not None
    training = training[: int(np.clip(_RIDGE_VALUES // features.shape[1], *_RIDGE_ROWS))]
    scale = fit_scaler(features[training], "standard").transform
    model = RidgeCV(_RIDGE_PENALTIES)
    model.fit(scale(features[training]).astype(float), targets[training])
    predicted = model.predict(scale(features[queries])).reshape(len(queries), -1)
    return RidgeBaseline(float(model.alpha_), predicted - targets[queries])


def _regressions(summary: ExampleSummary, penalty: float) -> _Regressions:
    decay = float(np.interp(summary.training_rows, _DECAY_TABLE_ROWS, _DECAYS))
    most_rows = _REGRESSION_ROWS if summary.width <= _WIDE else _WIDE
    k = int(np.clip(summary.training_rows // _NEIGHBOUR_DIVISOR, 1, most_rows))
    ridge = max(_LOCAL_SHARE_OF_PENALTY * penalty, 1.0)
    return _Regressions(
        usual=Neighbourhood(k=k, decay=decay, ridge=ridge),
        flexible=Neighbourhood(k=k, decay=decay, ridge=ridge / 10),
        stiff=Neighbourhood(k=k, decay=decay, ridge=16 * ridge),
        narrow=Neighbourhood(k=max(k // 4, 1), decay=decay, ridge=4 * ridge),
        mean=Neighbourhood(k=k // 16 + 1, decay=decay),
    )
