"""Choosing the rows that a model must not see.

Rows are held out in units: a group, an entity, a cluster of listed pairs, or one row. Arrays here
have one entry for each place of a Similarity.
"""

import numpy as np

from bsse.kernels.components import bounded_components
from bsse.learning.examples.records import Similarity
from bsse.model.records import Task

_HELD_OUT_SHARE = 0.1
_MOST_GROUP_SHARE = 0.5  # A larger group always trains.
_GROUPS_FOR_AN_INTERVAL = 3
_GROUPS_FOR_EACH_HELD_OUT = 4
_CLUSTERS_IN_TANGLED_PAIRS = 60  # More would cut more pairs; fewer would make the folds uneven.
_MOST_CLUSTER_ROWS = 512
# Labels name entities, which new rows need not belong to, if they are many and small. The fewer
# they are, the smaller they must be: 26 letters of 4 rows each are still classes.
_ENTITY_COUNTS_AND_SIZES = ((10, 3), (40, 16))


def task_of(similarity: Similarity) -> Task:
    """What fresh rows will ask of the code, and so what is held out and scored."""
    if similarity.labels is None:
        return "pairs" if similarity.targets is None else "targets"
    first = similarity.labels[:, 0]
    sizes = np.unique(first, return_counts=True)[1]
    if similarity.entities or any(
        len(sizes) >= n and sizes.mean() <= rows for n, rows in _ENTITY_COUNTS_AND_SIZES
    ):
        return "entities"
    if similarity.groups is not None:
        meetings = np.unique(np.column_stack([first, similarity.groups]), axis=0)
        if len(meetings) == len(sizes):  # Holding out a group takes its labels with it.
            return "new classes"
    return "classes"


def natural_units(similarity: Similarity, task: Task, rng: np.random.Generator) -> np.ndarray:
    """The units, were there no groups."""
    n_rows = len(similarity.rows)
    if similarity.pairs is not None:
        assert similarity.similar is not None
        order = np.lexsort((rng.random(len(similarity.pairs)), ~similarity.similar))
        most_rows = int(np.clip(n_rows // _CLUSTERS_IN_TANGLED_PAIRS, 2, _MOST_CLUSTER_ROWS))
        return bounded_components(similarity.pairs[order], n_rows, most_rows)
    if similarity.labels is not None and task in ("entities", "new classes"):
        return similarity.labels[:, 0]
    return np.arange(n_rows)


def random_turns(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, its unit's place in a random order of the units."""
    names, numbers = np.unique(units, return_inverse=True)
    return rng.permutation(len(names))[numbers]


def deal(turns: np.ndarray, n_folds: int) -> np.ndarray:
    """For each row, its fold. Units are dealt largest first, so that folds are of like size."""
    names, numbers, sizes = np.unique(turns, return_inverse=True, return_counts=True)
    folds = np.empty(len(names), np.int64)
    folds[np.argsort(-sizes, kind="stable")] = np.arange(len(names)) % n_folds
    return folds[numbers]


def hold_out(turns: np.ndarray, most_rows: int) -> np.ndarray:
    """A bool mask of whole units: about a tenth of the rows, or `most_rows`."""
    sizes = np.bincount(turns)
    sizes[sizes > _MOST_GROUP_SHARE * len(turns)] = 0
    eligible = np.flatnonzero(sizes)
    wanted = min(most_rows, _HELD_OUT_SHARE * len(turns))
    count = 1 + int(np.abs(sizes[eligible].cumsum() - wanted).argmin()) if len(eligible) else 0
    count = max(count, min(_GROUPS_FOR_AN_INTERVAL, len(sizes) // _GROUPS_FOR_EACH_HELD_OUT))
    return np.isin(turns, eligible[:count])


def whole_units(turns: np.ndarray, most_rows: int, first: np.ndarray) -> np.ndarray:
    """The places of whole units, up to `most_rows`. Units with a row among `first` go first."""
    order = np.lexsort((turns, ~np.isin(turns, turns[first])))
    return np.sort(order[:most_rows])


def rank_in_label(label: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the rows of each label from 0, in random order."""
    order = np.lexsort((rng.random(len(label)), label))
    ranks = np.empty(len(label), np.int64)
    ranks[order] = np.arange(len(label)) - np.searchsorted(label[order], label[order])
    return ranks
