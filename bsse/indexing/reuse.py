"""A build under a model that is learned already: another index's, or an estimator's."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from bsse.errors import InputError
from bsse.execution.job import StageResult, digest
from bsse.folder import Checksum
from bsse.indexing.drift import compare_with
from bsse.indexing.stages import BuildInputs, Stages
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.infer_schema import RESERVED
from bsse.ingest.input_plan import InputPlan
from bsse.io.view import Mapping, View
from bsse.linkage.scoring.scorer import distance_curve
from bsse.model.drift import Moments
from bsse.model.metadata import Confidence, Neighbourhood
from bsse.schema.definition import Column, Schema, name_key
from bsse.settings import BuildSettings
from bsse.staging.staged_input import StagedInput
from bsse.staging.unique_ids import check_unique
from bsse.storage.manifest import Origin
from bsse.storage.names import ANSWERS, EMBEDDING, HOLDOUT, MODEL, TOKENS
from bsse.storage.versions import Version, open_version, record_name, write_record

_USUAL_READING = Neighbourhood(k=8)  # `predict` uses this if the model never learned these labels.


@dataclass(frozen=True)
class ReusedModel:
    schema: Schema
    files: dict[str, bytes]  # None of these tells of a single row.
    kind: str  # The kind of examples that it learned from.
    origin: Origin
    ignored: tuple[str, ...] = ()

    @classmethod
    def by_aspect(cls, given: Any) -> dict[str, Self]:
        """Each aspect's model under its name, which is empty unless `--aspect` gave one."""
        given = open_version(given) if isinstance(given, str) else given
        if not isinstance(given, Version):
            return {"": cls._of_estimator(given)}
        return {one.manifest.aspect: cls._of_index(one) for one in given.aspects.values()}

    @property
    def fingerprint(self) -> str:
        return digest({name: Checksum.of(content) for name, content in self.files.items()})

    @classmethod
    def _of_index(cls, version: Version) -> Self:
        manifest, left_out = version.manifest, (ANSWERS, HOLDOUT, record_name(Schema))
        names = (n for n in manifest.files if n.startswith(f"{MODEL}/") and n not in left_out)
        files = {name: version.read(name) for name in names}
        if version.matching:
            files |= _records(version.matching.model_copy(update={"sightings": {}}))
        if version.round:
            # The answers name rows and so stay behind, but what they showed goes with the model.
            files |= _records(version.round.model_copy(update={"disputes": [], "changed": None}))
        if version.aspect.training.picked and manifest.rows:
            files |= _records(distance_curve(version))
        ignored = tuple(manifest.settings.get("ignore", ()))
        return cls(
            version.schema, files, version.aspect.training.kind, manifest.learned_in, ignored
        )

    @classmethod
    def _of_estimator(cls, fitted: Any) -> Self:
        if not hasattr(fitted, "embedding_"):
            raise InputError(
                "model must be an index, or a SimilarityEmbedding that has been fitted"
            )
        names = getattr(fitted, "feature_names_in_", ())
        columns = [Column(name=name, kind="number") for name in names]
        whole = Column(name="x", kind="list", length=fitted.n_features_in_)
        numbers = Schema(columns=tuple(columns or [whole]), dtype="float64", named=bool(columns))
        measured = fitted.assessment_, fitted.grade_, fitted._neighbourhood, fitted._confidence
        files = {EMBEDDING: fitted.embedding_.to_bytes()} | _records(fitted.training_, *measured)
        files |= {TOKENS: fitted._sketcher.to_bytes()} if fitted._sketcher else {}
        origin = Origin(version="an estimator", created=datetime.now(UTC).isoformat(), rows=0)
        return cls(fitted._schema or numbers, files, fitted.training_.kind, origin)


def _records(*records: BaseModel | None) -> dict[str, bytes]:
    return {record_name(type(one)): one.model_dump_json().encode() for one in records if one}


