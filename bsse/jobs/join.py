"""All pairs within a radius, on Dask: count the candidates, then join them shard by shard."""

import contextlib
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from distributed import Client

from bsse.data.output import check_output, write_file
from bsse.errors import InputError
from bsse.jobs.cluster import connect, run_task, run_tasks
from bsse.jobs.workers import check_shared
from bsse.kernels.components import unite
from bsse.model.calibration import no_probability
from bsse.search.joining import Joiner, Share, split_tile
from bsse.search.scan import Matches
from bsse.settings import JoinSettings, RunSettings
from bsse.storage.codes import CodeStore, parquet_bytes, parquet_table
from bsse.storage.folder import Folder
from bsse.storage.versions import Version

_OUR_NAME = re.compile(r"pairs-\d+-\d+\.parquet|_work-[0-9a-f]{32}")
_FILE_PAIRS = 1 << 20
_TASK_CANDIDATES = 10**8, 10**10
_ENTRY_COST = 2000  # Sorting and counting one bucket entry takes as long as comparing this many.

logger = logging.getLogger("bsse")

Probability = Callable[[np.ndarray], np.ndarray | pa.Array]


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
            odds += f"; about {self.expected_precision:.0%} of these should be"
        return (
            f"{self.pairs:,} pairs within {self.radius:.6g}, of {self.candidates:,} candidates, "
            f"are in {self.out}\n"
            f"Expected share found of all such pairs: {self.expected_recall:.1%} ({way})\n{odds}"
        )


@dataclass(frozen=True)
class _Plan:
    joiner: Joiner
    shares: list[Share]
    candidates: int
    recall: float


