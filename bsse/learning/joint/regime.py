"""How large a network to train, for how long, and on which losses."""

from dataclasses import dataclass

import numpy as np

from bsse.learning.examples import Outline
from bsse.learning.joint.network import Network

_EPOCHS = 24
_SMALL_TABLE_STEPS = 2500  # Smaller tables get more passes: about a step for each row, up to this.
MOST_WORK = 1.5e12  # multiply-adds: about a minute on one core
_STEP_OVERHEAD = 1.5e7  # what a step costs besides its products, in multiply-adds
_ELEMENTWISE_COST = 250  # of each entry of the batch's matrix of agreements, likewise
_CONTRAST = {"label": 12.0, "target": 12.0, "pairs": 36.0}
_GEOMETRY = {"label": 4.0, "target": 4.0, "pairs": 0.0}
_NOISE = {"label": 0.15, "target": 0.03, "pairs": 0.03}
_RARE_CONTRAST = 30.0


@dataclass(frozen=True)
class Regime:
    """Every number that training needs. All follow from counts, never from the clock."""

    hidden: tuple[int, ...]  # the units of each hidden layer
    n_bits: int
    batch_rows: int
    steps: int
    rate: float
    contrast: float  # the inverse temperature of the choice of a neighbour
    noise: float  # the deviation added to each input
    geometry: float  # the weight of reading the inputs back from the code
    seed: int
    weight_decay: float = 0.1
    sharpness: float = 1.5
    target: float = 4.0
    bandwidth: float = 0.2
    hard: float = 0.5
    drop: float = 0.0

    def step_work(self, width: int) -> float:
        """The multiply-adds of one step on inputs of this width, or what costs as much."""
        network = Network(width, self.hidden, self.n_bits, width * bool(self.geometry))
        agreements = self.batch_rows * (2 * self.n_bits + _ELEMENTWISE_COST)
        return _STEP_OVERHEAD + self.batch_rows * (3 * network.n_parameters + agreements)


def choose_regime(
    outline: Outline, width: int, family: str, n_bits: int, seed: int, most_work: float = MOST_WORK
) -> Regime:
    """Sizes for `outline`'s examples, as inputs of `width`, within `most_work` multiply-adds."""
    kind, n_rows = outline.kind, outline.training_rows
    rarely_similar = outline.semi_supervised and kind == "label"
    # Rare partners are told apart only among many rivals. Otherwise more steps serve better.
    batch_rows = 256 if (kind == "pairs" or rarely_similar) and n_rows > 4000 else 128
    units = 32 if n_rows < 100 else 128 if n_rows < 10_000 else 256
    steps = max(min(n_rows, _SMALL_TABLE_STEPS), _EPOCHS * n_rows // batch_rows, 40)
    regime = Regime(
        hidden=(units, units) if family == "neural" else (),
        n_bits=n_bits,
        batch_rows=min(batch_rows, n_rows),
        steps=steps if family == "neural" else max(steps // 3, 40),
        rate=0.03 if family == "linear" and width < 32 else 1.2 / max(units, 128),
        contrast=_RARE_CONTRAST if rarely_similar else _CONTRAST[kind],
        noise=_NOISE[kind],
        geometry=_GEOMETRY[kind],
        seed=seed,
    )
    affordable = int(np.clip(most_work / regime.step_work(width), 40, regime.steps))
    return Regime(**vars(regime) | {"steps": affordable})
