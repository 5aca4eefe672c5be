"""The last stages of every new version: its guard, its report, and publication."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import RefusedError
from bsse.execution.job import StageResult
from bsse.indexing.draft import Draft, Outcome
from bsse.report.summary import Findings, summary
from bsse.search.loaded import ranks
from bsse.search.searcher import Searcher
from bsse.storage.names import REFUSED_REPORT, REPORT, aspect_report
from bsse.storage.publish import publish
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

Guard = Callable[[Version], str | None]
"""Gives the reason why a finished version must not be published, if there is one."""

_EXAMPLE_QUERIES = 4  # The report shows so many rows.
_EXAMPLE_NEIGHBOURS = 3  # It shows each with so many of its nearest.
_QUICKLY_SEARCHED = 2**17  # The codes of so many rows load in a fraction of a second.


def publish_draft(draft: Draft, guard: Guard | None, **contents: Any) -> Outcome:
    """Publish a draft unless `guard` objects. `contents` complete its manifest."""
    job, so_far = draft.job, partial(draft.as_version, **contents)

    def report() -> StageResult:
        pages = _reports(draft, so_far(), is_published=True).items()
        return StageResult({name: draft.folder.write(name, page.encode()) for name, page in pages})

    if guard:  # This is no stage, as a run may resume under another guard.
        job.step("check", lambda: _check(draft, guard, so_far()))
    job.stage("report", report)
    job.check_inputs()
    version, keep = so_far(), job.runtime.settings.keep_versions
    job.step("publish", partial(publish, draft.lock, version.manifest, keep))
    return Outcome(version, changed=True)


def _check(draft: Draft, guard: Guard, version: Version) -> None:
    if not (reason := guard(version)):
        return
    warnings = [f"Not published: {reason}.", *version.manifest.warnings]
    version = Version(draft.folder, version.manifest.model_copy(update={"warnings": warnings}))
    draft.lock.folder.write(REFUSED_REPORT, _reports(draft, version, False)[REPORT].encode())
    report = (draft.lock.folder / REFUSED_REPORT).url
    lines = [*summary(Findings.of(version)), ("Report", report)]
    raise RefusedError(f"{reason}; nothing was published. Its report is {report}", lines)


def _reports(draft: Draft, version: Version, is_published: bool) -> dict[str, str]:
    """The report by its file's name. Several aspects have one each, and an overview."""
    from bsse.report.page import render_overview, render_report  # Jinja is slow to load.

    examples = dict.fromkeys(version.aspects, pa.table({}))
    # Their search reads every code, which would be much of a small `resolve` of a large index.
    if version.manifest.command != "resolve" or version.manifest.rows <= _QUICKLY_SEARCHED:
        search = partial(_example_neighbours, version.unread())
        examples = dict(
            zip(examples, draft.job.runner.map(search, examples, "report"), strict=True)
        )
    pages = {
        aspect_report(name): render_report(
            Findings.of(one), examples[name], _example_pairs_rows(one)
        )
        for name, one in version.aspects.items()
    }
    if len(pages) == 1:
        return {REPORT: pages.popitem()[1]}
    return pages | {REPORT: render_overview(Findings.of(version), examples, is_published)}


def _example_pairs_rows(version: Version) -> dict[int, list[tuple[str, Any]]]:
    """The (column, cell) of each row in the matcher's example pairs, by its key."""
    examples = version.matching.sightings.values() if version.matching else ()
    keys = sorted({key for pairs in examples for pair in pairs for key in (pair.left, pair.right)})
    if not keys:
        return {}
    tables = StoredTables(version)
    columns = tables.shown(np.array(keys)).items()
    return {
        key: [("id", tables.ids(np.array([key]))[0].as_py())]
        + [(name, cells[place].as_py()) for name, cells in columns]
        for place, key in enumerate(keys)
    }


def _example_neighbours(version: Version, aspect: str) -> pa.Table:
    """Find an aspect's neighbours of a few of the last rows, with each row itself at rank 0."""
    store, rng = version.store, np.random.default_rng(0)
    last = store.rows_of(store.n_chunks - 1)
    chosen = rng.choice(len(last), min(_EXAMPLE_QUERIES, len(last)), replace=False)
    queries = last.start + np.sort(chosen)
    slots, codes = store.codes.slots_of(queries), version.by(aspect).store.codes.take(queries)
    nearest = Searcher(version.by(aspect)).find(
        codes, _EXAMPLE_NEIGHBOURS, None, False, None, slots
    )
    numbers = np.append(np.arange(len(queries)), nearest.queries)
    order = np.argsort(numbers, kind="stable")
    ids = store.ids_of(queries).combine_chunks()
    columns = {
        "query_id": ids.take(numbers[order]),
        "rank": ranks(numbers[order]) - 1,
        "id": pa.concat_arrays([ids, nearest.ids.cast(ids.type)]).take(order),
        "distance": np.append(np.zeros(len(queries)), nearest.distances)[order],
    }
    # Labels may lie in any chunk, which a small change must not have to read.
    if version.manifest.command == "build" or store.n_chunks == 1:
        for one in version.aspects.values():
            names = [name for name in one.schema.answers if name not in (*columns, "row", "code")]
            if names:
                labels = StoredTables(one).rows(np.append(slots, nearest.slots)[order], names)
                columns |= {name: labels[name] for name in names}
    return pa.table(columns)
