"""`resolve`: a version with the same rows, in which every row has its entity."""

import io
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.job import Job, Runtime, StageResult, digest
from bsse.folder import Checksums, Folder
from bsse.indexing.carry_examples import carry_holdout, carry_pairs
from bsse.indexing.carry_files import link_files
from bsse.indexing.draft import Draft, Outcome, open_draft
from bsse.indexing.patch import SMALL_INDEX_ROWS
from bsse.indexing.publishing import publish_draft
from bsse.io.inputs import Input
from bsse.linkage.blocking.nearest_codes import BlockingLimits
from bsse.linkage.clustering.decisions import are_listed, constraints_of, read_decisions
from bsse.linkage.clustering.matches import Clusterer
from bsse.linkage.clustering.mean_linkage import ScoredPairs
from bsse.linkage.clustering.sharded import CLUSTERS, ShardedClustering
from bsse.linkage.entities.entity_ids import write_entities
from bsse.linkage.entities.increment import Increment, is_small_change
from bsse.linkage.pipeline import SMALL_ROWS, PairPipeline
from bsse.linkage.scoring.scorer import scorer_of, warn_if_guessing
from bsse.options import ResolveOptions
from bsse.storage.answers import AnsweredPairs
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.entities import (
    EntityState,
    StoredEntities,
    first_unused,
    mark_used,
    write_changes,
    write_decisions,
)
from bsse.storage.holdout import read_holdout
from bsse.storage.index_lock import lock_index
from bsse.storage.manifest import FORMAT
from bsse.storage.names import CHANGES, REPORT
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version, open_version

logger = logging.getLogger("bsse")

_SCORED = "scored.npz"
_CLUSTERED = "clustered.parquet"
_FIRST_NEW = "first new entity"


def run_resolve(options: ResolveOptions, runtime: Runtime) -> Outcome:
    index = Folder.at(options.index)
    open_version(index.url)  # This keeps a lock out of a folder that is not an index.
    with lock_index(index) as lock:
        old = open_version(index.url)
        if old.manifest.further_aspects:
            raise InputError("resolve needs an index with one aspect; `dedupe --by NAME` takes any")
        stored, manifest = StoredEntities.of(old), old.manifest
        state = stored.state if stored else EntityState()
        pairs, earlier = Input.optional(options.pairs, "the table of pairs"), AnsweredPairs()
        earlier = stored.decisions if stored else earlier
        decisions = read_decisions(old, pairs, earlier)
        decided = _rows_decided_anew(earlier, decisions)
        threshold = options.threshold or state.threshold
        full = options.full or not stored or threshold != state.threshold
        if stored and not (manifest.rows and (full or state.stale or len(decided))):
            logger.info("nothing to do: no row or decision has changed")
            return Outcome(old, changed=False)
        manifest.require_rows()
        full = full or not is_small_change(state.stale + len(decided), manifest.rows)

        scorer = scorer_of(old)
        constraints = constraints_of(old, decisions)
        clusterer = Clusterer(old.schema, scorer, threshold or scorer.threshold, constraints)
        fingerprint = digest("resolve", full, threshold, *(part.tolist() for part in decisions))
        is_small = manifest.rows <= (SMALL_ROWS if full else SMALL_INDEX_ROWS)
        with open_draft(lock, fingerprint, manifest.version, runtime, [pairs], is_small) as draft:
            if full:
                clusters = _cluster_all(draft.job, old, clusterer)
            else:
                clusters = _cluster_touched(draft.job, Increment(old, clusterer, decided))
            writer = _Writer(draft, old, state.model_copy(update={"threshold": threshold}))
            draft.job.stage("entities", partial(writer.write, clusters, decisions))
            draft.job.stage("carry", partial(_carry_the_rest, draft, old))
            same = manifest.inherited | manifest.model_dump(include={"sources", "rows"})
            outcome = publish_draft(
                draft, None, command="resolve", resolved_after=manifest.rows_command, **same
            )
    warn_if_guessing(old)
    return outcome


