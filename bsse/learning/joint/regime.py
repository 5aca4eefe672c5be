"""How large a network to train, for how long, and on which losses."""

from dataclasses import dataclass, replace

import numpy as np

from bsse.learning.examples.records import Outline
from bsse.learning.joint.network import Network

MOST_WORK = 8e12  # multiply-adds: about four minutes on one core
_FEWEST_STEPS, _MOST_STEPS = 40, 12_000
_EPOCHS = 24
_SMALL_TABLE_STEPS = 2500  # Small tables get more passes: a step for each row, up to this many.
_TINY, _SMALL, _LARGE = 100, 10_000, 100_000  # training rows
_STEP_OVERHEAD = 1.5e7  # what a step costs besides its products, in multiply-adds
_AGREEMENT_OVERHEAD = 250  # likewise, for each two rows of a batch
_GEOMETRY = {"label": 4.0, "target": 2.0, "pairs": 0.0}
_NOISE = {"label": 0.15, "target": 0.01}
_LEAST_PAIR_NOISE, _MOST_PAIR_NOISE = 0.03, 0.17
_MOST_SPARSITY = 0.15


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
    outline: Outline, width: int, family: str, n_bits: int, seed: int, most_work: float = MOST_WORK
) -> Regime:
    """Sizes for `outline`'s examples, as inputs of `width`, within `most_work` multiply-adds."""
    kind, n_rows = outline.kind, outline.training_rows
    small = n_rows < _SMALL
    # Rare partners are told apart only among many rivals. Otherwise more steps serve better.
    rare = kind == "pairs" or (kind == "label" and outline.semi_supervised)
    many_rare = rare and not small
    batch_rows = 256 if many_rare else 128
    units = _units(n_rows, n_bits)
    steps = max(min(n_rows, _SMALL_TABLE_STEPS), min(_EPOCHS * n_rows // batch_rows, _MOST_STEPS))
    if rare and n_rows >= _LARGE:
        steps *= 2
    regime = Regime(
        hidden=(units, units) if family == "neural" else (),
        n_bits=n_bits,
        batch_rows=min(batch_rows, n_rows),
        steps=steps if family == "neural" else steps // 3,
        rate=0.03 if family == "linear" and width < 32 else float(np.clip(1.2 / units, 3e-3, 1e-2)),
        weight_decay=0.2 if many_rare else 0.1,
        # Soft codes generalise better when there is much to learn; hard ones waste fewer bits.
        sharpness=3.5 if small else 1.2 if rare else 1.5,
        noise=_pair_noise(width) if kind == "pairs" else _NOISE[kind],
        sparsity=min(10 * width / n_rows, _MOST_SPARSITY) if small else 0.0,
        geometry=_GEOMETRY[kind],
        seed=seed,
    )
    affordable = int(most_work / regime.step_work(width))
    return replace(regime, steps=max(min(regime.steps, affordable), _FEWEST_STEPS))


def _pair_noise(width: int) -> float:
    """Without noise, wide rows are memorised pair by pair. Narrow ones need their fine detail."""
    return float(np.clip(0.015 * np.sqrt(width), _LEAST_PAIR_NOISE, _MOST_PAIR_NOISE))


def _units(n_rows: int, n_bits: int) -> int:
    if n_rows < _SMALL:
        return 32 if n_rows < _TINY else 128
    return 512 if n_rows >= _LARGE and n_bits >= 256 else 256
