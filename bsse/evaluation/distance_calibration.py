"""Measuring how likely a pair of the index's rows is to be similar, by its distance.

Where similar pairs are common, random held-out pairs show it. Where a row has a few partners among
millions, no sample of pairs holds enough of the near dissimilar ones, so they are counted in the
finished index. Either way the distances are cut into bins, and most arrays here have one entry for
each bin.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from bsse.kernels.hamming import as_words, make_metric
from bsse.model.distance_calibration import DistanceCalibration
from bsse.search.scan import positions_within, to_lanes
from bsse.storage.codes import CodeStore

_QUANTILE_BINS = 32  # These resolve the distances of similar pairs, to about 3% of them each.
_EVEN_BINS = 16  # These cover the remaining distances, where the probability changes little.
_RANDOM_QUERIES = 2048  # More would steady the counts, and take longer in proportion.
_MOST_ROWS = 2**21  # Bounds the time of counting. Counts are scaled up to the whole index.
_FIRST_BLOCK_ROWS = 128  # Small, because at first every pair is near enough to be counted.
_ENOUGH_PAIRS = 2**17  # Distances with this many pairs under them need no more counting.
_MOST_PARTNER_SHARE = 0.25  # of the rows. More would mean that the code tells nothing apart.

# Both are quantiles of the partners' distances, and were tuned. Nearer distances hold fewer
# dissimilar rows, but also fewer pairs to count.
_NEAR_QUANTILES = (0.05, 0.3)
_GROWTH_QUANTILES = ((0.3, 0.6), (0.4, 0.8), (0.5, 0.9))


@dataclass(frozen=True)
class Anchors:
    """Rows whose partners are known, round which the other near rows are counted."""

    rows: np.ndarray  # (n,) int64
    pairs: np.ndarray  # (pairs, 2): a position in `rows`, and the row of one of its partners
    least_partners: np.ndarray  # (): the known partners of the average row of the index
    unlisted: np.ndarray  # () bool: whether the examples show that anchors have further partners
    complete: np.ndarray  # () bool: whether every row's partners are known


def from_random_pairs(
    distances: np.ndarray, similar: np.ndarray, prior: float, weights: np.ndarray, n_rows: int
) -> DistanceCalibration:
    """Calibrate on pairs of `n_rows` held-out rows, where a share `prior` of all is similar.

    `weights` are those of the code's bits.
    """
    edges = _bin_edges(distances[similar], weights)
    return _fit(
        edges,
        similar=prior * _histogram(distances[similar], edges),
        dissimilar=(1 - prior) * _histogram(distances[~similar], edges),
        n_examples=min(n_rows, int(similar.sum())),
    )


def from_neighbour_counts(
    store: CodeStore,
    weights: np.ndarray,
    anchors: Anchors,
    partner_distances: np.ndarray,
    link: CodeStore | None = None,
) -> DistanceCalibration:
    """Calibrate by counting the neighbours of anchors, and of random rows, in the whole index.

    `partner_distances` are those of held-out similar pairs. With `link`, whose rows are numbered on
    from the store's, the calibration is of pairs across the two tables.
    """
    rng = np.random.default_rng(0)
    n_rows = store.n_rows
    edges = _bin_edges(partner_distances, weights)
    partner_shares = _histogram(partner_distances, edges)
    query_store, first_row = store, 0
    if link:
        query_store, first_row = link, n_rows
        anchors = _across_tables(anchors, n_rows, link.n_rows)
    n_random = min(query_store.n_rows, _RANDOM_QUERIES)
    random_rows = first_row + rng.choice(query_store.n_rows, n_random, replace=False)
    codes = query_store.codes.take(np.concatenate([anchors.rows, random_rows]) - first_row)
    round_anchors, round_any_row = _count_neighbours(
        store, weights, edges, anchors, random_rows, codes, rng
    )
    unlisted = 0.0
    if anchors.unlisted:
        unlisted = _unlisted_partners(partner_shares, round_anchors, n_rows)
    dissimilar = np.maximum(round_anchors - unlisted * partner_shares, 0)
    n_partners = float(anchors.least_partners)
    if not anchors.complete:
        # Anchors have partners, and other rows need not. Those that do show as more near pairs
        # than the dissimilar ones explain.
        excess = _most_partners(partner_shares, round_any_row - dissimilar)
        n_partners = max(n_partners, min(excess, len(anchors.pairs) / len(anchors.rows) + unlisted))
    calibration = _fit(edges, n_partners * partner_shares, dissimilar, len(partner_distances))
    return calibration.model_copy(update={"rows": n_rows, "partners_guessed": not anchors.complete})


def _across_tables(anchors: Anchors, n_rows: int, n_linked: int) -> Anchors:
    """Keep the anchors that are in the linked table, and their partners that are in the index."""
    linked = np.flatnonzero(anchors.rows >= n_rows)
    crossing = np.isin(anchors.pairs[:, 0], linked) & (anchors.pairs[:, 1] < n_rows)
    positions, partners = anchors.pairs[crossing].T
    return replace(
        anchors,
        rows=anchors.rows[linked],
        pairs=np.column_stack([linked.searchsorted(positions), partners]),
        least_partners=anchors.least_partners * (n_rows + n_linked) / (2 * n_linked),
    )


def _most_partners(partner_shares: np.ndarray, neighbours: np.ndarray) -> float:
    """Return the most partners that a row can have, given its `neighbours` at small distances."""
    first, last = partner_shares.cumsum().searchsorted(_NEAR_QUANTILES)
    near = slice(first, last + 1)
    return float((neighbours.cumsum()[near] / partner_shares.cumsum()[near]).min())


def _unlisted_partners(partner_shares: np.ndarray, neighbours: np.ndarray, n_rows: int) -> float:
    """Estimate how many of an anchor's `neighbours` are partners that the examples leave out."""
    estimate = max(
        _unexplained_by_growth(partner_shares, neighbours, quantiles)
        for quantiles in _GROWTH_QUANTILES
    )
    if estimate >= _MOST_PARTNER_SHARE * n_rows:
        estimate = 0.0
    # The examples show that there are some: one, unless that is over half of the nearest rows.
    return max(estimate, min(_most_partners(partner_shares, neighbours) / 2, 1))


