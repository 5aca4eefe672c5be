"""A build: from data and examples of similarity to a published version."""

import logging
from functools import partial

from bsse.errors import DamagedIndexError
from bsse.folder import Folder
from bsse.indexing.draft import Outcome, Runtime, digest, start_run
from bsse.indexing.finish import finish
from bsse.indexing.guards import objection
from bsse.indexing.request import BuildRequest
from bsse.indexing.reuse import Reuse, ReusedModel
from bsse.indexing.stages import Stages
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.io.locations import describe
from bsse.storage.claim import check_destination, claim_index
from bsse.storage.manifest import Manifest
from bsse.storage.versions import (
    Version,
    current_name,
    open_version,
)

logger = logging.getLogger("bsse")


def run_build(request: BuildRequest, runtime: Runtime) -> Outcome:
    check_destination(request.index)
    data = Input(request.data)
    pairs, meta = Input.given(request.pairs, "the pairs"), Input.given(request.meta, "meta")
    link = Input.given(request.link, "the linked table")
    model = None if request.model is None else ReusedModel.of(request.model)
    key = request.fingerprint([data, pairs, meta, *filter(None, [link])])
    key = digest(key, model.fingerprint) if model else key
    published = _published(request.index)
    if published and not request.force and _is_unchanged(request, published, key):
        logger.info("nothing to do: the inputs and settings are unchanged")
        return Outcome(published, changed=False)
    settings = request.settings
    stages = (
        Reuse(request, data, meta, None, None, model)
        if model
        else Stages(request, data, meta, link, PairRows(pairs) if pairs else None)
    )
    with claim_index(request.index) as claim:
        published = _published(request.index)
        parent = published.manifest.version if published else None
        attempt = digest(key, request.asked_bits)
        with start_run(claim, attempt, parent, runtime, [data, pairs, meta, link]) as run:
            contents = stages.write(run, published, fingerprint=key, sources=data.sources)
            guarded = settings.min_roc_area is not None or settings.max_drop is not None
            guard = partial(objection, run, settings, published) if guarded else None
            outcome = finish(run, guard, **contents)
    if published:
        _warn_of_rows_left_out(published.manifest, outcome.version.manifest)
    return outcome


def _is_unchanged(request: BuildRequest, published: Version, key: str) -> bool:
    """The fingerprint cannot tell --bits 128 from no --bits, which differ for text."""
    about = published.manifest
    if about.fingerprint != key:
        return False
    bits = request.settings_for(published.schema).bits
    return request.model is not None or bits == about.settings["bits"]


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
