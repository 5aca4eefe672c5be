"""`join`: all pairs within a radius, inside the index or between it and other rows."""

import logging
import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.job import Job, Runtime
from bsse.execution.lock import PRIVATE
from bsse.folder import Folder
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.io.inputs import Input
from bsse.io.locations import is_database
from bsse.io.output import check_output, is_csv, is_same_file, write_file
from bsse.linkage.blocking.radius import PairsInRadius, RadiusBlocker, RadiusLimits
from bsse.linkage.blocking.radius_plan import Sides, check_candidates, plan_join
from bsse.linkage.clustering.components import Components
from bsse.linkage.pipeline import lock_beside, open_pipeline
from bsse.linkage.records import EncodedRecords, RecordSource
from bsse.linkage.rules import RuleValues
from bsse.linkage.scoring.scorer import (
    Scorer,
    distance_curve,
    scorer_of,
    states_probabilities,
    warn_if_guessing,
)
from bsse.model.distance_calibration import DistanceCalibration
from bsse.options import JoinOptions
from bsse.search.tuning.radius import JoinKeys
from bsse.storage.codes import CodeStore, parquet_bytes, parquet_table
from bsse.storage.versions import Version
from bsse.text.fields import Field

logger = logging.getLogger("bsse")

_RESULT_FILE = re.compile(r"pairs-\d+-\d+\.parquet")
_OLD_WORK = re.compile(r"_work-[0-9a-f]{32}")  # An earlier release worked in such a folder.
_INCOMPLETE = "_INCOMPLETE"  # This file is there while new files take the place of old ones.


@dataclass(frozen=True)
class JoinSummary:
    pairs: int
    radius: float
    candidates: int
    exact: bool
    expected_recall: float  # The join expects to have found this share of the pairs in its radius.
    prior: float | None  # The probabilities take this share of all pairs to be similar.
    out: str
    expected_precision: float | None = None
    has_probabilities: bool = field(default=True, repr=False)

    def __str__(self) -> str:
        way = "every pair was compared" if self.exact else "only rows in one bucket were compared"
        lines = [
            f"{self.pairs:,} pairs within {self.radius:.6g}, of {self.candidates:,} candidates, "
            f"are in {self.out}",
            f"Expected share found of all such pairs: {self.expected_recall:.1%} ({way})",
        ]
        if not self.has_probabilities:
            lines.append("There are no probabilities, as the index had no examples")
        elif self.prior is not None:
            share = f"{100 * self.prior:.3g}%"
            lines.append(f"Probabilities assume that {share} of all pairs are similar (--prior)")
        if self.expected_precision is not None:
            lines.append(f"Expected share of them that are similar: {self.expected_precision:.0%}")
        return "\n".join(lines)


def run_join(
    version: Version,
    options: JoinOptions,
    runtime: Runtime,
    limits: RadiusLimits = RadiusLimits(),  # noqa: B008
) -> JoinSummary:
    """Write the pairs to a CSV file or a database, or else as Parquet files in a folder."""
    folder = None if is_csv(options.out) or is_database(options.out) else Folder.at(options.out)
    _check_outputs(options, folder)
    ruled = version.schema.fields if version.schema.has_rules else ()
    if ruled and options.clusters:
        raise InputError(
            "join's clusters are chains, which could break the index's rules; use dedupe"
        )
    radius, prior, precision = _radius(version, options)
    scorer = _scorer(version, options.prior)
    data = Input.optional(options.data, "the table of queries", flat_is_row=True)
    rows = data and RowsUnderSchema(
        data, version.schema, decimal=options.decimal, map=options.map, answers=False
    )

    settings = options.model_dump(
        include={"prior", "exact", "decimal", "map", "max_candidates", "max_pairs"}
    )
    settings |= {"radius": radius, "clusters": bool(options.clusters)}
    lock_home = folder or lock_beside(options.out)
    with open_pipeline(version, lock_home, settings, [data], runtime) as pipeline:
        job = pipeline.job
        incoming = pipeline.encode_incoming(rows, unique_ids=False) if rows else None
        sides = Sides(incoming, version.store, version.aspect.embedding.weights, radius)

        def plan() -> JoinKeys:
            if not sides.all_pairs:
                return JoinKeys([], 1.0, 0)
            return plan_join(job.runner, sides, version.aspect.layout, options, limits.tuning)

        def find() -> tuple[dict[str, int], int]:
            source = pipeline.partitions if version.matching or ruled else _NO_RECORDS
            writer = _PairWriter(scorer, source, job.work, bool(options.clusters), ruled)
            with_row_keys = bool(version.matching or ruled or options.clusters)
            blocker = RadiusBlocker(keys.keys, job.work, with_row_keys, writer, limits)
            check = partial(check_candidates, options=options)
            files, n_candidates = blocker.run(job.runner, sides, check)
            return files or _write_no_pairs(writer, sides), n_candidates

        keys = job.computed("plan", JoinKeys, plan)
        files, n_candidates = job.computed("join", tuple[dict[str, int], int], find)
        pipeline.confirm()
        if options.clusters:
            _write_clusters(job, version.store, list(files), options)
        if folder:
            _replace_result(folder, job.work, list(files))
        else:
            parts = (parquet_table(job.work.read(name)) for name in files)
            write_file(parts, options.out, options.raw)
    n_pairs, exact = sum(files.values()), not any(keys.keys)
    return JoinSummary(
        n_pairs,
        radius,
        n_candidates,
        exact,
        keys.recall,
        prior,
        options.out,
        precision,
        bool(scorer),
    )


def result_files(out: Folder) -> list[str]:
    return list(filter(_RESULT_FILE.fullmatch, out.names()))


