"""An append: new rows under the published model, as a new version."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bsse.data.features import Gaps
from bsse.data.inputs import Input
from bsse.data.later import LaterRows
from bsse.data.listing import Listing
from bsse.data.locations import describe, shown
from bsse.data.schema import Decimal
from bsse.errors import InputError
from bsse.folder import Folder
from bsse.jobs.encode import Encoder
from bsse.jobs.finish import finish
from bsse.jobs.ids import check_unique
from bsse.jobs.ingest import Staged
from bsse.jobs.run import Made, Outcome, Run, Runtime, digest, start_run
from bsse.jobs.tables import extend_tables
from bsse.model.drift import Moments, drift_warnings
from bsse.storage.claim import claim_index
from bsse.storage.codes import CodeStore
from bsse.storage.versions import LINK, Version, open_version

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
        data, meta = Input(request.data), Input.given(request.meta, "meta")
        if request.new_files:
            if not (unseen := _unseen(data, meta, before.sources)):
                logger.info("nothing to do: there are no new files")
                return Outcome(old, changed=False)
            data = Input(unseen)
        sources, ignored = data.sources, before.settings.get("ignore", ())
        key = digest([given.fingerprint() for given in (data, meta) if given], request.decimal)
        rows = LaterRows(
            data, old.schema, meta, decimal=request.decimal, first_row=before.rows, ignored=ignored
        )
        with start_run(claim, key, before.version, runtime, [data, meta]) as run:
            append = _Stages(old, rows, run)
            run.stage("ingest", append.ingest)
            if not append.staged.source.n_rows:
                logger.info("nothing to do: there are no new rows")
                return Outcome(old, changed=False)
            for stage in (append.compare, append.encode, append.buckets):
                run.stage(stage.__name__, stage)
            kept = {"settings", "fingerprint", "bits", "chunk_rows", "link_rows", "feature_names"}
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
    logger.info("added %s row(s)", f"{outcome.version.manifest.rows - before.rows:,}")
    return outcome


def _unseen(data: Input, meta: Input | None, seen: dict[str, str]) -> Listing | None:
    if not data.listing or meta:
        raise InputError("new_files needs a folder or glob of tables, and no meta")
    for name, mark in data.sources.items():
        if seen.get(name, mark) != mark:
            logger.warning("%s has changed since it was taken in; only a rebuild rereads it", name)
    files = [file for file in data.listing.files if shown(file.location) not in seen]
    name = describe([file.location for file in files])
    return replace(data.listing, name=name, files=files) if files else None


@dataclass(frozen=True)
class _Stages:
    old: Version
    rows: LaterRows
    run: Run

    @cached_property
    def staged(self) -> Staged:
        return Staged.open(self.run.work, self.old.store.chunk_rows)

    @property
    def store(self) -> CodeStore:
        old = self.old.store
        n_rows = old.n_rows + self.staged.source.n_rows
        return CodeStore(self.run.folder, n_rows, old.n_bits, old.chunk_rows)

    def ingest(self) -> Made:
        staged = self.run.ingest.stage_later(self.rows, self.old.store.chunk_rows, self.old)
        if staged.source.n_rows:
            check_unique(staged, self.run.ingest.cluster, self.old.store)
        return Made(warnings=staged.source.warnings)

    def compare(self) -> Made:
        looks = self.run.runner.map(partial(_look, self.staged), self.staged.chunks, "compare")
        sample = np.concatenate([rows for rows, _ in looks])
        sample = np.where(
            np.isnan(sample), self.old.embedding.scaler.fill[: sample.shape[1]], sample
        )
        names = self.old.manifest.feature_names
        drift = drift_warnings(self.old.record(Moments), Moments.of(sample), names)
        gaps = sum((own for _, own in looks), Gaps())
        return Made(warnings=drift + gaps.warnings(self.old.schema))

    def encode(self) -> Made:
        old = self.old
        features_name = old.features.name if old.features else None
        encoder = Encoder(self.staged, self.store, features_name, old.store)
        names = [name for name in old.manifest.files if name.startswith(("model/", f"{LINK}/"))]
        for name in names:
            old.read(name)  # Workers are about to trust the model.
        for full_chunk in range(old.store.n_rows // old.store.chunk_rows):
            names += encoder.chunk_files(full_chunk)
        link = partial(self.run.folder.link, source=old.folder)
        self.run.runner.map(link, names, "link")
        linked = {name: old.manifest.files[name] for name in names}
        return Made(linked | encoder.run(self.run.runner))

    def buckets(self) -> Made:
        work, weights = self.run.work / "tables", self.old.embedding.weights
        tables, files = extend_tables(self.run.runner, self.old, self.store, work, weights)
        return Made(files, tables=tables)


def _look(staged: Staged, chunk: int) -> tuple[np.ndarray, Gaps]:
    """Evenly spaced rows of a chunk, about a quarter chunk over all, and what it lacks."""
    features = staged.column_features(chunk, gaps := Gaps())
    return features[:: max(1, 4 * staged.source.n_rows // staged.chunk_rows)].copy(), gaps
