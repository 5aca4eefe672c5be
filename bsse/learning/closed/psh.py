"""Parameter-sensitive hashing (Shakhnarovich, Viola and Darrell 2003): BoostPro's baseline.

Each bit is one feature under a threshold, chosen on its own for its unweighted gap.
"""

from functools import partial

import numpy as np

from bsse.execution.runner import Runner
from bsse.kernels.thresholds import quantile_edges
from bsse.learning.boosting.boostpro import scan
from bsse.learning.boosting.candidates import Candidates
from bsse.learning.boosting.worker import BoostingWorker
from bsse.learning.examples.types import TrainingExamples
from bsse.learning.sessions import open_session
from bsse.model.embedding import Embedding
from bsse.model.projections import Axis
from bsse.model.scaling import Scaler
from bsse.settings import LearnSettings

_EDGES_PER_BIT = 4  # A finer grid gives more choice, and more bits that are nearly copies.
_FEWEST_EDGES = 7  # However wide the rows, each feature can be cut at its octiles.
_MOST_EDGES = 255  # A bin's number must fit in a byte.


def fit_psh(
    examples: TrainingExamples, scaler: Scaler, n_bits: int, settings: LearnSettings, runner: Runner
) -> Embedding:
    """Take the `n_bits` best of a grid of thresholds. Each weighs 1, or 0 if it has no gap."""
    summary = examples.summary
    n_edges = int(np.clip(-(-_EDGES_PER_BIT * n_bits // summary.width), _FEWEST_EDGES, _MOST_EDGES))
    edges = runner.call(partial(_grid, examples, scaler, n_edges))
    candidates = Candidates(Axis(np.arange(summary.width)), edges)
    settings = settings.model_copy(update={"random_pairs": False})
    make_worker = partial(BoostingWorker, examples, scaler, "axis", settings, cache_bytes=0)
    with open_session(runner, make_worker) as session:
        histograms = scan(candidates, session, summary, round_number=0)
    masses = np.array([0.5, 0, 0.5] if summary.semi_supervised else [0.5, 0.5, 0])
    gaps = histograms.gaps(masses)
    gaps[:, 1:][edges[:, 1:] == edges[:, :-1]] = -np.inf  # A repeated threshold counts once.
    ranking = np.resize(np.argsort(-gaps, axis=None, kind="stable"), n_bits)
    columns, positions = np.divmod(ranking, n_edges)
    useful = (gaps[columns, positions] > 0) & (np.arange(n_bits) < gaps.size)
    thresholds = edges[columns, positions].astype(np.float64)
    return Embedding(scaler, Axis(columns), thresholds, useful.astype(np.float64))


def _grid(examples: TrainingExamples, scaler: Scaler, n_edges: int) -> np.ndarray:
    columns = np.ascontiguousarray(scaler.transform(examples.sample()).T)
    return quantile_edges(np.sort(columns, axis=1), n_edges)
