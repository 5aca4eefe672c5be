"""A published index: its own answers, and the jobs that it can start.

The jobs' modules are imported on first use, since a search needs none of their libraries.
"""

import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from bsse.folder import Folder
from bsse.io.catalog import locate, resolve
from bsse.io.locations import is_database
from bsse.io.output import check_output, write_file
from bsse.options import (
    DedupeOptions,
    EntitiesOptions,
    JoinOptions,
    LinkOptions,
    Located,
    MatchingOptions,
    takes,
)
from bsse.reader import IndexReader
from bsse.report.summary import as_text, round_lines
from bsse.search.scan import check_count
from bsse.settings import check
from bsse.storage.names import CURRENT, VERSIONS
from bsse.storage.versions import open_version, version_names

if TYPE_CHECKING:
    from bsse.linkage.dedupe import DedupeSummary
    from bsse.linkage.entities.export import EntitiesSummary
    from bsse.linkage.join import JoinSummary
    from bsse.linkage.link import LinkSummary

logger = logging.getLogger("bsse")

Location = str | os.PathLike[str]
Asked = TypeVar("Asked", bound=Located)


def open_index(location: Location, version: str | int | None = None) -> "Index":
    """Open the index at a path, URL or catalog name: as it is now, or at a version."""
    return Index(open_version(resolve(os.fspath(location)), version))


def checked(kind: type[Asked], /, **options: Any) -> Asked:
    """A function's options, with their locations resolved. None leaves an option as it defaults."""
    given = {name: value for name, value in options.items() if value is not None}
    return check(kind, given).located(locate)


def is_index(data: Any) -> bool:
    """Whether `data` names an index, even a damaged one, and not a table."""
    if not isinstance(data, str | os.PathLike) or is_database(location := locate(data)):
        return False
    folder = Folder.at(location)
    return folder.exists(CURRENT) or (folder.exists(VERSIONS) and bool(version_names(folder)))


def run_to_result(
    run: Callable[..., Any],
    options: MatchingOptions,
    client: Any,
    scratch_name: str = "result.parquet",
) -> tuple[pa.Table | None, Any]:
    """Run a job. Returns its result if that was to go to no file, and its summary."""
    from bsse.execution.job import Runtime
    from bsse.linkage.active_learning.suggest import refuse_to_lose_answers

    if options.out is not None:
        refuse_to_lose_answers(options.out)
        return None, run(options, Runtime(options, client))
    with tempfile.TemporaryDirectory(prefix="bsse-") as scratch:
        options = options.model_copy(update={"out": f"{scratch}/{scratch_name}"})
        summary = run(options, Runtime(options, client, resumable=False))
        return pq.read_table(options.out), summary


class Index(IndexReader):
    __doc__ = IndexReader.__doc__

    def refresh(self) -> Self:
        """Move on to the version that is current now, and return this index.

        If that is still the same version, all that has been loaded stays. No other thread may be
        asking meanwhile: threads should open the index again, and exchange their reference.
        """
        current = open_version(self.version.index.url)
        if current.manifest != self.version.manifest:
            self.__dict__ = type(self)(current).__dict__
        return self

    @takes(JoinOptions)
    def join(
        self, data: Any = None, out: Location | None = None, *, client: Any = None, **options: Any
    ) -> "pa.Table | JoinSummary":
        """All pairs within `radius`, inside the index or between `data` and it.

        Returns `left_id`, `right_id`, `distance` and `probability`. Given `out`, it writes them
        there instead, and returns a summary. `client` is your own Dask client.
        """
        from bsse.linkage.join import run_join

        asked = checked(JoinOptions, data=data, out=out, **options)
        table, summary = self._run(run_join, asked, client, scratch_name="pairs")
        if table is None:
            return summary
        figures = {name: str(value) for name, value in asdict(summary).items() if name != "out"}
        return table.replace_schema_metadata(figures)

    @takes(DedupeOptions)
    def dedupe(
        self, out: Location | None = None, *, client: Any = None, **options: Any
    ) -> "pa.Table | DedupeSummary":
        """The `id`, `cluster` and `probability` of every row.

        Given `out`, it writes them there instead, and returns a summary. `client` is your own Dask
        client.
        """
        from bsse.linkage.dedupe import run_dedupe

        table, summary = self._run(run_dedupe, checked(DedupeOptions, out=out, **options), client)
        return summary if table is None else table

    @takes(LinkOptions)
    def link(
        self, data: Any, out: Location | None = None, *, client: Any = None, **options: Any
    ) -> "pa.Table | LinkSummary":
        """The `left_id` of `data`, the `right_id` and the `probability` of each match.

        Given `out`, it writes them there instead, and returns a summary. `client` is your own Dask
        client.
        """
        from bsse.linkage.link import run_link

        asked = checked(LinkOptions, data=data, out=out, **options)
        table, summary = self._run(run_link, asked, client)
        return summary if table is None else table

    @takes(EntitiesOptions)
    def entities(self, out: Location | None = None, **options: Any) -> "pa.Table | EntitiesSummary":
        """The `id`, `entity` and `probability` of every row, as `resolve` stored them.

        Given `out`, it writes them there instead, and returns a summary.
        """
        from bsse.linkage.entities.export import entity_rows, run_entities

        summary = run_entities(self.version, checked(EntitiesOptions, out=out, **options))
        return pa.concat_tables(entity_rows(self.version)) if out is None else summary

    def suggest(
        self,
        n: int = 50,
        out: Location | None = None,
        *,
        pairs: Any = None,
        raw: bool = False,
        by: str | None = None,
    ) -> pa.Table:
        """The `n` pairs most worth answering: `left`, `right`, an empty `similar`, and the values.

        They also go to any file `out`, unless that holds answers. `pairs` are answers that the
        index was not built with.
        """
        from bsse.linkage.active_learning.suggest import refuse_to_lose_answers, sheet_at, suggest

        self.version.manifest.require_rows()
        check_count("n", n)
        if path := locate(out):
            check_output(path)
            refuse_to_lose_answers(path)
            sheet_at(path)
        table = suggest(self.version.by(by), n, locate(pairs))
        if self.version.round and pairs is None:
            logger.info("%s", as_text(round_lines(self.version.round)))
        if path:
            write_file([table], path, raw)
        return table

    def _run(
        self,
        run: Callable[..., Any],
        options: MatchingOptions,
        client: Any,
        scratch_name: str = "result.parquet",
    ) -> tuple[pa.Table | None, Any]:
        self.version.manifest.require_rows()
        aspect = self.version.by(options.by)
        return run_to_result(partial(run, aspect), options, client, scratch_name)