def _radius(version: Version, options: JoinOptions) -> tuple[float, float | None, float | None]:
    """The radius, the share of all pairs that are taken to be similar, and the precision."""
    radius, prior = options.radius, options.prior
    if not version.aspect.has_examples:
        if radius is None:
            raise InputError(
                "this index had no examples, so it cannot tell how near is similar; give --radius"
            )
        return radius, None, None
    curve = distance_curve(version)
    if not isinstance(curve, DistanceCalibration):
        assumed = prior or curve.prior if version.aspect.is_measured else None
        return curve.radius if radius is None else radius, assumed, None
    if prior:
        curve = curve.with_prior(prior)
    elif curve.may_be_too_low and not version.matching:
        logger.warning(
            "Even the nearest pairs are mostly not among the examples, so join takes them "
            "to be wrong. If rows have more partners than you listed, its probabilities "
            "are far too low: give --prior, or label whole entities"
        )
    radius = curve.radius if radius is None else radius
    return radius, prior or curve.prior, curve.expected(radius)[0]


def _scorer(version: Version, prior: float | None) -> Scorer | None:
    """The index's scorer. A join's `prior` is a share of all pairs, and not of the candidates."""
    if prior and version.aspect.has_examples and not version.aspect.is_measured:
        raise InputError("answers to `bsse suggest` give no curve that --prior could shift")
    if not states_probabilities(version):
        return None
    warn_if_guessing(version)
    scorer = scorer_of(version)
    if prior and version.aspect.is_measured:
        return scorer.with_prior(prior, instead_of=distance_curve(version).prior)
    return scorer


def _check_outputs(options: JoinOptions, out: Folder | None) -> None:
    if options.clusters and options.data is not None:
        raise InputError("clusters are for a join inside the index; leave out DATA")
    check_output(options.clusters)
    if options.clusters and is_same_file(options.clusters, options.out):
        raise InputError("-o and --clusters name the same file")
    if out is None:
        check_output(options.out, [options.data] if isinstance(options.data, str) else ())
        return
    others = set(out.names()) - {PRIVATE, _INCOMPLETE, *result_files(out)}
    if not all(map(_OLD_WORK.fullmatch, others)):
        raise InputError(f"{out.url} holds other files than a join's; name a new folder")


_NO_RECORDS = EncodedRecords(np.zeros(0, np.int64), np.zeros((0, 1), np.uint64))


@dataclass(frozen=True)
class _PairWriter:
    """Scores a task's pairs, and writes them as one file of the result."""

    scorer: Scorer | None
    source: RecordSource
    work: Folder
    for_clusters: bool  # Whether to write the pairs' keys too.
    ruled: tuple[Field, ...]  # The fields, if any of them has a rule.

    def __call__(self, name: str, pairs: PairsInRadius) -> int:
        probabilities = pa.nulls(len(pairs.distances), pa.float64())
        if self.scorer:
            probabilities = self.scorer.probabilities(self.source, pairs.keys, pairs.distances)
        columns = [pairs.left_ids, pairs.right_ids, pairs.distances, probabilities]
        table = pa.table(columns, ["left_id", "right_id", "distance", "probability"])
        if self.ruled and len(table):
            keys, places = np.unique(pairs.keys, return_inverse=True)
            rules = RuleValues.of(self.ruled, self.source.take(keys).values)
            table = table.filter(~rules.forbid(places))
        self.work.write(name, parquet_bytes(table))
        if self.for_clusters:
            self.work.write(f"{name}.keys", pairs.keys.tobytes())
        return len(table)


def _write_no_pairs(writer: _PairWriter, sides: Sides) -> dict[str, int]:
    """Write an empty file, since a reader needs one to learn the columns from."""
    left, right = (
        s.read_rows(0, ["id"])["id"][:0] for s in (sides.left or sides.right, sides.right)
    )
    writer("empty", PairsInRadius(left, right, np.zeros(0), np.zeros((0, 2), np.int64)))
    return {"empty": 0}


def _replace_result(out: Folder, work: Folder, files: list[str]) -> None:
    """Put the new files in the place of an earlier result, which stays until all are at hand."""
    staging = out / PRIVATE / "new"
    names = [f"pairs-{number:06d}-0000.parquet" for number in range(len(files))]
    for file, name in zip(files, names, strict=True):
        if work.is_local and out.is_local:
            staging.link(file, work, name)
        else:
            staging.write(name, work.read(file))
    out.write(_INCOMPLETE, b"")
    for name in names:
        out.link(name, staging)
    for name in set(out.names()) - {*names, PRIVATE, _INCOMPLETE}:
        out.remove(name)
    out.remove(_INCOMPLETE)
    staging.remove()


def _write_clusters(job: Job, store: CodeStore, files: list[str], options: JoinOptions) -> None:
    count, largest = job.runner.call(partial(_connect, store, job.work, files), "cluster")
    parts = (parquet_table(job.work.read(f"clusters/{rows.start}")) for rows in store.spans())
    write_file(parts, options.clusters, options.raw)
    logger.info("%s cluster(s); the largest has %s row(s)", f"{count:,}", f"{largest:,}")
    if largest > max(store.n_rows / 2, 2):
        logger.warning("one cluster holds most rows; to find duplicates, give a smaller --radius")


def _connect(store: CodeStore, work: Folder, files: list[str]) -> tuple[int, int]:
    """Number each connected component by its first row. Returns the count and largest size."""
    components = Components(store.spans())
    slots = (np.frombuffer(work.read(f"{name}.keys"), np.int64).reshape(-1, 2) for name in files)
    numbers = components.numbers(map(store.codes.rows_at, slots))
    for clusters, rows in zip(numbers, store.spans(), strict=True):
        table = pa.table({"id": store.read_ids(rows), "cluster": clusters})
        work.write(f"clusters/{rows.start}", parquet_bytes(table))
    return components.count, components.largest