def _unexplained_by_growth(
    partner_shares: np.ndarray, neighbours: np.ndarray, quantiles: tuple[float, float]
) -> float:
    """Estimate the partners among `neighbours`, from how they grow between two distances.

    Unlisted partners keep in step with the listed ones as the distance grows. Dissimilar rows gain
    on them, at the least as they would in a plane with Gaussian errors: by 1 / (1 - F), where F is
    the share of partners so far. What that growth cannot explain is partners.
    """
    cumulative = partner_shares.cumsum()
    near = int(cumulative.searchsorted(quantiles[0]))
    far = max(int(cumulative.searchsorted(quantiles[1])), near + 1)
    if far >= len(cumulative) or not 0 < cumulative[near] < cumulative[far]:
        return 0.0
    # Each array below has two entries: up to the near distance, and from there to the far one.
    ends = [near, far]
    shares = np.diff(cumulative[ends], prepend=0)
    ratios = np.diff(neighbours.cumsum()[ends], prepend=0) / shares
    growth = np.diff(-np.log1p(-np.minimum(cumulative[ends], 0.99)), prepend=0) / shares
    dissimilar = (ratios[1] - ratios[0]) / max(growth[1] - growth[0], 1e-9)
    return float(np.clip(ratios[0] - dissimilar * growth[0], 0, ratios[0]))


