"""The recall that fresh queries get, through `search` and through the Parquet keys alone."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import bsse
from benchmarks.quality_data import daily_sports, letter, read_table
from benchmarks.search_data import K, recall
from bsse.index import Index

QUERIES = 1000
CANDIDATES = """
    SELECT DISTINCT query, entries.id
    FROM (SELECT id AS query, unnest(buckets) AS bucket,
                 generate_subscripts(buckets, 1) - 1 AS table_id FROM keys)
    JOIN read_parquet($files) AS entries USING (table_id, bucket)
"""


def data_sets(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, dict]]:
    """A name, the rows, fresh queries, and the options that say what is similar."""
    for name, split in (("letter", letter(data)), ("daily_sports", daily_sports(data))):
        options = {"meta": pa.table({"label": split.labels}), "label": "label"}
        yield name, split.features, split.queries, options
        if split.groups is not None:
            meta = pa.table({"label": split.labels, "subject": split.groups})
            grouped = options | {"meta": meta, "group": "subject"}
            yield f"{name}, grouped", split.features, split.queries, grouped
    features, targets = read_table(data / "census_house_8L.parquet")
    options = {"meta": pa.table({"price": targets[QUERIES:]}), "target": "price"}
    yield "census_house_8L", features[QUERIES:], features[:QUERIES], options


def distances(index: Index, queries: np.ndarray, exact: bool) -> np.ndarray:
    return np.array(index.search(queries, K, exact=exact)["distance"]).reshape(-1, K)


def sql_recall(index: Index, queries: np.ndarray, exact: np.ndarray) -> tuple[float, float]:
    """The recall of the candidates that DuckDB finds, and their share of all rows."""
    about, keys = index.info(), index.encode(queries)
    codes = index.version.store.codes.read_rows(0, about["rows"])
    found, touched = np.full_like(exact, np.inf), 0
    with duckdb.connect() as database:
        for start in range(0, len(queries), 100):
            database.register("keys", keys[start : start + 100])
            pairs = database.execute(CANDIDATES, {"files": about["buckets"] + "/*/*"}).fetchnumpy()
            touched += len(pairs["id"])
            for query in np.unique(pairs["query"]):
                scan = bsse.CodeIndex(codes[pairs["id"][pairs["query"] == query]], about["weights"])
                (best,), _ = scan.search(np.frombuffer(keys["code"][query].as_py(), np.uint8)[None])
                found[query, : len(best)] = best
    return recall(found, exact), touched / len(queries) / about["rows"]


def report(name: str, index: Index, queries: np.ndarray) -> None:
    queries = np.random.default_rng(0).permutation(queries)[:QUERIES]
    exact, about = distances(index, queries, True), index.info()
    by_keys, touched = sql_recall(index, queries, exact)
    print(
        f"{name}: {about['rows']:,} rows, asked {about['target_recall']}; "
        f"search {recall(distances(index, queries, False), exact):.3f}; "
        f"{about['tables']} tables of {about['key_bits']} bits {by_keys:.3f} "
        f"(stored {about['recall']:.3f}), touching {touched:.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the public tables")
    parser.add_argument("--demo", nargs=2, metavar=("INDEX", "QUERIES"), help="and its test.npy")
    arguments = parser.parse_args()
    if arguments.demo:
        report("demo", bsse.open_index(arguments.demo[0]), np.load(arguments.demo[1]))
    for name, rows, queries, options in data_sets(arguments.data) if arguments.data else ():
        with tempfile.TemporaryDirectory() as scratch:
            report(name, bsse.build(rows, scratch, **options), queries)


if __name__ == "__main__":
    main()
