"""What an append and a deletion share: from a plan of the rows to a published version."""

from collections.abc import Callable
from functools import partial

from bsse.indexing.draft import Outcome, Run, StageResult
from bsse.indexing.finish import Guard, finish
from bsse.indexing.patch import Patch
from bsse.indexing.recoded import Recoded
from bsse.indexing.tables import extend_tables

LIGHT_ROWS = 2**23
"""In an index of at most so many rows, a small change is over before workers could have started."""

_INHERITED = {"settings", "fingerprint", "bits", "chunk_rows", "link_rows", "feature_names"}


def write_rows(run: Run, patch: Patch, stage: str) -> None:
    run.stage(stage, lambda: StageResult(patch.write(run.runner)))


def publish_change(
    run: Run, patch: Patch, command: str, sources: dict[str, str], guard: Guard | None = None
) -> Outcome:
    old, before = patch.old, patch.old.manifest

    def buckets() -> StageResult:
        recoded: Callable[[], Recoded] = partial(Recoded.load, run.work)
        work, weights = run.work / "tables", old.embedding.weights
        tables, files = extend_tables(run.runner, old, patch.store, work, weights, recoded)
        return StageResult(files, tables=tables)

    run.stage("buckets", buckets)
    return finish(
        run,
        guard,
        command=command,
        origin=before.learned_in,
        sources=sources,
        rows=patch.store.n_rows,
        **before.model_dump(include=_INHERITED),
    )
