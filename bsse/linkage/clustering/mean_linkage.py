"""Clusters that do not chain: two merge only if the pairs between them match on average."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import logit

from bsse.linkage.clustering.pair_samples import ALL_PAIRS, SCRAMBLE, pairs_between, pairs_inside
from bsse.linkage.rules import RuleValues

TIE_DECIMALS = 3
"""Means that agree to so many decimals count as ties, so that many clusters merge in one round."""

_ROUNDS = 4  # The parts of a large group are sampled again at most so many times.
_REJOINING_ROUNDS = 6  # Each can double a cluster, and an entity is seldom cut into more parts.
_LONE_ROW_POWER = 2  # A lone row joins a cluster from this power of the threshold on.
_SUREST = 1 - 1e-12  # This keeps log odds finite.
_TIED_ODDS = 100  # Log odds are divided by this, so that those within a tenth are ties.

Score = Callable[[np.ndarray], np.ndarray]
"""Gives the probabilities of (pairs, 2) rows."""


class ScoredPairs(NamedTuple):
    pairs: np.ndarray  # int64 (pairs, 2)
    probabilities: np.ndarray

    def inside(self, groups: np.ndarray) -> "ScoredPairs":
        """The pairs whose two rows are in one group."""
        return self.take(groups[self.pairs[:, 0]] == groups[self.pairs[:, 1]])

    def take(self, kept: np.ndarray) -> "ScoredPairs":
        return ScoredPairs(self.pairs[kept], self.probabilities[kept])


class Constraints(NamedTuple):
    """The (pairs, 2) rows that the user says must be together, and those that must be apart."""

    together: np.ndarray = np.zeros((0, 2), np.int64)
    apart: np.ndarray = np.zeros((0, 2), np.int64)

    def among(self, keys: np.ndarray) -> "Constraints":
        """The constraints between the rows with these ascending keys, as places among them."""
        return Constraints(*(keys.searchsorted(p[np.isin(p, keys).all(axis=1)]) for p in self))


def components(pairs: np.ndarray, n_rows: int) -> np.ndarray:
    """For each row, the first row that `pairs` connect it to."""
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (n_rows, n_rows))
    _, labels = connected_components(graph)
    return np.unique(labels, return_index=True)[1][labels]


def cluster(
    matches: ScoredPairs,
    constraints: Constraints,
    rules: RuleValues,
    score: Score,
    threshold: float,
    rejoin: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, as its first row, and its mean probability with that cluster's others.

    `matches` say which rows might belong together, and `score` gives the other pairs among those.
    A row that ends up alone has 1 less its mean with the cluster that it came nearest to joining.
    """
    n_rows, apart = rules.hashes.shape[1], constraints.apart
    groups = components(np.vstack([matches.pairs, constraints.together]), n_rows)
    numbers, firsts = np.unique(_numbered(matches.pairs, n_rows), return_index=True)
    scored = ScoredPairs(_pairs_of(numbers, n_rows), matches.probabilities[firsts])
    in_large_group, unsettled = np.bincount(groups)[groups] > ALL_PAIRS, np.ones(n_rows, bool)
    for _ in range(_ROUNDS):
        scored = _also_scored(scored, pairs_inside(groups, unsettled), score, n_rows)
        clusters = mean_linkage(np.arange(n_rows), scored.inside(groups), apart, rules, threshold)
        # A large group had only a sample of its pairs scored, so its parts are looked at again.
        sizes = np.bincount(groups)[groups]
        unsettled = (sizes > ALL_PAIRS) & (np.bincount(clusters)[clusters] < sizes)
        groups = clusters
        if not unsettled.any():
            break
    if rejoin and in_large_group.any():
        groups, scored = _rejoined(groups, in_large_group, scored, apart, rules, score, threshold)
    groups = _joined_by_steward(groups, scored, constraints, rules, threshold)
    certain = components(constraints.together, n_rows)[scored.pairs]
    scored.probabilities[certain[:, 0] == certain[:, 1]] = 1
    scored.probabilities[np.isin(_numbered(scored.pairs, n_rows), _numbered(apart, n_rows))] = 0
    groups = _reassigned(groups, scored, constraints, rules, threshold)
    return groups, _confidence(groups, scored)


