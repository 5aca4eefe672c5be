"""Blocking keys, measured in DuckDB; and one warm `match`, beside Splink's search.

    python -m benchmarks.blocks recall --data DIR [--sets historical-50k musicbrainz-20k]
    python -m benchmarks.blocks match [--rows 1000000] [--index DIR]

`recall` builds each set with no labels, and with a fifth of the entities labelled. Both count the
true pairs of the other entities. `match` builds an index of generated people unless `--index` holds
one from an earlier run, and asks for people's further records, which are not in it.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import bsse
from benchmarks.matching_data import known_entities, read
from benchmarks.people import COLUMNS, people

SETS = ("historical-50k", "musicbrainz-20k")
WARMING, TIMED, PEER_TIMED = 500, 500, 20

_MEASURE = """
WITH blocks AS (FROM read_parquet($folder || '/*/*.parquet')),
pairs AS (
    SELECT DISTINCT a.id::TEXT AS one, b.id::TEXT AS other
    FROM blocks AS a JOIN blocks AS b USING (table_id, bucket) WHERE a.id < b.id
)
SELECT count(*) / (SELECT count(*) * (count(*) - 1) / 2 FROM rows),
       count_if(a.entity = b.entity AND a.fresh) / (
           SELECT sum(n * (n - 1) / 2) FROM (SELECT count(*) AS n FROM rows WHERE fresh GROUP BY entity))
FROM pairs JOIN rows AS a ON a.id = one JOIN rows AS b ON b.id = other
"""  # noqa: E501


def recall(data: Path, names: list[str], work: Path, seed: int) -> None:
    print("Set | Labels | Tables | True pairs | stated | All pairs | stated | Share of the build")
    for name in names:
        rows = read(data / "matching" / name, "rows")
        fresh = ~known_entities(rows.entity, seed)
        builds = {
            "none": (rows.drop(columns="entity"), {"method": "plain"}),
            "a fifth": (rows.assign(entity=rows.entity.mask(fresh)), {"label": "entity"}),
        }
        for labels, (table, options) in builds.items():
            index = bsse.build(table, work / f"{name} {labels}", id="id", seed=seed, **options)
            about, seconds = index.info(), index.version.manifest.seconds
            with duckdb.connect(config={"threads": 2}) as database:
                database.register("rows", rows[["id", "entity"]].assign(fresh=fresh))
                ((touched, found),) = database.execute(
                    _MEASURE, {"folder": about["blocks"]}
                ).fetchall()
            stated = about["blocking"]
            claim = "none" if stated["recall"] is None else f"{stated['recall']:.1%}"
            print(
                f"{name} | {labels} | {len(stated['rules'])} | {found:.1%} | {claim} of "
                f"{stated['learned_from']} | {touched:.2%} | {stated['touched']:.2%} | "
                f"{seconds['blocks'] / sum(seconds.values()):.0%}",
                flush=True,
            )


def match(n_rows: int, place: Path, seed: int) -> None:
    everyone = people(n_rows + WARMING + TIMED, seed)
    stored, new = everyone[:n_rows], everyone[n_rows:].to_pylist()
    index = bsse.open_index(place) if (place / "CURRENT").exists() else None
    if not index or len(index) != n_rows:
        index = bsse.build(stored.drop_columns("entity"), place, id="id", method="plain")
    entities = dict(zip(*stored.select(["id", "entity"]).to_pydict().values(), strict=True))
    known = set(entities.values())

    def measure(name: str, best: Callable[[dict], str | None], rows: list[dict]) -> float:
        seconds, right = [], []
        for row in rows:
            record, start = {column: row[column] for column in COLUMNS}, time.perf_counter()
            id = best(record)
            seconds.append(time.perf_counter() - start)
            right.append(entities.get(id) == (row["entity"] if row["entity"] in known else None))
        median, slow = 1e3 * np.quantile(seconds, [0.5, 0.95])
        print(f"{name} | {median:.1f} ms | {slow:.1f} ms | {np.mean(right):.1%} of {len(rows)}")
        return float(median)

    def ours(record: dict) -> str | None:
        return next(iter(index.match(record)["id"].to_pylist()), None)

    print(f"{n_rows:,} people | Median | 95th percentile | Best match right, or rightly none")
    measure("bsse, first call", ours, new[:1])
    measure("bsse, warming", ours, new[1:WARMING])
    warm = measure("bsse, warm", ours, new[WARMING:])
    theirs = _splink(stored)
    theirs({column: new[0][column] for column in COLUMNS})
    peer = measure("Splink, warm", theirs, new[WARMING:][:PEER_TIMED])
    print(f"Splink takes {peer / warm:.0f} times as long")


def _splink(stored: pa.Table) -> Callable[[dict], str | None]:
    from benchmarks import splink_peer

    return splink_peer.searcher("people", stored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["recall", "match"])
    parser.add_argument("--data", type=Path, help="holds matching/")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the generated people")
    parser.add_argument("--index", type=Path, help="keeps their index for later runs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("bsse").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        if options.part == "match":
            match(options.rows, options.index or Path(scratch, "people"), options.seed)
        elif options.data:
            recall(options.data, options.sets, Path(scratch), options.seed)
        else:
            parser.error("recall needs --data")


if __name__ == "__main__":
    main()
