"""The element-wise steps of gradient descent, each in one pass over memory."""

import numpy as np

from bsse.kernels.jit import kernel

_MEAN_DECAY = 0.9  # Adam's beta 1, at its usual value.
_SQUARE_DECAY = 0.99  # Adam's beta 2. The usual 0.999 is smoother, but adapts more slowly.


@kernel
def adam_step(
    state: np.ndarray, gradient: np.ndarray, step: int, rate: float, weight_decay: float
) -> None:
    """Take step number `step` (from 1) of AdamW, in place (Loshchilov and Hutter 2019).

    `state` is float32 (3, parameters): the parameters, and the running mean and mean square of
    their gradient.
    """
    parameters, mean, square = state[0], state[1], state[2]
    real = np.float32
    step_size = real(rate * np.sqrt(1 - _SQUARE_DECAY**step) / (1 - _MEAN_DECAY**step))
    shrinkage = real(1 - rate * weight_decay)
    for place in range(len(gradient)):
        # The small constants keep a dead unit's averages from becoming slow subnormal numbers.
        slope = gradient[place] + real(1e-18)
        mean[place] += real(1 - _MEAN_DECAY) * (slope - mean[place])
        square[place] += real(1 - _SQUARE_DECAY) * (slope * slope + real(1e-16) - square[place])
        parameters[place] = shrinkage * parameters[place] - step_size * mean[place] / np.sqrt(
            square[place]
        )
