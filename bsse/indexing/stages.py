"""The stages of a build. They share nothing but files, so any can be the first of a resumed run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from bsse.aspect_settings import AspectSettings
from bsse.errors import InputError
from bsse.evaluation.distance_calibration import from_neighbour_counts
from bsse.execution.job import StageResult
from bsse.execution.runner import Runner
from bsse.indexing.blocks import build_blocks
from bsse.indexing.draft import Draft
from bsse.indexing.gather import StoredExamples, gather
from bsse.indexing.matcher import review_round, write_matcher
from bsse.indexing.rescoring import with_rescoring
from bsse.indexing.similarity import (
    load_holdout,
    save_holdout,
    save_similarity,
    staged_similarity,
    staged_task,
)
from bsse.indexing.tables import plan_tables, write_tables
from bsse.indexing.tokens import weigh_tokens
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.infer_schema import TrainingRows
from bsse.ingest.pairs import PairRows, PairTable
from bsse.io.inputs import Input
from bsse.learning.examples.types import ExamplePlan, Similarity
from bsse.learning.fit import fit_model
from bsse.learning.texts import plan_for, with_bits
from bsse.linkage.scoring.matcher import require_openmp
from bsse.model.drift import Moments
from bsse.model.embedding import Embedding
from bsse.model.metadata import Neighbourhood
from bsse.model.scaling import Scaler
from bsse.options import BuildOptions
from bsse.schema.definition import Schema
from bsse.settings import BuildSettings, ColumnSettings
from bsse.staging.encode import encode_all, encode_aside
from bsse.staging.staged_input import StagedInput, is_light
from bsse.staging.unique_ids import check_unique
from bsse.storage.answers import AnsweredPairs
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout
from bsse.storage.names import (
    ANSWERS,
    CODES,
    EMBEDDING,
    FEATURES,
    LINKED_TABLE,
    PLAIN_FEATURES,
    RESCORER,
    TOKENS,
)
from bsse.storage.row_keys import keys_at
from bsse.storage.versions import Version, record_name, write_record

_TUNING = "recall", "tables", "key_bits", "shards", "seed"  # These settings decide the layout.
_PARTNER_DISTANCES = "partner-distances"
_FEATURE_BYTES_KEPT = 2**28  # Larger features would dwarf the index, so they are kept on request.
_MOST_CROWDED = 0.5  # If more rows than this share a code with many others, search is arbitrary.


class BuildInputs(NamedTuple):
    data: Input
    pairs: Input | None
    meta: Input | None
    link: Input | None

    @classmethod
    def of(cls, options: BuildOptions) -> "BuildInputs":
        return cls(
            Input(options.data, are_sources=bool(options.source)),
            Input.optional(options.pairs, "the table of pairs"),
            Input.optional(options.meta, "meta"),
            Input.optional(options.link, "the linked table"),
        )

    @property
    def are_light(self) -> bool:
        return all(is_light(given) for given in self if given)


def settings_for(settings: BuildSettings, schema: Schema) -> BuildSettings:
    """The settings with the number of bits that suits the schema, unless one was asked for."""
    return with_bits(settings, schema, asked=bool(settings.asked_bits))


class Stages(ABC):
    """The stages that every build has.

    The constructor runs before the index is locked, so that a wrong column is refused at once.
    """

    draft: Draft
    rows: TrainingRows | RowsUnderSchema

    def __init__(self, inputs: BuildInputs, settings: BuildSettings) -> None:
        self.inputs, self.asked = inputs, settings

    def write(
        self, draft: Draft, before: Version | None, force: bool, known: dict[str, Any]
    ) -> dict[str, Any]:
        """Write all but the report. Returns the manifest's contents, with those `known` already."""
        self.draft = draft
        self.write_codes()
        self.write_search_tables(None if force else before)
        return self.contents | known

    def write_search_tables(self, before: Version | None) -> None:
        self.draft.job.stage("tune", partial(self.tune, before))
        self.draft.job.stage("buckets", self.buckets)

    def write_blocks(self, contents: dict[str, Any]) -> None:
        """This comes after the matcher, whose matches teach the rules where there are no labels."""
        if self.schema.records:
            draft, seed = self.draft, self.settings.seed
            build = partial(build_blocks, draft, draft.as_version(**contents), self.staged, seed)
            draft.job.stage("blocks", build)

    @abstractmethod
    def write_codes(self) -> None:
        """Run the stages that give the draft its model and its rows."""

    @abstractmethod
    def held_out(self) -> np.ndarray:
        """The rows that the model did not learn from, which make fair queries."""

    @property
    def runner(self) -> Runner:
        return self.draft.job.runner

    @cached_property
    def staged(self) -> StagedInput:
        staged = self.draft.ingest.open()
        if self.inputs.link is None:
            return staged
        return replace(
            staged, link=StagedInput.open(staged.folder / LINKED_TABLE, staged.chunk_rows)
        )

    @property
    def schema(self) -> Schema:
        return self.staged.source.schema

    @property
    def settings(self) -> BuildSettings:
        return settings_for(self.asked, self.schema)

    @cached_property
    def embedding(self) -> Embedding:
        return Embedding.from_bytes(self.draft.folder.read(EMBEDDING))

    @property
    def store(self) -> CodeStore:
        n_rows, chunk_rows = self.staged.source.n_rows, self.staged.chunk_rows
        return CodeStore(self.draft.folder, n_rows, self.embedding.n_bits, chunk_rows)

    @property
    def contents(self) -> dict[str, Any]:
        """The manifest's fields that describe the rows and the settings."""
        return {
            "command": "build",
            "settings": self.settings.model_dump(mode="json"),
            "rows": self.staged.source.n_rows,
            "link_rows": self.staged.n_rows - self.staged.source.n_rows,
            "bits": self.embedding.n_bits,
            "chunk_rows": self.staged.chunk_rows,
            "feature_names": self.schema.feature_names,
        }

    def encode(self) -> StageResult:
        store, name = self.store, self._features_name()
        features = store.array(name, self.schema.width, self.schema.dtype) if name else None
        files = encode_all(self.runner, self.staged, store, features, load_holdout(self.staged))
        if link := self.staged.link:
            folder = self.draft.folder / LINKED_TABLE
            store, written, _ = encode_aside(self.runner, link, folder, self.embedding)
            written |= store.codes.write_header()
            files |= {f"{LINKED_TABLE}/{name}": checksum for name, checksum in written.items()}
        return StageResult(files)

    def tune(self, before: Version | None) -> StageResult:
        held_out, weights = self.held_out(), self.embedding.weights
        layout = self._layout_of(before) if before and not len(held_out) else None
        layout = layout or plan_tables(self.runner, self.store, weights, self.settings, held_out)
        seed = self.settings.seed
        layout = with_rescoring(self.runner, self.staged, self.store, layout, held_out, seed)
        self.draft.save_layout(layout)
        return StageResult(warnings=_layout_warnings(layout))

    def buckets(self) -> StageResult:
        work, weights = self.draft.job.work / "tables", self.embedding.weights
        layout, files = write_tables(self.runner, self.store, work, self.draft.layout, weights)
        self.draft.save_layout(layout)
        return StageResult(files)

    def _layout_of(self, before: Version) -> TableLayout | None:
        """The earlier version's tuning, if the codes are the same, as after a round of answers."""
        old, files, settings = (
            before.manifest,
            self.draft.job.progress.files,
            self.contents["settings"],
        )
        coded = [name for name in files if name == EMBEDDING or name.startswith(CODES)]
        if any(old.files.get(name) != files[name] for name in coded):
            return None
        if any(old.settings.get(name) != settings[name] for name in _TUNING):
            return None
        no_files = {"rows": 0, "bucket_parts": (), "cell_parts": (), "block_parts": ()}
        return old.tables.model_copy(update=no_files)

    def _features_name(self) -> str | None:
        """The array in which the features are stored, if they are."""
        if (name := record_name(Neighbourhood)) in self.draft.job.progress.files:
            neighbourhood = Neighbourhood.model_validate_json(self.draft.folder.read(name))
            if neighbourhood.needs_features:
                return FEATURES
        if self.schema.records:  # Their values are kept, which give the features again.
            return None
        row_bytes = self.schema.width * np.dtype(self.schema.dtype).itemsize
        are_small = self.staged.source.n_rows * row_bytes <= _FEATURE_BYTES_KEPT
        keep = are_small if self.asked.keep_features is None else self.asked.keep_features
        return PLAIN_FEATURES if keep else None


