"""All the choices about an index's tables."""

from functools import partial
from operator import call
from typing import Any

import numpy as np

from bsse.execution.runner import Runner
from bsse.kernels.hamming import as_words, first_copies
from bsse.search.tuning.centroids import tune_cells
from bsse.search.tuning.keys import tune_keys
from bsse.search.tuning.trial import K, draw_trial
from bsse.settings import BuildSettings
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout

_SHARD_COUNTS = (3, 7, 13, 31, 61, 127, 251)  # Primes, so that every bit of a key counts.
_SHARD_ENTRIES = 1 << 22


def tune_layout(
    store: CodeStore,
    weights: np.ndarray,
    settings: BuildSettings,
    held_out: np.ndarray,
    runner: Runner,
) -> TableLayout:
    """A layout without files. `runner` does the heavy work; nothing here grows with the rows."""
    rng = np.random.default_rng(settings.seed)
    trial = draw_trial(store, weights, held_out, rng, runner)
    cells: Any
    choice: Any
    cells, choice = runner.map(
        call,
        [
            partial(tune_cells, trial, weights, settings.recall),
            partial(tune_keys, trial, store.n_bits, settings),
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
        crowded=_crowded_share(trial.sample),
        cells=cells,
    )


def _crowded_share(codes: np.ndarray) -> float:
    copies = np.bincount(first_copies(as_words(codes)))
    return float(copies[copies > K].sum() / len(codes))
