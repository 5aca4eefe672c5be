"""Choosing the rows that training must not see.

Rows are held out in units: a group, a small label, or a cluster of listed pairs. Each function
returns a bool mask over the places of a Similarity.
"""

import numpy as np

from bsse.kernels.components import bounded_components
from bsse.learning.examples.records import Similarity

_HELD_OUT_SHARE = 0.1
_MOST_GROUP_SHARE = 0.5
_MOST_PAIRS_TOUCHED = 0.15


def hold_out_rows(
    similarity: Similarity, most_rows: int, attempt: int, rng: np.random.Generator
) -> np.ndarray:
    """For labels and targets. Each further `attempt` takes half as many again."""
    n_rows = len(similarity.rows)
    wanted = round(min(most_rows, _HELD_OUT_SHARE * n_rows) * 1.5**attempt)
    if similarity.groups is not None:
        return _whole_units(similarity.groups, wanted, rng, at_least_two=attempt > 0)
    if similarity.labels is None:
        return rng.permutation(n_rows) < wanted
    first = similarity.labels[:, 0]
    sizes = np.bincount(first)
    partners_held_out = (sizes[first] - 1).mean() * wanted / n_rows
    if partners_held_out < 1 and np.count_nonzero(sizes > 1) * wanted >= 2 * n_rows:
        return _whole_units(first, wanted, rng)  # Single rows would seldom meet one of their label.
    share_of_label = (rank_in_label(first, rng) + rng.random(len(sizes))[first]) / sizes[first]
    held = np.zeros(n_rows, bool)
    held[np.argsort(share_of_label, kind="stable")[:wanted]] = True
    return held


def hold_out_pairs(
    pairs: np.ndarray,
    similar: np.ndarray,
    groups: np.ndarray | None,
    n_rows: int,
    most_rows: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """For listed pairs, in random order. Whole clusters go, so that few pairs cross the split."""
    if groups is None:
        cluster_rows = max(2, int(min(most_rows, _HELD_OUT_SHARE * n_rows)) // 6)
        units = bounded_components(
            np.vstack([pairs[similar], pairs[~similar]]), n_rows, cluster_rows
        )
    else:
        units = groups
    turns = _random_turns(units, rng)
    touched, inside = turns[pairs].min(axis=1), turns[pairs].max(axis=1)
    enough = max(
        np.sort(inside[kind])[: most_rows // 2].max(initial=0) for kind in (similar, ~similar)
    )
    affordable = np.sort(touched[similar])[int(_MOST_PAIRS_TOUCHED * similar.sum())] - 1
    # A user who names groups wants one held out, even if it is large.
    least = -1 if groups is None else inside[similar].min()
    return turns <= max(least, min(enough, affordable))


def rank_in_label(label: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the rows of each label from 0, in random order."""
    order = np.lexsort((rng.random(len(label)), label))
    ranks = np.empty(len(label), np.int64)
    ranks[order] = np.arange(len(label)) - np.searchsorted(label[order], label[order])
    return ranks


def _random_turns(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, its unit's place in a random order of the units."""
    names, numbers = np.unique(units, return_inverse=True)
    return rng.permutation(len(names))[numbers]


def _whole_units(
    units: np.ndarray, wanted: int, rng: np.random.Generator, at_least_two: bool = False
) -> np.ndarray:
    turns = _random_turns(units, rng)
    sizes = np.bincount(turns)
    sizes[sizes > _MOST_GROUP_SHARE * len(units)] = 0
    last = int(np.argmin(np.where(sizes > 0, np.abs(np.cumsum(sizes) - wanted), np.inf)))
    if at_least_two:  # One group may hold a single label, and so no dissimilar pair.
        last = max(last, 1) if sizes[:2].sum() <= _MOST_GROUP_SHARE * len(units) else last
    return (turns <= last) & (sizes[turns] > 0)