class LearningStages(Stages):
    """A build that learns its model.

    `aspect` is what `--aspect` said of it. Such a model's distance is to be mixed with others, so
    it has a common unit, and its rows are not records, whose matcher has no distance.
    """

    rows: TrainingRows

    def __init__(
        self, inputs: BuildInputs, settings: BuildSettings, aspect: AspectSettings | None = None
    ) -> None:
        super().__init__(inputs, settings)
        self._is_mixed = aspect is not None
        self._pairs = PairRows(inputs.pairs) if inputs.pairs else None
        self._linked: tuple[Schema, StagedInput] | None = None
        columns = settings.model_dump(include=set(ColumnSettings.model_fields))
        self.rows = TrainingRows(
            inputs.data,
            inputs.meta,
            bits=settings.asked_bits,
            task=settings.task,
            linked=inputs.link is not None,
            only=aspect.near if aspect else (),
            **columns,
        )

    def write(
        self, draft: Draft, before: Version | None, force: bool, known: dict[str, Any]
    ) -> dict[str, Any]:
        contents = super().write(draft, before, force, known)
        so_far = partial(draft.as_version, **contents)
        self.write_matcher(so_far)
        if so_far().aspect.training.picked:
            draft.job.stage("review", lambda: review_round(self.runner, so_far(), before))
        return contents

    def write_for_matching(self, draft: Draft, known: dict[str, Any]) -> Version:
        """Write only what scores pairs, for a version that will never be published."""
        self.draft = draft
        self.write_codes()
        so_far = partial(draft.as_version, **self.contents, **known)
        if self.inputs.pairs:  # Only a matcher of judged pairs may search for a pair's context.
            self.write_search_tables(None)
        else:
            draft.job.stage("layout", partial(draft.save_layout, TableLayout.empty()))
        self.write_matcher(so_far)
        if not self.inputs.pairs and not so_far().matching:
            self.write_search_tables(None)
        return so_far()

    def write_matcher(self, so_far: Callable[[], Version]) -> None:
        if self.schema.records:
            staged, seed = self.staged, self.settings.seed
            self.draft.job.stage(
                "match", lambda: write_matcher(self.runner, staged, so_far(), seed)
            )

    def write_codes(self) -> None:
        job = self.draft.job
        job.stage("ingest", self.ingest)
        job.is_small &= self.schema.records  # A race of learners is long, however few the rows.
        for stage in (self.gather, self.learn, self.encode, self.calibrate):
            job.stage(stage.__name__, stage)

    def held_out(self) -> np.ndarray:
        rows = StoredExamples.open(self.staged).held_out()
        return rows[rows < self.staged.source.n_rows]

    def ingest(self) -> StageResult:
        ingest = self.draft.ingest
        staged = ingest.stage(self.rows, None if self._is_mixed else self._are_entities)
        check_unique(staged, ingest.cluster)
        schema, warnings = staged.source.schema, staged.source.warnings
        if schema.records and (schema.label or self._pairs):
            require_openmp()  # The matcher would find out only at the end.
        if linked := self._with_link(staged).link:
            check_unique(linked, ingest.cluster)
            warnings = warnings + linked.source.warnings
        return StageResult(write_record(self.draft.folder, schema), warnings)

    def gather(self) -> StageResult:
        runner, staged, schema, settings = self.runner, self.staged, self.schema, self.settings
        folder, files, pairs = self.draft.folder, {}, self._read_pairs()
        whole_labels = schema.records or settings.task == "entities"
        similarity, warnings = staged_similarity(runner, staged, pairs, settings.seed, whole_labels)
        similarity = staged_task(runner, staged, similarity, settings.task).applied_to(similarity)
        if similarity and similarity.pairs is not None:
            files[ANSWERS] = folder.write(ANSWERS, _answered_pairs(staged, similarity).to_bytes())
        if schema.sketch:
            tokens = weigh_tokens(runner, staged, similarity, settings)
            staged.use_tokens(tokens)
            files[TOKENS] = folder.write(TOKENS, tokens)
            save_similarity(staged, similarity)
        problems = gather(runner, staged, partial(_plan, staged, similarity, settings))
        if similarity and not staged.link and settings.keep_features is not False:
            save_holdout(staged, similarity, self.held_out())
        return StageResult(files, warnings + problems.warnings(schema))

    def learn(self) -> StageResult:
        folder, examples = self.draft.folder, StoredExamples.open(self.staged)
        rescore = self.asked.keep_features is not False
        learned = fit_model(examples, self.settings, self.runner, rescore, self._is_mixed)
        of_code = learned.assessment.warnings if learned.assessment else []
        self.draft.job.warn(list(dict.fromkeys(of_code + learned.training.warnings)))
        moments = self.runner.call(partial(_moments, examples, learned.embedding.scaler), "moments")
        files = {EMBEDDING: folder.write(EMBEDDING, learned.embedding.to_bytes())}
        if learned.rescorer:
            files[RESCORER] = folder.write(RESCORER, learned.rescorer.to_bytes())
        for record in (*vars(learned).values(), moments):
            if isinstance(record, BaseModel):
                files |= write_record(folder, record)
        if learned.partner_distances is not None:
            self.draft.job.work.write(_PARTNER_DISTANCES, learned.partner_distances.tobytes())
        return StageResult(files)

    def calibrate(self) -> StageResult | None:
        """Where partners are rare, probabilities need a count of the wrong neighbours."""
        work, store, linked = self.draft.job.work, self.store, None
        if not work.exists(_PARTNER_DISTANCES):
            return None
        if link := self.staged.link:
            linked = replace(store, folder=store.folder / LINKED_TABLE, n_rows=link.n_rows)
        distances = np.frombuffer(work.read(_PARTNER_DISTANCES))
        anchors = StoredExamples.open(self.staged).anchors()
        census = partial(
            from_neighbour_counts, store, self.embedding.weights, anchors, distances, linked
        )
        return StageResult(write_record(store.folder, self.runner.call(census, "calibrate")))

    def _with_link(self, staged: StagedInput) -> StagedInput:
        """Read any second table under the schema of `staged`, unless that has been done."""
        link, asked, schema = self.inputs.link, self.asked, staged.source.schema
        if link is None or (self._linked and self._linked[0] == schema):
            return replace(staged, link=self._linked and self._linked[1])
        # The schema has the mappings too, but only those that are given are checked.
        given = () if asked.source else asked.map
        rows = RowsUnderSchema(
            link, schema, decimal=asked.decimal, map=given, answers=False, ignored=asked.ignore
        )
        ingest = replace(self.draft.ingest, folder=staged.folder / LINKED_TABLE)
        self._linked = schema, ingest.stage_later(rows, staged.chunk_rows)
        if not self._linked[1].n_rows:
            raise InputError(f"There are no rows in {link.rows.name}")
        return replace(staged, link=self._linked[1])

    def _read_pairs(self) -> PairTable | None:
        if self._pairs is None:
            return None
        return self._pairs.read(self.draft.ingest.reader(self._pairs.given, "pairs"))

    def _are_entities(self, staged: StagedInput) -> bool:
        """Read the task from the rows as records, before their schema is settled."""
        staged, pairs = self._with_link(staged), self._read_pairs() if self.inputs.link else None
        similarity, _ = staged_similarity(self.runner, staged, pairs, self.asked.seed)
        return staged_task(self.runner, staged, similarity, self.asked.task).are_entities


