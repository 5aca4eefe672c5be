"""The driver's record of a fit: enough to carry on to the same code after a crash."""

import io
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bsse.learning.boosting.candidates import Step, Weak, join, take
from bsse.model.projections import Axis, Linear, Polynomial

_FAMILIES: dict[str, type[Weak]] = {"axis": Axis, "linear": Linear, "polynomial": Polynomial}
_NUMBERS = ("threshold", "weight", "share_below", "totals", "round", "candidate")


@dataclass
class Checkpoint:
    masses: np.ndarray  # (3,) the weight of each side, summing to 1
    log: list[Step] = field(default_factory=list)
    runners_up: Weak | None = None  # the last round's other candidates, best first

    @property
    def next_round(self) -> int:
        return self.log[-1].round + 1 if self.log else 0

    def to_bytes(self) -> bytes:
        assert self.runners_up is not None
        projection = join([*(step.projection for step in self.log), self.runners_up])
        arrays: dict[str, Any] = {n: [getattr(step, n) for step in self.log] for n in _NUMBERS}
        buffer = io.BytesIO()
        np.savez(buffer, *vars(projection).values(), masses=self.masses, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, family: str) -> Self:
        arrays = dict(np.load(io.BytesIO(stored), allow_pickle=False))
        fields = [arrays[name] for name in sorted(arrays) if name.startswith("arr_")]
        projection = _FAMILIES[family](*fields)
        columns = [list(arrays[n]) if n == "totals" else arrays[n].tolist() for n in _NUMBERS]
        rows = enumerate(zip(*columns, strict=True))
        log = [Step(take(projection, [bit]), *numbers) for bit, numbers in rows]
        return cls(
            arrays["masses"], log, take(projection, np.arange(len(log), fields[0].shape[-1]))
        )
