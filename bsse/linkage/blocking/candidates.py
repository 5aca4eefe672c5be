"""A row's candidates: its nearest codes, among all rows or among those that sort near it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bsse.kernels.hamming import as_words, first_copies, paired_distances
from bsse.kernels.keys import make_keys
from bsse.kernels.neighbours import nearest_in_windows
from bsse.kernels.sketches import sampled_tokens
from bsse.linkage.records import EncodedRecords
from bsse.search.loaded import ranks
from bsse.search.scan import CodeIndex
from bsse.text.sketcher import Sketcher, batches

MOST = 100
ORDERS = 16
_WINDOW = 12
_FROM_A_WINDOW = 3
_DRAWS = 20
_MOST_COPIES = 4
_CLOSE = 0.2  # of the code's weight: rows this near are often one entity's
_FAR_RANKS = np.geomspace(MOST, 2048, 9).astype(int)[1:] - 1
_EVERY_RANK = 8  # Inside one table, later ranks are sampled: clustering fills in the rest.
_RANK_STEP = 1.3


class Candidates(NamedTuple):
    """From a row to a candidate."""

    left: np.ndarray  # int64
    right: np.ndarray  # int64
    distance: np.ndarray  # float32

    def take(self, places: np.ndarray) -> "Candidates":
        return Candidates(*(column[places] for column in self))

    @classmethod
    def joined(cls, parts: list["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray, distances: np.ndarray) -> "Candidates":
        """From (rows,) and two of (rows, candidates)."""
        return cls(left.repeat(right.shape[1]), right.ravel(), distances.ravel().astype(np.float32))

    @property
    def ranks(self) -> np.ndarray:
        """From 0, once sorted."""
        return ranks(self.left - self.left.min(initial=2**62)) - 1

    def nearest(self, most: int, total_weight: float) -> "Candidates":
        """Sorted, each once, and `most` for a row: its nearest, and the farthest that are close.

        Those reach the other variants of an entity that has hundreds of rows.
        """
        first = self.left.min(initial=2**62)
        keys = (self.left - first) << 32 | self.distance.view(np.int32)
        order = np.argsort(self.right, kind="stable")
        found = self.take(order[np.argsort(keys[order], kind="stable")])
        found = found.take(
            (np.diff(found.left, prepend=-1) | np.diff(found.right, prepend=-1)) != 0
        )
        rows, own = found.left - first, found.ranks
        n_close = np.bincount(rows, found.distance <= _CLOSE * total_weight)[rows]
        far = np.clip(n_close - most, 0, len(_FAR_RANKS))
        return found.take((own < most - far) | ((own < n_close) & (own >= n_close - far)))


def by_scan(
    queries: np.ndarray,
    asked: range,
    codes: np.ndarray,
    among: range,
    weights: np.ndarray,
    inside: bool,
) -> Candidates:
    """Exact. Inside one table, only the first few of equal codes are candidates."""
    rows = np.arange(len(codes))
    if inside:
        firsts = first_copies(as_words(codes))
        order = np.argsort(firsts, kind="stable")
        rows = np.sort(order[ranks(firsts[order]) <= _MOST_COPIES])
    scan, own = CodeIndex(codes[rows], weights), np.arange(asked.start, asked.stop)
    distances, places = scan.search(queries, MOST + inside)
    parts = [Candidates.of(own, rows[places] + among.start, distances)]
    crowded = np.flatnonzero(distances[:, -1] <= _CLOSE * weights.sum())
    if inside and len(crowded) and len(far := _FAR_RANKS[len(rows) > _FAR_RANKS]):
        for some in np.array_split(crowded, 1 + len(crowded) // 512):
            distances, places = scan.search(queries[some], far[-1] + 1)
            parts.append(
                Candidates.of(own[some], rows[places[:, far]] + among.start, distances[:, far])
            )
    found = Candidates.joined(parts)
    return found.take(found.left != found.right)


def sort_keys(cards: EncodedRecords, sketcher: Sketcher | None, weights: np.ndarray) -> np.ndarray:
    """uint64 (ORDERS, rows). Similar rows share the high bits of some, and so sort together.

    Those are drawn tokens, which near rows share far more often than as many bits of the code.
    Vectors have no tokens to draw, so their rows sort by the code.
    """
    rng, n_drawn = np.random.default_rng(0), 0
    shares = (weights + 1e-12) / (weights + 1e-12).sum()
    keys = np.empty((ORDERS, len(cards.words)), np.uint64)
    if sketcher and cards.values is not None:
        has_vector = any(field.kind in ("vector", "measure") for field in sketcher.fields)
        n_drawn = ORDERS * 3 // 4 if has_vector else ORDERS
        weighted = map(sketcher.weigh, batches(sketcher.fields, cards.values))
        drawn = np.vstack([sampled_tokens(w.tokens, w.weights, _DRAWS) for w in weighted])
    for order in range(ORDERS):
        bits = rng.choice(len(weights), min(len(weights), 63), replace=False, p=shares)
        keys[order] = make_keys(cards.words, bits[::-1].tolist()).view(np.uint64) << np.uint64(
            64 - len(bits)
        )
        if order < n_drawn:
            for step in (7, 3, 0):
                token = drawn[:, (order + step) % _DRAWS].astype(np.uint64)
                keys[order] = keys[order] >> np.uint64(16) | token << np.uint64(48)
    return keys


class Entries(NamedTuple):
    rows: np.ndarray
    keys: np.ndarray
    words: np.ndarray

    def take(self, places: np.ndarray) -> "Entries":
        return Entries(*(column[places] for column in self))


def by_windows(asked: Entries | None, among: Entries, weights: np.ndarray) -> Candidates:
    """From one order of one shard. Without `asked`, the rows search each other."""
    copies = Candidates.of(among.rows[:0], np.zeros((0, 1), np.int64), np.zeros((0, 1)))
    if inside := asked is None:
        firsts = first_copies(among.words)
        later = firsts != np.arange(len(firsts))
        copies = Candidates.of(
            among.rows[later], among.rows[firsts[later], None], np.zeros(later.sum())
        )
        distinct = np.flatnonzero(~later)
        asked = among = among.take(distinct[np.argsort(among.keys[distinct], kind="stable")])
        centres = np.arange(len(distinct))
    else:
        among = among.take(np.argsort(among.keys, kind="stable"))
        centres = among.keys.searchsorted(asked.keys)
    places, counts = nearest_in_windows(
        asked.words, centres, among.words, _WINDOW, _FROM_A_WINDOW, inside
    )
    query, slot = np.nonzero(places >= 0)
    right, distances = places[query, slot], counts[query, slot] * weights[0]
    if (weights != weights[0]).any():
        distances = paired_distances(asked.words[query], among.words[right], weights)
    parts = [copies, Candidates.of(asked.rows[query], among.rows[right, None], distances)]
    if inside:  # Where two crowds of one entity meet, each prefers its own rows.
        steps = paired_distances(among.words[1:], among.words[:-1], weights)
        close = np.flatnonzero(steps <= _CLOSE * weights.sum())
        parts.append(Candidates.of(among.rows[close], among.rows[close + 1, None], steps[close]))
    return Candidates.joined(parts)


def sampled(edges: Candidates, depth: int) -> np.ndarray:
    """How many ranks each edge stands for: 1 down to `depth`, and 0 for most after it."""
    own, every = edges.ranks, max(depth, _EVERY_RANK)
    marks = np.unique((every * _RANK_STEP ** np.arange(24)).astype(int))
    stands_for = np.zeros(marks[-1] + 1)
    stands_for[:every], stands_for[marks[:-1]] = 1, np.diff(marks)
    is_last = np.diff(edges.left, append=-1) != 0
    return np.maximum(stands_for[own], is_last)


def follow(
    edges: Candidates, score: Callable[[np.ndarray], np.ndarray], depth: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Score each row's first `depth` candidates, and twice as many while the last lot held a match.

    Gives the (pairs, 2) that were scored, and their probabilities.
    """
    own, pairs = edges.ranks, np.column_stack([edges.left, edges.right])
    found, asked = np.full(len(pairs), np.nan), own < depth
    while asked.any():
        found[asked] = score(pairs[asked])
        going = edges.left[asked & (found >= threshold)]
        asked = (own >= depth) & (own < 2 * depth) & np.isin(edges.left, going)
        depth *= 2
    return pairs[~np.isnan(found)], found[~np.isnan(found)]
