"""The learned distance in real numbers, which orders the rows that a code proposes."""

import io
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bsse.kernels.encoding import resize_rows
from bsse.model.embedding import Embedding

_LEVELS = 255  # A stored value is one byte.
_HEADROOM = 0.1  # of a dimension's range in the sample, on each side, for rows that go further


@dataclass(frozen=True)
class Part:
    """Some of a vector's dimensions: the margins of an embedding, before they become bits."""

    embedding: Embedding | None  # None stands for the index's own code, whose margins are at hand
    gains: np.ndarray  # (dimensions,) float64, which multiply the margins
    length: float = 0.0  # Unless this is 0, each row is then brought to this length.

    def vectors(self, features: np.ndarray, code_margins: np.ndarray | None) -> np.ndarray:
        margins = self.embedding.margins(features) if self.embedding else code_margins
        assert margins is not None
        return resize_rows(margins, self.gains, self.length)


@dataclass(frozen=True)
class Rescorer:
    """Turns rows into vectors whose squared Euclidean distance is 2 for the average pair.

    An index stores each value as a byte, which stands for `lows + byte * steps`.
    """

    parts: tuple[Part, ...]
    lows: np.ndarray  # (dimensions,) float32
    steps: np.ndarray  # (dimensions,) float32, above 0

    @classmethod
    def fit(cls, parts: list[Part], vectors: np.ndarray) -> Self:
        """Choose the bytes' range from the `vectors` that the parts make of a sample."""
        lows, highs = vectors.min(axis=0), vectors.max(axis=0)
        spans = highs - lows
        # A dimension that hardly varies in the sample may still do so in other rows.
        widths = np.maximum((1 + 2 * _HEADROOM) * spans, max(np.median(spans) / 2, 1e-6))
        return cls(tuple(parts), (lows + highs - widths) / 2, widths / _LEVELS)

    @property
    def width(self) -> int:
        return len(self.lows)

    @property
    def reads_code(self) -> bool:
        return any(part.embedding is None for part in self.parts)

    def vectors(self, features: np.ndarray, code_margins: np.ndarray | None) -> np.ndarray:
        """Return float32 (n, width) values in units of a byte, neither rounded nor clipped."""
        vectors = np.hstack([part.vectors(features, code_margins) for part in self.parts])
        vectors -= self.lows
        vectors /= self.steps
        return vectors

    def to_bytes(self) -> bytes:
        """Return an .npz file of plain arrays."""
        arrays: dict[str, Any] = {"lows": self.lows, "steps": self.steps}
        arrays["lengths"] = [part.length for part in self.parts]
        for number, part in enumerate(self.parts):
            arrays[f"{number}/gains"] = part.gains
            if part.embedding:
                arrays |= {f"{number}/{k}": v for k, v in part.embedding.to_arrays().items()}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(stored), allow_pickle=False))
        parts = []
        for number, length in enumerate(arrays["lengths"].tolist()):
            prefix = f"{number}/"
            named = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
            gains = named.pop("gains")
            parts.append(Part(Embedding.from_arrays(named) if named else None, gains, length))
        return cls(tuple(parts), arrays["lows"], arrays["steps"])


def as_bytes(vectors: np.ndarray) -> np.ndarray:
    """Round the result of `Rescorer.vectors` to the uint8 values that an index stores."""
    return np.rint(vectors).clip(0, _LEVELS).astype(np.uint8)


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distance from each row of `left` to each of `right`."""
    squares = (-2 * left) @ right.T
    squares += np.einsum("nw,nw->n", left, left)[:, None]
    squares += np.einsum("nw,nw->n", right, right)
    return np.maximum(squares, 0, out=squares)


def scores_of(squares: np.ndarray) -> np.ndarray:
    """Convert squared distances to scores: 1 for equal vectors, and 0 for the average pair."""
    return 1 - squares / 2


def encode_rows(
    code: Embedding, rescorer: Rescorer | None, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the codes of rows and, if there is a rescorer, their vectors as bytes."""
    if rescorer is None:
        return code.encode(features), None
    codes, vectors = [], []
    for batch in code.batches(features):
        margins = code.margins(batch)
        codes.append(code.codes_of(margins))
        vectors.append(as_bytes(rescorer.vectors(batch, margins)))
    return np.concatenate(codes), np.concatenate(vectors)
