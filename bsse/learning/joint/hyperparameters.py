"""How large a network to train, for how long, and on which losses.

The constants here were tuned. Each comment says what its value trades off.
"""

from dataclasses import dataclass, replace

import numpy as np

from bsse.learning.examples.types import ExampleSummary
from bsse.learning.joint.network import Network

MOST_WORK = 8e12  # multiply-adds: about four minutes on one core
_STEP_OVERHEAD = 1.5e7  # what a step costs besides its products, in multiply-adds
_AGREEMENT_OVERHEAD = 250  # likewise, for each two rows of a batch

_TINY_ROWS = 100  # So few training rows can support only the smallest network.
_SMALL_ROWS = 10_000  # Under this many, a network can memorise them.
_LARGE_ROWS = 100_000  # Past this many, the network's own size is the limit.

# The units of a hidden layer. More fit finer shapes, overfit sooner, and slow every query.
_TINY_UNITS = 32
_SMALL_UNITS = 128
_USUAL_UNITS = 256

_EPOCHS = 24  # More passes fit better, and take longer in proportion.
_FEWEST_STEPS = 40  # Even the cheapest trial must get past its warm-up.
_MOST_STEPS = 12_000  # Bounds the time on many rows, which then get fewer passes.
_SETTLING_STEPS = 500  # Adam needs about this many, however few passes they make; or one a row.
_LINEAR_SPEED_UP = 3  # With no hidden layer to shape, descent is that much shorter.
_BATCH_ROWS = 128  # A larger batch has more negatives for each row, at a cost of its square.

# Adam moves every weight by about the rate, so a layer's output moves by the rate times its width.
_RATE_TIMES_UNITS = 1.2
_RATE_BOUNDS = (3e-3, 1e-2)  # Slower would not finish in the steps; faster is less stable.
_NARROW_INPUTS = 32  # A linear map of fewer inputs has so few weights that they must move faster:
_NARROW_LINEAR_RATE = 0.03
_WARM_START_RATE_SHARE = 0.2  # A good code should move slowly under a few pairs, which say little.
_WEIGHT_DECAY = 0.1  # More decay overfits less, and fits less.

# Soft codes generalise better when there is much to learn; hard ones waste fewer bits.
_SMALL_SHARPNESS = 3.5
_USUAL_SHARPNESS = 1.5
_RARE_SHARPNESS = 1.2

# The less the examples say about a row, the more of its own features the code must keep.
_GEOMETRY = {"label": 4.0, "target": 2.0, "pairs": 0.0}

# In deviations of an input. A class has room for blur, and a target has none.
_NOISE = {"label": 0.15, "target": 0.01}
_PAIR_NOISE_PER_ROOT_WIDTH = 0.015  # Without noise, wide rows are memorised pair by pair.
_PAIR_NOISE_BOUNDS = (0.03, 0.17)  # Too much would hide the fine detail that tells rows apart.

_SPARSITY_PER_INPUT_AND_ROW = 10.0  # A useless input fits more noise, the fewer rows each has.
_MOST_SPARSITY = 0.15  # More would switch useful inputs off too.


@dataclass(frozen=True)
class Hyperparameters:
    """The numbers of one training run. All follow from counts, never from the clock."""

    hidden: tuple[int, ...]  # the units of each hidden layer
    n_bits: int
    batch_rows: int
    steps: int
    learning_rate: float
    weight_decay: float
    sharpness: float  # the gain inside tanh at the last step; it starts at 1
    noise: float  # the deviation added to each input
    sparsity: float  # the strength of a group lasso that switches useless inputs off
    geometry: float  # the weight of reconstructing the inputs from the code
    seed: int
    within: float | None = None  # the user's distance between near targets

    def step_work(self, width: int) -> float:
        """Estimate the cost of one step on inputs of this width, in multiply-adds."""
        network = Network(width, self.hidden, self.n_bits, width if self.geometry else 0)
        agreements = self.batch_rows * (2 * self.n_bits + _AGREEMENT_OVERHEAD)
        return _STEP_OVERHEAD + self.batch_rows * (3 * network.n_parameters + agreements)


def choose_hyperparameters(
    summary: ExampleSummary,
    width: int,
    family: str,
    n_bits: int,
    seed: int,
    most_work: float = MOST_WORK,
    warm_start: bool = False,
) -> Hyperparameters:
    """Size a run for these examples as inputs of `width`, within `most_work` multiply-adds."""
    n_rows = summary.training_rows
    small = summary.few_examples and n_rows < _SMALL_ROWS
    rare_partners = (
        summary.kind == "pairs"
        or summary.task == "entities"
        or (summary.kind == "label" and summary.semi_supervised)
    )
    batch_rows = _BATCH_ROWS
    weight_decay = _WEIGHT_DECAY
    sharpness = _SMALL_SHARPNESS if small else _USUAL_SHARPNESS
    if rare_partners and not small:
        batch_rows *= 2  # Rare partners are told apart only among many negatives.
        weight_decay *= 2
        sharpness = _RARE_SHARPNESS

    units = _hidden_units(n_rows, small, n_bits)
    learning_rate = float(np.clip(_RATE_TIMES_UNITS / units, *_RATE_BOUNDS))
    if family == "linear" and width < _NARROW_INPUTS:
        learning_rate = _NARROW_LINEAR_RATE
    if warm_start and rare_partners and small:
        learning_rate *= _WARM_START_RATE_SHARE

    steps = _steps(n_rows, batch_rows, rare_partners)
    sparsity = min(_SPARSITY_PER_INPUT_AND_ROW * width / n_rows, _MOST_SPARSITY)
    unbounded = Hyperparameters(
        hidden=(units, units) if family == "neural" else (),
        n_bits=n_bits,
        batch_rows=min(batch_rows, n_rows),
        steps=steps if family == "neural" else steps // _LINEAR_SPEED_UP,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        sharpness=sharpness,
        noise=_pair_noise(width) if summary.kind == "pairs" else _NOISE[summary.kind],
        sparsity=sparsity if small else 0.0,
        geometry=_GEOMETRY[summary.kind],
        seed=seed,
    )
    affordable = int(most_work / unbounded.step_work(width))
    return replace(unbounded, steps=max(min(unbounded.steps, affordable), _FEWEST_STEPS))


def _steps(n_rows: int, batch_rows: int, rare_partners: bool) -> int:
    settling = min(n_rows, 2 * _SETTLING_STEPS if rare_partners else _SETTLING_STEPS)
    steps = max(settling, min(_EPOCHS * n_rows // batch_rows, _MOST_STEPS))
    return 2 * steps if rare_partners and n_rows >= _LARGE_ROWS else steps


def _pair_noise(width: int) -> float:
    return float(np.clip(_PAIR_NOISE_PER_ROOT_WIDTH * np.sqrt(width), *_PAIR_NOISE_BOUNDS))


def _hidden_units(n_rows: int, small: bool, n_bits: int) -> int:
    if small:
        return _TINY_UNITS if n_rows < _TINY_ROWS else _SMALL_UNITS
    if n_rows >= _LARGE_ROWS and n_bits >= _USUAL_UNITS:
        return 2 * _USUAL_UNITS  # A layer no wider than the code would leave its bits too alike.
    return _USUAL_UNITS
