"""A small network whose outputs become the bits, with its gradient."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bsse.learning.joint.inputs import NetworkInputs
from bsse.model.embedding import Embedding
from bsse.model.exact import round_coefficients
from bsse.model.projections import Linear, Neural, Projection

_FIRST_BIAS_SPREAD = 0.5  # Without it, every first boundary would pass through the data's centre.

Layer = tuple[np.ndarray, np.ndarray]  # (inputs, outputs) coefficients and (outputs,) bias


@dataclass(frozen=True)
class Network:
    """Rectified layers, then the bits, then a linear head that only training uses.

    It holds sizes alone. Parameters and gradients are flat vectors, which `layers` cuts up.
    """

    width: int
    hidden: tuple[int, ...]  # the units of each hidden layer, all equal; none for a linear code
    n_bits: int
    head_outputs: int

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(pairwise((self.width, *self.hidden, self.n_bits, self.head_outputs)))

    @property
    def n_parameters(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    def layers(self, vector: np.ndarray) -> list[Layer]:
        """Return views of `vector`, from the first layer to the head."""
        layers = []
        for inputs, outputs in self.shapes:
            size = (inputs + 1) * outputs
            block, vector = vector[:size], vector[size:]
            block = block.reshape(inputs + 1, outputs)
            layers.append((block[:-1], block[-1]))
        return layers

    def initial_parameters(self, rng: np.random.Generator, zero_output: bool = False) -> np.ndarray:
        """Draw the first parameters. With `zero_output`, they add nothing to a starting code."""
        parameters = np.zeros(self.n_parameters, np.float32)
        layers = self.layers(parameters)
        for coefficients, _ in layers[:-1]:
            coefficients[:] = rng.standard_normal(coefficients.shape, np.float32)
            coefficients /= np.sqrt(len(coefficients))
        layers[0][1][:] = rng.normal(0, _FIRST_BIAS_SPREAD, len(layers[0][1]))
        if zero_output:
            layers[-2][0][:] = layers[-2][1][:] = 0
        return parameters

    def outputs(self, layers: list[Layer], rows: np.ndarray) -> list[np.ndarray]:
        """Run `forward` on rows whose columns past the inputs are a starting code's values."""
        outputs = forward(layers, rows[:, : self.width])
        if rows.shape[1] > self.width:
            outputs[-1] += rows[:, self.width :]
        return outputs

    def embedding(self, parameters: np.ndarray, inputs: NetworkInputs) -> Embedding:
        """Make the hard code, in which a bit is set where its soft value is at most 0."""
        layers = self.layers(parameters)
        if inputs.basis is not None:
            layers[0] = inputs.basis @ layers[0][0], layers[0][1]
        *hidden, (coefficients, bias), _ = layers
        direct = None
        if inputs.start is not None:
            direct, offsets = inputs.start_layer
            bias = bias + offsets
            coefficients = coefficients if hidden else coefficients + direct
        projection: Projection = Linear(round_coefficients(coefficients))
        if hidden:
            first, *inner = (round_coefficients(matrix) for matrix, _ in hidden)
            units = self.hidden[0]
            projection = Neural(
                first,
                np.array(inner, np.float32).reshape(-1, units, units),
                np.array([offset for _, offset in hidden], np.float64),
                round_coefficients(coefficients),
                direct,
            )
        return Embedding(inputs.scaler, projection, -bias.astype(np.float64), np.ones(self.n_bits))


def forward(layers: list[Layer], inputs: np.ndarray) -> list[np.ndarray]:
    """Return the inputs, each hidden layer's output, and the values whose signs are the bits."""
    outputs = [inputs]
    for number, (coefficients, bias) in enumerate(layers, 1):
        values = outputs[-1] @ coefficients
        values += bias
        outputs.append(np.maximum(values, 0, out=values) if number < len(layers) else values)
    return outputs


def backward(
    layers: list[Layer],
    outputs: list[np.ndarray],
    gradient: np.ndarray,
    layer_gradients: list[Layer],
) -> None:
    """Fill `layer_gradients` from the loss's `gradient` by the last of `forward`'s outputs."""
    for number in reversed(range(len(layers))):
        np.matmul(outputs[number].T, gradient, out=layer_gradients[number][0])
        gradient.sum(axis=0, out=layer_gradients[number][1])
        if number:
            gradient = gradient @ layers[number][0].T
            gradient *= outputs[number] > 0


class SoftCodes:
    """The tanh of each row's values, after dividing them by their root mean square.

    A row's size changes none of its bits. Left in, it grows until tanh is flat, and a row with
    the wrong code can no longer be moved.
    """

    def __init__(self, values: np.ndarray, sharpness: float) -> None:
        sizes = np.sqrt(np.einsum("nb,nb->n", values, values)[:, None] / values.shape[1] + 1e-2)
        self._directions = values / sizes
        self._gains = sharpness / sizes
        self.codes = np.tanh(sharpness * self._directions)

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        """Convert the loss's gradient by the codes to its gradient by the values."""
        gradient = gradient * (1 - self.codes**2)
        radial = np.einsum("nb,nb->n", gradient, self._directions)[:, None] / gradient.shape[1]
        return (gradient - radial * self._directions) * self._gains
