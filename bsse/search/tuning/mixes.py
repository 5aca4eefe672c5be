"""Tuning the cells of the joined codes, so that a search reaches its recall under any mix.

The cells are fitted under equal weights. Other mixes must probe more of them, so that number is
measured for mixes in all directions, and a search takes it from those that are nearest to its own.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import partial

import numpy as np

from bsse.execution.runner import Runner
from bsse.kernels.hamming import as_words
from bsse.search.mix_weights import MixedBits
from bsse.search.scan import CodeIndex
from bsse.search.tuning.centroids import tune_cells
from bsse.search.tuning.ground_truth import GroundTruth, find_ground_truth, find_neighbours
from bsse.storage.joined import JoinedBits, JoinedStore
from bsse.storage.layout import CellLayout, MixLayout, TableLayout, TunedMix

# A weight's sizes beside the largest. The small one is not 0, since it still breaks ties.
_LEVELS = (1.0, 1 / 3, 1 / 32, -1 / 3, -1.0)
_MOST_MIXES = 32  # Each costs an exact search. Two aspects have 13, and more have a sample.
_DRAWS = 1024  # These draw each of the 25 ways to weigh two aspects, all but surely.
_QUERIES = 500  # for each mix. They measure a recall to within about 0.01.
_RANDOM_PAIRS = 1 << 14  # These measure a correlation to within about 0.02.
_NEAR_MIXES = 2.0  # A mix midway between tuned ones takes the most probes of them all.


def tune_mixes(
    store: JoinedStore,
    bits: JoinedBits,
    recall: float,
    seed: int,
    held_out: np.ndarray,
    runner: Runner,
) -> MixLayout:
    """Tune a layout, which has no files yet, with queries from the `held_out` rows."""
    rng = np.random.default_rng(seed)
    truth = find_ground_truth(store, bits.weights, held_out, rng, runner)
    cells = runner.call(partial(tune_cells, truth, bits.weights, recall), "tune")
    few = replace(truth, queries=truth.queries[:_QUERIES], sample=truth.sample[:0])
    tune = partial(_tune_probes, store, bits, cells, few, recall)
    return MixLayout(
        tables=TableLayout.empty().model_copy(update={"cells": cells, "target_recall": recall}),
        tuned=runner.map(tune, _spread_mixes(len(bits.words), rng), "tune"),
        correlations=_correlations(as_words(truth.sample), bits, rng).tolist(),
    )


def probes_for(layout: MixLayout, mix: tuple[float, ...]) -> int:
    """The cells that a search for ten rows under `mix` must probe."""
    directions = np.array([mix, *(tuned.weights for tuned in layout.tuned)])
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    gaps = np.linalg.norm(directions[1:] - directions[0], axis=1)
    near = np.flatnonzero(gaps <= _NEAR_MIXES * gaps.min())
    return max(layout.tuned[place].probes for place in near)


def _spread_mixes(n_aspects: int, rng: np.random.Generator) -> list[tuple[float, ...]]:
    """Equal weights, each aspect all but alone, and then mixes that are far from all before."""
    drawn = rng.choice(_LEVELS, (_DRAWS, n_aspects))
    drawn = drawn[(np.abs(drawn).max(axis=1) == 1) & (drawn.max(axis=1) > 0)]
    mixes = [np.ones(n_aspects), *np.where(np.eye(n_aspects), 1, min(np.abs(_LEVELS)))]
    while len(mixes) < _MOST_MIXES:
        gaps = np.linalg.norm(drawn[:, None] - np.array(mixes), axis=2).min(axis=1)
        if not gaps.any():
            break
        mixes.append(drawn[gaps.argmax()])
    return [tuple(mix.tolist()) for mix in mixes]


def _tune_probes(
    store: JoinedStore,
    bits: JoinedBits,
    layout: CellLayout,
    truth: GroundTruth,
    recall: float,
    mix: tuple[float, ...],
) -> TunedMix:
    """Find the fewest of a query's nearest cells that reach `recall` under one mix."""
    if layout.count == 1 or recall == 1:
        return TunedMix(weights=list(mix), probes=layout.count, recall=1)
    mixed, centroids = MixedBits.of(bits, mix), layout.centroid_codes()
    queries = (as_words(truth.queries) ^ mixed.flips).view(np.uint8)
    codes, distances = find_neighbours(store, mixed.weights, queries, truth.excluded, store.spans())
    truth = replace(truth, neighbours=codes, distances=distances)
    cells = CodeIndex(centroids, bits.weights).nearest_rows(codes.reshape(-1, codes.shape[2]))
    _, nearest_first = CodeIndex(centroids, mixed.weights).search(queries, layout.count)
    turns = np.take_along_axis(nearest_first.argsort(axis=1), cells.reshape(distances.shape), 1)

    def reaches_recall(probes: int) -> bool:
        return truth.recall(turns < probes)[1] >= recall

    probes = bisect_left(range(layout.count), True, lo=1, key=reaches_recall)
    return TunedMix(weights=list(mix), probes=probes, recall=truth.recall(turns < probes)[0])


def _correlations(words: np.ndarray, bits: JoinedBits, rng: np.random.Generator) -> np.ndarray:
    """Pearson's correlation between the aspects' distances. It is 0 for one that never varies."""
    left, right = rng.integers(len(words), size=(2, _RANDOM_PAIRS))
    left, right = left[left != right], right[left != right]
    if not len(left):
        return np.eye(len(bits.words))
    distances = bits.distances(words[left], words[right])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(np.corrcoef(distances.T)).round(3)
