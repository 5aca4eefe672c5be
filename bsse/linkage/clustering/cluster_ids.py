"""Naming the clusters, and writing them in the index's order. DuckDB sorts and joins on disk."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import duckdb
import pyarrow as pa

from bsse.linkage.database import results
from bsse.text.fields import Field

_NAMES = "CREATE TABLE names AS SELECT first, id AS cluster FROM clusters WHERE row = first"

# A cluster takes the earlier name that most of its rows had, unless another has more of them.
# Otherwise it is named after its first row whose id names no other cluster.
_CARRIED_NAMES = """
CREATE TABLE carried AS
    WITH votes AS (
        SELECT first, previous.cluster, count(DISTINCT row) AS n, min(row) AS earliest
        FROM clusters JOIN previous USING (id) GROUP BY ALL
    ), claims AS (
        FROM votes
        QUALIFY row_number() OVER (PARTITION BY first ORDER BY n DESC, earliest, cluster) = 1
    )
    SELECT first, cluster FROM claims
    QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY n DESC, earliest) = 1;
CREATE TABLE own AS
    SELECT first, arg_min(id, row) AS cluster
    FROM clusters ANTI JOIN carried USING (first) WHERE id NOT IN (SELECT cluster FROM carried)
    GROUP BY first;
CREATE TABLE names AS FROM carried UNION ALL FROM own;
"""

# The row that gave its id to a cluster has left it. It takes an id that names no cluster.
_SPARE_NAMES = """
INSERT INTO names
    SELECT first, id FROM (
        SELECT first, row_number() OVER (ORDER BY first) AS turn
        FROM (SELECT DISTINCT first FROM clusters ANTI JOIN names USING (first))
    ) JOIN (
        SELECT id, row_number() OVER (ORDER BY id IN (SELECT cluster FROM previous), row) AS turn
        FROM clusters WHERE id NOT IN (SELECT cluster FROM names)
    ) USING (turn)
"""


class Sizes(NamedTuple):
    clusters: int
    alone: int
    largest: int


def name_clusters(connection: duckdb.DuckDBPyConnection, has_previous: bool) -> Sizes:
    connection.execute(_CARRIED_NAMES + _SPARE_NAMES if has_previous else _NAMES)
    if has_previous:
        matched = "SELECT count(*), count_if(id NOT IN (SELECT id FROM clusters)) FROM previous"
        listed, unknown = connection.sql(matched).fetchall()[0]
        if unknown:
            logging.getLogger("bsse").warning(
                "%s of the %s ids in --previous are not in the index", f"{unknown:,}", f"{listed:,}"
            )
    sizes = "SELECT count(*) AS n FROM clusters GROUP BY first"
    return Sizes(
        *connection.sql(f"SELECT count(*), count_if(n = 1), max(n) FROM ({sizes})").fetchall()[0]
    )


def cluster_rows(connection: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
    query = "SELECT id, cluster, probability FROM clusters JOIN names USING (first) ORDER BY row"
    return results(connection, query)


def merged_rows(
    connection: duckdb.DuckDBPyConnection, fields: tuple[Field, ...]
) -> Iterator[pa.Table]:
    """The merged records. Their columns are numbered until now, so no user's name is in a query."""
    columns = ", ".join(
        _typed(connection, f"c{place}", field) for place, field in enumerate(fields)
    )
    query = f"SELECT cluster, size, {columns} FROM merged JOIN names USING (first) ORDER BY first"
    names = [field.name for field in fields]
    ours = [f"bsse_{name}" if name in names else name for name in ("cluster", "rows")]
    return (part.rename_columns([*ours, *names]) for part in results(connection, query))


def _typed(connection: duckdb.DuckDBPyConnection, column: str, field: Field) -> str:
    """SQL for a column: as numbers or dates, if every cell reads back as it is written."""
    numbers = ("BIGINT", "DOUBLE")
    for kind in {"number": numbers, "measure": numbers, "date": ("DATE",)}.get(field.kind, ()):
        back = f"try_cast({column} AS {kind})::VARCHAR"
        same = f"coalesce({back} IN ({column}, {column} || '.0'), {column} IS NULL)"
        if connection.sql(f"SELECT bool_and({same}) FROM merged").fetchall()[0][0]:
            return f"{column}::{kind}"
    return column
