"""Matching another table with the index, on Dask."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.indexing.draft import Runtime, check_inputs
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.io.inputs import Input
from bsse.io.output import check_output, write_file
from bsse.linkage.partitions import INDEX, OTHER, RecordPartitions
from bsse.linkage.pipeline import Session, database, results, start_session
from bsse.linkage.scoring.scorer import Scorer, warn_if_guessing
from bsse.schema.definition import Decimal
from bsse.settings import LinkSettings
from bsse.staging.encode import encode_aside
from bsse.staging.staged_input import Ingest, StagedInput
from bsse.staging.unique_ids import check_unique
from bsse.storage.codes import CodeStore
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class LinkSummary:
    links: int
    rows: int  # of DATA
    linked_rows: int
    threshold: float
    out: str

    def __str__(self) -> str:
        return (
            f"{self.links:,} links with a probability of {self.threshold:g} or more "
            f"are in {self.out}\n"
            f"{self.linked_rows:,} of {self.rows:,} rows have a partner in the index"
        )


@dataclass(frozen=True)
class Link:
    version: Version
    data: Any  # a resolved location, a frame or an array
    settings: LinkSettings
    decimal: Decimal | None = None

    def write(self, out: str, runtime: Runtime, raw: bool = False) -> LinkSummary:
        scorer, given = (
            Scorer.of(self.version),
            Input(self.data, "the rows to link", flat_is_row=True),
        )
        threshold = scorer.threshold if self.settings.threshold is None else self.settings.threshold
        check_output(out, [self.data] * isinstance(self.data, str))
        warn_if_guessing(self.version)
        rows = RowsUnderSchema(given, self.version.schema, decimal=self.decimal, answers=False)
        with start_session(
            self.version, out, (threshold, self.decimal), [given], runtime
        ) as session:
            session.stage("encode", partial(self._encode, session, rows))
            store = self._store(session)
            stores, has_values = [self.version.store, store], bool(self.version.matching)
            desk = RecordPartitions.lay_out(
                session.runner, session.work / "desk", stores, has_values
            )
            session.stage("candidates", partial(self._search, session, desk, scorer.context))
            session.stage("score", partial(session.score, desk, OTHER, threshold))
            check_inputs([given])
            counts = [0, 0]
            write_file(self._links(desk, store, threshold, counts), out, raw)
        return LinkSummary(counts[0], store.n_rows, counts[1], threshold, out)

    def _encode(self, session: Session, rows: RowsUnderSchema) -> None:
        work, version = session.work, self.version
        if work.exists("encoded"):
            return
        ingest = Ingest(work, lambda: session.runner)
        staged = ingest.stage_later(rows, version.store.chunk_rows, version)
        if staged.n_rows:
            check_unique(staged, ingest.cluster)
        *_, gaps = encode_aside(session.runner, staged, work, version.embedding)
        for warning in staged.source.warnings + gaps.warnings(version.schema):
            logger.warning("%s", warning)
        work.write("encoded", b"")

    def _store(self, session: Session) -> CodeStore:
        own = self.version.store
        return CodeStore(
            session.work, StagedInput.open(session.work).n_rows, own.n_bits, own.chunk_rows
        )

    def _search(self, session: Session, desk: RecordPartitions, context: bool) -> None:
        session.search(desk, OTHER, INDEX)
        if context and desk.sizes[OTHER]:  # Where the index's rows looked in training.
            session.search(desk, INDEX, OTHER if self.version.link else INDEX)

    def _links(
        self, desk: RecordPartitions, store: CodeStore, threshold: float, counts: list[int]
    ) -> Iterator[pa.Table]:
        """In DATA's order, the likeliest first. `counts` gets the links, and the rows with any."""
        none = [own.read_rows(0, ["id"])["id"][:0] for own in (store, self.version.store)]
        names = ["left_id", "right_id", "probability"]
        yield pa.table([*none, pa.array([], pa.float64())], names)
        is_match = pc.field("probability") >= threshold

        def matches() -> Iterator[pa.Table]:
            return (desk.get("scored", block).filter(is_match) for block in desk.blocks(OTHER))

        partners = (
            _one_to_one(matches(), sum(desk.sizes))
            if self.settings.one_to_one and store.n_rows
            else None
        )
        for found in matches():
            if partners is not None:
                found = found.filter(
                    partners[found["left"].to_numpy()] == found["right"].to_numpy()
                )
            if len(found):
                found = found.sort_by([("left", "ascending"), ("probability", "descending")])
                counts[0] += len(found)
                counts[1] += len(found["left"].unique())
                ids = [desk.take("ids", found[side].to_numpy())["id"] for side in ("left", "right")]
                yield pa.table([*ids, found["probability"]], names)


def _one_to_one(matches: Iterator[pa.Table], n_rows: int) -> np.ndarray:
    """Each row's partner, or -1. The likeliest link wins, and its rows are then taken."""
    partners = np.full(n_rows, -1)
    with database(matches=matches) as connection:
        query = 'SELECT "left", "right" FROM matches ORDER BY probability DESC, "left", "right"'
        for part in results(connection, query):
            for left, right in zip(*part.to_pydict().values(), strict=True):
                if partners[left] < 0 and partners[right] < 0:
                    partners[left], partners[right] = right, left
    return partners
