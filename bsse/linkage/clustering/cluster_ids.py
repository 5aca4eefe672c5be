"""Naming the clusters of `dedupe` after rows. DuckDB sorts and joins on disk."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import duckdb
import pyarrow as pa

from bsse.linkage.database import results
from bsse.storage.names import ERASED
from bsse.storage.versions import Version

_NAMES = "CREATE TABLE names AS SELECT first, id AS cluster FROM clusters WHERE row = first"

# A made-up name has 15 digits, all of which a spreadsheet keeps.
_MADE_UP = {
    "int64": "-(100000000000000 + {} % 900000000000000)::BIGINT",
    "string": "'cluster-' || (100000000000000 + {} % 900000000000000)",
}
_IS_MADE_UP = r"regexp_full_match(cluster::VARCHAR, '(cluster)?-\d{15}')"

# A cluster takes the earlier name that most of its rows had, unless another has more of them.
_CARRIED_NAMES = """
CREATE TABLE names AS
    WITH votes AS (
        SELECT first, previous.cluster, count(DISTINCT row) AS n, min(row) AS earliest
        FROM clusters JOIN previous USING (id) WHERE {usable} GROUP BY ALL
    ), claims AS (
        FROM votes
        QUALIFY row_number() OVER (PARTITION BY first ORDER BY n DESC, earliest, cluster) = 1
    )
    SELECT first, cluster FROM claims
    QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY n DESC, earliest) = 1
"""

# Otherwise it is named after its first row whose id has named no other rows.
_OWN_NAMES = """
INSERT INTO names
    SELECT first, arg_min(id, row)
    FROM clusters ANTI JOIN names USING (first) ANTI JOIN previous ON cluster = clusters.id
    GROUP BY first
"""

# A row that gave its id to a cluster has left it. Any other row's id would mislead.
_NEW_NAMES = """
INSERT INTO names
    SELECT min(first), name
    FROM (SELECT first, {made_up} AS name FROM clusters ANTI JOIN names USING (first))
    WHERE name NOT IN (
        SELECT id FROM clusters UNION ALL SELECT cluster FROM previous
        UNION ALL SELECT cluster FROM names
    )
    GROUP BY name
"""
_UNNAMED = "FROM clusters ANTI JOIN names USING (first) LIMIT 1"


class Sizes(NamedTuple):
    clusters: int
    alone: int
    largest: int


def name_clusters(
    connection: duckdb.DuckDBPyConnection, version: Version, has_previous: bool
) -> Sizes:
    if has_previous:
        _carry_names(connection, version)
    else:
        connection.execute(_NAMES)
    sizes = "SELECT count(*) AS n FROM clusters GROUP BY first"
    return Sizes(
        *connection.sql(f"SELECT count(*), count_if(n = 1), max(n) FROM ({sizes})").fetchall()[0]
    )


def _carry_names(connection: duckdb.DuckDBPyConnection, version: Version) -> None:
    usable = "true"
    if version.manifest.rows_command == "erase" or version.index.exists(ERASED):
        # Nothing records which ids were erased, so any that the index lacks may have been.
        usable = f"cluster IN (SELECT id FROM clusters) OR {_IS_MADE_UP}"
    connection.execute(_CARRIED_NAMES.format(usable=usable))
    connection.execute(_OWN_NAMES)
    made_up = _MADE_UP[version.schema.id_type].format("md5_number_lower($1 || first)")
    salt = version.manifest.fingerprint
    while connection.sql(_UNNAMED).fetchall():
        connection.execute(_NEW_NAMES.format(made_up=made_up), [salt := f"{salt}+"])

    matched = "SELECT count(*), count_if(id NOT IN (SELECT id FROM clusters)) FROM previous"
    listed, unknown = connection.sql(matched).fetchall()[0]
    if unknown:
        logging.getLogger("bsse").warning(
            "%s of the %s ids in --previous are not in the index", f"{unknown:,}", f"{listed:,}"
        )


def cluster_rows(connection: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
    return _in_order(connection, "id, cluster, probability")


def cluster_members(connection: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
    """What `merged_records` needs."""
    return _in_order(connection, "first AS number, cluster AS name")


def _in_order(connection: duckdb.DuckDBPyConnection, columns: str) -> Iterator[pa.Table]:
    query = f"SELECT {columns} FROM clusters JOIN names USING (first) ORDER BY row"
    return results(connection, query)
