"""Giving each row of an index a cluster, on Dask."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.indexing.draft import Runtime, check_inputs
from bsse.ingest.pairs import PairRows
from bsse.ingest.previous_clusters import ClusterRows
from bsse.io.inputs import Input
from bsse.io.output import check_output, is_same_file, write_file
from bsse.linkage.clustering.cluster_ids import cluster_rows, merged_rows, name_clusters
from bsse.linkage.clustering.mean_linkage import Rules, components
from bsse.linkage.clustering.merged_records import merge_records
from bsse.linkage.clustering.sharded import Clustering
from bsse.linkage.partitions import INDEX, RecordPartitions
from bsse.linkage.pipeline import Model, database, start_session
from bsse.linkage.scoring.scorer import Scorer, warn_if_guessing
from bsse.settings import DedupeSettings
from bsse.staging.staged_input import Ingest
from bsse.storage.values import StoredValues
from bsse.storage.versions import Version
from bsse.words import counted

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class DedupeSummary:
    rows: int
    clusters: int
    alone: int  # rows in a cluster of their own
    largest: int
    threshold: float
    out: str

    def __str__(self) -> str:
        return (
            f"{self.rows:,} rows in {counted(self.clusters, 'cluster')}, "
            f"at a threshold of {self.threshold:g}, are in {self.out}\n"
            f"{self.alone:,} rows are alone, and the largest cluster has {self.largest:,}"
        )


@dataclass(frozen=True)
class Dedupe:
    """`pairs` and `previous` are resolved locations, or frames."""

    version: Version
    settings: DedupeSettings
    pairs: Any = None
    merged: str | None = None
    previous: Any = None

    def write(self, out: str, runtime: Runtime, raw: bool = False) -> DedupeSummary:
        version, scorer = self.version, Scorer.of(self.version)
        threshold = self.settings.threshold or scorer.threshold
        pairs, previous = (
            Input.given(self.pairs, "the pairs"),
            Input.given(self.previous, "previous"),
        )
        self._check_outputs(out)
        earlier, rules = previous and ClusterRows(previous), self._rules(pairs)
        with start_session(version, out, threshold, [pairs], runtime) as session:
            runner, tables = session.runner, {}
            if previous and earlier:
                reader = Ingest(session.work, lambda: runner).reader(previous, "previous")
                tables["previous"] = earlier.read(reader, version.schema.id_type, version.store.ids)
            desk = RecordPartitions.lay_out(
                runner, session.work / "desk", [version.store], bool(version.schema.sketch)
            )
            clustering = Clustering(session.model, desk, threshold, rules)
            session.stage("candidates", partial(session.search, desk, INDEX, INDEX))
            session.stage("score", partial(session.score, desk, INDEX, threshold))
            session.stage("cluster", partial(clustering.run, runner))
            if self.merged:
                merge = partial(_merge, session.model, desk)
                session.stage(
                    "merge", partial(desk.fill, runner, "merged", clustering.shards, merge)
                )
            check_inputs([pairs, previous])
            for kind in ("clusters", "merged")[: 1 + bool(self.merged)]:
                tables[kind] = map(partial(desk.get, kind), clustering.shards)
            with database(**tables) as connection:
                sizes = name_clusters(connection, previous is not None)
                if self.merged:
                    write_file(merged_rows(connection, version.schema.fields), self.merged, raw)
                write_file(cluster_rows(connection), out, raw)
        warn_if_guessing(version)
        if sizes.largest > max(version.manifest.rows / 2, 2):
            logger.warning("one cluster holds most rows; check the examples, or raise --threshold")
        return DedupeSummary(version.manifest.rows, *sizes, threshold, out)

    def _check_outputs(self, out: str) -> None:
        """`out` may be `previous`, which is read before it is replaced."""
        locations = [[own] * isinstance(own, str) for own in (self.pairs, self.previous)]
        check_output(out, locations[0])
        check_output(self.merged, locations[0] + locations[1])
        if self.merged and is_same_file(self.merged, out):
            raise InputError("--merged and -o name one file; give two")
        if self.merged:
            StoredValues(self.version).require("--merged")

    def _rules(self, given: Input | None) -> Rules:
        if given is None:
            return Rules(*np.zeros((2, 0, 2), np.int64))
        store, table = self.version.store, PairRows(given).read()
        listed = table.across(*[(store.ids, self.version.schema.id_type)] * 2)
        for warning in listed.warnings:
            logger.warning("%s", warning)
        pairs = np.column_stack([listed.left, listed.right])
        rows, places = np.unique(pairs, return_inverse=True)
        left, right = components(places[listed.similar], len(rows))[places].T
        if len(clashes := np.flatnonzero(~listed.similar & (left == right))):
            one, other = store.take(store.read_rows, pairs[clashes[0]])["id"].to_pylist()
            raise InputError(
                f"{table.table.name}: {one!r} and {other!r} must be apart, but the pairs that must "
                "be together join them"
            )
        return Rules(pairs[listed.similar], pairs[~listed.similar])


def _merge(model: Model, desk: RecordPartitions, shard: int) -> pa.Table:
    clusters, version = desk.get("clusters", shard), model.version()
    rows, firsts = clusters["row"].to_numpy(), clusters["first"].to_numpy()
    values = desk.cards(rows).values if desk.has_values else StoredValues(version).take(rows)
    merged = merge_records(version.schema.fields, values, firsts)
    own = dict(zip(("first", "size"), np.unique(firsts, return_counts=True), strict=True))
    return pa.table(own | {f"c{place}": cells for place, cells in enumerate(merged.values())})
