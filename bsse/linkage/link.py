"""`link`: matching the rows of another table with the index's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.execution.job import Runtime
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.io.inputs import Input
from bsse.io.output import check_output, write_file
from bsse.linkage.blocking.nearest_codes import BlockingLimits
from bsse.linkage.database import results, scratch_database
from bsse.linkage.link_rules import outranked_links
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.pipeline import lock_beside, open_pipeline
from bsse.linkage.scoring.candidate_scoring import SCORED
from bsse.linkage.scoring.scorer import scorer_of, warn_if_guessing
from bsse.options import LinkOptions
from bsse.storage.row_keys import INCOMING, slots_of
from bsse.storage.versions import Version

_COLUMNS = ["left_id", "right_id", "probability"]


@dataclass(frozen=True)
class LinkSummary:
    links: int
    rows: int  # DATA has so many.
    linked_rows: int
    threshold: float
    out: str

    def __str__(self) -> str:
        return (
            f"{self.links:,} links with a probability of {self.threshold:g} or more "
            f"are in {self.out}\n"
            f"{self.linked_rows:,} of {self.rows:,} rows have a partner in the index"
        )


def run_link(
    version: Version,
    options: LinkOptions,
    runtime: Runtime,
    limits: BlockingLimits = BlockingLimits(),  # noqa: B008
) -> LinkSummary:
    check_output(options.out, [options.data] if isinstance(options.data, str) else [])
    data = Input(options.data, "the table to link", flat_is_row=True)
    rows = RowsUnderSchema(
        data, version.schema, decimal=options.decimal, map=options.map, answers=False
    )
    scorer = scorer_of(version)
    threshold = scorer.threshold if options.threshold is None else options.threshold
    warn_if_guessing(version)

    settings = threshold, options.decimal, options.map
    with open_pipeline(version, lock_beside(options.out), settings, [data], runtime) as pipeline:
        incoming = pipeline.encode_incoming(rows, unique_ids=True)
        pipeline.score_nearest(scorer, threshold, limits)
        partitions, n_links, n_linked_rows = pipeline.partitions, 0, 0
        allowed = partial(_matches, partitions, threshold)
        if version.schema.has_rules and incoming.n_rows:
            barred = outranked_links(allowed(), version.schema.fields, partitions)
            allowed = partial(allowed, barred)
        matches = allowed()
        if options.one_to_one and incoming.n_rows:
            partners = _one_to_one(matches, incoming.n_rows, version.store.codes.n_slots)
            matches = (_only(part, partners) for part in allowed())

        def links() -> Iterator[pa.Table]:
            nonlocal n_links, n_linked_rows
            no_ids = [store.read_rows(0, ["id"])["id"][:0] for store in (incoming, version.store)]
            yield pa.table([*no_ids, pa.array([], pa.float64())], _COLUMNS)
            for part in filter(len, matches):
                part = part.sort_by([("left", "ascending"), ("probability", "descending")])
                n_links += len(part)
                n_linked_rows += len(part["left"].unique())
                ids = [partitions.ids(part[side].to_numpy()) for side in ("left", "right")]
                yield pa.table([*ids, part["probability"]], _COLUMNS)

        pipeline.confirm()
        write_file(links(), options.out, options.raw)
    return LinkSummary(n_links, incoming.n_rows, n_linked_rows, threshold, options.out)


def _matches(
    partitions: RecordPartitions, threshold: float, barred: pa.Table | None = None
) -> Iterator[pa.Table]:
    for number in partitions.of_table(INCOMING):
        matches = partitions.get(SCORED, number).filter(pc.field("probability") >= threshold)
        if barred is not None:
            matches = matches.join(
                barred, ["left", "right"], join_type="left anti", use_threads=False
            )
        yield matches


def _one_to_one(matches: Iterator[pa.Table], n_incoming: int, n_slots: int) -> np.ndarray:
    """Each incoming row's partner, or -1. The likeliest link wins, and its rows are then taken."""
    partners, taken = np.full(n_incoming, -1), np.zeros(n_slots, bool)
    with scratch_database(matches=matches) as database:
        query = 'SELECT "left", "right" FROM matches ORDER BY probability DESC, "left", "right"'
        for part in results(database, query):
            rows = slots_of(part["left"].to_numpy()).tolist()
            for row, partner in zip(rows, part["right"].to_pylist(), strict=True):
                if partners[row] < 0 and not taken[partner]:
                    partners[row], taken[partner] = partner, True
    return partners


def _only(matches: pa.Table, partners: np.ndarray) -> pa.Table:
    return matches.filter(
        partners[slots_of(matches["left"].to_numpy())] == matches["right"].to_numpy()
    )
