"""A published index: its own answers, and the jobs that it can start on a cluster."""

import logging
import os
import tempfile
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from bsse.errors import InputError
from bsse.io.catalog import locate, resolve
from bsse.io.output import check_output, write_file
from bsse.reader import IndexReader
from bsse.report.summary import as_text, round_lines
from bsse.schema.definition import Decimal
from bsse.search.scan import check_count
from bsse.settings import (
    DedupeSettings,
    JoinSettings,
    LinkSettings,
    RunSettings,
    check,
    check_with_running,
)
from bsse.storage.versions import open_version

if TYPE_CHECKING:
    from bsse.linkage.dedupe import DedupeSummary
    from bsse.linkage.join import JoinSummary
    from bsse.linkage.link import LinkSummary

logger = logging.getLogger("bsse")

Location = str | os.PathLike[str]


def open_index(location: Location, version: str | int | None = None) -> "Index":
    """At a path, URL or catalog name: the current version, or one by its name or number."""
    return Index(open_version(resolve(os.fspath(location)), version))


class Index(IndexReader):
    __doc__ = IndexReader.__doc__

    def join(
        self,
        data: Any = None,
        out: Location | None = None,
        *,
        clusters: Location | None = None,
        client: Any = None,
        decimal: Decimal | None = None,
        raw: bool = False,
        **options: Any,
    ) -> "pa.Table | JoinSummary":
        """All pairs within `radius`, inside the index or between `data` and it, found on Dask.

        Returns `left_id`, `right_id`, `distance` and `probability`; or, given a folder `out`,
        writes them there as Parquet (or to a .csv file) and returns a summary. `clusters` is a
        file for each id's connected component. `options` are `radius`, `prior`, `exact`,
        `max_candidates`, `max_pairs`, and `workers` or `scheduler`.
        """
        from bsse.linkage.join import Join  # Dask is slow to load, and a search needs none.

        self._require_rows()
        settings, running = check_with_running(JoinSettings, options)
        cluster_file = None if clusters is None else str(clusters)
        join = Join(self.version, settings, locate(data), decimal, cluster_file, raw)
        return join.to_table(running, client) if out is None else join.write(out, running, client)

    def suggest(
        self, n: int = 50, out: Location | None = None, *, pairs: Any = None, raw: bool = False
    ) -> pa.Table:
        """The `n` pairs most worth answering: `left`, `right`, an empty `similar`, and the values.

        They also go to any file `out`, unless that holds answers. `pairs` are answers that the
        index was not built with.
        """
        from bsse.linkage.active_learning.suggest import refuse_to_lose_answers, sheet_at, suggest

        self._require_rows()
        check_count("n", n)
        if path := locate(out):
            check_output(path)
            refuse_to_lose_answers(path)
            sheet_at(path)
        table = suggest(self.version, n, locate(pairs))
        if self.version.round and pairs is None:
            logger.info("%s", as_text(round_lines(self.version.round)))
        if path:
            write_file([table], path, raw)
        return table

    def dedupe(
        self,
        out: Location | None = None,
        *,
        threshold: float | None = None,
        pairs: Any = None,
        merged: Location | None = None,
        previous: Any = None,
        raw: bool = False,
        client: Any = None,
        **running: Any,
    ) -> "pa.Table | DedupeSummary":
        """`id`, `cluster` and `probability` of every row, found on Dask.

        Given a file `out`, writes them there and returns a summary. `pairs` must, or must never,
        be together; `merged` is a file for one record of each cluster; `previous` is an earlier
        result whose clusters keep their ids. `running` is `workers` or `scheduler`.
        """
        from bsse.linkage.dedupe import Dedupe

        self._require_rows()
        settings = check(DedupeSettings, {"threshold": threshold})
        job = Dedupe(self.version, settings, locate(pairs), locate(merged), locate(previous))
        return _run(job, out, raw, client, running)

    def link(
        self,
        data: Any,
        out: Location | None = None,
        *,
        threshold: float | None = None,
        one_to_one: bool = False,
        decimal: Decimal | None = None,
        raw: bool = False,
        client: Any = None,
        **running: Any,
    ) -> "pa.Table | LinkSummary":
        """`left_id` of `data`, `right_id` and `probability` of each match, found on Dask.

        Given a file `out`, writes them there and returns a summary. With `one_to_one`, no row of
        either table is in two links. `running` is `workers` or `scheduler`.
        """
        from bsse.linkage.link import Link

        self._require_rows()
        settings = check(LinkSettings, {"threshold": threshold, "one_to_one": one_to_one})
        return _run(Link(self.version, locate(data), settings, decimal), out, raw, client, running)

    def _require_rows(self) -> None:
        if not self.version.manifest.rows:
            raise InputError("every row of this index has been deleted")


def _run(job: Any, out: Location | None, raw: bool, client: Any, running: dict[str, Any]) -> Any:
    import pyarrow.parquet as pq

    from bsse.indexing.draft import Runtime
    from bsse.linkage.active_learning.suggest import refuse_to_lose_answers

    runtime = Runtime(check(RunSettings, running), client)
    if out is not None:
        refuse_to_lose_answers(locate(out))
        return job.write(locate(out), runtime, raw)
    with tempfile.TemporaryDirectory(prefix="bsse-") as scratch:
        job.write(path := f"{scratch}/result.parquet", runtime)
        return pq.read_table(path)
