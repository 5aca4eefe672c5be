"""An append: new rows under the published model, as a new version."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bsse.data.fingerprint import fingerprint
from bsse.data.locations import describe, is_location
from bsse.data.schema import Decimal
from bsse.data.source import Source, open_like
from bsse.errors import InputError
from bsse.jobs.cluster import run_tasks
from bsse.jobs.encode import Encoder
from bsse.jobs.finish import finish
from bsse.jobs.ids import check_unique
from bsse.jobs.ingest import Staged, check_readable, file_fingerprints, ingest, missing_warnings
from bsse.jobs.run import Made, Outcome, Run, Runtime, digest, start_run
from bsse.jobs.tables import extend_tables
from bsse.model.drift import Moments, drift_warnings
from bsse.storage.claim import claim_index
from bsse.storage.codes import CodeStore
from bsse.storage.folder import Folder
from bsse.storage.versions import Version, open_version

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class AppendRequest:
    """`data` and `meta` are resolved locations, or frames or arrays."""

    data: Any
    index: Folder
    meta: Any = None
    decimal: Decimal | None = None
    new_files: bool = False  # take only the files of `data` that the index has not seen


def run_append(request: AppendRequest, runtime: Runtime) -> Outcome:
    open_version(request.index.url)  # No claim is left in a folder that is not an index.
    with claim_index(request.index) as claim:
        old = open_version(request.index.url)
        before = old.manifest
        data, sources = request.data, file_fingerprints(request.data)
        if request.new_files:
            sources = _unseen(request, sources, before.sources)
            data = list(sources)
            if not sources:
                logger.info("nothing to do: there are no new files")
                return Outcome(old, changed=False)
        inputs = [fingerprint(given) for given in (data, request.meta) if given is not None]
        source = open_like(
            data, old.schema, meta=request.meta, decimal=request.decimal, first_row=before.rows
        )
        if source.n_rows == 0:
            logger.info("nothing to do: there are no new rows")
            return Outcome(old, changed=False)
        with start_run(claim, digest(inputs, request.decimal), before.version, runtime) as run:
            append = _Stages(old, source, Staged.plan(source, run.work, before.chunk_rows), run)
            for stage in (append.ingest, append.compare, append.encode, append.buckets):
                run.stage(stage.__name__, stage)
            kept = {"settings", "fingerprint", "bits", "chunk_rows", "feature_names"}
            outcome = finish(
                run,
                sources=before.sources | sources,
                rows=append.store.n_rows,
                **before.model_dump(include=kept),
            )
    if again := [name for name, mark in sources.items() if before.sources.get(name) == mark]:
        logger.warning(
            "The rows of %s were in the index already, and are now in it again. `bsse rollback` "
            "undoes that, and --new-files skips such files.",
            describe(again),
        )
    logger.info("added %s row(s)", f"{source.n_rows:,}")
    return outcome


def _unseen(request: AppendRequest, found: dict[str, str], seen: dict[str, str]) -> dict[str, str]:
    if not is_location(request.data) or request.meta is not None:
        raise InputError("new_files needs a folder or glob of tables, and no meta")
    for name in found.keys() & seen.keys():
        if found[name] != seen[name]:
            logger.warning("%s has changed since it was taken in; only a rebuild rereads it", name)
    return {name: mark for name, mark in found.items() if name not in seen}


@dataclass(frozen=True)
class _Stages:
    old: Version
    source: Source
    staged: Staged
    run: Run

    @property
    def store(self) -> CodeStore:
        old = self.old.store
        n_rows = old.n_rows + self.source.n_rows
        return CodeStore(self.run.folder, n_rows, old.n_bits, old.chunk_rows)

    def ingest(self) -> Made:
        ingest(self.source, self.staged)
        if id_column := self.old.schema.id_column:
            check_unique(id_column, self.staged.ids(), self.old.store.ids())
        return Made(warnings=self.source.warnings)

    def compare(self) -> Made:
        check_readable(self.run.client, self.staged)
        chunks = range(self.staged.n_chunks)
        looks = run_tasks(self.run.client, partial(_look, self.staged), chunks, "compare")
        sample = self.old.embedding.scaler.impute(np.concatenate([rows for rows, _ in looks]))
        names = self.old.manifest.feature_names
        drift = drift_warnings(self.old.record(Moments), Moments.of(sample), names)
        missing = np.sum([counts for _, counts in looks], axis=0)
        return Made(warnings=drift + missing_warnings(self.source, missing))

    def encode(self) -> Made:
        old = self.old
        features_name = old.features.name if old.features else None
        encoder = Encoder(self.staged, self.store, features_name, old.store)
        names = [name for name in old.manifest.files if name.startswith("model/")]
        for name in names:
            old.read(name)  # Workers are about to trust the model.
        for full_chunk in range(old.store.n_rows // old.store.chunk_rows):
            names += encoder.chunk_files(full_chunk)
        link = partial(self.run.folder.link, source=old.folder)
        run_tasks(self.run.client, link, names, "link")
        linked = {name: old.manifest.files[name] for name in names}
        return Made(linked | encoder.run(self.run.client))

    def buckets(self) -> Made:
        work, weights = self.run.work / "tables", self.old.embedding.weights
        tables, files = extend_tables(self.run.client, self.old, self.store, work, weights)
        return Made(files, tables=tables)


def _look(staged: Staged, chunk: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced rows of a chunk, about a quarter chunk over all, and its missing values."""
    features = staged.chunk_features(chunk)
    step = max(1, 4 * staged.array.n_rows // staged.array.chunk_rows)
    return features[::step].copy(), np.isnan(features).sum(axis=0)
