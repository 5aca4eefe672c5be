"""`dedupe`: giving each row of an index a cluster.

Read `run_dedupe` first. It blocks and scores the pairs, clusters the matches, and names the
clusters.
"""

import logging
from dataclasses import dataclass
from functools import partial

from bsse.errors import InputError
from bsse.execution.job import Job, Runtime
from bsse.ingest.previous_clusters import ClusterRows
from bsse.io.inputs import Input
from bsse.io.output import check_output, is_same_file, write_file
from bsse.linkage.blocking.nearest_codes import BlockingLimits
from bsse.linkage.clustering.cluster_ids import cluster_members, cluster_rows, name_clusters
from bsse.linkage.clustering.decisions import constraints_of, read_decisions
from bsse.linkage.clustering.matches import Clusterer
from bsse.linkage.clustering.sharded import CLUSTERS, ShardedClustering
from bsse.linkage.database import scratch_database
from bsse.linkage.merging.merged_records import merged_records
from bsse.linkage.merging.plan import MergePlan
from bsse.linkage.pipeline import lock_beside, open_pipeline
from bsse.linkage.scoring.scorer import scorer_of, warn_if_guessing
from bsse.options import DedupeOptions
from bsse.staging.staged_input import Ingest
from bsse.storage.answers import AnsweredPairs
from bsse.storage.entities import StoredEntities
from bsse.storage.versions import Version
from bsse.words import counted

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class DedupeSummary:
    rows: int
    clusters: int
    alone: int  # So many rows are in a cluster of their own.
    largest: int
    threshold: float
    out: str

    def __str__(self) -> str:
        return (
            f"{self.rows:,} rows in {counted(self.clusters, 'cluster')}, "
            f"at a threshold of {self.threshold:g}, are in {self.out}\n"
            f"{counted(self.alone, 'row')} {'is' if self.alone == 1 else 'are'} alone, "
            f"and the largest cluster has {self.largest:,}"
        )


def run_dedupe(
    version: Version,
    options: DedupeOptions,
    runtime: Runtime | Job,
    limits: BlockingLimits = BlockingLimits(),  # noqa: B008
) -> DedupeSummary:
    check_outputs(options)
    pairs, previous = (
        Input.optional(options.pairs, "the table of pairs"),
        Input.optional(options.previous, "previous"),
    )
    previous_clusters = previous and ClusterRows(previous)
    plan = MergePlan.of(version, options)
    decided = stored.decisions if (stored := StoredEntities.of(version)) else AnsweredPairs()
    constraints = constraints_of(version, read_decisions(version, pairs, decided))
    scorer = scorer_of(version)
    threshold = options.threshold or scorer.threshold

    with open_pipeline(version, lock_beside(options.out), threshold, [pairs], runtime) as pipeline:
        job, tables = pipeline.job, {}
        if previous and previous_clusters:
            job.inputs = [*job.inputs, *filter(None, [previous.listing])]
            reader = Ingest(job.work, lambda: job.runner).reader(previous, "previous")
            tables["previous"] = previous_clusters.read(
                reader, version.schema.id_type, version.store.ids
            )

        pipeline.score_nearest(scorer, threshold, limits)
        clusterer = Clusterer(version.schema, scorer, threshold, constraints)
        clustering = ShardedClustering(pipeline.partitions, clusterer)
        job.stage("cluster", partial(clustering.run, job.runner))
        tables[CLUSTERS] = clustering.results(CLUSTERS)

        with scratch_database(**tables) as database:
            sizes = name_clusters(database, version, previous is not None)
            pipeline.confirm()
            if plan:
                merged = merged_records(version, plan, cluster_members(database), "cluster")
                write_file(merged, options.merged, options.raw)
            write_file(cluster_rows(database), options.out, options.raw)

    warn_if_guessing(version)
    if sizes.largest > max(version.manifest.rows / 2, 2):
        logger.warning("one cluster holds most rows; check the examples, or raise --threshold")
    return DedupeSummary(version.manifest.rows, *sizes, threshold, options.out)


def check_outputs(options: DedupeOptions) -> None:
    """Refuse to write over an input. `out` may be `previous`, which is read first."""
    pairs = [options.pairs] if isinstance(options.pairs, str) else []
    previous = [options.previous] if isinstance(options.previous, str) else []
    check_output(options.out, pairs)
    if options.merged:
        check_output(options.merged, pairs + previous)
        if is_same_file(options.merged, options.out):
            raise InputError("--merged and -o name one file; give two")
