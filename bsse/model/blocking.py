"""An index's blocking rules, and what they were measured to find and to cost."""

from typing import Literal, NamedTuple

from pydantic import BaseModel


class Predicate(NamedTuple):
    """A function of a row, on which matching rows tend to agree."""

    name: str  # One of `bsse.kernels.predicates.PREDICATES`, or a byte of the code.
    column: str | None = None  # None reads the whole row.

    def __str__(self) -> str:
        return self.name if self.column is None else f"{self.name} of {self.column}"


Rule = tuple[Predicate, ...]
"""Rows that agree on all of a rule's predicates have one key in its table."""


class BlockingInfo(BaseModel, frozen=True):
    rules: list[Rule]
    learned_from: Literal["examples", "matcher", "typos"]
    """The user's similar pairs, the matcher's matches or, without either, simulated errors."""
    recall: float | None
    """The share of such pairs that have a key in common, among entities that learning never saw."""
    recall_interval: tuple[float, float] | None
    touched: float
    """The share of all pairs of rows that have a key in common."""
