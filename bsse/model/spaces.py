"""Distances between every query and every row: by a code, or with no learning at all."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from bsse.kernels.distances import l1_matrix
from bsse.model.embedding import Embedding
from bsse.model.scaling import Scaler

COSINE, L1, STANDARDISED_L1 = PLAIN_DISTANCES = "cosine", "L1", "standardised L1"
TOKENS = "token cosine"  # of records, whose tokens weigh their rarity


class Space(Protocol):
    def points(self, features: np.ndarray) -> np.ndarray:
        """(n, width) features in the user's units, as `between` takes them."""

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """float32 (queries, rows) distances between points."""


@dataclass(frozen=True)
class CodeSpace:
    """Points are bits as +1 and -1, so that all distances are one matrix product."""

    embedding: Embedding

    def points(self, features: np.ndarray) -> np.ndarray:
        codes = self.embedding.encode(features)
        return 2 * np.unpackbits(codes, 1, self.embedding.n_bits, "little").astype(np.float32) - 1

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        halves = (self.embedding.weights / 2).astype(np.float32)
        return np.maximum(halves.sum() - (queries * halves) @ rows.T, 0)


@dataclass(frozen=True)
class PlainSpace:
    """One of PLAIN_DISTANCES on the unquantised features."""

    name: str
    fill: np.ndarray  # (width,) what a missing value reads as
    scale: np.ndarray  # (width,)

    @classmethod
    def of(cls, name: str, scaler: Scaler, spread: np.ndarray) -> Self:
        """`spread` is each feature's standard deviation."""
        units = spread if name == STANDARDISED_L1 else np.full(len(spread), spread.max())
        return cls(name, scaler.fill, 1 / np.where(units > 0, units, np.inf))

    def points(self, features: np.ndarray) -> np.ndarray:
        filled = np.where(np.isnan(features), self.fill, features)
        if self.name not in (
            COSINE,
            TOKENS,
        ):  # Centred, so that float32 keeps the differences of large values.
            return np.clip((filled - self.fill) * self.scale, -1e30, 1e30).astype(np.float32)
        scaled = np.clip(filled * self.scale, -1e30, 1e30)
        return (scaled / (np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-30)).astype(np.float32)

    def between(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.name in (COSINE, TOKENS):
            return np.maximum(1 - queries @ rows.T, 0)
        return l1_matrix(queries, np.ascontiguousarray(rows.T))

    def paired(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(pairs,) distances between points, row against row."""
        if self.name in (COSINE, TOKENS):
            return 1 - np.einsum("pw,pw->p", left, right)
        return np.abs(left - right).sum(axis=1)


def spread_of(imputed: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, in units however large or small."""
    largest = np.abs(imputed).max(axis=0).astype(np.float64) + 1e-300
    return largest * (imputed / largest).std(axis=0)