def _rows_decided_anew(before: AnsweredPairs, after: AnsweredPairs) -> np.ndarray:
    return np.union1d(
        before.pairs[~are_listed(before, after)], after.pairs[~are_listed(after, before)]
    )


def _cluster_all(job: Job, version: Version, clusterer: Clusterer) -> Iterator[pa.Table]:
    pipeline = PairPipeline(version, job)
    pipeline.score_nearest(clusterer.scorer, clusterer.threshold, BlockingLimits())
    clustering = ShardedClustering(pipeline.partitions, clusterer)
    job.stage("cluster", partial(clustering.run, job.runner))
    return clustering.results(CLUSTERS)


def _cluster_touched(job: Job, increment: Increment) -> Iterator[pa.Table]:
    def score() -> None:
        scored = increment.score(job.runner)
        logger.info("scored %s pair(s)", f"{len(scored.pairs):,}")
        with job.work.writing(_SCORED) as file:
            np.savez(file, allow_pickle=False, **scored._asdict())

    def cluster() -> None:
        scored = ScoredPairs(**np.load(io.BytesIO(job.work.read(_SCORED))))
        rows = increment.cluster(job.runner, scored)
        logger.info("clustered %s row(s) again", f"{len(rows):,}")
        job.work.write(_CLUSTERED, parquet_bytes(rows))

    job.stage("score", score)
    job.stage("cluster", cluster)
    return iter([parquet_table(job.work.read(_CLUSTERED))])


def _carry_the_rest(draft: Draft, old: Version) -> StageResult:
    """Link the model, the rows and the tables. An earlier format's examples are written anew."""
    files, none = Checksums(), np.zeros(0, np.int64)
    if old.manifest.format < FORMAT:
        files = carry_pairs(old, draft.folder, none)
        if (holdout := read_holdout(old)) is not None:
            files |= carry_holdout(holdout, [], draft.folder, none)
    rest = old.manifest.files.keys() - {*files, *draft.job.progress.files, REPORT}
    names = sorted(name for name in rest if not name.startswith(CHANGES))
    draft.save_layout(old.manifest.tables)
    return StageResult(files | link_files(draft.job.runner, old, draft.folder, names))


@dataclass(frozen=True)
class _Writer:
    draft: Draft
    old: Version
    state: EntityState

    def write(self, clusters: Iterator[pa.Table], decisions: AnsweredPairs) -> StageResult:
        draft, old, first_new = self.draft, self.old, self._first_new()
        files, changes = write_entities(StoredEntities(old), clusters, first_new, draft.folder)
        files |= write_changes(draft.folder, draft.name, StoredEntities.of(old), changes)
        ids = StoredTables(old).ids(decisions.pairs.T.ravel())
        files |= write_decisions(draft.folder, decisions, ids)

        counts = Counter({n["values"]: n["counts"] for n in changes[0].value_counts().to_pylist()})
        n_new, before = counts["created"] + counts["split"], self.state
        state = EntityState(
            entities=before.entities + n_new - counts["merged"],
            first_entity=before.first_entity if before.versions else first_new,
            next_entity=first_new + n_new,
            threshold=before.threshold,
            versions=(*before.versions, draft.name),
        )
        draft.lock.confirm()
        mark_used(old.index, state)
        done = (f"{counts[change]:,} {change}" for change in ("created", "merged", "split"))
        logger.info("entities: %s; decisions: %s", ", ".join(done), f"{len(decisions.pairs):,}")
        return StageResult(files | state.write(draft.folder))

    def _first_new(self) -> int:
        """A resumed run starts from the same number, and so gives the same ids."""
        job = self.draft.job
        job.progress.notes.setdefault(_FIRST_NEW, str(first_unused(self.old.index, self.state)))
        job.save()
        return int(job.progress.notes[_FIRST_NEW])
