"""Getting an input to the workers: who reads it, and a small handle to what was read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import accumulate
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from bsse.execution.runner import Runner, ThreadRunner
from bsse.folder import Checksum, Folder
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.features import CellProblems
from bsse.ingest.infer_schema import TrainingRows
from bsse.ingest.scan import ScanContext
from bsse.ingest.source import Source
from bsse.io.batch_store import BatchStore
from bsse.io.inputs import Input
from bsse.io.matrix import Matrix
from bsse.io.splits import Splits
from bsse.io.table import overlaps
from bsse.learning.examples.types import rows_per_chunk
from bsse.storage.codes import take_rows
from bsse.storage.names import TOKENS
from bsse.storage.versions import Version
from bsse.text.sketcher import Sketcher

_SOURCE = "source.json"
_TOKENS = "tokens.npz"
_CACHED_INPUTS = 4  # A worker takes turns at the aspects of a build, which are seldom more.
_LIGHT_BYTES = 2**22  # The driver has read this much before a worker could have started.


@dataclass(frozen=True)
class StagedInput:
    """An input as workers see it, in chunks of `chunk_rows`. Its rows count from 0."""

    folder: Folder
    checksum: Checksum
    chunk_rows: int
    link: "StagedInput | None" = None  # a second table, whose rows follow for learning alone
    shared: Folder | None = None  # where the rows are stashed, if several aspects read them

    @classmethod
    def open(
        cls, folder: Folder, chunk_rows: int | None = None, shared: Folder | None = None
    ) -> Self:
        checksum = Checksum.of(folder.read(_SOURCE))
        chunk_rows = chunk_rows or rows_per_chunk(_load(folder, checksum, shared).schema.width)
        return cls(folder, checksum, chunk_rows, shared=shared)

    @property
    def source(self) -> Source:
        return _load(self.folder, self.checksum, self.shared)

    @property
    def sketcher(self) -> Sketcher | None:
        """The weights of tokens, which `use_tokens` must have stored. None without text."""
        if not self.source.schema.sketch:
            return None
        return _load_sketcher(self.folder, self.checksum, self.shared)

    @property
    def n_rows(self) -> int:
        return self.source.n_rows + (self.link.n_rows if self.link else 0)

    @property
    def chunks(self) -> range:
        return range(-(-self.n_rows // self.chunk_rows))

    def use_tokens(self, stored: bytes) -> None:
        for table in filter(None, (self, self.link)):
            table.folder.write(_TOKENS, stored)

    def bounds(self, chunk: int) -> tuple[int, int]:
        return chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.n_rows)

    def column_features(self, chunk: int, problems: CellProblems | None = None) -> np.ndarray:
        """A chunk's features, apart from those of its text."""
        return np.concatenate(
            [source.features(*rows, problems) for source, rows in self._sources(chunk)]
        )

    def chunk_features(
        self, chunk: int, problems: CellProblems | None = None, places: np.ndarray | None = None
    ) -> np.ndarray:
        """The features of a chunk's rows, or of some `places`. `problems` counts all rows."""
        features = self.column_features(chunk, problems)
        features = features if places is None else features[places]
        if (sketcher := self.sketcher) is None:
            return features
        values = self.chunk_values(chunk)
        return np.hstack(
            [features, sketcher.sketch(values if places is None else values.take(places))]
        )

    def chunk_values(self, chunk: int) -> pa.Table:
        return pa.concat_tables(source.values(*rows) for source, rows in self._sources(chunk))

    def values(self, rows: np.ndarray) -> pa.Table:
        return take_rows(self.chunk_values, np.array(self.chunks) * self.chunk_rows, rows)

    def chunk_meta(self, chunk: int, names: Collection[str]) -> pa.Table:
        return self.source.meta(*self.bounds(chunk), names)

    def _sources(self, chunk: int) -> list[tuple[Source, tuple[int, int]]]:
        sources = [table.source for table in (self, self.link) if table]
        starts = [0, *accumulate(source.n_rows for source in sources)]
        return [(sources[place], (a, b)) for place, a, b in overlaps(starts, *self.bounds(chunk))]


