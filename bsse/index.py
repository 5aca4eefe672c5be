"""A published index: its own answers, and the jobs that it can start on a cluster."""

import os
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from bsse.data.catalog import locate, resolve
from bsse.data.schema import Decimal
from bsse.reader import IndexReader
from bsse.settings import JoinSettings, RunSettings, check
from bsse.storage.versions import open_version

if TYPE_CHECKING:
    from bsse.jobs.join import JoinSummary

Location = str | os.PathLike[str]


def open_index(location: Location) -> "Index":
    """The version that is current now, at a path, a URL or a catalog name."""
    return Index(open_version(resolve(os.fspath(location))))


class Index(IndexReader):
    __doc__ = IndexReader.__doc__

    def join(
        self,
        data: Any = None,
        out: Location | None = None,
        *,
        clusters: Location | None = None,
        client: Any = None,
        workers: int | None = None,
        scheduler: str | None = None,
        decimal: Decimal | None = None,
        **options: Any,
    ) -> "pa.Table | JoinSummary":
        """All pairs within `radius`, inside the index or between `data` and it, found on Dask.

        Returns `left_id`, `right_id`, `distance` and `probability`; or, given a folder `out`,
        writes them there as Parquet and returns a summary. `clusters` is a file for each id's
        connected component. `options` are `radius`, `prior`, `exact`, `max_candidates` and
        `max_pairs`.
        """
        from bsse.jobs.join import Join  # Dask is slow to load, and a search needs none.

        settings = check(JoinSettings, options)
        running = check(RunSettings, {"workers": workers, "scheduler": scheduler})
        cluster_file = None if clusters is None else str(clusters)
        join = Join(self.version, settings, locate(data), decimal, cluster_file)
        return join.to_table(running, client) if out is None else join.write(out, running, client)
