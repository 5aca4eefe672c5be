"""The stages of a build. They share nothing but files, so any can be the first of a resumed run."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydantic import BaseModel

from bsse.errors import InputError
from bsse.evaluation.distance_calibration import from_census
from bsse.indexing.draft import Run, StageResult
from bsse.indexing.finish import draft_of
from bsse.indexing.gather import StoredExamples, gather
from bsse.indexing.matcher import make_matcher, review_round
from bsse.indexing.request import BuildRequest
from bsse.indexing.similarity import load_exam, save_exam, save_similarity, staged_similarity
from bsse.indexing.tables import plan_tables, write_tables
from bsse.indexing.tokens import weigh_tokens
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.infer_schema import TrainingRows
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.learning.examples.records import ExamplePlan, Similarity
from bsse.learning.fit import fit_model
from bsse.learning.texts import labels_name_entities, plan_for
from bsse.model.drift import Moments
from bsse.model.embedding import Embedding
from bsse.model.records import Neighbourhood
from bsse.model.scaling import Scaler
from bsse.settings import BuildSettings
from bsse.staging.encode import encode_all, encode_aside
from bsse.staging.staged_input import StagedInput
from bsse.staging.unique_ids import check_unique
from bsse.storage.answers import AnsweredPairs
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout
from bsse.storage.names import ANSWERS, EMBEDDING, FEATURES, LINKED_TABLE, PLAIN_FEATURES, TOKENS
from bsse.storage.versions import Version, record_name, write_record

logger = logging.getLogger("bsse")

_TUNING = "recall", "tables", "key_bits", "shards", "seed"
_PARTNER_DISTANCES = "partner-distances"
_FEATURE_BYTES_KEPT = 2**28  # Larger features would dwarf the index, so they are kept on request.
_ABOUT_COLUMNS = {"id", "label", "target", "group", "ignore", "category", "text", "keep", "decimal"}


@dataclass
class Stages:
    """Made before the index is claimed, so that a wrong column is refused at once."""

    request: BuildRequest
    data: Input
    meta: Input | None
    link: Input | None
    pairs: PairRows | None
    run: Run = field(init=False)
    before: Version | None = field(init=False)

    def __post_init__(self) -> None:
        columns = self.request.settings.model_dump(include=_ABOUT_COLUMNS)
        self._rows = TrainingRows(self.data, self.meta, bits=self.request.asked_bits, **columns)

    def write(self, run: Run, before: Version | None, **known: Any) -> dict[str, Any]:
        """All but the report. Gives the manifest's contents, with those `known` already."""
        self.run, self.before = run, before
        for stage in (
            self.ingest,
            self.gather,
            self.learn,
            self.encode,
            self.calibrate,
            self.tune,
            self.buckets,
        ):
            run.stage(stage.__name__, stage)
        draft = partial(draft_of, run, **self.contents, **known)
        if self.staged.source.schema.records:
            run.stage(
                "match", lambda: make_matcher(run.runner, self.staged, draft(), self.settings.seed)
            )
        if draft().training.picked:
            run.stage("review", lambda: review_round(run.runner, draft(), before))
        return self.contents | known

    @cached_property
    def staged(self) -> StagedInput:
        own = StagedInput.open(self.run.work)
        return replace(
            own,
            link=StagedInput.open(own.folder / LINKED_TABLE, own.chunk_rows) if self.link else None,
        )

    @property
    def settings(self) -> BuildSettings:
        return self.request.settings_for(self.staged.source.schema)

    @property
    def contents(self) -> dict[str, Any]:
        """For the manifest."""
        source = self.staged.source
        return {
            "command": "build",
            "settings": self.settings.model_dump(mode="json"),
            "rows": source.n_rows,
            "link_rows": self.staged.n_rows - source.n_rows,
            "bits": self.embedding().n_bits,
            "chunk_rows": self.staged.chunk_rows,
            "feature_names": source.schema.feature_names,
        }

    def ingest(self) -> StageResult:
        ingest = self.run.ingest
        staged = ingest.stage(self._rows, self._are_entities)
        check_unique(staged, ingest.cluster)
        schema, warnings = staged.source.schema, staged.source.warnings
        if self.link:
            rows = RowsUnderSchema(
                self.link, schema, decimal=self.request.settings.decimal, answers=False
            )
            linked = replace(ingest, folder=ingest.folder / LINKED_TABLE).stage_later(
                rows, staged.chunk_rows
            )
            if not linked.n_rows:
                raise InputError(f"There are no rows in {self.link.rows.name}")
            check_unique(linked, ingest.cluster)
            warnings = warnings + linked.source.warnings
        return StageResult(write_record(self.run.folder, schema), warnings)

    def _are_entities(self, staged: StagedInput) -> bool:
        schema = staged.source.schema
        if not schema.label:
            return not schema.targets
        runner = self.run.runner
        similarity, _ = staged_similarity(runner, staged, None, self.request.settings.seed, True)
        assert similarity is not None
        labels = replace(similarity, entities=False)
        return runner.call(
            partial(labels_name_entities, labels, schema, staged.values), "read labels"
        )

    def gather(self) -> StageResult:
        listed, runner, staged, settings = self.pairs, self.run.runner, self.staged, self.settings
        pairs = listed.read(self.run.ingest.reader(listed.given, "pairs")) if listed else None
        schema, files = staged.source.schema, {}
        similarity, warnings = staged_similarity(
            runner, staged, pairs, settings.seed, schema.records
        )
        if similarity and similarity.pairs is not None and similarity.similar is not None:
            listed_pairs = similarity.rows[similarity.pairs]
            answers = AnsweredPairs.of(listed_pairs, similarity.similar, similarity.unsure)
            files[ANSWERS] = self.run.folder.write(ANSWERS, answers.to_bytes())
        if schema.sketch:
            staged.use_tokens(tokens := weigh_tokens(runner, staged, similarity, settings))
            files[TOKENS] = self.run.folder.write(TOKENS, tokens)
            save_similarity(staged, similarity)
        gaps = gather(runner, staged, partial(_plan, staged, similarity, settings))
        if similarity and not self.link and settings.keep_features is not False:
            save_exam(staged, similarity, self._held_out())
        return StageResult(files, warnings + gaps.warnings(schema))

    def learn(self) -> StageResult:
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
        return StageResult(files)

    def encode(self) -> StageResult:
        run, link, store, name = self.run, self.staged.link, self._store(), self._features_name()
        schema = self.staged.source.schema
        features = store.array(name, schema.width, schema.dtype) if name else None
        files = encode_all(run.runner, self.staged, store, features, load_exam(self.staged))
        if link:
            store, own, _ = encode_aside(
                run.runner, link, run.folder / LINKED_TABLE, self.embedding()
            )
            files |= {
                f"{LINKED_TABLE}/{n}": c for n, c in (own | store.codes.write_header()).items()
            }
        return StageResult(files)

    def calibrate(self) -> StageResult:
        """Where partners are rare, `join`'s probabilities need a count of the wrong neighbours."""
        run = self.run
        if not run.work.exists(_PARTNER_DISTANCES):
            return StageResult()
        distances = np.frombuffer(run.work.read(_PARTNER_DISTANCES))
        anchors = StoredExamples.open(self.staged).anchors()
        census = partial(
            from_census,
            self._store(),
            self.embedding().weights,
            anchors,
            distances,
            self._link_store(),
        )
        return StageResult(write_record(run.folder, run.runner.call(census, "calibrate")))

    def tune(self) -> StageResult:
        settings, weights = self.settings, self.embedding().weights
        held_out = self._held_out()
        tables = None if len(held_out) else self._earlier_tables()
        tables = tables or plan_tables(self.run.runner, self._store(), weights, settings, held_out)
        return StageResult(warnings=_table_warnings(tables), tables=tables)

    def buckets(self) -> StageResult:
        run, weights = self.run, self.embedding().weights
        assert run.ledger.tables is not None
        work = run.work / "tables"
        tables, files = write_tables(run.runner, self._store(), work, run.ledger.tables, weights)
        return StageResult(files, tables=tables)

    def embedding(self) -> Embedding:
        return Embedding.from_bytes(self.run.folder.read(EMBEDDING))

    def _held_out(self) -> np.ndarray:
        rows = StoredExamples.open(self.staged).held_out()
        return rows[rows < self.staged.source.n_rows]

    def _earlier_tables(self) -> TableLayout | None:
        """A round of answers leaves the codes of records as they were, and so their tuning."""
        if self.before is None or self.request.force:
            return None
        old, files, settings = (
            self.before.manifest,
            self.run.ledger.files,
            self.contents["settings"],
        )
        coded = [name for name in files if name == EMBEDDING or name.startswith("codes.zarr")]
        if any(old.files.get(name) != files[name] for name in coded) or any(
            old.settings.get(name) != settings[name] for name in _TUNING
        ):
            return None
        return old.tables.model_copy(update={"rows": 0, "bucket_parts": (), "cell_parts": ()})

    def _features_name(self) -> str | None:
        if (
            record_name(Neighbourhood) in self.run.ledger.files
            and Neighbourhood.model_validate_json(self._read(Neighbourhood)).needs_features
        ):
            return FEATURES
        source, asked = self.staged.source, self.settings.keep_features
        if source.schema.records:  # Their values are kept, which give the features again.
            return None
        row_bytes = source.schema.width * np.dtype(source.schema.dtype).itemsize
        small = source.n_rows * row_bytes <= _FEATURE_BYTES_KEPT
        return PLAIN_FEATURES if (small if asked is None else asked) else None

    def _read(self, record: type) -> bytes:
        return self.run.folder.read(record_name(record))

    def _store(self) -> CodeStore:
        n_bits, chunk_rows = self.embedding().n_bits, self.staged.chunk_rows
        return CodeStore(self.run.folder, self.staged.source.n_rows, n_bits, chunk_rows)

    def _link_store(self) -> CodeStore | None:
        if not (link := self.staged.link):
            return None
        return replace(self._store(), folder=self.run.folder / LINKED_TABLE, n_rows=link.n_rows)


def _plan(
    staged: StagedInput, similarity: Similarity | None, settings: BuildSettings
) -> ExamplePlan:
    return plan_for(staged.source.schema, staged.sketcher, similarity, staged.n_rows, settings)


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
    return Moments.of(examples.sample(), scaler.fill)
