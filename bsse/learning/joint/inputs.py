"""What the network reads: the scaled features, or the main components of wide ones."""

from dataclasses import dataclass

import numpy as np

from bsse.model.embedding import Embedding
from bsse.model.projections import Linear
from bsse.model.scaling import Scaler

COMPONENTS = 128
_LEAST_VARIANCE_KEPT = 0.8
_ROWS_PER_COMPONENT = 8
_MOST_ROWS = 4096
_WHITENING = 0.3  # 0 leaves the components' spreads as they are, and 1 makes them equal


@dataclass(frozen=True)
class Inputs:
    """A basis makes each step cheaper and the descent better conditioned.

    It ends up multiplied into the first layer, so the finished model does not have one.
    """

    scaler: Scaler
    basis: np.ndarray | None = None  # (features, components) float32
    spreads: np.ndarray | None = None  # (components,) float32 deviations of the inputs
    start: Embedding | None = None  # a linear code, to whose values the network's are added

    @property
    def width(self) -> int:
        return len(self.scaler.fill) if self.basis is None else self.basis.shape[1]

    def of(self, features: np.ndarray) -> np.ndarray:
        """(n, features) in the user's units to float32 (n, width), then the start's values."""
        scaled = self.scaler.transform(features)
        inputs = scaled if self.basis is None else scaled @ self.basis
        if self.start is None:
            return inputs
        coefficients, bias = self.start_layer
        return np.hstack([inputs, scaled @ coefficients + bias.astype(np.float32)])

    @property
    def start_layer(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.start is not None and isinstance(self.start.projection, Linear)
        return self.start.projection.coefficients, -self.start.thresholds


def condense(sample: np.ndarray, scaler: Scaler) -> Inputs:
    """The main components of the (n, features) `sample`, if they hold most of its variance."""
    from sklearn.utils.extmath import randomized_svd

    if sample.shape[1] <= COMPONENTS or len(sample) < _ROWS_PER_COMPONENT * COMPONENTS:
        return Inputs(scaler)
    scaled = scaler.transform(sample[:: -(-len(sample) // _MOST_ROWS)])
    _, spreads, directions = randomized_svd(scaled, COMPONENTS, n_iter=2, random_state=0)
    if spreads @ spreads <= _LEAST_VARIANCE_KEPT * np.square(scaled).sum(dtype=np.float64):
        return Inputs(scaler)
    gains = (spreads + 0.02 * spreads[0]) ** -_WHITENING
    gains *= np.sqrt(len(scaled) / np.mean((spreads * gains) ** 2))
    basis = np.ascontiguousarray(directions.T * gains, np.float32)
    return Inputs(scaler, basis, (spreads * gains / np.sqrt(len(scaled))).astype(np.float32))
