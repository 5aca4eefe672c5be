"""Measuring how likely a pair of the index's rows is to be similar, by its distance.

Where similar pairs are common, random held-out pairs show it. Where a row has a few partners among
millions, no sample of pairs holds enough of the near wrong ones, so they are counted in the index.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from bsse.kernels.hamming import as_words, make_metric
from bsse.learning.examples.records import Anchors
from bsse.model.distance_calibration import DistanceCalibration
from bsse.search.scan import slots_within, to_lanes
from bsse.storage.codes import CodeStore

_QUANTILES, _EVEN_STEPS = 32, 16
_RANDOM_QUERIES = 2048
_MOST_ROWS = 2**21
_FIRST_ROWS = 128
_ENOUGH_MATCHES = 2**17  # Distances with this many pairs under them need no more counting.
_MOST_PARTNERS = 0.25  # of the rows. More would mean that the code tells nothing apart.
_NEAREST = 0.05, 0.3  # of the partners, among whose distances wrong rows are fewest
_SPANS = ((0.3, 0.6), (0.4, 0.8), (0.5, 0.9))  # likewise, for comparing near with farther


def from_random_pairs(
    distances: np.ndarray, similar: np.ndarray, prior: float, weights: np.ndarray, n_rows: int
) -> DistanceCalibration:
    """From the pairs of `n_rows` held-out rows, where a share `prior` of all are similar."""
    edges = _edges(distances[similar], weights)
    near, far = _shares(distances[similar], edges), _shares(distances[~similar], edges)
    return _chances(edges, prior * near, (1 - prior) * far, min(n_rows, int(similar.sum())))


def from_census(
    store: CodeStore,
    weights: np.ndarray,
    anchors: Anchors,
    partner_distances: np.ndarray,
    link: CodeStore | None = None,
) -> DistanceCalibration:
    """`partner_distances` are of held-out similar pairs.

    With `link`, whose rows are numbered on from the store's, the pairs are those across the two.
    """
    rng, n_rows = np.random.default_rng(0), store.n_rows
    edges = _edges(partner_distances, weights)
    near = _shares(partner_distances, edges)
    asked, first = (link, n_rows) if link else (store, 0)
    anchors = _across(anchors, n_rows, link.n_rows) if link else anchors
    random_rows = first + rng.choice(
        asked.n_rows, min(asked.n_rows, _RANDOM_QUERIES), replace=False
    )
    codes = asked.codes.take(np.concatenate([anchors.rows, random_rows]) - first)
    strangers, everyone = _count_neighbours(store, weights, edges, anchors, random_rows, codes, rng)
    unlisted = 0.0
    if anchors.unlisted:
        unlisted = max(_unlisted_partners(near, strangers, span) for span in _SPANS)
        unlisted *= unlisted < _MOST_PARTNERS * n_rows
        # The examples show that there are some: one, unless that is over half of the nearest.
        unlisted = max(unlisted, min(_room_for_partners(near, strangers) / 2, 1))
    wrong = np.maximum(strangers - unlisted * near, 0)
    partners = float(anchors.least_partners)
    if not anchors.complete:
        # Anchors have partners, and other rows need not. Those that do show as more near pairs
        # than the wrong ones explain.
        excess = _room_for_partners(near, everyone - wrong)
        partners = max(partners, min(excess, len(anchors.pairs) / len(anchors.rows) + unlisted))
    found = _chances(edges, partners * near, wrong, len(partner_distances))
    return found.model_copy(update={"rows": n_rows, "partners_guessed": not anchors.complete})


def _across(anchors: Anchors, n_rows: int, n_linked: int) -> Anchors:
    """The anchors in the linked table, with their partners in the index."""
    own = np.flatnonzero(anchors.rows >= n_rows)
    places, partners = anchors.pairs[
        np.isin(anchors.pairs[:, 0], own) & (anchors.pairs[:, 1] < n_rows)
    ].T
    return replace(
        anchors,
        rows=anchors.rows[own],
        pairs=np.column_stack([own.searchsorted(places), partners]),
        least_partners=anchors.least_partners * (n_rows + n_linked) / (2 * n_linked),
    )


def _room_for_partners(near: np.ndarray, neighbours: np.ndarray) -> float:
    """The most partners that a row can have, if it has no more than `neighbours` within any of
    the small distances."""
    first, last = near.cumsum().searchsorted(_NEAREST)
    return float((neighbours.cumsum()[first : last + 1] / near.cumsum()[first : last + 1]).min())


def _unlisted_partners(near: np.ndarray, strangers: np.ndarray, span: tuple[float, float]) -> float:
    """How many of an anchor's unlisted neighbours are its partners.

    Partners keep in step with the listed ones as the distance grows. Wrong rows gain on them, at
    the least as they would in a plane with Gaussian errors: by 1 / (1 - F), where F is the share
    of partners so far. What that growth cannot explain is partners.
    """
    reached = near.cumsum()
    first = int(reached.searchsorted(span[0]))
    ends = [first, max(int(reached.searchsorted(span[1])), first + 1)]
    if ends[1] >= len(near) or not 0 < reached[first] < reached[ends[1]]:
        return 0.0
    shares = np.diff(reached[ends], prepend=0)
    ratios = np.diff(strangers.cumsum()[ends], prepend=0) / shares
    growth = np.diff(-np.log1p(-np.minimum(reached[ends], 0.99)), prepend=0) / shares
    wrong = (ratios[1] - ratios[0]) / max(growth[1] - growth[0], 1e-9)
    return float(np.clip(ratios[0] - wrong * growth[0], 0, ratios[0]))


def _count_neighbours(
    store: CodeStore,
    weights: np.ndarray,
    edges: np.ndarray,
    anchors: Anchors,
    random_rows: np.ndarray,
    query_codes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(2, bins): the rows in each bin round an anchor, less its partners, and round any row."""
    query_rows = np.concatenate([anchors.rows, random_rows])
    queries, metric = as_words(query_codes), make_metric(weights)
    known = np.unique(anchors.pairs[:, 0] * store.n_rows + anchors.pairs[:, 1])
    counts, examined, n_bins = np.zeros((2, len(edges))), np.zeros(len(edges)), len(edges)
    for rows, codes in _growing_blocks(store, rng):
        lanes = to_lanes(as_words(codes), np.arange(len(rows)))
        spans = np.tile([0, len(rows)], (len(queries), 1))
        for query, distances, slots in slots_within(
            lanes, metric, queries, spans, edges[n_bins - 1]
        ):
            keys = query * store.n_rows + rows[slots]
            is_known = known[np.minimum(known.searchsorted(keys), len(known) - 1)] == keys
            kept = ~is_known & (query_rows[query] != rows[slots])
            bins = edges[:-1].searchsorted(distances) + len(edges) * (query >= len(anchors.rows))
            counts += np.bincount(bins[kept], minlength=counts.size).reshape(counts.shape)
        examined[:n_bins] += len(rows)
        n_bins = min(n_bins, int(counts.sum(axis=0).cumsum().searchsorted(_ENOUGH_MATCHES)))
        if not n_bins or examined[0] >= _MOST_ROWS:
            break
    return counts * (store.n_rows / examined) / [[len(anchors.rows)], [len(random_rows)]]


