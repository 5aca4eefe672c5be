"""What every format of table gives: fragments that a worker can read on its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

SPLIT_BYTES = 2**25  # of files, for one task
BATCH_BYTES = 2**23  # in memory
MOST_BATCH_ROWS = 2**16

Notes = Counter[str]
"""Warnings. A count takes the place of `{count}`, so that a file's fragments add theirs up."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    index: frozenset[str] = frozenset()  # the columns that are a frame's index
    named: bool = True  # False if the columns were numbered for want of names
    typed: bool = True


class Fragment(Protocol):
    """A run of one file's rows, or a frame. It is small and picklable, unless it is a frame."""

    @property
    def name(self) -> str:
        """The same for all fragments of a file."""

    @property
    def weight(self) -> int:
        """About the bytes that reading it takes."""

    @property
    def header(self) -> Header: ...

    def read(self, names: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        """Those columns, in that order."""


class BadRow(Exception):
    """A row that cannot be read, `offset` rows after those that the fragment has yielded."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(offset, problem)
        self.offset, self.problem = offset, problem


class OpenQuote(BadRow):
    """In a range of a file, this may only mean that the range ends inside a quoted cell."""
