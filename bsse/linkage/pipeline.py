"""What `dedupe` and `link` share: a place to work and resume in, and the scoring of candidates."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.dask_cluster import start_runner
from bsse.execution.runner import Runner
from bsse.execution.workers import release
from bsse.folder import Folder
from bsse.indexing.draft import InputChanged, Runtime, digest
from bsse.io.inputs import Input
from bsse.linkage.blocking.candidates import MOST, follow, sampled
from bsse.linkage.blocking.nearest_codes import Search
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.scoring.scorer import Scorer
from bsse.storage.claim import claim_folder
from bsse.storage.manifest import Manifest
from bsse.storage.names import PRIVATE
from bsse.storage.versions import Version
from bsse.text.sketcher import Sketcher

logger = logging.getLogger("bsse")

# Where rows are few, each has more candidates scored. A link has no cluster to fill in a miss.
_AFFORDABLE_PAIRS = 30_000, 300_000  # inside the index, and across two tables
_DATABASE_MEMORY = "512MB"
_STARTED = "started"


@dataclass(frozen=True)
class Model:
    """A version, as tasks carry it. Each process loads it once."""

    folder: Folder
    digest: str

    @classmethod
    def of(cls, version: Version) -> "Model":
        return cls(version.folder, digest(version.manifest.created, version.manifest.files))

    def scorer(self) -> Scorer:
        return _load(self)[1]

    def version(self) -> Version:
        return _load(self)[0]

    def sketcher(self) -> Sketcher | None:
        """Only records draw their sort keys from tokens."""
        return self.version().sketcher if self.version().schema.records else None


@lru_cache(2)
def _load(model: Model) -> tuple[Version, Scorer]:
    version = Version(model.folder, Manifest.read(model.folder))
    return version, Scorer.of(version)


@dataclass(frozen=True)
class Session:
    version: Version
    runner: Runner
    work: Folder
    runtime: Runtime

    @property
    def model(self) -> Model:
        return Model.of(self.version)

    def stage(self, name: str, action: Callable[[], None]) -> None:
        logger.info("%s ...", name)
        self.runtime.run_stage(name, action)

    def search(self, desk: RecordPartitions, asked: int, among: int) -> None:
        weights = self.version.embedding.weights
        Search(desk, asked, among, weights, self.model.sketcher).run(self.runner)

    def score(self, desk: RecordPartitions, side: int, threshold: float) -> None:
        """Fills `scored` with `left`, `right` and `probability`."""
        task = partial(_score, self.model, desk, threshold)
        desk.fill(self.runner, "scored", desk.blocks(side), task)


def _score(model: Model, desk: RecordPartitions, threshold: float, block: int) -> pa.Table:
    scorer, edges = model.scorer(), desk.block_candidates(block)
    is_linking = len(desk.sizes) > 1
    affordable = _AFFORDABLE_PAIRS[is_linking] // desk.sizes[-1]
    depth = min(max(scorer.depth, affordable), MOST)
    if not is_linking:
        edges = edges.take(sampled(edges, depth) > 0)
    edges = edges.take((edges.distance <= scorer.reach) | (edges.ranks < affordable))
    pairs, found = follow(edges, pair_scorer(model, desk), depth, threshold)
    return pa.table({"left": pairs[:, 0], "right": pairs[:, 1], "probability": found})


def pair_scorer(model: Model, desk: RecordPartitions) -> Callable[[np.ndarray], np.ndarray]:
    scorer = model.scorer()
    return partial(scorer.score, partial(desk.cards, context=scorer.context))


@contextlib.contextmanager
def start_session(
    version: Version, out: str, settings: Any, inputs: Sequence[Input | None], runtime: Runtime
) -> Iterator[Session]:
    """Works beside `out`, which the workers must reach. A run that dies leaves its work there."""
    parent, name = os.path.split(out)
    workshop = Folder.at(parent) / f".{name}.bsse"
    fingerprints = [given and given.fingerprint() for given in inputs]
    key = digest(version.folder.url, Model.of(version).digest, settings, fingerprints, release())
    work = workshop / key
    with claim_folder(workshop):
        for other in set(workshop.names()) - {key, PRIVATE}:
            workshop.remove(other)
        if work.exists(_STARTED):
            logger.info("resuming an earlier run")
        work.write(_STARTED, b"")
        try:
            with start_runner(runtime.settings, runtime.client, [work, version.folder]) as runner:
                yield Session(version, runner, work, runtime)
        except BaseException as error:
            if isinstance(error, InputError | InputChanged) or work.files() == [_STARTED]:
                work.remove()  # No run could resume from it.
            raise
        work.remove()
    if not workshop.names():  # An earlier run made it.
        workshop.remove()


@contextlib.contextmanager
def database(**tables: Iterator[pa.Table]) -> Iterator[duckdb.DuckDBPyConnection]:
    """The tables in a scratch database, which sorts and joins them on disk."""
    with (
        tempfile.TemporaryDirectory(prefix="bsse-") as scratch,
        duckdb.connect(
            f"{scratch}/work.db", config={"memory_limit": _DATABASE_MEMORY}
        ) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        for name, parts in tables.items():
            for number, part in enumerate(parts):
                rows = connection.from_arrow(part)
                (rows.insert_into if number else rows.create)(name)
        yield connection


def results(connection: duckdb.DuckDBPyConnection, query: str) -> Iterator[pa.Table]:
    """At least one table."""
    reader = pa.RecordBatchReader.from_stream(connection.sql(query))
    yield reader.schema.empty_table()
    yield from map(pa.table, reader)