def _answered_pairs(staged: StagedInput, similarity: Similarity) -> AnsweredPairs:
    assert similarity.similar is not None
    answers = AnsweredPairs.of(
        similarity.rows[similarity.pairs], similarity.similar, similarity.unsure
    )
    index = CodeStore(staged.folder, staged.source.n_rows, 1, staged.chunk_rows)
    return answers._replace(pairs=keys_at(index, answers.pairs))


def _plan(
    staged: StagedInput, similarity: Similarity | None, settings: BuildSettings
) -> ExamplePlan:
    return plan_for(staged.source.schema, staged.sketcher, similarity, staged.n_rows, settings)


def _layout_warnings(layout: TableLayout) -> list[str]:
    warnings = []
    if layout.recall < layout.target_recall:
        warnings.append(
            f"The bucket tables find {layout.recall:.1%} of the nearest rows, under the "
            f"{layout.target_recall:.1%} asked for. Give more tables or fewer key bits."
        )
    if layout.crowded > _MOST_CROWDED:
        warnings.append(
            f"{layout.crowded:.0%} of the rows have the same code as ten others or more, and "
            "search lists such ties in row order. Raise --keep-geometry or --bits."
        )
    return warnings


def _moments(examples: StoredExamples, scaler: Scaler) -> Moments:
    moments = Moments.of(examples.sample(), scaler.fill)
    # What varies only by rounding must not pass for drift when it varies a little more.
    spreads = np.where(scaler.scale > 0, moments.spread, 0)  # type: ignore[arg-type]
    return moments.model_copy(update={"spread": spreads.tolist()})
