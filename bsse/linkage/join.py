"""All pairs within a radius, on Dask: from the request to the files of pairs and clusters."""

import contextlib
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Client

from bsse.errors import InputError
from bsse.execution.dask_cluster import start_runner
from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.io.inputs import Input
from bsse.io.output import check_output, is_csv, is_same_file, write_file
from bsse.linkage.blocking.radius import Probability, ShardJoin
from bsse.linkage.blocking.radius_plan import Sides, check_candidates, plan_join
from bsse.linkage.clustering.components import Components
from bsse.model.calibration import no_probability
from bsse.schema.definition import Decimal
from bsse.search.tuning.radius import JoinKeys
from bsse.settings import JoinSettings, RunSettings
from bsse.staging.encode import encode_aside
from bsse.staging.staged_input import Ingest
from bsse.storage.codes import CodeStore, parquet_bytes, parquet_table
from bsse.storage.versions import Version

_OUR_NAME = re.compile(r"pairs-\d+-\d+\.parquet|_work-[0-9a-f]{32}")

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class JoinSummary:
    pairs: int
    radius: float
    candidates: int
    exact: bool
    expected_recall: float
    """The share of all pairs within the radius that the join expects to have found."""
    prior: float | None
    """The share of all pairs that the probabilities take to be similar."""
    out: str
    expected_precision: float | None = None

    def __str__(self) -> str:
        way = "every pair was compared" if self.exact else "only rows in one bucket were compared"
        odds = "There are no probabilities, as the index had no examples"
        if self.prior is not None:
            share = f"{100 * self.prior:.3g}%"
            odds = f"Probabilities assume that {share} of all pairs are similar (--prior)"
        if self.expected_precision is not None:
            odds += f"\nExpected share of them that are similar: {self.expected_precision:.0%}"
        return (
            f"{self.pairs:,} pairs within {self.radius:.6g}, of {self.candidates:,} candidates, "
            f"are in {self.out}\n"
            f"Expected share found of all such pairs: {self.expected_recall:.1%} ({way})\n{odds}"
        )


