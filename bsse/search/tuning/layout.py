"""Choosing the whole layout of an index's tables: the keys, the cells and the shards."""

from functools import partial
from operator import call
from typing import Any

import numpy as np

from bsse.execution.runner import Runner
from bsse.kernels.hamming import as_words, first_copies
from bsse.search.tuning.centroids import tune_cells
from bsse.search.tuning.ground_truth import K, find_ground_truth
from bsse.search.tuning.keys import tune_keys
from bsse.settings import BuildSettings
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout

_SHARD_COUNTS = (3, 7, 13, 31, 61, 127, 251)  # Primes, so that every bit of a key counts.
_SHARD_ENTRIES = 1 << 22  # Trades the size of a shard's files against their number.


def tune_layout(
    store: CodeStore,
    weights: np.ndarray,
    settings: BuildSettings,
    held_out: np.ndarray,
    runner: Runner,
) -> TableLayout:
    """Tune a layout, which has no files yet. The work that grows with the rows is `runner`'s."""
    rng = np.random.default_rng(settings.seed)
    truth = find_ground_truth(store, weights, held_out, rng, runner)
    cells: Any
    choice: Any
    cells, choice = runner.map(
        call,
        [
            partial(tune_cells, truth, weights, settings.recall),
            partial(tune_keys, truth, store.n_bits, settings),
        ],
        "tune",
    )
    needed = store.n_rows * len(choice.keys) / _SHARD_ENTRIES
    shards = next((count for count in _SHARD_COUNTS if count >= needed), _SHARD_COUNTS[-1])
    return TableLayout(
        keys=choice.keys,
        shards=settings.shards or shards,
        target_recall=settings.recall,
        recall=choice.point.recall,
        touched=choice.point.touched,
        curve=choice.tried,
        bucket_sizes=choice.bucket_sizes,
        largest_bucket=choice.largest_bucket,
        crowded=_crowded_share(truth.sample),
        cells=cells,
    )


def _crowded_share(codes: np.ndarray) -> float:
    """The share of rows whose code is also that of K or more others."""
    copies = np.bincount(first_copies(as_words(codes)))
    return float(copies[copies > K].sum() / len(codes))
