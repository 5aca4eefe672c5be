"""The families of projection f(x).

`project` takes (n, width) scaled rows and gives (n, outputs) float64 values that do not depend
on the batch. The last axis of each array runs over the outputs, apart from those of hidden layers.
The names of the fields are stored in every index, so they must not change.
"""

from dataclasses import dataclass

import numpy as np

from bsse.kernels.encoding import polynomial_values, rectify
from bsse.model.exact import exact_product


@dataclass(frozen=True)
class Axis:
    """f(x) = x[column]."""

    columns: np.ndarray  # (outputs,) int64

    def project(self, scaled: np.ndarray) -> np.ndarray:
        return scaled[:, self.columns].astype(np.float64)


@dataclass(frozen=True)
class Linear:
    """f(x) = x @ coefficients."""

    coefficients: np.ndarray  # (width, outputs), from `round_coefficients`

    def project(self, scaled: np.ndarray) -> np.ndarray:
        return exact_product(scaled, self.coefficients)


@dataclass(frozen=True)
class Polynomial:
    """f(x) = sum over terms of coefficient * x[column 0] ** power 0 * x[column 1] ** power 1."""

    columns: np.ndarray  # (2, terms, outputs) int64
    powers: np.ndarray  # (2, terms, outputs) int64, from 0 to 2
    coefficients: np.ndarray  # (terms, outputs)

    def project(self, scaled: np.ndarray) -> np.ndarray:
        return polynomial_values(scaled, self.columns, self.powers, self.coefficients)


@dataclass(frozen=True)
class Neural:
    """Linear projections of rectified hidden layers. All coefficients are rounded as `Linear`'s."""

    hidden_coefficients: np.ndarray  # (width, units)
    inner_coefficients: np.ndarray  # (layers - 1, units, units)
    hidden_bias: np.ndarray  # (layers, units)
    coefficients: np.ndarray  # (units, outputs)
    direct_coefficients: np.ndarray | None = None  # (width, outputs), past the hidden layers

    def project(self, scaled: np.ndarray) -> np.ndarray:
        hidden = scaled
        for layer in range(len(self.hidden_bias)):
            coefficients = self.inner_coefficients[layer - 1] if layer else self.hidden_coefficients
            hidden = rectify(exact_product(hidden, coefficients), self.hidden_bias[layer])
        values = exact_product(hidden, self.coefficients)
        if self.direct_coefficients is not None:
            values += exact_product(scaled, self.direct_coefficients)
        return values


Projection = Axis | Linear | Polynomial | Neural
FAMILIES: dict[str, type[Projection]] = {
    "axis": Axis,
    "linear": Linear,
    "polynomial": Polynomial,
    "neural": Neural,
}
