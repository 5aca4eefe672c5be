"""Getting an input to the workers: who reads it, and a small handle to what was read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from bsse.data.features import Gaps
from bsse.data.inputs import Input
from bsse.data.later import LaterRows
from bsse.data.matrix import Matrix
from bsse.data.scan import Reader
from bsse.data.source import Source
from bsse.data.splits import Splits
from bsse.data.stash import Stash
from bsse.data.training import TrainingRows
from bsse.folder import Checksum, Folder
from bsse.learning.examples.records import rows_per_chunk
from bsse.runner import LocalRunner, Runner

_SOURCE = "source.json"
_LIGHT_BYTES = 2**22  # The driver has read this much before a worker could have started.


@dataclass(frozen=True)
class Staged:
    """An input as workers see it, in chunks of `chunk_rows`. Its rows count from 0."""

    folder: Folder
    checksum: Checksum
    chunk_rows: int

    @classmethod
    def open(cls, folder: Folder, chunk_rows: int | None = None) -> Self:
        checksum = Checksum.of(folder.read(_SOURCE))
        return cls(
            folder, checksum, chunk_rows or rows_per_chunk(_load(folder, checksum).schema.width)
        )

    @property
    def source(self) -> Source:
        return _load(self.folder, self.checksum)

    @property
    def chunks(self) -> range:
        return range(-(-self.source.n_rows // self.chunk_rows))

    def bounds(self, chunk: int) -> tuple[int, int]:
        return chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.source.n_rows)

    def chunk_features(self, chunk: int, gaps: Gaps | None = None) -> np.ndarray:
        return self.source.features(*self.bounds(chunk), gaps)

    def chunk_meta(self, chunk: int, names: Collection[str]) -> pa.Table:
        return self.source.meta(*self.bounds(chunk), names)


@dataclass(frozen=True)
class Ingest:
    """Reads inputs into `folder`. `cluster` starts the workers when they are first needed."""

    folder: Folder
    cluster: Callable[[], Runner]

    def stage(self, rows: TrainingRows | LaterRows, chunk_rows: int | None = None) -> Staged:
        """`chunk_rows` defaults to what suits the width."""
        data = rows.opening.data
        source = rows.read(lambda given: self.reader(given, "data" if given is data else "meta"))
        if isinstance(matrix := source.rows, Matrix):
            size = chunk_rows or rows_per_chunk(matrix.width)
            shared = matrix.shared(_stash(self.folder, "data"), self._workers_that_see(data), size)
            source = replace(source, rows=shared)
        self.folder.write(_SOURCE, _adapter().dump_json(source))
        return Staged.open(self.folder, chunk_rows)

    def reader(self, given: Input, name: str) -> Reader:
        """The driver reads a frame, a small table, and files that a worker cannot see."""
        is_light = not isinstance(given.rows, Splits) or given.rows.weight < _LIGHT_BYTES
        workers = None if is_light else self._workers_that_see(given)
        return Reader(workers or LocalRunner(), _stash(self.folder, name))

    def _workers_that_see(self, given: Input) -> Runner | None:
        if not given.listing:
            return None
        runner = self.cluster()
        return runner if all(runner.everywhere(given.listing.probe())) else None


def _stash(folder: Folder, name: str) -> Stash:
    return Stash(folder / "stash" / name)


@cache
def _adapter() -> TypeAdapter[Source]:
    return TypeAdapter(Source)


@lru_cache(4)
def _load(folder: Folder, checksum: Checksum) -> Source:
    """Once in each process, so that no task carries the list of all pieces."""
    source = _adapter().validate_json(folder.read(_SOURCE))
    return source.moved(_stash(folder, "data"), _stash(folder, "meta"))