@dataclass(frozen=True)
class Ingest:
    """Reads inputs into `folder`. `cluster` starts the workers when they are first needed."""

    folder: Folder
    cluster: Callable[[], Runner]
    shared: Folder | None = None  # as in `StagedInput`

    def open(self, chunk_rows: int | None = None) -> StagedInput:
        """The rows that `stage` or `stage_later` has read."""
        return StagedInput.open(self.folder, chunk_rows, self.shared)

    def stage(
        self, rows: TrainingRows, are_entities: Callable[[StagedInput], bool] | None = None
    ) -> StagedInput:
        """Read a build's rows, which decide the schema, in chunks that suit their width."""

        def ask(source: Source) -> bool:
            assert are_entities is not None
            return are_entities(self._store(source, rows))

        source = rows.read(partial(self._reader_of, rows), ask if are_entities else None)
        return self._store(source, rows)

    def stage_later(
        self, rows: RowsUnderSchema, chunk_rows: int | None = None, version: Version | None = None
    ) -> StagedInput:
        """Read rows under a stored schema, with the token weights of `version`."""
        staged = self._store(rows.read(partial(self._reader_of, rows)), rows, chunk_rows)
        if version and version.schema.sketch:
            staged.use_tokens(version.read(TOKENS))
        return staged

    def _reader_of(self, rows: TrainingRows | RowsUnderSchema, given: Input) -> ScanContext:
        ingest = replace(self, folder=self.shared or self.folder)
        return ingest.reader(given, "data" if given is rows.plan.data else "meta")

    def _store(
        self, source: Source, rows: TrainingRows | RowsUnderSchema, chunk_rows: int | None = None
    ) -> StagedInput:
        if isinstance(matrix := source.rows, Matrix):
            size, workers = (
                chunk_rows or rows_per_chunk(matrix.width),
                self._workers_that_see(rows.plan.data),
            )
            copy = partial(matrix.shared, _stash(self.shared or self.folder, "data"), workers, size)
            scan = rows.plan.shared
            source = replace(source, rows=scan.once(Matrix, copy) if scan else copy())
        self.folder.write(_SOURCE, _adapter().dump_json(source))
        return self.open(chunk_rows)

    def reader(self, given: Input, name: str) -> ScanContext:
        """Choose who reads: the driver takes frames, small tables, and files only it can see."""
        is_local = not isinstance(given.rows, Splits) or is_light(given)
        workers = None if is_local else self._workers_that_see(given)
        return ScanContext(workers or ThreadRunner(), _stash(self.folder, name))

    def _workers_that_see(self, given: Input) -> Runner | None:
        if not given.listing or any(file.extract for file in given.listing.files):
            return None
        runner = self.cluster()
        return runner if all(runner.everywhere(given.listing.probe())) else None


def is_light(given: Input) -> bool:
    rows = given.rows
    if isinstance(rows, Splits):
        return rows.weight < _LIGHT_BYTES
    return rows.n_rows * rows.width * np.dtype(np.float32).itemsize < _LIGHT_BYTES


def _stash(folder: Folder, name: str) -> BatchStore:
    return BatchStore(folder / "stash" / name)


@cache
def _adapter() -> TypeAdapter[Source]:
    return TypeAdapter(Source)


@lru_cache(_CACHED_INPUTS)
def _load(folder: Folder, checksum: Checksum, shared: Folder | None) -> Source:
    """Read the source once in each process, so that no task carries its list of batches."""
    source = _adapter().validate_json(folder.read(_SOURCE))
    return source.with_stores(_stash(shared or folder, "data"), _stash(shared or folder, "meta"))


@lru_cache(_CACHED_INPUTS)
def _load_sketcher(folder: Folder, checksum: Checksum, shared: Folder | None) -> Sketcher:
    schema = _load(folder, checksum, shared).schema
    return Sketcher.from_bytes(folder.read(_TOKENS), schema.sketched_fields, schema.sketch)
