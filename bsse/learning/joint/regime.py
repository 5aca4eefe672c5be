"""How large a network to train, for how long, and on which losses."""

from dataclasses import dataclass

from bsse.learning.examples import Outline


@dataclass(frozen=True)
class Regime:
    """Every number that training needs. All follow from counts, never from the clock."""

    hidden: tuple[int, ...]
    n_bits: int
    batch_rows: int
    steps: int
    rate: float
    weight_decay: float
    noise: float  # the deviation added to each scaled feature
    contrast: float  # the inverse temperature of the neighbour loss
    sharpness: float  # the gain inside tanh at the last step; it starts at 1
    geometry: float  # the weight of reading the features back from the code
    target: float  # the weight of reading the targets from the code
    bandwidth: float
    hard: float
    seed: int


def choose_regime(
    outline: Outline, family: str, n_bits: int, keep_geometry: float | None, seed: int
) -> Regime:
    batch_rows = min(256, outline.training_rows)
    kind = outline.kind
    return Regime(
        hidden=(256, 256) if family == "neural" else (),
        n_bits=n_bits,
        batch_rows=batch_rows,
        steps=int(min(outline.training_rows, 2000)),
        rate=3e-3,
        weight_decay=0.05,
        noise=0.05,
        contrast={"label": 8, "target": 8, "pairs": 20}[kind],
        sharpness=3.0,
        geometry={"label": 2, "target": 1, "pairs": 0}[kind]
        if keep_geometry is None
        else keep_geometry,
        target=float(kind == "target"),
        bandwidth=0.25,
        hard=0.0,
        seed=seed,
    )