@dataclass(frozen=True)
class Join:
    version: Version
    batches: Iterable[tuple[pa.ChunkedArray, np.ndarray]] | None
    """Ids and features of the left rows, in batches of one size. None joins the index to itself."""
    settings: JoinSettings
    clusters: str | None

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
        """The results of an earlier join in `out` are replaced once this one has finished."""
        folder, (radius, prior, probability, precision) = Folder.at(out), self._odds()
        earlier = self._check_outputs(folder)
        with _work_folder(folder) as work:
            left, layout = self._encode_left(work), self.version.manifest.tables
            weights = self.version.embedding.weights
            joiner = Joiner(left, self.version.store, weights, radius, layout.keys, layout.shards)
            with connect(running, client) as client:
                for shared in (work, self.version.folder):
                    check_shared(client, shared.url, shared.exists)
                plan = self._plan(client, joiner)
                task = partial(_write_pairs, plan.joiner, probability, work, bool(self.clusters))
                written = run_tasks(client, task, enumerate(plan.shares), "join")
                counts = {name: count for files in written for name, count in files.items()}
                if self.clusters:
                    run_task(client, partial(_cluster, joiner.right, work, [*counts]), "cluster")
                    clusters = parquet_table(work.read("clusters.parquet"))
                    write_file(clusters, self.clusters)
                    _describe_clusters(clusters["cluster"].to_numpy())
            for name in earlier:
                folder.remove(name)
            for name in counts:
                folder.link(name, work)
            if not counts:  # A reader needs one file to learn the columns from.
                no_pairs = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64)
                ids = [side.read_ids(range(1)) for side in (joiner.left_store, joiner.right)]
                folder.write(_pairs_name(0, 0), _pairs_file(no_pairs, ids, probability))
        exact = not any(plan.joiner.keys)
        pairs = sum(counts.values())
        return JoinSummary(
            pairs, radius, plan.candidates, exact, plan.recall, prior, folder.url, precision
        )

    def _odds(self) -> tuple[float, float | None, Probability, float | None]:
        """The radius, the prior, the probability of a distance, and the expected precision."""
        version, radius, prior = self.version, self.settings.radius, self.settings.prior
        if version.chances:
            chances = (
                version.chances.with_prior(prior)
                if prior
                else version.chances.among(version.manifest.rows)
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
        if self.clusters and self.batches is not None:
            raise InputError("clusters are for a join inside the index; leave out DATA")
        check_output(self.clusters)
        names = folder.names()
        if not all(map(_OUR_NAME.fullmatch, names)):
            raise InputError(f"{folder.url} holds other files than a join's; name a new folder")
        return names

    def _encode_left(self, work: Folder) -> CodeStore | None:
        """On the driver, a batch at a time, as workers may not see the user's files."""
        store, embedding = None, self.version.embedding
        for chunk, (ids, features) in enumerate(self.batches or ()):
            store = store or CodeStore(work, 0, embedding.n_bits, max(len(ids), 1))
            store = replace(store, n_rows=store.n_rows + len(ids))
            store.write_chunk(chunk, embedding.encode(features), pa.table({"id": ids}))
        return store

    def _plan(self, client: Client, joiner: Joiner) -> _Plan:
        """Through the buckets, if they are faster than comparing all pairs and find enough."""
        layout, settings, tiles = self.version.manifest.tables, self.settings, joiner.tiles()
        counts = [np.array([tile.n_pairs]) for tile in tiles]
        all_pairs = candidates = sum(tile.n_pairs for tile in tiles)
        if not all_pairs:
            return _Plan(joiner, [], 0, 1.0)
        estimate = run_task(client, joiner.estimate, "sample pairs")
        recall = layout.recall if estimate.recall is None else estimate.recall
        sorting = _ENTRY_COST * layout.tables * sum(len(tile.right) for tile in tiles)
        finds_enough = recall - 2 * estimate.error >= layout.target_recall
        must = all_pairs > settings.max_candidates
        in_buckets = not settings.exact and (must or (finds_enough and sorting < all_pairs))
        if in_buckets:
            shard_counts = run_tasks(client, joiner.count, tiles, "count candidates")
            counted = int(np.sum(shard_counts))
            in_buckets = counted + (0 if must else sorting) < all_pairs
        if in_buckets:
            counts, candidates = shard_counts, counted
        else:
            joiner, recall = replace(joiner, keys=[[]], shards=1), 1.0
        self._check_size(candidates, estimate.pairs * recall, joiner.radius)
        if recall < layout.target_recall:
            logger.warning(
                "at this radius the buckets hold about %.1f%% of the pairs; for all of them, "
                "use --exact with --max-candidates %d", 100 * recall, all_pairs,
            )  # fmt: skip
        most = int(np.clip(candidates // 16, *_TASK_CANDIDATES))
        shares = [s for pair in zip(tiles, counts, strict=True) for s in split_tile(*pair, most)]
        return _Plan(joiner, shares, candidates, recall)

    def _check_size(self, candidates: int, pairs: float, radius: float) -> None:
        if candidates > self.settings.max_candidates:
            fix = "leave out --exact" if self.settings.exact else "rebuild with a larger --key-bits"
            raise InputError(
                f"this join has {candidates:,} candidate pairs, and the limit is "
                f"{self.settings.max_candidates:,.0f}; raise --max-candidates, or {fix}"
            )
        if pairs > self.settings.max_pairs:
            raise InputError(
                f"about {pairs:,.0f} of this join's {candidates:,} candidate pairs are within "
                f"{radius:.6g}, and the limit is {self.settings.max_pairs:,.0f}; "
                "lower --radius, or raise --max-pairs"
            )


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


def _write_pairs(
    joiner: Joiner, probability: Probability, work: Folder, edges: bool, task: tuple[int, Share]
) -> dict[str, int]:
    """The number of pairs in each file written. With `edges`, their rows are kept too."""
    number, share = task
    tile, counts = share.tile, {}
    ids = [joiner.left_store.read_ids(tile.left), joiner.right.read_ids(tile.right)]
    for piece, matches in enumerate(_in_files(joiner.pairs(share))):
        name = _pairs_name(number, piece)
        work.write(name, _pairs_file(matches, ids, probability))
        counts[name] = len(matches[0])
        if edges:
            rows = np.column_stack([matches[0] + tile.left.start, matches[2] + tile.right.start])
            work.write(f"edges/{name}", rows.tobytes())
    return counts


def _in_files(batches: Iterable[Matches]) -> Iterator[Matches]:
    """The same pairs, at most a file's worth at a time."""
    held = [np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64)]
    for batch in batches:
        held = [np.concatenate(parts) for parts in zip(held, batch, strict=True)]
        while len(held[0]) >= _FILE_PAIRS:
            yield held[0][:_FILE_PAIRS], held[1][:_FILE_PAIRS], held[2][:_FILE_PAIRS]
            held = [column[_FILE_PAIRS:] for column in held]
    if len(held[0]):
        yield held[0], held[1], held[2]


def _pairs_name(task: int, piece: int) -> str:
    return f"pairs-{task:06d}-{piece:04d}.parquet"


def _pairs_file(matches: Matches, ids: list[pa.ChunkedArray], probability: Probability) -> bytes:
    lefts, distances, rights = matches
    columns = [
        ids[0].take(lefts),
        ids[1].take(rights),
        distances,
        probability(distances),
    ]
    return parquet_bytes(pa.table(columns, ["left_id", "right_id", "distance", "probability"]))


def _describe_clusters(clusters: np.ndarray) -> None:
    sizes = np.bincount(clusters)
    count, largest = f"{np.count_nonzero(sizes):,}", f"{sizes.max():,}"
    logger.info("%s cluster(s); the largest has %s row(s)", count, largest)
    if sizes.max() > max(len(clusters) / 2, 2):
        logger.warning("one cluster holds most rows; to find duplicates, give a smaller --radius")


def _cluster(store: CodeStore, work: Folder, names: list[str]) -> None:
    """A cluster is numbered by its first row. This holds every id in memory, but not every pair."""
    parents = np.arange(store.n_rows)
    for name in names:
        unite(parents, np.frombuffer(work.read(f"edges/{name}"), np.int64).reshape(-1, 2))
    while (parents != parents[parents]).any():
        parents = parents[parents]
    table = pa.table({"id": store.read_ids(range(store.n_rows)), "cluster": parents})
    work.write("clusters.parquet", parquet_bytes(table))
