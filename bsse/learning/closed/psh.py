"""Parameter-sensitive hashing (Shakhnarovich, Viola and Darrell 2003): BoostPro's baseline.

Each bit is one feature under a threshold, chosen on its own for its unweighted gap.
"""

from functools import partial

import numpy as np

from bsse.execution.runner import Runner
from bsse.kernels.thresholds import quantile_edges
from bsse.learning.boosting.boostpro import scan
from bsse.learning.boosting.candidates import Proposals
from bsse.learning.boosting.worker import Worker
from bsse.learning.examples.records import TrainingExamples
from bsse.learning.sessions import open_session
from bsse.model.embedding import Embedding
from bsse.model.projections import Axis
from bsse.model.scaling import Scaler
from bsse.settings import LearnSettings

_CHOICE = 4  # thresholds on offer for each bit that is wanted
_FEWEST_EDGES, _MOST_EDGES = 7, 255


def fit_psh(
    examples: TrainingExamples, scaler: Scaler, n_bits: int, settings: LearnSettings, runner: Runner
) -> Embedding:
    """The `n_bits` best of a grid of thresholds. Each weighs 1, or 0 if it has no gap."""
    outline = examples.outline
    n_edges = int(np.clip(-(-_CHOICE * n_bits // outline.width), _FEWEST_EDGES, _MOST_EDGES))
    (edges,) = runner.map(partial(_grid, examples, scaler), [n_edges])
    plain = settings.model_copy(update={"random_pairs": False})
    with open_session(runner, partial(Worker, examples, scaler, "axis", plain, 0)) as session:
        histograms = scan(Proposals(Axis(np.arange(outline.width)), edges), session, outline, 0)
    gaps = histograms.gaps(np.array([1, 0, 1] if outline.semi_supervised else [1, 1, 0]) / 2)
    gaps[:, 1:][edges[:, 1:] == edges[:, :-1]] = -np.inf
    ranking = np.resize(np.argsort(-gaps, axis=None, kind="stable"), n_bits)
    columns, places = np.divmod(ranking, n_edges)
    useful = (gaps[columns, places] > 0) & (np.arange(n_bits) < gaps.size)
    thresholds = edges[columns, places].astype(np.float64)
    return Embedding(scaler, Axis(columns), thresholds, useful.astype(np.float64))


def _grid(examples: TrainingExamples, scaler: Scaler, n_edges: int) -> np.ndarray:
    columns = np.ascontiguousarray(scaler.transform(examples.sample()).T)
    return quantile_edges(np.sort(columns, axis=1), n_edges)
