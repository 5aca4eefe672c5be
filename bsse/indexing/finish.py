"""The last stages of a build or an append: the report, and publication."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import RefusedError
from bsse.indexing.draft import Outcome, Run, StageResult, check_inputs
from bsse.report.summary import Findings, summary
from bsse.search.loaded import ranks
from bsse.search.searcher import Searcher
from bsse.storage.manifest import Manifest
from bsse.storage.names import REFUSED_REPORT, REPORT
from bsse.storage.publish import publish
from bsse.storage.values import StoredValues
from bsse.storage.versions import Version
from bsse.version import __version__

logger = logging.getLogger("bsse")

Guard = Callable[[Version], str | None]
"""Why a finished version must not be published, if it must not."""

_EXAMPLE_QUERIES = 4
_EXAMPLE_NEIGHBOURS = 3


def draft_of(run: Run, **contents: Any) -> Version:
    """The version so far. `contents` are the manifest's fields that the stages do not record."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = Manifest(created=created, bsse_version=__version__, **dict(run.ledger), **contents)
    return Version(run.folder, manifest)


def finish(run: Run, guard: Guard | None, **contents: Any) -> Outcome:
    draft = partial(draft_of, run, **contents)

    def page(version: Version) -> bytes:
        from bsse.report.page import render_report

        examples = run.runner.call(partial(_example_neighbours, version.unread()), "report")
        return render_report(Findings.of(version), examples, _sighted_rows(version)).encode()

    def check() -> None:
        """No stage of the ledger, as a run may resume under another guard."""
        if guard and (reason := guard(version := draft())):
            warnings = [f"Not published: {reason}.", *version.manifest.warnings]
            version = Version(
                run.folder, version.manifest.model_copy(update={"warnings": warnings})
            )
            run.claim.index.write(REFUSED_REPORT, page(version))
            report = (run.claim.index / REFUSED_REPORT).url
            lines = [*summary(Findings.of(version)), ("Report", report)]
            raise RefusedError(f"{reason}; nothing was published. Its report is {report}", lines)

    if guard:
        logger.info("check ...")
        run.runtime.run_stage("check", check)
    run.stage("report", lambda: StageResult({REPORT: run.folder.write(REPORT, page(draft()))}))
    check_inputs(run.inputs)
    version = draft()
    logger.info("publish ...")
    keep = run.runtime.settings.keep_versions
    run.runtime.run_stage("publish", partial(publish, run.claim, version.manifest, keep))
    return Outcome(version, changed=True)


def _sighted_rows(version: Version) -> dict[int, list[tuple[str, Any]]]:
    sightings = version.matching.sightings.values() if version.matching else ()
    rows = sorted({row for pairs in sightings for pair in pairs for row in (pair.left, pair.right)})
    if not rows:
        return {}
    stored = StoredValues(version)
    shown = stored.shown(np.array(rows)).items()
    return {
        row: [("id", stored.ids(np.array([row]))[0].as_py())]
        + [(name, cells[place].as_py()) for name, cells in shown]
        for place, row in enumerate(rows)
    }


def _example_neighbours(version: Version) -> pa.Table:
    """A few of the last rows, each at rank 0 before its nearest others. Little is read."""
    store = version.store
    last = store.rows_of(store.n_chunks - 1)
    chosen = np.random.default_rng(0).choice(
        len(last), min(_EXAMPLE_QUERIES, len(last)), replace=False
    )
    queries = last.start + np.sort(chosen)
    own = store.codes.slots_of(queries)
    found = Searcher(version).find(
        store.codes.take(queries), _EXAMPLE_NEIGHBOURS, None, False, None, own
    )
    numbers = np.append(np.arange(len(queries)), found.queries)
    order = np.argsort(numbers, kind="stable")
    ids = store.ids_of(queries).combine_chunks()
    columns = {
        "query_id": ids.take(numbers[order]),
        "rank": ranks(numbers[order]) - 1,
        "id": pa.concat_arrays([ids, found.ids.cast(ids.type)]).take(order),
        "distance": np.append(np.zeros(len(queries)), found.distances)[order],
    }
    if version.manifest.command == "build" or store.n_chunks == 1:  # Labels lie in any chunk.
        rows = store.take(store.read_rows, store.codes.rows_at(np.append(own, found.slots)[order]))
        columns |= {
            name: rows[name]
            for name in version.schema.answers
            if name not in (*columns, "row", "code")
        }
    return pa.table(columns)
