"""The learned model: rows in, weighted binary codes out."""

import io
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bsse.kernels.encoding import pack_bits
from bsse.model.projections import FAMILIES, Projection
from bsse.model.scaling import Scaler

_BATCH_VALUES = 2**20  # Bounds each array that encoding makes, to 8 MB of float64.
_WIDEST_HIDDEN_LAYER = 512  # the most units that the joint learner gives a layer


def dense(rows: Any) -> np.ndarray:
    """Convert a sparse matrix to an array, and leave an array as it is."""
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


@dataclass(frozen=True)
class Embedding:
    """Bit m is 1 where projection m of the scaled row is at most `thresholds[m]`."""

    scaler: Scaler
    projection: Projection
    thresholds: np.ndarray  # (bits,) float64
    weights: np.ndarray  # (bits,) float64, none negative

    @property
    def n_bits(self) -> int:
        return len(self.weights)

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Encode dense or CSR rows as uint8 (n, ceil(bits / 8)) codes, lowest bit first."""
        step = max(1, _BATCH_VALUES // max(features.shape[1], self.n_bits, _WIDEST_HIDDEN_LAYER))
        if features.shape[0] <= step:
            values = self.projection.project(self.scaler.transform(dense(features)))
            return pack_bits(np.ascontiguousarray(values), self.thresholds)
        starts = range(0, features.shape[0], step)
        return np.concatenate([self.encode(features[start : start + step]) for start in starts])

    def to_bytes(self) -> bytes:
        """Return an .npz file of plain arrays."""
        family = next(name for name, kind in FAMILIES.items() if kind is type(self.projection))
        arrays: dict[str, Any] = {"thresholds": self.thresholds, "weights": self.weights}
        for prefix, part in (("scaler", self.scaler), (family, self.projection)):
            arrays |= {f"{prefix}.{k}": v for k, v in vars(part).items() if v is not None}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        parts: dict[str, dict[str, np.ndarray]] = {}
        for key, array in np.load(io.BytesIO(stored), allow_pickle=False).items():
            prefix, _, name = key.rpartition(".")
            parts.setdefault(prefix, {})[name] = array
        (family,) = parts.keys() & FAMILIES.keys()
        return cls(Scaler(**parts["scaler"]), FAMILIES[family](**parts[family]), **parts[""])