def _also_scored(scored: ScoredPairs, pairs: np.ndarray, score: Score, n_rows: int) -> ScoredPairs:
    """`scored`, and then those of `pairs` that it lacks."""
    numbers = np.setdiff1d(_numbered(pairs, n_rows), _numbered(scored.pairs, n_rows))
    new = _pairs_of(numbers, n_rows)
    return ScoredPairs(np.vstack([scored.pairs, new]), np.append(scored.probabilities, score(new)))


def _rejoined(
    clusters: np.ndarray,
    in_large_group: np.ndarray,
    scored: ScoredPairs,
    apart: np.ndarray,
    rules: RuleValues,
    score: Score,
    threshold: float,
) -> tuple[np.ndarray, ScoredPairs]:
    """Merge the parts of entities that a large group's sample cut through.

    Such parts still have matches between them. A round merges each at most once, as its new
    neighbours' pairs have yet to be scored.
    """
    n_rows = len(clusters)
    for _ in range(_REJOINING_ROUNDS):
        ends = clusters[scored.pairs]
        is_open = in_large_group[ends[:, 0]] & (ends[:, 0] != ends[:, 1])
        linked = np.unique(_numbered(ends[is_open & (scored.probabilities >= threshold)], n_rows))
        sample = pairs_between(clusters, _pairs_of(linked, n_rows))
        scored = _also_scored(scored, sample, score, n_rows)
        between = scored.take(np.isin(_numbered(clusters[scored.pairs], n_rows), linked))
        merged = mean_linkage(clusters, between, apart, rules, threshold, most_rounds=1)
        if np.array_equal(merged, clusters):
            break
        clusters = merged
    return clusters, scored


def _joined_by_steward(
    clusters: np.ndarray,
    scored: ScoredPairs,
    constraints: Constraints,
    rules: RuleValues,
    threshold: float,
) -> np.ndarray:
    """Join the whole clusters of rows that must be together.

    Where that would break a rule or a "no", the rows start together, and the others choose again.
    """
    if not len(constraints.together):
        return clusters
    n_rows, apart = len(clusters), constraints.apart
    joined = components(clusters[constraints.together], n_rows)[clusters]
    clashes = joined[apart[joined[apart[:, 0]] == joined[apart[:, 1]], 0]]
    broken = rules.broken_in(joined) | np.isin(joined, clashes)
    start = np.where(broken, components(constraints.together, n_rows), joined)
    return mean_linkage(start, scored.inside(joined), apart, rules, threshold)


def mean_linkage(
    start: np.ndarray,
    scored: ScoredPairs,
    apart: np.ndarray,
    rules: RuleValues,
    threshold: float,
    most_rounds: int | None = None,
) -> np.ndarray:
    """Average linkage from the clusters `start`. A round merges all mutual nearest neighbours."""
    n_rows, clusters = len(start), start
    ends = start[np.vstack([scored.pairs, apart])]
    sums = np.append(scored.probabilities, np.full(len(apart), -np.inf))
    counts: np.ndarray = np.ones(len(sums))
    for _ in range(most_rounds or n_rows):
        between = ends[:, 0] != ends[:, 1]
        numbers, places = np.unique(_numbered(ends[between], n_rows), return_inverse=True)
        sums = np.bincount(places, sums[between], len(numbers))
        counts = np.bincount(places, counts[between], len(numbers))
        ends, means = _pairs_of(numbers, n_rows), sums / counts
        good = np.flatnonzero(means >= threshold)
        good = good[~rules.forbid_merging(clusters, ends[good])]
        if not len(good):
            break
        # Scrambled ties let half of a crowd of equal rows pair up in each round.
        ties = numbers[good].view(np.uint64) * SCRAMBLE
        # Under a rule one merge can bar another, so 0.9999 must come before 0.9995.
        merits = logit(means[good].clip(0, _SUREST)) / _TIED_ODDS if rules.rules else means[good]
        good = good[np.lexsort((ties, -merits.round(TIE_DECIMALS)))]
        turns, best = np.arange(len(good))[:, None], np.full(n_rows, len(good))
        np.minimum.at(best, ends[good], turns)
        low, high = ends[good[(best[ends[good]] == turns).all(axis=1)]].T
        merged = np.arange(n_rows)
        merged[high] = low
        clusters = merged[clusters]
        # A cluster with no good neighbour now never will have one, so its pairs can go.
        alive = (best[ends] < len(good)).all(axis=1)
        ends, sums, counts = merged[ends[alive]], sums[alive], counts[alive]
    return clusters


