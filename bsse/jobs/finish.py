"""The last stages of a build or an append: the report, and publication."""

import logging
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.jobs.run import Made, Outcome, Run, check_inputs
from bsse.report.summary import Findings
from bsse.search.scan import CodeIndex
from bsse.storage.manifest import Manifest
from bsse.storage.publish import publish
from bsse.storage.values import StoredValues
from bsse.storage.versions import REPORT, Version
from bsse.version import __version__

logger = logging.getLogger("bsse")

_EXAMPLE_QUERIES = 4
_EXAMPLE_NEIGHBOURS = 3


def draft_of(run: Run, **contents: Any) -> Version:
    """The version so far. `contents` are the manifest's fields that the stages do not record."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = Manifest(created=created, bsse_version=__version__, **dict(run.ledger), **contents)
    return Version(run.folder, manifest)


def finish(run: Run, **contents: Any) -> Outcome:
    draft = partial(draft_of, run, **contents)

    def report() -> Made:
        from bsse.report.page import render_report

        version = draft()
        examples = run.runner.call(partial(_example_neighbours, version), "report")
        page = render_report(Findings.of(version), examples, _sighted_rows(version))
        return Made({REPORT: run.folder.write(REPORT, page.encode())})

    run.stage("report", report)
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
    """A few rows with their exact nearest others, found one chunk at a time."""
    store = version.store
    n_queries = min(_EXAMPLE_QUERIES, store.n_rows)
    queries = np.sort(np.random.default_rng(0).choice(store.n_rows, n_queries, replace=False))
    codes = store.codes.take(queries)
    found = []
    for chunk in range(store.n_chunks):
        scan = CodeIndex(store.read_codes(chunk), version.embedding.weights)
        near, places = scan.search(codes, k=_EXAMPLE_NEIGHBOURS + 1)
        found.append((near, places + chunk * store.chunk_rows))
    distances, rows = (np.hstack(side) for side in zip(*found, strict=True))
    # Each query comes first, as rank 0, so that its label stands beside its neighbours'.
    distances = np.where(rows == queries[:, None], np.inf, distances)
    best = np.argsort(distances, axis=1, kind="stable")[
        :, : min(_EXAMPLE_NEIGHBOURS, store.n_rows - 1)
    ]
    rows = np.column_stack([queries, np.take_along_axis(rows, best, 1)])
    distances = np.column_stack([np.zeros(n_queries), np.take_along_axis(distances, best, 1)])
    homes = (divmod(int(row), store.chunk_rows) for row in rows.ravel())
    found_rows = pa.concat_tables(store.read_rows(chunk).take([place]) for chunk, place in homes)
    described = found_rows.drop_columns(["row", "code"])
    ranks = np.tile(np.arange(rows.shape[1]), n_queries)
    columns = {
        "query_id": described["id"].take(np.arange(rows.size) - ranks),
        "rank": ranks,
        "id": described["id"],
        "distance": distances.ravel(),
    }
    labels = {name: described[name] for name in described.column_names if name not in columns}
    return pa.table(columns | labels)
