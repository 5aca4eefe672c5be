"""Clusters that do not chain: two merge only if the pairs between them match on average."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_ALL_PAIRS = 40  # In a group of up to this many rows, every pair is scored.
_PARTNERS = 16  # In a larger one, each row meets this many more, at random.
_ROUNDS = 4
_STRAY_POWER = 2  # A lone row's mean need only reach this power of the threshold.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Scored(NamedTuple):
    pairs: np.ndarray  # (pairs, 2) int64
    probabilities: np.ndarray


class Rules(NamedTuple):
    """(pairs, 2) rows that the user has decided."""

    together: np.ndarray
    apart: np.ndarray


def components(pairs: np.ndarray, n_rows: int) -> np.ndarray:
    """For each row, the first row that `pairs` connect it to."""
    labels = connected_components(sparse.coo_array((np.ones(len(pairs)), pairs.T), (n_rows,) * 2))[
        1
    ]
    return np.unique(labels, return_index=True)[1][labels]


def cluster(
    n_rows: int,
    matches: Scored,
    rules: Rules,
    score: Callable[[np.ndarray], np.ndarray],
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, as its first row, and its mean probability with that cluster's others.

    `matches` say which rows might belong together. A row that ends up alone has 1 less its mean
    probability with the cluster that it came nearest to joining.
    """
    groups = components(np.vstack([matches.pairs, rules.together]), n_rows)
    start = components(rules.together, n_rows)
    keys, firsts = np.unique(_keys(matches.pairs, n_rows), return_index=True)
    found, unsettled = matches.probabilities[firsts], np.ones(n_rows, bool)
    for _ in range(_ROUNDS):
        new = np.setdiff1d(_keys(_inside(groups, unsettled), n_rows), keys)
        keys = np.append(keys, new)
        found = np.append(found, score(np.column_stack(np.divmod(new, n_rows))))
        pairs = np.column_stack(np.divmod(keys, n_rows))
        inside = groups[pairs[:, 0]] == groups[pairs[:, 1]]
        clusters = mean_linkage(start, Scored(pairs[inside], found[inside]), rules.apart, threshold)
        # A sample is thin in a large group, so its parts are looked at again, more closely.
        sizes = np.bincount(groups)[groups]
        unsettled = (sizes > _ALL_PAIRS) & (np.bincount(clusters)[clusters] < sizes)
        groups = clusters
        if not unsettled.any():
            break
    found[start[pairs[:, 0]] == start[pairs[:, 1]]] = 1
    found[np.isin(keys, _keys(rules.apart, n_rows))] = 0
    groups = _rehomed(groups, Scored(pairs, found), rules, threshold)
    return groups, _confidence(groups, Scored(pairs, found))


def mean_linkage(
    start: np.ndarray, scored: Scored, apart: np.ndarray, threshold: float
) -> np.ndarray:
    """Average linkage, from the clusters `start`, by merging all mutual favourites at once."""
    n_rows, clusters = len(start), start
    ends = start[np.vstack([scored.pairs, apart])]
    sums = np.append(scored.probabilities, np.full(len(apart), -np.inf))
    counts: np.ndarray = np.ones(len(sums))
    while True:
        between = ends[:, 0] != ends[:, 1]
        keys, places = np.unique(_keys(ends[between], n_rows), return_inverse=True)
        sums, counts = (np.bincount(places, own[between], len(keys)) for own in (sums, counts))
        ends, means = np.column_stack(np.divmod(keys, n_rows)), sums / counts
        good = np.flatnonzero(means >= threshold)
        if not len(good):
            return clusters
        # Scrambled ties let half of a crowd of equal rows pair up in each round.
        good = good[np.lexsort((keys[good].view(np.uint64) * _SCRAMBLE, -means[good].round(3)))]
        favourites = np.full(n_rows, len(good))
        np.minimum.at(favourites, ends[good], np.arange(len(good))[:, None])
        low, high = ends[
            good[(favourites[ends[good]] == np.arange(len(good))[:, None]).all(axis=1)]
        ].T
        merged = np.arange(n_rows)
        merged[high] = low
        alive = (favourites[ends] < len(good)).all(axis=1)
        clusters, ends, sums, counts = (
            merged[clusters],
            merged[ends[alive]],
            sums[alive],
            counts[alive],
        )


def _keys(pairs: np.ndarray, n_rows: int) -> np.ndarray:
    return pairs.min(axis=1) * n_rows + pairs.max(axis=1)


def _inside(groups: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(pairs, 2): all those of each small group, and a sample of a large one's."""
    rows = np.flatnonzero(wanted)
    order = rows[np.argsort(groups[rows], kind="stable")]
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    first, size = starts.repeat(sizes), sizes.repeat(sizes)
    counts = np.where(size <= _ALL_PAIRS, size // 2, _PARTNERS)
    one = np.arange(len(order)).repeat(counts)
    steps = np.arange(len(one)) - (counts.cumsum() - counts)[one] + 1
    # By the group's own positions, so that rows added elsewhere change nothing here.
    mixed = (((one - first[one]) * _PARTNERS + steps).view(np.uint64) * _SCRAMBLE >> 33).view(
        np.int64
    )
    steps = np.where(size[one] <= _ALL_PAIRS, steps, 1 + mixed % (size[one] - 1))
    return order[np.column_stack([one, first[one] + (one - first[one] + steps) % size[one]])]


def _affinities(clusters: np.ndarray, scored: Scored) -> tuple[np.ndarray, ...]:
    """For each row and each cluster that it was compared with: the mean and best probability."""
    n_rows, found = len(clusters), np.tile(scored.probabilities, 2)
    rows, others = np.vstack([scored.pairs, scored.pairs[:, ::-1]]).T
    keys, places = np.unique(rows * n_rows + clusters[others], return_inverse=True)
    best = np.zeros(len(keys))
    np.maximum.at(best, places, found)
    return *np.divmod(keys, n_rows), np.bincount(places, found) / np.bincount(places), best


def _rehomed(clusters: np.ndarray, scored: Scored, rules: Rules, threshold: float) -> np.ndarray:
    """Each row moves to the cluster that it matches best. It brings no others, so nothing chains.

    A row left alone needs a lower mean: it may share its filled cells with only some of a cluster.
    """
    rows, targets, means, best = _affinities(clusters, scored)
    sizes = np.bincount(clusters, minlength=len(clusters))
    needed = np.where(sizes[clusters[rows]] == 1, threshold**_STRAY_POWER, threshold)
    inviting = (sizes[targets] > 1) & (best >= threshold) & (means >= needed)
    free = ~np.isin(rows, np.vstack(rules))
    good = np.flatnonzero(free & (inviting | (targets == clusters[rows])))
    good = good[np.argsort(-means[good], kind="stable")]
    good = good[np.unique(rows[good], return_index=True)[1]]
    joined = clusters.copy()
    joined[rows[good]] = targets[good]
    _, firsts, places = np.unique(joined, return_index=True, return_inverse=True)
    return firsts[places]


def _confidence(clusters: np.ndarray, scored: Scored) -> np.ndarray:
    rows, targets, means, _ = _affinities(clusters, scored)
    alone, own = np.bincount(clusters)[clusters[rows]] == 1, targets == clusters[rows]
    found = np.ones(len(clusters))
    np.minimum.at(found, rows[alone], 1 - means[alone])
    found[rows[own]] = means[own]
    return found
