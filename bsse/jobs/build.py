"""A build: from data and examples of similarity to a published version."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydantic import BaseModel

from bsse.data.inputs import Input
from bsse.data.later import LaterRows
from bsse.data.locations import describe
from bsse.data.pairs import PairRows
from bsse.data.schema import Schema
from bsse.data.training import TrainingRows
from bsse.errors import DamagedIndexError, InputError, RunError
from bsse.folder import Folder
from bsse.jobs.encode import Encoder, encode_aside
from bsse.jobs.finish import draft_of, finish
from bsse.jobs.gather import StoredExamples, gather
from bsse.jobs.ids import check_unique
from bsse.jobs.ingest import Staged
from bsse.jobs.matcher import make_matcher, review_round
from bsse.jobs.run import Made, Outcome, Run, Runtime, digest, start_run
from bsse.jobs.similarity import save_similarity, staged_similarity
from bsse.jobs.tables import plan_tables, write_tables
from bsse.jobs.tokens import weigh_tokens
from bsse.learning.examples.records import Plan, Similarity
from bsse.learning.fit import fit_model
from bsse.learning.selection.chances import from_census
from bsse.learning.texts import name_entities, plan_for, with_bits
from bsse.model.drift import Moments
from bsse.model.embedding import Embedding
from bsse.model.records import Assessment, Neighbourhood, Training
from bsse.model.scaling import Scaler
from bsse.settings import BuildSettings
from bsse.storage.answers import Answers
from bsse.storage.claim import check_destination, claim_index
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout
from bsse.storage.manifest import Manifest
from bsse.storage.versions import (
    ANSWERS,
    EMBEDDING,
    FEATURES,
    LINK,
    PLAIN,
    TOKENS,
    Version,
    current_name,
    open_version,
    record_name,
    write_record,
)

logger = logging.getLogger("bsse")

_ABOUT_COLUMNS = {"id", "label", "target", "group", "ignore", "category", "text", "decimal"}
_TUNING = "recall", "tables", "key_bits", "shards", "seed"
_WAY_IN = (
    ". With no examples yet, build with --method plain, answer the pairs that "
    "`bsse suggest INDEX -o round1.csv` lists, and build again with --pairs round1.csv"
)
_PARTNER_DISTANCES = "partner-distances"
_FEATURE_BYTES_KEPT = 2**28  # Larger features would dwarf the index, so they are kept on request.


@dataclass(frozen=True)
class BuildRequest:
    """`data`, `pairs`, `meta` and `link` are resolved locations, or frames or arrays."""

    data: Any
    index: Folder
    settings: BuildSettings
    pairs: Any = None
    meta: Any = None
    force: bool = False
    link: Any = None

    def __post_init__(self) -> None:
        given = [
            self.pairs is not None,
            self.settings.label is not None,
            bool(self.settings.target),
        ]
        if sum(given) > 1 or not (any(given) or self.settings.method == "plain"):
            raise InputError(
                "say what is similar with exactly one of --pairs, --label and --target"
                + _WAY_IN * (not any(given))
            )
        if not any(given) and self.settings.min_roc_area is not None:
            raise InputError("min_roc_area needs examples to measure on: pairs, labels or targets")
        if self.link is not None and (any(given[1:]) or self.settings.group):
            raise InputError("--link learns from --pairs; leave out --label, --target and --group")

    @property
    def asked_bits(self) -> int | None:
        bits = self.settings.bits
        return bits if "bits" in self.settings.model_fields_set and bits != "auto" else None

    def settings_for(self, schema: Schema) -> BuildSettings:
        return with_bits(self.settings, schema, asked=bool(self.asked_bits))

    def fingerprint(self, given: Sequence[Input | None]) -> str:
        inputs = [own.fingerprint() if own else "" for own in given]
        # Without the defaults, a setting added by a later release changes no fingerprint.
        settings = self.settings.model_dump(exclude={"min_roc_area"}, exclude_defaults=True)
        return digest(inputs, settings)


def run_build(request: BuildRequest, runtime: Runtime) -> Outcome:
    check_destination(request.index)
    data = Input(request.data)
    pairs, meta = Input.given(request.pairs, "the pairs"), Input.given(request.meta, "meta")
    link = Input.given(request.link, "the linked table")
    key = request.fingerprint([data, pairs, meta, *filter(None, [link])])
    published = _published(request.index)
    if published and not request.force and _is_unchanged(request, published, key):
        logger.info("nothing to do: the inputs and settings are unchanged")
        return Outcome(published, changed=False)
    about_columns = request.settings.model_dump(include=_ABOUT_COLUMNS)
    rows = TrainingRows(data, meta, bits=request.asked_bits, **about_columns)
    pair_rows = PairRows(pairs) if pairs else None
    with claim_index(request.index) as claim:
        published = _published(request.index)
        parent = published.manifest.version if published else None
        attempt = digest(key, request.asked_bits)
        with start_run(claim, attempt, parent, runtime, [data, pairs, meta, link]) as run:
            build = _Stages(request, rows, pair_rows, link, run, published)
            for stage in (build.ingest, build.gather, build.learn):
                run.stage(stage.__name__, stage)
            build.check_floor()
            for stage in (build.encode, build.calibrate, build.tune, build.buckets):
                run.stage(stage.__name__, stage)
            contents = build.contents | {"fingerprint": key, "sources": data.sources}
            draft = partial(draft_of, run, **contents)
            if build.staged.source.schema.records:
                run.stage("match", partial(build.match, draft))
            if draft().training.picked:
                run.stage("review", lambda: review_round(run.runner, draft(), published))
            outcome = finish(run, **contents)
    if published:
        _warn_of_rows_left_out(published.manifest, outcome.version.manifest)
    return outcome


def _is_unchanged(request: BuildRequest, published: Version, key: str) -> bool:
    """The fingerprint cannot tell --bits 128 from no --bits, which differ for text."""
    about = published.manifest
    if about.fingerprint != key:
        return False
    return request.settings_for(published.schema).bits == about.settings["bits"]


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

    request: BuildRequest
    rows: TrainingRows
    pairs: PairRows | None
    link: Input | None
    run: Run
    before: Version | None

    @cached_property
    def staged(self) -> Staged:
        own = Staged.open(self.run.work)
        return replace(
            own, link=Staged.open(own.folder / LINK, own.chunk_rows) if self.link else None
        )

    @property
    def settings(self) -> BuildSettings:
        return self.request.settings_for(self.staged.source.schema)

    @property
    def contents(self) -> dict[str, Any]:
        """For the manifest."""
        source = self.staged.source
        return {
            "settings": self.settings.model_dump(mode="json"),
            "rows": source.n_rows,
            "link_rows": self.staged.n_rows - source.n_rows,
            "bits": self.embedding().n_bits,
            "chunk_rows": self.staged.chunk_rows,
            "feature_names": source.schema.feature_names,
        }

    def ingest(self) -> Made:
        ingest = self.run.ingest
        staged = ingest.stage(self.rows, self._are_entities)
        check_unique(staged, ingest.cluster)
        schema, warnings = staged.source.schema, staged.source.warnings
        if self.link:
            rows = LaterRows(
                self.link, schema, decimal=self.request.settings.decimal, answers=False
            )
            linked = replace(ingest, folder=ingest.folder / LINK).stage_later(
                rows, staged.chunk_rows
            )
            if not linked.n_rows:
                raise InputError(f"There are no rows in {self.link.rows.name}")
            check_unique(linked, ingest.cluster)
            warnings = warnings + linked.source.warnings
        return Made(write_record(self.run.folder, schema), warnings)

    def _are_entities(self, staged: Staged) -> bool:
        schema = staged.source.schema
        if not schema.label:
            return not schema.targets
        runner = self.run.runner
        similarity, _ = staged_similarity(runner, staged, None, self.request.settings.seed, True)
        assert similarity is not None
        labels = replace(similarity, entities=False)
        return runner.call(partial(name_entities, labels, schema, staged.values), "read labels")

    def gather(self) -> Made:
        listed, runner, staged, settings = self.pairs, self.run.runner, self.staged, self.settings
        pairs = listed.read(self.run.ingest.reader(listed.given, "pairs")) if listed else None
        schema, files = staged.source.schema, {}
        similarity, warnings = staged_similarity(
            runner, staged, pairs, settings.seed, schema.records
        )
        if similarity and similarity.pairs is not None and similarity.similar is not None:
            listed_pairs = similarity.rows[similarity.pairs]
            answers = Answers.of(listed_pairs, similarity.similar, similarity.unsure)
            files[ANSWERS] = self.run.folder.write(ANSWERS, answers.to_bytes())
        if schema.sketch:
            staged.use_tokens(tokens := weigh_tokens(runner, staged, similarity, settings))
            files[TOKENS] = self.run.folder.write(TOKENS, tokens)
            save_similarity(staged, similarity)
        gaps = gather(runner, staged, partial(_plan, staged, similarity, settings))
        return Made(files, warnings + gaps.warnings(schema))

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
        if Training.model_validate_json(self._read(Training)).picked:
            raise InputError(
                "answers to `bsse suggest` are no fair sample to check min_roc_area on"
            )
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
        run, link = self.run, self.staged.link
        files = Encoder(self.staged, self._store(), self._features_name()).run(run.runner)
        if link:
            store, own, _ = encode_aside(run.runner, link, run.folder / LINK, self.embedding())
            files |= {f"{LINK}/{n}": c for n, c in (own | store.codes.write_header()).items()}
        return Made(files)

    def match(self, draft: Callable[[], Version]) -> Made:
        return make_matcher(self.run.runner, self.staged, draft(), self.settings.seed)

    def calibrate(self) -> Made:
        """Where partners are rare, `join`'s probabilities need a count of the wrong neighbours."""
        run = self.run
        if not run.work.exists(_PARTNER_DISTANCES):
            return Made()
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
        return Made(write_record(run.folder, run.runner.call(census, "calibrate")))

    def tune(self) -> Made:
        settings, weights = self.settings, self.embedding().weights
        held_out = StoredExamples.open(self.staged).held_out()
        held_out = held_out[held_out < self.staged.source.n_rows]
        tables = None if len(held_out) else self._earlier_tables()
        tables = tables or plan_tables(self.run.runner, self._store(), weights, settings, held_out)
        return Made(warnings=_table_warnings(tables), tables=tables)

    def buckets(self) -> Made:
        run, weights = self.run, self.embedding().weights
        assert run.ledger.tables is not None
        work = run.work / "tables"
        tables, files = write_tables(run.runner, self._store(), work, run.ledger.tables, weights)
        return Made(files, tables=tables)

    def embedding(self) -> Embedding:
        return Embedding.from_bytes(self.run.folder.read(EMBEDDING))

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
        return PLAIN if (small if asked is None else asked) else None

    def _read(self, record: type) -> bytes:
        return self.run.folder.read(record_name(record))

    def _store(self) -> CodeStore:
        n_bits, chunk_rows = self.embedding().n_bits, self.staged.chunk_rows
        return CodeStore(self.run.folder, self.staged.source.n_rows, n_bits, chunk_rows)

    def _link_store(self) -> CodeStore | None:
        if not (link := self.staged.link):
            return None
        return replace(self._store(), folder=self.run.folder / LINK, n_rows=link.n_rows)


def _plan(staged: Staged, similarity: Similarity | None, settings: BuildSettings) -> Plan:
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
    return Moments.of(scaler.impute(examples.sample()))