def _growing_blocks(
    store: CodeStore, rng: np.random.Generator
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and codes in random order: a few at first, while every distance is counted."""
    size = _FIRST_ROWS
    for chunk in rng.permutation(store.n_chunks).tolist():
        codes = store.read_codes(chunk)
        order = rng.permutation(len(codes))
        while len(order):
            places, order = order[:size], order[size:]
            size = min(2 * size, store.chunk_rows)
            yield places + chunk * store.chunk_rows, codes[places]


def _edges(similar_distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fine where similar pairs lie, and reaching the largest distance."""
    total = float(weights.sum()) or 1.0
    quantiles = np.quantile(similar_distances, np.linspace(0, 1, _QUANTILES + 1), method="lower")
    edges = np.concatenate([quantiles, np.linspace(0, total, _EVEN_STEPS + 1)])
    if (weights == 1).all():  # Midway between whole distances, clear of any rounding.
        return np.unique(np.floor(edges + 1e-6) + 0.5)
    return np.unique(edges.round(9)) + 1e-6 * total


def _shares(distances: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.bincount(edges[:-1].searchsorted(distances), minlength=len(edges)) / max(
        len(distances), 1
    )


def _chances(
    edges: np.ndarray, similar: np.ndarray, wrong: np.ndarray, n_similar: int
) -> DistanceCalibration:
    """From how much of each kind lies in each bin, where `n_similar` examples showed the first."""
    both = similar + wrong
    used = np.flatnonzero(both > 0)
    fit = isotonic_regression(similar[used] / both[used], weights=both[used], increasing=False)
    # As if each step had one more wrong pair, so that a few right ones are no certainty.
    examples = np.add.reduceat(similar[used], fit.blocks[:-1]) / similar.sum() * n_similar
    cautious = fit.x * np.repeat(examples / (examples + 1), np.diff(fit.blocks))
    steps = isotonic_regression(cautious, weights=both[used], increasing=False).x
    probabilities = np.clip(np.interp(edges, edges[used], steps), 1e-12, 1 - 1e-6)
    return DistanceCalibration(
        distances=edges.tolist(),
        shares=(both / both.sum()).tolist(),
        probabilities=probabilities.tolist(),
    )