@dataclass(frozen=True)
class Join:
    version: Version
    settings: JoinSettings
    data: Any = None
    """The left rows: a resolved location, a frame or an array. None joins the index to itself."""
    decimal: Decimal | None = None
    clusters: str | None = None
    raw: bool = False

    def to_table(self, running: RunSettings, client: Client | None) -> pa.Table:
        """The pairs in memory, with the summary as the table's metadata."""
        with tempfile.TemporaryDirectory() as scratch:
            summary, folder = asdict(self.write(scratch, running, client)), Folder(scratch)
            pairs = pa.concat_tables(parquet_table(folder.read(name)) for name in folder.names())
        del summary["out"]
        return pairs.replace_schema_metadata({name: str(value) for name, value in summary.items()})

    def write(
        self, out: str | os.PathLike[str], running: RunSettings, client: Client | None
    ) -> JoinSummary:
        """To a CSV file, or else to a folder, where they replace an earlier join's at the end."""
        target, (radius, prior, probability, precision) = Folder.at(out), self._odds()
        earlier = self._check_outputs(target)
        rows, weights = self._left_rows(), self.version.embedding.weights
        folder = Folder(os.path.dirname(target.url)) if is_csv(target.url) else target
        with _work_folder(folder) as work:
            with start_runner(running, client, [work, self.version.folder]) as runner:
                left = self._encode_left(runner, rows, work) if rows else None
                sides, plan = Sides(left, self.version.store, weights, radius), JoinKeys([], 1.0, 0)
                if sides.all_pairs:
                    plan = plan_join(runner, sides, self.version.manifest.tables, self.settings)
                join = ShardJoin(weights, radius, plan.keys, probability, work, bool(self.clusters))
                files, candidates = join.run(
                    runner, sides, partial(check_candidates, settings=self.settings)
                )
                if self.clusters:
                    _write_clusters(runner, sides.right, work, [*files], self.clusters, self.raw)
            if not files:  # A reader needs one file to learn the columns from.
                ids = [side.read_ids(range(1))[:0] for side in (left or sides.right, sides.right)]
                work.write("empty", join.pairs_file(ids[0], ids[1], np.zeros(0)))
                files = {"empty": 0}
            if is_csv(target.url):
                write_file((parquet_table(work.read(name)) for name in files), target.url, self.raw)
            else:
                for name in earlier:
                    folder.remove(name)
                for number, name in enumerate(files):
                    folder.link(name, work, f"pairs-{number:06d}-0000.parquet")
        pairs, exact = sum(files.values()), not any(plan.keys)
        return JoinSummary(
            pairs, radius, candidates, exact, plan.recall, prior, target.url, precision
        )

    def _odds(self) -> tuple[float, float | None, Probability, float | None]:
        """The radius, the prior, the probability of a distance, and the expected precision."""
        version, radius, prior = self.version, self.settings.radius, self.settings.prior
        if version.round:
            from bsse.linkage.scoring.distance_mixture import guessed_curve

            if prior:
                raise InputError("answers to `bsse suggest` give no curve that --prior could shift")
            curve = guessed_curve(version)
            return curve.radius if radius is None else radius, None, curve.probability, None
        if version.chances:
            chances = (
                version.chances.with_prior(prior)
                if prior
                else version.chances.among(version.manifest.rows)
            )
            if not prior and chances.may_be_too_low:
                logger.warning(
                    "Even the nearest pairs are mostly not among the examples, so join takes them "
                    "to be wrong. If rows have more partners than you listed, its probabilities "
                    "are far too low: give --prior, or label whole entities"
                )
            radius = chances.radius if radius is None else radius
            return radius, prior or chances.prior, chances.probability, chances.expected(radius)[0]
        if version.assessment:  # Format 1 has only the curve that `judge` uses.
            curve = version.assessment.calibration
            radius, prior = curve.radius if radius is None else radius, prior or curve.prior
            return radius, prior, partial(curve.probability, prior=prior), None
        if radius is None:
            raise InputError(
                "this index had no examples, so it cannot tell how near is similar; give --radius"
            )
        return radius, None, no_probability, None

    def _check_outputs(self, folder: Folder) -> list[str]:
        """What an earlier join left in the folder."""
        if self.clusters and self.data is not None:
            raise InputError("clusters are for a join inside the index; leave out DATA")
        check_output(self.clusters)
        if self.clusters and is_same_file(self.clusters, folder.url):
            raise InputError("-o and --clusters name the same file")
        if is_csv(folder.url):
            check_output(folder.url, [self.data] if isinstance(self.data, str) else ())
            return []
        names = folder.names()
        if not all(map(_OUR_NAME.fullmatch, names)):
            raise InputError(f"{folder.url} holds other files than a join's; name a new folder")
        return names

    def _left_rows(self) -> RowsUnderSchema | None:
        given = Input.given(self.data, "the queries", flat_is_row=True)
        if given is None:
            return None
        return RowsUnderSchema(given, self.version.schema, decimal=self.decimal, answers=False)

    def _encode_left(self, runner: Runner, rows: RowsUnderSchema, work: Folder) -> CodeStore:
        staged = Ingest(work, lambda: runner).stage_later(rows, version=self.version)
        source = staged.source
        store, _, gaps = encode_aside(runner, staged, work, self.version.embedding)
        work.remove("stash")
        for warning in source.warnings + gaps.warnings(source.schema):
            logger.warning("%s", warning)
        return store


@contextlib.contextmanager
def _work_folder(out: Folder) -> Iterator[Folder]:
    """Inside `out`, which the workers must reach anyway. A failed join leaves `out` as it was."""
    is_new, work = not out.exists(), out / f"_work-{uuid.uuid4().hex}"
    work.write("started", b"")
    try:
        yield work
    finally:
        work.remove()
        if is_new and not out.names():
            out.remove()


def _write_clusters(
    runner: Runner, store: CodeStore, work: Folder, files: list[str], path: str, raw: bool
) -> None:
    count, largest = runner.call(partial(_cluster, store, work, files), "cluster")
    write_file(
        (parquet_table(work.read(f"clusters/{rows.start}")) for rows in store.spans()), path, raw
    )
    logger.info("%s cluster(s); the largest has %s row(s)", f"{count:,}", f"{largest:,}")
    if largest > max(store.n_rows / 2, 2):
        logger.warning("one cluster holds most rows; to find duplicates, give a smaller --radius")


def _cluster(store: CodeStore, work: Folder, files: list[str]) -> tuple[int, int]:
    """A cluster is numbered by its first row. Gives how many there are, and the largest's size."""
    components = Components(store.spans())
    edges = (np.frombuffer(work.read(f"edges/{name}"), np.int64).reshape(-1, 2) for name in files)
    for numbers, rows in zip(components.numbers(edges), store.spans(), strict=True):
        table = pa.table({"id": store.read_ids(rows), "cluster": numbers})
        work.write(f"clusters/{rows.start}", parquet_bytes(table))
    return components.count, components.largest