def _count_neighbours(
    store: CodeStore,
    weights: np.ndarray,
    edges: np.ndarray,
    anchors: Anchors,
    random_rows: np.ndarray,
    query_codes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Count the index's rows in each bin round the average query, as an array of (2, bins).

    The first row is for the anchors, less their known partners. The second is for `random_rows`.
    """
    query_rows = np.concatenate([anchors.rows, random_rows])
    queries = as_words(query_codes)
    metric = make_metric(weights)
    known = np.unique(anchors.pairs[:, 0] * store.n_rows + anchors.pairs[:, 1])
    counts = np.zeros((2, len(edges)))
    rows_examined = np.zeros(len(edges))
    n_open_bins = len(edges)  # Far bins fill first, and are then no longer counted.
    for rows, codes in _growing_blocks(store, rng):
        lanes = to_lanes(as_words(codes), np.arange(len(rows)))
        spans = np.tile([0, len(rows)], (len(queries), 1))
        radius = edges[n_open_bins - 1]
        for query, distances, slots in positions_within(lanes, metric, queries, spans, radius):
            keys = query * store.n_rows + rows[slots]
            is_known = known[np.minimum(known.searchsorted(keys), len(known) - 1)] == keys
            counted = ~is_known & (query_rows[query] != rows[slots])
            is_random = query >= len(anchors.rows)
            cells = edges[:-1].searchsorted(distances) + np.where(is_random, len(edges), 0)
            counts += np.bincount(cells[counted], minlength=counts.size).reshape(counts.shape)
        rows_examined[:n_open_bins] += len(rows)
        n_open_bins = min(n_open_bins, int(counts.sum(axis=0).cumsum().searchsorted(_ENOUGH_PAIRS)))
        if not n_open_bins or rows_examined[0] >= _MOST_ROWS:
            break
    return counts * (store.n_rows / rows_examined) / [[len(anchors.rows)], [len(random_rows)]]


def _growing_blocks(
    store: CodeStore, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield row numbers and their codes in random order, in blocks that double in size."""
    size = _FIRST_BLOCK_ROWS
    for chunk in rng.permutation(store.n_chunks).tolist():
        codes = store.read_codes(chunk)
        remaining = rng.permutation(len(codes))
        while len(remaining):
            positions, remaining = remaining[:size], remaining[size:]
            size = min(2 * size, store.chunk_rows)
            yield positions + chunk * store.chunk_rows, codes[positions]


def _bin_edges(similar_distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the bins' upper edges. They are fine where similar pairs lie, and reach the total."""
    total = float(weights.sum()) or 1.0
    levels = np.linspace(0, 1, _QUANTILE_BINS + 1)
    quantiles = np.quantile(similar_distances, levels, method="lower")
    edges = np.concatenate([quantiles, np.linspace(0, total, _EVEN_BINS + 1)])
    if (weights == 1).all():  # Midway between whole distances, clear of any rounding.
        return np.unique(np.floor(edges + 1e-6) + 0.5)
    return np.unique(edges.round(9)) + 1e-6 * total


def _histogram(distances: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the share of `distances` in each bin."""
    counts = np.bincount(edges[:-1].searchsorted(distances), minlength=len(edges))
    return counts / max(len(distances), 1)


def _fit(
    edges: np.ndarray, similar: np.ndarray, dissimilar: np.ndarray, n_examples: int
) -> DistanceCalibration:
    """Fit probabilities that never rise with distance to the amount of each kind in each bin.

    `n_examples` is the number of similar pairs that were observed.
    """
    both = similar + dissimilar
    used = np.flatnonzero(both > 0)
    fit = isotonic_regression(similar[used] / both[used], weights=both[used], increasing=False)
    # As if each step had one more dissimilar pair, so that a few similar ones are no certainty.
    examples = np.add.reduceat(similar[used], fit.blocks[:-1]) / similar.sum() * n_examples
    smoothed = fit.x * np.repeat(examples / (examples + 1), np.diff(fit.blocks))
    steps = isotonic_regression(smoothed, weights=both[used], increasing=False).x
    probabilities = np.clip(np.interp(edges, edges[used], steps), 1e-12, 1 - 1e-6)
    return DistanceCalibration(
        distances=edges.tolist(),
        shares=(both / both.sum()).tolist(),
        probabilities=probabilities.tolist(),
    )
