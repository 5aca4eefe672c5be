"""The interface of a table format: a file is divided into fragments that are read separately.

A *split* is the list of fragments that one task reads. A fragment yields its rows in *batches*.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

# The bytes of files that one task reads. Fewer spread the work better, and cost more tasks.
SPLIT_BYTES = 2**25
# The size of a batch in memory. Profiling it makes several copies, which a worker must hold.
BATCH_BYTES = 2**23
# However wide its rows are, a batch has this many, as each batch has a cost for each column.
MIN_BATCH_ROWS = 64

Notes = Counter[str]
"""Warnings with their counts, which add up over a file's fragments and replace `{count}`."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    index: frozenset[str] = frozenset()  # the columns that are a frame's index
    named: bool = True  # False if the file has no names, so that its columns are numbered
    typed: bool = True  # False for CSV, where every cell is text


class Fragment(Protocol):
    """Consecutive rows of one file, or a whole frame. Unless a frame, it is small to pickle."""

    @property
    def name(self) -> str:
        """The file's name in messages, which all its fragments share."""

    @property
    def weight(self) -> int:
        """An estimate of the bytes that must be read, by which the work is shared out."""

    @property
    def header(self) -> Header: ...

    def read(self, names: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        """Yield the columns `names`, in that order, and count any warnings in `notes`."""


class BadRow(Exception):
    """A row that cannot be read, `offset` rows after those that the fragment has yielded."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(offset, problem)
        self.offset = offset
        self.problem = problem


class OpenQuote(BadRow):
    """A quotation mark was left open. In a part of a file, the part may just end inside a cell."""
