"""What the network reads: the scaled features, or the principal components of wide ones."""

from dataclasses import dataclass

import numpy as np

from bsse.model.embedding import Embedding
from bsse.model.projections import Linear
from bsse.model.scaling import Scaler

N_COMPONENTS = 128  # More keep more of a wide row, and slow every step.
_LEAST_VARIANCE_KEPT = 0.8  # Components that hold less would drop too much of what rows differ by.
_ROWS_PER_COMPONENT = 8  # From fewer rows, the components would mostly describe the sample.
_MOST_ROWS = 4096  # Bounds the time of the decomposition.
_WHITENING = 0.3  # Tuned. At 0 the components keep their spreads, and at 1 all get the same.
_SPREAD_FLOOR = 0.02  # of the largest spread, so that whitening does not blow up mere noise


@dataclass(frozen=True)
class NetworkInputs:
    """The map from a row's features to what the network reads.

    A `basis` makes each step cheaper and the descent better conditioned. It ends up multiplied
    into the first layer, so the finished model does not have one.
    """

    scaler: Scaler
    basis: np.ndarray | None = None  # (features, components) float32
    spreads: np.ndarray | None = None  # (components,) float32 deviations of the inputs
    start: Embedding | None = None  # a linear code, to whose values the network's are added

    @property
    def width(self) -> int:
        return len(self.scaler.fill) if self.basis is None else self.basis.shape[1]

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return float32 rows of `width` inputs, followed by the values of any `start`."""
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


def principal_inputs(sample: np.ndarray, scaler: Scaler) -> NetworkInputs:
    """Read rows by the principal components of `sample`, if those hold most of its variance."""
    from sklearn.utils.extmath import randomized_svd

    if sample.shape[1] <= N_COMPONENTS or len(sample) < _ROWS_PER_COMPONENT * N_COMPONENTS:
        return NetworkInputs(scaler)
    scaled = scaler.transform(sample[:: -(-len(sample) // _MOST_ROWS)])
    _, spreads, directions = randomized_svd(scaled, N_COMPONENTS, n_iter=2, random_state=0)
    if spreads @ spreads <= _LEAST_VARIANCE_KEPT * np.square(scaled).sum(dtype=np.float64):
        return NetworkInputs(scaler)
    gains = (spreads + _SPREAD_FLOOR * spreads[0]) ** -_WHITENING
    gains *= np.sqrt(len(scaled) / np.mean((spreads * gains) ** 2))
    basis = np.ascontiguousarray(directions.T * gains, np.float32)
    return NetworkInputs(scaler, basis, (spreads * gains / np.sqrt(len(scaled))).astype(np.float32))
