"""The learned model: rows in, weighted binary codes out."""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bsse.model.projections import FAMILIES, Linear, Neural, Projection
from bsse.model.scaling import Scaler

_BATCH_VALUES = 2**20


def dense(rows: Any) -> np.ndarray:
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
        """Dense or CSR (n, width) rows to uint8 (n, ceil(bits / 8)) codes, lowest bit first."""
        codes = np.empty((features.shape[0], -(-self.n_bits // 8)), np.uint8)
        step = max(1, _BATCH_VALUES // max(features.shape[1], self.n_bits, 512))
        for start in range(0, len(codes), step):
            rows = dense(features[start : start + step])
            values = self._widened.project(self.scaler.transform(rows))
            codes[start : start + step] = np.packbits(values <= self.thresholds, 1, "little")
        return codes

    @cached_property
    def _widened(self) -> Projection:
        """With coefficients in the precision of their products: for one row, casting costs most."""
        if not isinstance(self.projection, Linear | Neural):
            return self.projection
        parts = vars(self.projection).items()
        wide = {k: v.astype(np.float64) for k, v in parts if "coefficients" in k and v is not None}
        return replace(self.projection, **wide)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_widened"}

    def to_bytes(self) -> bytes:
        """An .npz file of plain arrays."""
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
