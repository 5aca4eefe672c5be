"""Giving clusters the ids of the entities that they were, and listing what changed."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bsse.folder import Checksums, Folder
from bsse.linkage.database import results, scratch_database
from bsse.read_ahead import read_ahead
from bsse.storage.entities import (
    PART_SLOTS,
    StoredEntities,
    part_columns,
    part_file,
    part_numbers,
    write_part,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# An entity's heir is the cluster with most of its rows. Of several entities with one heir, the one
# that gave it most rows lasts. In a tie, a row that was replaced is the one that has moved.
_SUCCESSION = """
CREATE TABLE shares AS
    SELECT first, entity, count(*) AS n, count_if(NOT stale) AS unchanged, min(row) AS earliest
    FROM clusters JOIN before USING (row) WHERE entity IS NOT NULL GROUP BY ALL;
CREATE TABLE heirs AS
    FROM shares
    QUALIFY row_number() OVER (PARTITION BY entity ORDER BY n DESC, unchanged DESC, earliest) = 1;
CREATE TABLE lasting AS
    SELECT first, entity FROM heirs
    QUALIFY row_number() OVER (PARTITION BY first ORDER BY n DESC, unchanged DESC, entity) = 1;
CREATE TABLE origins AS
    SELECT first, entity AS other FROM shares ANTI JOIN lasting USING (first)
    QUALIFY row_number() OVER (PARTITION BY first ORDER BY n DESC, entity) = 1;
"""

# New numbers are dealt in a scrambled order, so that they do not tell where a row is.
_NEW = """
CREATE TABLE fresh AS
    SELECT first, other, $1 - 1 + row_number() OVER (ORDER BY hash(first), first) AS entity
    FROM (SELECT DISTINCT first FROM clusters ANTI JOIN lasting USING (first))
    LEFT JOIN origins USING (first)
"""

_ROWS = """
CREATE TABLE resolved AS
    SELECT row, id, entity, probability, false AS stale
    FROM clusters JOIN (FROM lasting UNION ALL SELECT first, entity FROM fresh) USING (first)
    ORDER BY row
"""

# Splits come before merges, since an entity may lose a part and then merge into another.
_CHANGES = """
SELECT * EXCLUDE turn FROM (
    SELECT if(other IS NULL, 'created', 'split') AS change, entity, other,
        if(other IS NULL, 0, 1) AS turn
    FROM fresh
    UNION ALL
    SELECT 'merged', heirs.entity, lasting.entity, 2
    FROM heirs JOIN lasting USING (first) WHERE heirs.entity <> lasting.entity
) ORDER BY turn, entity
"""


class Named(NamedTuple):
    files: Checksums
    changes: pa.Table  # `change`, `entity` and `other`.


def write_entities(
    before: StoredEntities, clusters: Iterator[pa.Table], first_new: int, folder: Folder
) -> Named:
    """Write `entities/` in `folder`. `clusters` must hold all or none of each entity's rows."""
    version, files = before.version, Checksums()
    earlier = before.parts(["row", "entity", "stale"])
    with scratch_database(clusters=clusters, before=earlier) as database:
        database.execute(_SUCCESSION)
        database.execute(_NEW, [first_new])
        database.execute(_ROWS)
        write = partial(_write_part, before, database, folder)
        for written in read_ahead(write, part_numbers(version)):
            files |= written
        return Named(files, pa.concat_tables(results(database, _CHANGES)))


def _write_part(
    before: StoredEntities, database: "DuckDBPyConnection", folder: Folder, number: int
) -> Checksums:
    span = f"{number * PART_SLOTS} AND {(number + 1) * PART_SLOTS - 1}"
    with database.cursor() as cursor:  # Each thread needs its own.
        rows = pa.concat_tables(results(cursor, f"FROM resolved WHERE row BETWEEN {span}"))
    rows = rows.cast(part_columns(before.version))
    if not len(rows) and part_file(number) in before.version.manifest.files:
        return before.link_part(number, folder)
    others = before.part(number).filter(~pc.field("row").isin(rows["row"]))
    return write_part(folder, number, pa.concat_tables([rows, others]).sort_by("row"))
