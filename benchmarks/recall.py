"""The recall that fresh queries get, through `search` and through the Parquet keys alone."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import bsse
from benchmarks.quality_data import daily_sports, fashion_mnist, letter, read_table
from benchmarks.search_data import K, recall
from bsse.demo.patches import PatchFiles, make_patches
from bsse.index import Index

QUERIES = 1000
CANDIDATES = """
    SELECT DISTINCT query, entries.id
    FROM (SELECT id AS query, unnest(buckets) AS bucket,
                 generate_subscripts(buckets, 1) - 1 AS table_id FROM keys)
    JOIN read_parquet($files) AS entries USING (table_id, bucket)
"""


def data_sets(data: Path, patches: PatchFiles) -> Iterator[tuple[str, Any, np.ndarray, dict]]:
    """A name, the rows, fresh queries, and the options that say what is similar."""
    options = {"pairs": patches.pairs, "meta": patches.meta, "group": "photograph"}
    yield "patches", patches.descriptors, np.load(patches.test), options
    for name, split in (
        ("letter", letter(data)),
        ("daily_sports", daily_sports(data)),
        ("fashion_mnist", fashion_mnist()),
    ):
        options = {"meta": pa.table({"label": split.labels}), "label": "label"}
        yield name, split.features, split.queries, options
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public tables")
    parser.add_argument("--cache", type=Path, help="a folder to keep the patches and indexes in")
    parser.add_argument("--only", nargs="+", help="names of data sets")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        patches = PatchFiles(cache / "patches")
        if not patches.test.exists():
            make_patches(patches.folder)
        for name, rows, queries, options in data_sets(arguments.data, patches):
            if arguments.only and name not in arguments.only:
                continue
            index = bsse.build(rows, cache / f"{name}-index", **options)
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


if __name__ == "__main__":
    main()
