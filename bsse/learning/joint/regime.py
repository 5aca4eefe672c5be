"""How large a network to train, for how long, and on which losses."""

from dataclasses import dataclass, replace

import numpy as np

from bsse.learning.examples.records import ExampleSummary
from bsse.learning.joint.network import Network

MOST_WORK = 8e12  # multiply-adds: about four minutes on one core
_STEP_OVERHEAD = 1.5e7  # what a step costs besides its products, in multiply-adds
_AGREEMENT_OVERHEAD = 250  # likewise, for each two rows of a batch

# Training rows. Under _SMALL a network can memorise them; past _LARGE it is the limit itself.
_TINY, _SMALL, _LARGE = 100, 10_000, 100_000
_TINY_UNITS, _SMALL_UNITS, _USUAL_UNITS = 32, 128, 256

_EPOCHS = 24
_FEWEST_STEPS, _MOST_STEPS = 40, 12_000
_SETTLING_STEPS = 500  # Adam needs about this many, however few passes they make; or one a row.
_LINEAR_SPEED_UP = 3  # With no hidden layer to shape, descent is that much shorter.
_BATCH_ROWS = 128

# Adam moves every weight by about the rate, so a layer's output moves by the rate times its width.
_RATE_TIMES_UNITS = 1.2
_SLOWEST_RATE, _FASTEST_RATE = 3e-3, 1e-2
_NARROW_INPUTS, _NARROW_LINEAR_RATE = 32, 0.03
_WEIGHT_DECAY = 0.1
# A pair says little, so a code that is good already should move slowly under a few of them.
_RATE_SHARE_FROM_A_START = 0.2

# Soft codes generalise better when there is much to learn; hard ones waste fewer bits.
_HARD, _SOFT, _SOFTEST = 3.5, 1.5, 1.2

# The less the examples say about a row, the more of its own features the code must keep.
_GEOMETRY = {"label": 4.0, "target": 2.0, "pairs": 0.0}

# In deviations of an input. A class has room for blur, and a target has none.
_NOISE = {"label": 0.15, "target": 0.01}
_PAIR_NOISE_PER_ROOT_WIDTH, _LEAST_PAIR_NOISE, _MOST_PAIR_NOISE = 0.015, 0.03, 0.17

# A useless input fits more noise the fewer rows there are for each input.
_SPARSITY_PER_INPUT_AND_ROW, _MOST_SPARSITY = 10.0, 0.15


@dataclass(frozen=True)
class Regime:
    """The numbers of one training run. All follow from counts, never from the clock."""

    hidden: tuple[int, ...]  # the units of each hidden layer
    n_bits: int
    batch_rows: int
    steps: int
    rate: float
    weight_decay: float
    sharpness: float  # the gain inside tanh at the last step; it starts at 1
    noise: float  # the deviation added to each input
    sparsity: float  # the strength of a group lasso that switches useless inputs off
    geometry: float  # the weight of reading the inputs back from the code
    seed: int
    within: float | None = None  # the user's distance between near targets

    def step_work(self, width: int) -> float:
        """The multiply-adds of one step on inputs of this width, or what costs as much."""
        network = Network(width, self.hidden, self.n_bits, width * bool(self.geometry))
        agreements = self.batch_rows * (2 * self.n_bits + _AGREEMENT_OVERHEAD)
        return _STEP_OVERHEAD + self.batch_rows * (3 * network.n_parameters + agreements)


def choose_regime(
    outline: ExampleSummary,
    width: int,
    family: str,
    n_bits: int,
    seed: int,
    most_work: float = MOST_WORK,
    started: bool = False,
) -> Regime:
    """Sizes for `outline`'s examples, as inputs of `width`, within `most_work` multiply-adds."""
    kind, n_rows = outline.kind, outline.training_rows
    small = outline.few_examples and n_rows < _SMALL
    # Rare partners are told apart only among many rivals. Otherwise more steps serve better.
    rare = (
        kind == "pairs"
        or outline.task == "entities"
        or (kind == "label" and outline.semi_supervised)
    )
    many_rare = rare and not small
    batch_rows = _BATCH_ROWS * (1 + many_rare)
    units = _units(n_rows, small, n_bits)
    settling = min(n_rows, _SETTLING_STEPS * (1 + rare))
    steps = max(settling, min(_EPOCHS * n_rows // batch_rows, _MOST_STEPS))
    if rare and n_rows >= _LARGE:
        steps *= 2
    rate = float(np.clip(_RATE_TIMES_UNITS / units, _SLOWEST_RATE, _FASTEST_RATE))
    if family == "linear" and width < _NARROW_INPUTS:
        rate = _NARROW_LINEAR_RATE
    if started and rare and small:
        rate *= _RATE_SHARE_FROM_A_START
    sparsity = min(_SPARSITY_PER_INPUT_AND_ROW * width / n_rows, _MOST_SPARSITY)
    regime = Regime(
        hidden=(units, units) if family == "neural" else (),
        n_bits=n_bits,
        batch_rows=min(batch_rows, n_rows),
        steps=steps if family == "neural" else steps // _LINEAR_SPEED_UP,
        rate=rate,
        weight_decay=_WEIGHT_DECAY * (1 + many_rare),
        sharpness=_HARD if small else _SOFTEST if rare else _SOFT,
        noise=_pair_noise(width) if kind == "pairs" else _NOISE[kind],
        sparsity=sparsity if small else 0.0,
        geometry=_GEOMETRY[kind],
        seed=seed,
    )
    affordable = int(most_work / regime.step_work(width))
    return replace(regime, steps=max(min(regime.steps, affordable), _FEWEST_STEPS))


def _pair_noise(width: int) -> float:
    """Without noise, wide rows are memorised pair by pair. Narrow ones need their fine detail."""
    noise = _PAIR_NOISE_PER_ROOT_WIDTH * np.sqrt(width)
    return float(np.clip(noise, _LEAST_PAIR_NOISE, _MOST_PAIR_NOISE))


def _units(n_rows: int, small: bool, n_bits: int) -> int:
    if small:
        return _TINY_UNITS if n_rows < _TINY else _SMALL_UNITS
    # A layer no wider than the code would leave its bits too alike.
    return _USUAL_UNITS * (1 + (n_rows >= _LARGE and n_bits >= _USUAL_UNITS))
