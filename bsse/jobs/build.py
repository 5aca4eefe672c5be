"""A build: from data and examples of similarity to a published version."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydantic import BaseModel

from bsse.data.inputs import Input
from bsse.data.locations import describe
from bsse.data.pairs import PairRows
from bsse.data.training import TrainingRows
from bsse.errors import DamagedIndexError, InputError, RunError
from bsse.folder import Folder
from bsse.jobs.encode import Encoder
from bsse.jobs.finish import finish
from bsse.jobs.gather import StoredExamples, gather
from bsse.jobs.ids import check_unique
from bsse.jobs.ingest import Staged
from bsse.jobs.run import Made, Outcome, Run, Runtime, digest, start_run
from bsse.jobs.similarity import staged_similarity
from bsse.jobs.tables import plan_tables, write_tables
from bsse.learning.examples.plan import plan_examples
from bsse.learning.fit import fit_model
from bsse.learning.selection.chances import from_census
from bsse.model.drift import Moments
from bsse.model.embedding import Embedding
from bsse.model.records import Assessment, Neighbourhood
from bsse.model.scaling import Scaler
from bsse.settings import BuildSettings
from bsse.storage.claim import check_destination, claim_index
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout
from bsse.storage.manifest import Manifest
from bsse.storage.versions import (
    EMBEDDING,
    FEATURES,
    PLAIN,
    Version,
    current_name,
    open_version,
    record_name,
    write_record,
)

logger = logging.getLogger("bsse")

_ABOUT_COLUMNS = {"id", "label", "target", "group", "ignore", "category", "decimal"}
_PARTNER_DISTANCES = "partner-distances"
_FEATURE_BYTES_KEPT = 2**28  # Larger features would dwarf the index, so they are kept on request.


@dataclass(frozen=True)
class BuildRequest:
    """`data`, `pairs` and `meta` are resolved locations, or frames or arrays."""

    data: Any
    index: Folder
    settings: BuildSettings
    pairs: Any = None
    meta: Any = None
    force: bool = False

    def __post_init__(self) -> None:
        given = [
            self.pairs is not None,
            self.settings.label is not None,
            bool(self.settings.target),
        ]
        if sum(given) > 1 or not (any(given) or self.settings.method == "plain"):
            raise InputError(
                "say what is similar with exactly one of --pairs, --label and --target; "
                "only --method plain needs none"
            )
        if not any(given) and self.settings.min_roc_area is not None:
            raise InputError("min_roc_area needs examples to measure on: pairs, labels or targets")

    def fingerprint(self, given: Sequence[Input | None]) -> str:
        inputs = [own.fingerprint() if own else "" for own in given]
        # Without the defaults, a setting added by a later release changes no fingerprint.
        settings = self.settings.model_dump(exclude={"min_roc_area"}, exclude_defaults=True)
        return digest(inputs, settings)


def run_build(request: BuildRequest, runtime: Runtime) -> Outcome:
    check_destination(request.index)
    data = Input(request.data)
    pairs, meta = Input.given(request.pairs, "the pairs"), Input.given(request.meta, "meta")
    key = request.fingerprint([data, pairs, meta])
    published = _published(request.index)
    if published and published.manifest.fingerprint == key and not request.force:
        logger.info("nothing to do: the inputs and settings are unchanged")
        return Outcome(published, changed=False)
    rows = TrainingRows(data, meta, **request.settings.model_dump(include=_ABOUT_COLUMNS))
    pair_rows = PairRows(pairs) if pairs else None
    with claim_index(request.index) as claim:
        published = _published(request.index)
        parent = published.manifest.version if published else None
        with start_run(claim, key, parent, runtime, [data, pairs, meta]) as run:
            build = _Stages(request.settings, rows, pair_rows, run)
            for stage in (build.ingest, build.gather, build.learn):
                run.stage(stage.__name__, stage)
            build.check_floor()
            for stage in (build.encode, build.calibrate, build.tune, build.buckets):
                run.stage(stage.__name__, stage)
            outcome = finish(
                run,
                settings=request.settings.model_dump(mode="json"),
                fingerprint=key,
                sources=data.sources,
                rows=build.staged.source.n_rows,
                bits=build.embedding().n_bits,
                chunk_rows=build.staged.chunk_rows,
                feature_names=build.staged.source.schema.feature_names,
            )
    if published:
        _warn_of_rows_left_out(published.manifest, outcome.version.manifest)
    return outcome


def _warn_of_rows_left_out(old: Manifest, new: Manifest) -> None:
    """A build holds its own input alone, which surprises those who appended or mistook --out."""
    left_out = [name for name in old.sources if name not in new.sources]
    if left_out or new.rows < old.rows:
        files = f", and does not read {describe(left_out)}" if left_out else ""
        logger.warning(
            "%s",
            f"This build replaces the {old.rows:,} rows of version {old.version} with its own "
            f"{new.rows:,}{files}. `bsse rollback` undoes that.",
        )


def _published(index: Folder) -> Version | None:
    try:
        return open_version(index.url) if current_name(index) else None
    except DamagedIndexError:  # A new build is one way to mend an index.
        return None


@dataclass(frozen=True)
class _Stages:
    """Stages share nothing but files, so that any of them can be the first of a resumed run."""

    settings: BuildSettings
    rows: TrainingRows
    pairs: PairRows | None
    run: Run

    @cached_property
    def staged(self) -> Staged:
        return Staged.open(self.run.work)

    def ingest(self) -> Made:
        staged = self.run.ingest.stage(self.rows)
        check_unique(staged, self.run.ingest.cluster)
        return Made(write_record(self.run.folder, staged.source.schema), staged.source.warnings)

    def gather(self) -> Made:
        listed = self.pairs
        pairs = listed.read(self.run.ingest.reader(listed.given, "pairs")) if listed else None
        runner, source = self.run.runner, self.staged.source
        similarity, warnings = staged_similarity(runner, self.staged, pairs, self.settings.seed)
        plan = partial(plan_examples, similarity, source.n_rows, source.schema.width, self.settings)
        return Made(warnings=warnings + gather(runner, self.staged, plan).warnings(source.schema))

    def learn(self) -> Made:
        runner, folder = self.run.runner, self.run.folder
        examples = StoredExamples.open(self.staged)
        learned = fit_model(examples, self.settings, runner)
        of_code = learned.assessment.warnings if learned.assessment else []
        for warning in dict.fromkeys(of_code + learned.training.warnings):
            logger.warning("%s", warning)
        moments = runner.call(partial(_moments, examples, learned.embedding.scaler), "moments")
        files = {EMBEDDING: folder.write(EMBEDDING, learned.embedding.to_bytes())}
        for record in (*vars(learned).values(), moments):
            if isinstance(record, BaseModel):
                files |= write_record(folder, record)
        if learned.partner_distances is not None:
            self.run.work.write(_PARTNER_DISTANCES, learned.partner_distances.tobytes())
        return Made(files)

    def check_floor(self) -> None:
        floor = self.settings.min_roc_area
        if floor is None:
            return
        assessment = Assessment.model_validate_json(self._read(Assessment))
        if not assessment.held_out:
            raise RunError(
                "min_roc_area cannot be checked, as the examples are too few to hold any out; "
                "nothing was published"
            )
        if (reached := assessment.roc_area) < floor:
            raise RunError(
                f"the held-out ROC area is {reached:.4f}, under min_roc_area ({floor}); "
                "nothing was published"
            )

    def encode(self) -> Made:
        return Made(Encoder(self.staged, self._store(), self._features_name()).run(self.run.runner))

    def calibrate(self) -> Made:
        """Where partners are rare, `join`'s probabilities need a count of the wrong neighbours."""
        run = self.run
        if not run.work.exists(_PARTNER_DISTANCES):
            return Made()
        distances = np.frombuffer(run.work.read(_PARTNER_DISTANCES))
        anchors = StoredExamples.open(self.staged).anchors()
        census = partial(from_census, self._store(), self.embedding().weights, anchors, distances)
        return Made(write_record(run.folder, run.runner.call(census, "calibrate")))

    def tune(self) -> Made:
        settings, weights = self.settings, self.embedding().weights
        held_out = StoredExamples.open(self.staged).held_out()
        tables = plan_tables(self.run.runner, self._store(), weights, settings, held_out)
        return Made(warnings=_table_warnings(tables), tables=tables)

    def buckets(self) -> Made:
        run, weights = self.run, self.embedding().weights
        assert run.ledger.tables is not None
        work = run.work / "tables"
        tables, files = write_tables(run.runner, self._store(), work, run.ledger.tables, weights)
        return Made(files, tables=tables)

    def embedding(self) -> Embedding:
        return Embedding.from_bytes(self.run.folder.read(EMBEDDING))

    def _features_name(self) -> str | None:
        if (
            record_name(Neighbourhood) in self.run.ledger.files
            and Neighbourhood.model_validate_json(self._read(Neighbourhood)).needs_features
        ):
            return FEATURES
        source, asked = self.staged.source, self.settings.keep_features
        row_bytes = source.schema.width * np.dtype(source.schema.dtype).itemsize
        small = source.n_rows * row_bytes <= _FEATURE_BYTES_KEPT
        return PLAIN if (small if asked is None else asked) else None

    def _read(self, record: type) -> bytes:
        return self.run.folder.read(record_name(record))

    def _store(self) -> CodeStore:
        n_bits, chunk_rows = self.embedding().n_bits, self.staged.chunk_rows
        return CodeStore(self.run.folder, self.staged.source.n_rows, n_bits, chunk_rows)


def _table_warnings(tables: TableLayout) -> list[str]:
    warnings = []
    if tables.recall < tables.target_recall:
        warnings.append(
            f"The bucket tables find {tables.recall:.1%} of the nearest rows, under the "
            f"{tables.target_recall:.1%} asked for. Give more tables or fewer key bits."
        )
    if tables.crowded > 0.5:
        warnings.append(
            f"{tables.crowded:.0%} of the rows have the same code as ten others or more, and "
            "search lists such ties in row order. Raise --keep-geometry or --bits."
        )
    return warnings


def _moments(examples: StoredExamples, scaler: Scaler) -> Moments:
    return Moments.of(scaler.impute(examples.sample()))
