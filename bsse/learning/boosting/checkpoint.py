"""The driver's record of a fit, which is enough to carry on to the same code after a crash."""

import io
from dataclasses import dataclass, field, fields
from typing import Any, Self, cast

import numpy as np

from bsse.learning.boosting.candidates import (
    ChosenBit,
    WeakProjection,
    concatenate,
    count_outputs,
    take,
)
from bsse.model.projections import FAMILIES

_BIT_FIELDS = [field.name for field in fields(ChosenBit) if field.name != "projection"]


@dataclass
class Checkpoint:
    masses: np.ndarray  # (3,) the weight of each side, summing to 1
    bits: list[ChosenBit] = field(default_factory=list)
    runners_up: WeakProjection | None = None  # the last round's other candidates, best first

    @property
    def next_round(self) -> int:
        return self.bits[-1].round_number + 1 if self.bits else 0

    def to_bytes(self) -> bytes:
        assert self.runners_up is not None
        projection = concatenate([*(bit.projection for bit in self.bits), self.runners_up])
        arrays: dict[str, Any] = {"masses": self.masses, **vars(projection)}
        for name in _BIT_FIELDS:
            arrays[name] = [getattr(bit, name) for bit in self.bits]
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, family: str) -> Self:
        arrays = dict(np.load(io.BytesIO(stored), allow_pickle=False))
        masses = arrays.pop("masses")
        columns = [arrays.pop(name) for name in _BIT_FIELDS]
        projection = cast(WeakProjection, FAMILIES[family](**arrays))
        # Numbers go back to Python's types, since NumPy's float64 would widen float32 arithmetic.
        values = [column.tolist() if column.ndim == 1 else list(column) for column in columns]
        bits = [
            ChosenBit(take(projection, [number]), *of_bit)
            for number, of_bit in enumerate(zip(*values, strict=True))
        ]
        return cls(masses, bits, take(projection, np.arange(len(bits), count_outputs(projection))))
