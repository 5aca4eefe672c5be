"""Real-valued distances, as blends of the plain one, the closed forms, and a code's margins."""

from dataclasses import dataclass, replace

import numpy as np

from bsse.model.embedding import Embedding
from bsse.model.exact import round_coefficients
from bsse.model.projections import Axis, Linear
from bsse.model.rescorer import Part, Rescorer
from bsse.model.scaling import Scaler

_SAMPLE_ROWS = 2048  # enough for each part's variance and each dimension's range


@dataclass(frozen=True)
class Blend:
    """The share of a distance that comes from each source, in any common unit."""

    scaling: str
    by_angle: bool  # whether a row's direction counts and its length does not, as for a vector
    plain: float = 0.0
    whitened: float = 0.0
    ridge: float = 0.0
    code: float = 0.0
    regularisation: float = 1.0  # of the whitening, or of the ridge regression
    self_training: bool = False  # of the ridge regression

    @property
    def name(self) -> str:
        sources = {
            "the plain distance": self.plain,
            "the whitened distance": self.whitened,
            "a ridge regression": self.ridge,
            "the code's own projections": self.code,
        }
        return " and ".join(name for name, share in sources.items() if share)


def plain_part(scaler: Scaler, by_angle: bool) -> Part:
    """The scaled features themselves, without those that count for nothing."""
    counted = scaler.scale if scaler.gains is None else scaler.scale * scaler.gains
    columns = np.flatnonzero(counted) if counted.any() else np.zeros(1, np.int64)
    ones = np.ones(len(columns))
    return Part(Embedding(scaler, Axis(columns), np.zeros(len(ones)), ones), ones, float(by_angle))


def cosine_part(scaler: Scaler, sample: np.ndarray) -> Part:
    """The cosine of the rows as they were given: not centred, and with no large value damped."""
    largest = float(np.abs(scaler.impute(sample)).max()) or 1.0
    width = len(scaler.fill)
    none = np.empty((width, 0))
    return plain_part(
        Scaler(scaler.fill, np.zeros(width), np.full(width, 1 / largest), none, none), True
    )


def linear_part(scaler: Scaler, matrix: np.ndarray, centre: np.ndarray, by_angle: bool) -> Part:
    """The outputs of a (width, outputs) `matrix`, less their `centre`."""
    ones = np.ones(matrix.shape[1])
    projection = Linear(round_coefficients(np.ascontiguousarray(matrix)))
    return Part(Embedding(scaler, projection, centre.astype(float), ones), ones, float(by_angle))


def code_part(code: Embedding) -> Part:
    return Part(None, np.sqrt(code.weights), 1.0)


def join_parts(
    shares: list[tuple[float, Part]], code: Embedding | None, sample: np.ndarray
) -> Rescorer:
    """Size each part so that it makes its share of the variance of the `sample`'s vectors."""
    sample = sample[:: -(-len(sample) // _SAMPLE_ROWS)]
    margins = code.margins(sample) if code else None
    total = sum(share for share, _ in shares)
    parts, vectors = [], []
    for share, part in shares:
        unsized = part.vectors(sample, margins)
        factor = float(share / total / (unsized.var(axis=0, dtype=float).sum() or 1)) ** 0.5
        parts.append(replace(part, gains=factor * part.gains, length=factor * part.length))
        vectors.append(factor * unsized)
    return Rescorer.fit(parts, np.hstack(vectors))