def _numbered(pairs: np.ndarray, n_rows: int) -> np.ndarray:
    """One number for each pair, the same for its reverse."""
    return pairs.min(axis=1) * n_rows + pairs.max(axis=1)


def _pairs_of(numbers: np.ndarray, n_rows: int) -> np.ndarray:
    return np.column_stack(np.divmod(numbers, n_rows))


def _affinities(clusters: np.ndarray, scored: ScoredPairs) -> tuple[np.ndarray, ...]:
    """Each row, each cluster that it was scored with, and the mean and the best of those scores."""
    n_rows, scores = len(clusters), np.tile(scored.probabilities, 2)
    rows, others = np.vstack([scored.pairs, scored.pairs[:, ::-1]]).T
    numbers, places = np.unique(rows * n_rows + clusters[others], return_inverse=True)
    best = np.zeros(len(numbers))
    np.maximum.at(best, places, scores)
    return *np.divmod(numbers, n_rows), np.bincount(places, scores) / np.bincount(places), best


def _reassigned(
    clusters: np.ndarray,
    scored: ScoredPairs,
    constraints: Constraints,
    rules: RuleValues,
    threshold: float,
) -> np.ndarray:
    """Move each row to the cluster that it matches best. It brings no others, so nothing chains.

    A row left alone needs a lower mean: it may share its filled cells with only some of a cluster.
    """
    rows, targets, means, best = _affinities(clusters, scored)
    sizes = np.bincount(clusters, minlength=len(clusters))
    needed = np.where(sizes[clusters[rows]] == 1, threshold**_LONE_ROW_POWER, threshold)
    acceptable = (sizes[targets] > 1) & (best >= threshold) & (means >= needed)
    free = ~np.isin(rows, np.vstack(constraints))
    moves = np.flatnonzero(free & (acceptable | (targets == clusters[rows])))
    if rules.rules:
        moves = moves[~_barred(clusters, rows[moves], targets[moves], rules)]
    moves = moves[np.argsort(-means[moves], kind="stable")]
    moves = moves[np.unique(rows[moves], return_index=True)[1]]
    joined = clusters.copy()
    joined[rows[moves]] = targets[moves]
    # Two rows may each be free to move to a cluster, but not both.
    while (undone := rules.broken_in(joined) & (joined != clusters)).any():
        joined[undone] = clusters[undone]
    _, firsts, places = np.unique(joined, return_index=True, return_inverse=True)
    return firsts[places]


def _barred(
    clusters: np.ndarray, rows: np.ndarray, targets: np.ndarray, rules: RuleValues
) -> np.ndarray:
    """Whether a rule keeps each row out of its target, which is a cluster."""
    n_rows = len(clusters)
    # Each row is listed a second time, as a cluster of its own.
    twice = rules.at(np.tile(np.arange(n_rows), 2))
    with_copies = np.append(clusters, n_rows + np.arange(n_rows))
    forbidden = twice.forbid_merging(with_copies, np.column_stack([n_rows + rows, targets]))
    return forbidden & (targets != clusters[rows])


def _confidence(clusters: np.ndarray, scored: ScoredPairs) -> np.ndarray:
    rows, targets, means, _ = _affinities(clusters, scored)
    alone, at_home = np.bincount(clusters)[clusters[rows]] == 1, targets == clusters[rows]
    confidence = np.ones(len(clusters))
    np.minimum.at(confidence, rows[alone], 1 - means[alone])
    confidence[rows[at_home]] = means[at_home]
    return confidence
