"""The distances that are evaluated: a code's, and the plain ones that need no learning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bsse.kernels.hamming import as_words, paired_distances
from bsse.kernels.neighbours import l1_matrix
from bsse.model.embedding import Embedding
from bsse.model.rescorer import Rescorer, as_bytes, squared_distances
from bsse.model.scaling import Block, Scaler

# These names are stored in `TaskMetrics.plain_distance`.
COSINE = "cosine"
L1 = "L1"
STANDARDISED_L1 = "standardised L1"

_LARGEST_VALUE = 1e30  # Leaves room to add up many features in float32.
_PAIR_BATCH_VALUES = 2**18  # Bounds the copies of rows that pairs need, to a megabyte.
_BLOCK_DISTANCES = 2**22  # Bounds a block of the distance matrix, to 16 MB.


class Distance(Protocol):
    def points(self, features: np.ndarray) -> np.ndarray:
        """Convert (n, width) features in the user's units to the form that `between` takes."""

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the float32 (queries, rows) matrix of distances between points."""


@dataclass(frozen=True)
class CodeDistance:
    """The weighted Hamming distance. Points are bits as +1 and -1, for one matrix product."""

    embedding: Embedding

    def points(self, features: np.ndarray) -> np.ndarray:
        codes = self.embedding.encode(features)
        bits = np.unpackbits(codes, axis=1, count=self.embedding.n_bits, bitorder="little")
        return 2 * bits.astype(np.float32) - 1

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        halves = (self.embedding.weights / 2).astype(np.float32)
        return np.maximum(halves.sum() - (queries * halves) @ rows.T, 0)


@dataclass(frozen=True)
class RealDistance:
    """The squared distance between a rescorer's vectors, as an index stores them."""

    rescorer: Rescorer
    code: Embedding | None = None  # needed if the rescorer reads it
    name = "rescored"

    def points(self, features: np.ndarray) -> np.ndarray:
        margins = self.code.margins(features) if self.code and self.rescorer.reads_code else None
        return self.of_stored(as_bytes(self.rescorer.vectors(features, margins)))

    def of_stored(self, vectors: np.ndarray) -> np.ndarray:
        # Centred, so that float32 keeps the differences of long vectors.
        return (vectors - np.float32(128)) * self.rescorer.steps

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return squared_distances(queries, rows)

    def paired(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the distances between points, row against row."""
        return np.square(left - right).sum(axis=1)


@dataclass(frozen=True)
class L1Distance:
    """The sum of the absolute differences of scaled features."""

    name: str
    fill: np.ndarray  # (width,) what a missing value reads as
    scale: np.ndarray  # (width,)

    def points(self, features: np.ndarray) -> np.ndarray:
        # Centred, so that float32 keeps the differences of large values.
        centred = np.where(np.isnan(features), self.fill, features) - self.fill
        return np.clip(centred * self.scale, -_LARGEST_VALUE, _LARGEST_VALUE).astype(np.float32)

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return l1_matrix(queries, np.ascontiguousarray(rows.T))

    def paired(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the distances between points, row against row."""
        return np.abs(left - right).sum(axis=1)


@dataclass(frozen=True)
class CosineDistance:
    """One minus the cosine of the angle between two rows."""

    name: str
    fill: np.ndarray  # (width,) what a missing value reads as
    scale: np.ndarray  # (width,)

    def points(self, features: np.ndarray) -> np.ndarray:
        filled = np.where(np.isnan(features), self.fill, features)
        scaled = np.clip(filled * self.scale, -_LARGEST_VALUE, _LARGEST_VALUE)
        return (scaled / (np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-30)).astype(np.float32)

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.maximum(1 - queries @ rows.T, 0)

    def paired(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the distances between points, row against row."""
        return 1 - np.einsum("pw,pw->p", left, right)


PlainDistance = L1Distance | CosineDistance


def plain_distances_of(
    scaler: Scaler, spreads: np.ndarray, blocks: Sequence[Block] = ()
) -> dict[str, PlainDistance]:
    """Make every plain distance, by name, for features with these standard deviations."""
    shared = np.full(len(spreads), 1 / (spreads.max() or np.inf))
    standard = 1 / np.where((spreads > 0) & (scaler.scale > 0), spreads, np.inf)
    distances: list[PlainDistance] = [
        CosineDistance(COSINE, scaler.fill, shared),
        L1Distance(L1, scaler.fill, shared),
        L1Distance(STANDARDISED_L1, scaler.fill, standard),
    ]
    for block in blocks if len(blocks) > 1 else ():
        inside = np.isin(np.arange(len(spreads)), block.features)
        if block.kind == "table":
            name = f"{STANDARDISED_L1} (numbers and categories)"
            distances.append(L1Distance(name, scaler.fill, inside * standard))
        else:
            scale = inside / (spreads[inside].max() or np.inf)
            distances.append(CosineDistance(f"{COSINE} ({block.name})", scaler.fill, scale))
    return {distance.name: distance for distance in distances}


def code_distances(codes: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted Hamming distance of each of the (n, 2) pairs of rows of `codes`.

    Only the first `len(weights)` bits count.
    """
    words = as_words(codes)
    padded = np.pad(weights, (0, 64 * words.shape[1] - len(weights)))
    return paired_distances(words[pairs[:, 0]], words[pairs[:, 1]], padded)


def plain_distances(distance: PlainDistance, features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the plain distance of each of the (n, 2) pairs of rows of `features`."""
    rows, positions = np.unique(pairs, return_inverse=True)
    points = distance.points(features[rows])
    n_batches = 1 + pairs.size * points.shape[1] // _PAIR_BATCH_VALUES
    batches = np.array_split(positions.reshape(-1, 2), n_batches)
    return np.concatenate([distance.paired(*points[batch.T]) for batch in batches])


class NearestRows(NamedTuple):
    """Each query's nearest rows, nearest first. Both arrays have shape (queries, k)."""

    distances: np.ndarray
    positions: np.ndarray  # among the rows that were searched


def nearest(distances: np.ndarray, k: int) -> NearestRows:
    """Select the `k` smallest entries in each row of a (queries, rows) matrix."""
    positions = np.argpartition(distances, k - 1, axis=1)[:, :k]
    order = np.take_along_axis(distances, positions, axis=1).argsort(axis=1)
    positions = np.take_along_axis(positions, order, axis=1)
    return NearestRows(np.take_along_axis(distances, positions, axis=1), positions)


def nearest_in_chunks(
    distance: Distance, queries: np.ndarray, chunks: Iterable[np.ndarray], k: int
) -> NearestRows:
    """Search rows that are too many to hold at once. `queries` and each chunk hold points."""
    distances = np.full((len(queries), k), np.inf, np.float32)
    positions = np.zeros((len(queries), k), np.int64)
    start = 0
    for points in chunks:
        for block in query_blocks(len(queries), _BLOCK_DISTANCES // len(points)):
            # The first k columns are the best so far, and the others are this chunk's rows.
            both = np.hstack([distances[block], distance.between(queries[block], points)])
            distances[block], columns = nearest(both, k)
            earlier = np.take_along_axis(positions[block], np.minimum(columns, k - 1), axis=1)
            positions[block] = np.where(columns < k, earlier, start + columns - k)
        start += len(points)
    return NearestRows(distances, positions)


def query_blocks(n_queries: int, size: int) -> list[slice]:
    """Cut the queries into blocks of `size`, or of one query if `size` is 0."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, n_queries, size)]
