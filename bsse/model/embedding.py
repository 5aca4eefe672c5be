"""The learned model: rows in, weighted binary codes out."""

import io
from collections.abc import Mapping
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
    spreads: np.ndarray | None = None  # (bits,) of each projection, where that was measured

    @property
    def n_bits(self) -> int:
        return len(self.weights)

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Encode dense or CSR rows as uint8 (n, ceil(bits / 8)) codes, lowest bit first."""
        codes = [pack_bits(self._project(rows), self.thresholds) for rows in self.batches(features)]
        return codes[0] if len(codes) == 1 else np.concatenate(codes)

    def batches(self, features: np.ndarray) -> list[np.ndarray]:
        """Cut rows into at least one batch, each small enough to project at once."""
        step = max(1, _BATCH_VALUES // max(features.shape[1], self.n_bits, _WIDEST_HIDDEN_LAYER))
        if features.shape[0] <= step:
            return [features]
        return [features[start : start + step] for start in range(0, features.shape[0], step)]

    def margins(self, features: np.ndarray) -> np.ndarray:
        """Return how far each projection is above its threshold, in spreads: (n, bits) float64."""
        margins = self._project(features)
        margins -= self.thresholds
        if self.spreads is not None:
            margins /= self.spreads
        return margins

    def codes_of(self, margins: np.ndarray) -> np.ndarray:
        return pack_bits(margins, np.zeros(self.n_bits))

    def _project(self, features: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.projection.project(self.scaler.transform(dense(features))))

    def to_arrays(self) -> dict[str, Any]:
        family = next(name for name, kind in FAMILIES.items() if kind is type(self.projection))
        arrays = {"thresholds": self.thresholds, "weights": self.weights, "spreads": self.spreads}
        for prefix, part in (("scaler", self.scaler), (family, self.projection)):
            arrays |= {f"{prefix}.{name}": array for name, array in vars(part).items()}
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        parts: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            prefix, _, name = key.rpartition(".")
            parts.setdefault(prefix, {})[name] = array
        (family,) = parts.keys() & FAMILIES.keys()
        return cls(Scaler(**parts["scaler"]), FAMILIES[family](**parts[family]), **parts[""])

    def to_bytes(self) -> bytes:
        """Return an .npz file of plain arrays."""
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **self.to_arrays())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls.from_arrays(np.load(io.BytesIO(stored), allow_pickle=False))
