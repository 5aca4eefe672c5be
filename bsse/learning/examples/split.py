"""Choosing the rows that a model must not see.

Rows are held out in units: a group, an entity, a cluster of listed pairs, or one row. An array of
`units` gives each row's unit as a number.
"""

import numpy as np

from bsse.kernels.components import bounded_components
from bsse.learning.examples.types import Similarity
from bsse.model.metadata import Task

_HELD_OUT_SHARE = 0.1  # The model hardly misses so few rows.
_MOST_GROUP_SHARE = 0.5  # A larger group always trains, as too little would be left without it.
_GROUPS_FOR_AN_INTERVAL = 3  # With fewer, nothing can be said of how groups differ.
_GROUPS_FOR_EACH_HELD_OUT = 4  # The interval is not worth more than a quarter of the groups.
_CLUSTERS_IN_TANGLED_PAIRS = 60  # More would cut more pairs; fewer would make the folds uneven.
_MOST_CLUSTER_ROWS = 512  # A larger cluster could fill a fold by itself.


def task_of(similarity: Similarity) -> Task:
    """Name what fresh rows will ask of the code, which decides what is held out and scored."""
    if similarity.labels is None:
        if similarity.targets is not None:
            return "targets"
        return "retrieval" if similarity.retrieval else "pairs"
    if similarity.entities:
        return "entities"
    if similarity.groups is not None:
        first_labels = similarity.labels[:, 0]
        combinations = np.unique(np.column_stack([first_labels, similarity.groups]), axis=0)
        # Holding out a group then takes its labels with it.
        if len(combinations) == len(np.unique(first_labels)):
            return "new classes"
    return "classes"


def natural_units(similarity: Similarity, task: Task, rng: np.random.Generator) -> np.ndarray:
    """Return the units in which rows are held out when the user gives no groups."""
    n_rows = len(similarity.rows)
    if task == "pairs":
        assert similarity.pairs is not None and similarity.similar is not None
        similar_first = np.lexsort((rng.random(len(similarity.pairs)), ~similarity.similar))
        most_rows = int(np.clip(n_rows // _CLUSTERS_IN_TANGLED_PAIRS, 2, _MOST_CLUSTER_ROWS))
        return bounded_components(similarity.pairs[similar_first], n_rows, most_rows)
    if similarity.labels is not None and task in ("entities", "new classes"):
        return similarity.labels[:, 0]
    return np.arange(n_rows)


def shuffle_units(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the units again from 0, in random order, so that the first few are a fair sample."""
    distinct, numbers = np.unique(units, return_inverse=True)
    return rng.permutation(len(distinct))[numbers]


def assign_folds(units: np.ndarray, n_folds: int) -> np.ndarray:
    """Return each row's fold. Units go round the folds largest first, to even out their sizes."""
    distinct, numbers, sizes = np.unique(units, return_inverse=True, return_counts=True)
    folds = np.empty(len(distinct), np.int64)
    folds[np.argsort(-sizes, kind="stable")] = np.arange(len(distinct)) % n_folds
    return folds[numbers]


def hold_out(units: np.ndarray, most_rows: int) -> np.ndarray:
    """Flag the rows of the lowest-numbered units: about a tenth of the rows, or `most_rows`."""
    sizes = np.bincount(units)
    sizes[sizes > _MOST_GROUP_SHARE * len(units)] = 0
    eligible = np.flatnonzero(sizes)
    wanted = min(most_rows, _HELD_OUT_SHARE * len(units))
    count = 1 + int(np.abs(sizes[eligible].cumsum() - wanted).argmin()) if len(eligible) else 0
    count = max(count, min(_GROUPS_FOR_AN_INTERVAL, len(sizes) // _GROUPS_FOR_EACH_HELD_OUT))
    return np.isin(units, eligible[:count])


def whole_units(units: np.ndarray, most_rows: int, preferred: np.ndarray) -> np.ndarray:
    """Return up to `most_rows` ascending positions, taking the lowest-numbered units whole.

    Units that hold one of the `preferred` positions go before all others.
    """
    order = np.lexsort((units, ~np.isin(units, units[preferred])))
    return np.sort(order[:most_rows])


def rank_in_label(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the rows of each label from 0, in random order. Each row has one label."""
    order = np.lexsort((rng.random(len(labels)), labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
