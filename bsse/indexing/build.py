"""`build`: from data and examples of similarity to a published version."""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np

from bsse.aspect_settings import AspectSettings, settings_of
from bsse.errors import DamagedIndexError, InputError
from bsse.execution.job import Runtime, digest
from bsse.folder import Folder
from bsse.indexing.aspect_drafts import AspectDrafts, Contents, stored_aspects
from bsse.indexing.carry_entities import carry_through_build
from bsse.indexing.draft import Draft, Outcome, open_draft
from bsse.indexing.guards import objection
from bsse.indexing.mix import build_mix
from bsse.indexing.publishing import publish_draft
from bsse.indexing.reuse import ReusedModel, ReusingStages
from bsse.indexing.stages import BuildInputs, LearningStages, Stages, settings_for
from bsse.ingest.input_plan import SharedScan
from bsse.io.inputs import Input
from bsse.io.locations import describe
from bsse.options import BuildOptions
from bsse.schema.definition import name_key
from bsse.settings import BuildSettings, part_of
from bsse.storage.entities import StoredEntities
from bsse.storage.index_lock import check_destination, lock_index
from bsse.storage.manifest import Manifest
from bsse.storage.versions import Version, current_name, open_version

logger = logging.getLogger("bsse")


def run_build(options: BuildOptions, runtime: Runtime) -> Outcome:
    options.check_examples()
    index, settings = Folder.at(options.out), part_of(options, BuildSettings)
    check_destination(index)
    inputs = BuildInputs.of(options)
    models = {} if options.model is None else ReusedModel.by_aspect(options.model)
    learned = _aspects_to_learn(options, inputs, settings)
    fingerprint = _fingerprint_of_all(inputs, settings, models, learned)
    published = _published(index)
    if published and not options.force and _is_unchanged(published, fingerprint, settings, models):
        logger.info("nothing to do: the inputs and settings are unchanged")
        return Outcome(published, changed=False)

    stages = _stages(inputs, settings, models, learned)
    SharedScan.join([aspect.rows.plan for aspect in stages.values()])
    read = [given for aspect in stages.values() for given in aspect.inputs]
    is_small = inputs.are_light and not learned  # A race of learners is long, however few the rows.
    with lock_index(index) as lock:
        published = _published(index)
        parent = published.manifest.version if published else None
        attempt = digest(fingerprint, settings.asked_bits)
        with open_draft(lock, attempt, parent, runtime, read, is_small) as draft:
            known = {
                "fingerprint": fingerprint,
                "sources": inputs.data.sources,
                "rebuilt": bool(parent),
            }
            contents = _write_aspects(draft, stages, published, options.force, known)
            if published and StoredEntities.of(published) and len(stages) == 1:
                new = draft.as_version(**contents)
                draft.job.stage(
                    "entities", partial(carry_through_build, draft.job.runner, published, new)
                )
            guarded = settings.min_roc_area is not None or settings.max_drop is not None
            guard = partial(objection, draft.job, settings, published) if guarded else None
            outcome = publish_draft(draft, guard, **contents)
    if published:
        _warn_of_rows_left_out(published.manifest, outcome.version.manifest)
        if len(stages) > 1 and StoredEntities.of(published):
            logger.warning("An index with several aspects has no entities, so they were left out.")
    return outcome


class _Aspect(NamedTuple):
    """What `LearningStages` takes for an aspect that `--aspect` names."""

    inputs: BuildInputs
    settings: BuildSettings
    aspect: AspectSettings


def _aspects_to_learn(
    options: BuildOptions, inputs: BuildInputs, settings: BuildSettings
) -> dict[str, _Aspect]:
    own = settings_of(settings, options.aspects, name_key)
    return {
        name: _Aspect(
            inputs._replace(pairs=Input.optional(one.pairs, "the table of pairs")), own[name], one
        )
        for name, one in options.aspects
    }


def _stages(
    inputs: BuildInputs,
    settings: BuildSettings,
    models: dict[str, ReusedModel],
    learned: dict[str, _Aspect],
) -> dict[str, Stages]:
    """The stages of each aspect, by its name. An only aspect needs none."""
    if len(models) > 1 and (settings.label or settings.target):
        raise InputError("--model has several aspects, so leave out --label and --target")
    stages: dict[str, Stages] = {n: ReusingStages(inputs, settings, m) for n, m in models.items()}
    for name, aspect in learned.items():
        try:
            stages[name] = LearningStages(*aspect)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return stages or {"": LearningStages(inputs, settings)}


def _write_aspects(
    draft: Draft, stages: dict[str, Stages], published: Version | None, force: bool, known: Contents
) -> Contents:
    """Write all but the report, and return the manifest's contents."""
    aspects, before = AspectDrafts(draft, stages), stored_aspects(published) if published else {}

    def write(name: str) -> Contents:
        contents = stages[name].write(aspects.drafts[name], before.get(name), force, known)
        stages[name].write_blocks(contents)
        return contents

    def held_out() -> np.ndarray:
        return max((aspect.held_out() for aspect in stages.values()), key=len)

    return build_mix(draft, aspects.unite(aspects.each("aspects", write)), held_out)


def _fingerprint_of_all(
    inputs: BuildInputs,
    settings: BuildSettings,
    models: dict[str, ReusedModel],
    learned: dict[str, _Aspect],
) -> str:
    named = [(name, model.fingerprint) for name, model in models.items() if name]
    for name, (own, _, aspect) in learned.items():
        chosen = aspect.model_dump(exclude={"pairs"}, exclude_unset=True)
        named.append((name, digest(own.pairs and own.pairs.fingerprint(), chosen)))
    fingerprint = fingerprint_of(inputs, settings, models.get(""))
    return digest(fingerprint, named) if named else fingerprint


def fingerprint_of(inputs: BuildInputs, settings: BuildSettings, model: ReusedModel | None) -> str:
    """A digest of all that decides the result, by which an unchanged build is skipped."""
    tables = [inputs.data, inputs.pairs, inputs.meta, *filter(None, [inputs.link])]
    # Without the defaults, a setting added by a later release changes no fingerprint.
    chosen = settings.model_dump(exclude={"min_roc_area", "max_drop"}, exclude_defaults=True)
    fingerprint = digest([table.fingerprint() if table else "" for table in tables], chosen)
    return digest(fingerprint, model.fingerprint) if model else fingerprint


def _is_unchanged(
    published: Version, fingerprint: str, settings: BuildSettings, models: dict[str, ReusedModel]
) -> bool:
    if published.manifest.fingerprint != fingerprint:
        return False
    if models or published.manifest.aspect:
        return True
    # The fingerprint cannot tell --bits 128 from no --bits, which differ for records with text.
    return bool(
        settings_for(settings, published.schema).bits == published.manifest.settings["bits"]
    )


def _warn_of_rows_left_out(old: Manifest, new: Manifest) -> None:
    """Warn if the build drops earlier rows, as after an append or with a mistaken --out."""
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