class ReusingStages(Stages):
    """A build that learns nothing.

    The model's id, label and target columns serve, where DATA has them and names no others.
    """

    rows: RowsUnderSchema

    def __init__(self, inputs: BuildInputs, settings: BuildSettings, model: ReusedModel) -> None:
        super().__init__(inputs, settings)
        self.model, old = model, model.schema
        mappings = tuple(Mapping(*sides) for sides in (*old.map, *settings.map))
        plan = InputPlan(inputs.data, inputs.meta, View(mappings, source=old.source))
        for option, names in (
            ("id", [settings.id]),
            ("label", [settings.label]),
            ("target", settings.target),
        ):
            for name in filter(None, names):
                plan.require(name, option)

        def usable(name: str | None) -> str | None:
            return name if name and any(t.find(name) for t in plan.tables.values()) else None

        asked = bool(settings.label or settings.target)
        old_targets = old.targets if all(map(usable, old.targets)) else ()
        roles = {
            "id_column": settings.id or usable(old.id_column),
            "label": settings.label if asked else usable(old.label),
            "targets": settings.target if asked else old_targets,
        }
        features = {name_key(column.name) for column in old.columns} if old.named else set()
        for name in filter(None, (settings.label, *settings.target)):
            if name_key(name) in {*features, *RESERVED}:
                raise InputError(f"Column {name!r} cannot be a label or target under this model")
        changes = {"group": None, "kept": (), "missing": sorted({*old.missing, *settings.missing})}
        schema = Schema.model_validate(old.model_dump() | roles | changes)
        self.rows = RowsUnderSchema(
            inputs.data,
            schema,
            inputs.meta,
            first_row=0,
            decimal=settings.decimal,
            map=settings.map,
            ignored=(*settings.ignore, *model.ignored),
            keep=(*settings.keep, *([old.source] if old.source and not old.records else [])),
        )

    @property
    def contents(self) -> dict[str, Any]:
        contents = super().contents
        roles = {
            "label": self.schema.label,
            "target": list(self.schema.targets),
            "bits": contents["bits"],
        }
        return contents | {"origin": self.model.origin, "settings": contents["settings"] | roles}

    def write_codes(self) -> None:
        for stage in (self.ingest, self.compare, self.encode):
            self.draft.job.stage(stage.__name__, stage)

    def ingest(self) -> StageResult:
        staged, folder = self.draft.ingest.stage_later(self.rows), self.draft.folder
        if not staged.n_rows:
            raise InputError(f"There are no rows in {self.inputs.data.rows.name}")
        check_unique(staged, self.draft.ingest.cluster)
        schema, old, files = staged.source.schema, self.model.schema, dict(self.model.files)
        if schema.sketch:
            staged.use_tokens(files[TOKENS])
        kind = "label" if schema.label else "target" if schema.targets else None
        if kind != self.model.kind or (old.answers and old.answers != schema.answers):
            for record in (Neighbourhood, Confidence):
                files.pop(record_name(record), None)
        if kind:
            files = _records(_USUAL_READING) | files
        written = {name: folder.write(name, content) for name, content in files.items()}
        return StageResult(written | write_record(folder, schema), staged.source.warnings)

    def compare(self) -> StageResult:
        """Check for drift. An estimator keeps no moments, so these rows then supply them."""
        stored, fill = self.model.files.get(record_name(Moments)), self.embedding.scaler.fill
        runner, staged = self.runner, self.staged
        trained = (
            Moments.model_validate_json(stored)
            if stored
            else runner.call(partial(_moments, staged, fill))
        )
        return StageResult(
            write_record(self.draft.folder, trained), compare_with(runner, staged, trained, fill)[0]
        )

    def held_out(self) -> np.ndarray:
        return np.zeros(0, np.int64)


def _moments(staged: StagedInput, fill: np.ndarray) -> Moments:
    return Moments.of(staged.chunk_features(0), fill)
