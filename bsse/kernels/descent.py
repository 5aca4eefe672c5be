"""The element-wise steps of gradient descent, each in one pass over memory."""

import numpy as np

from bsse.kernels.jit import kernel

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99


@kernel
def adam_step(
    state: np.ndarray, gradient: np.ndarray, step: int, rate: float, weight_decay: float
) -> None:
    """Step `step` (from 1) of AdamW, in place (Loshchilov and Hutter 2019).

    `state` is float32 (3, parameters): the parameters, and the running mean and mean square of
    their gradient.
    """
    parameters, mean, square = state[0], state[1], state[2]
    real = np.float32
    size = real(rate * np.sqrt(1 - _SQUARE_DECAY**step) / (1 - _MEAN_DECAY**step))
    kept = real(1 - rate * weight_decay)
    for at in range(len(gradient)):
        # The small constants keep a dead unit's averages from becoming slow subnormal numbers.
        slope = gradient[at] + real(1e-18)
        mean[at] += real(1 - _MEAN_DECAY) * (slope - mean[at])
        square[at] += real(1 - _SQUARE_DECAY) * (slope * slope + real(1e-16) - square[at])
        parameters[at] = kept * parameters[at] - size * mean[at] / np.sqrt(square[at])
