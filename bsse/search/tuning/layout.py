"""All the choices about an index's tables, made in one pass on one machine."""

import numpy as np

from bsse.search.tuning.cells import tune_cells
from bsse.search.tuning.keys import bucket_sizes, tune_keys
from bsse.search.tuning.trial import draw_trial
from bsse.settings import BuildSettings
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout

_SHARD_COUNTS = (3, 7, 13, 31, 61, 127, 251)  # Primes, so that every bit of a key counts.
_SHARD_ENTRIES = 1 << 22


def tune_layout(
    store: CodeStore, weights: np.ndarray, settings: BuildSettings, held_out: np.ndarray
) -> TableLayout:
    """A layout without files. Memory does not grow with the rows."""
    rng = np.random.default_rng(settings.seed)
    trial = draw_trial(store, weights, held_out, rng)
    choice, curve = tune_keys(trial, store.n_bits, settings, rng)
    sizes, largest = bucket_sizes(trial, choice.keys)
    needed = store.n_rows * len(choice.keys) / _SHARD_ENTRIES
    shards = next((count for count in _SHARD_COUNTS if count >= needed), _SHARD_COUNTS[-1])
    return TableLayout(
        keys=choice.keys,
        shards=settings.shards or shards,
        target_recall=settings.recall,
        recall=choice.curve[-1].recall,
        touched=choice.curve[-1].touched,
        curve=curve,
        bucket_sizes=sizes,
        largest_bucket=largest,
        cells=tune_cells(trial, weights, settings.recall),
    )
