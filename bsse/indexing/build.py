"""`build`: from data and examples of similarity to a published version."""

import logging
from functools import partial

from bsse.errors import DamagedIndexError
from bsse.execution.job import Runtime, digest
from bsse.folder import Folder
from bsse.indexing.carry_entities import carry_through_build
from bsse.indexing.draft import Outcome, open_draft
from bsse.indexing.guards import objection
from bsse.indexing.publishing import publish_draft
from bsse.indexing.reuse import ReusedModel, ReusingStages
from bsse.indexing.stages import BuildInputs, LearningStages, settings_for
from bsse.io.locations import describe
from bsse.options import BuildOptions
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
    model = None if options.model is None else ReusedModel.of(options.model)
    fingerprint = fingerprint_of(inputs, settings, model)
    published = _published(index)
    if published and not options.force and _is_unchanged(published, fingerprint, settings, model):
        logger.info("nothing to do: the inputs and settings are unchanged")
        return Outcome(published, changed=False)

    stages = ReusingStages(inputs, settings, model) if model else LearningStages(inputs, settings)
    with lock_index(index) as lock:
        published = _published(index)
        parent = published.manifest.version if published else None
        attempt = digest(fingerprint, settings.asked_bits)
        with open_draft(lock, attempt, parent, runtime, inputs, inputs.are_light) as draft:
            known = {
                "fingerprint": fingerprint,
                "sources": inputs.data.sources,
                "rebuilt": bool(parent),
            }
            contents = stages.write(draft, published, options.force, known)
            stages.write_blocks(contents)
            if published and StoredEntities.of(published):
                new = draft.as_version(**contents)
                draft.job.stage(
                    "entities", partial(carry_through_build, draft.job.runner, published, new)
                )
            guarded = settings.min_roc_area is not None or settings.max_drop is not None
            guard = partial(objection, draft.job, settings, published) if guarded else None
            outcome = publish_draft(draft, guard, **contents)
    if published:
        _warn_of_rows_left_out(published.manifest, outcome.version.manifest)
    return outcome


def fingerprint_of(inputs: BuildInputs, settings: BuildSettings, model: ReusedModel | None) -> str:
    """A digest of all that decides the result, by which an unchanged build is skipped."""
    tables = [inputs.data, inputs.pairs, inputs.meta, *filter(None, [inputs.link])]
    # Without the defaults, a setting added by a later release changes no fingerprint.
    chosen = settings.model_dump(exclude={"min_roc_area", "max_drop"}, exclude_defaults=True)
    fingerprint = digest([table.fingerprint() if table else "" for table in tables], chosen)
    return digest(fingerprint, model.fingerprint) if model else fingerprint


def _is_unchanged(
    published: Version, fingerprint: str, settings: BuildSettings, model: ReusedModel | None
) -> bool:
    if published.manifest.fingerprint != fingerprint:
        return False
    # The fingerprint cannot tell --bits 128 from no --bits, which differ for text.
    bits = settings_for(settings, published.schema).bits
    return model is not None or bits == published.manifest.settings["bits"]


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
