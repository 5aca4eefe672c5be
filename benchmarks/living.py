"""An index in daily use: changes, filtered search, single queries, and predict's intervals.

    python -m benchmarks.living --data DIR [--only changes filters doubts] [--work DIR]

`changes` and `filters` use synthetic rows. S3 is moto's server, on loopback.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import s3fs
from sklearn.model_selection import KFold

import bsse
from benchmarks.quality_data import read_table
from benchmarks.regression import TABLES
from benchmarks.s3_server import s3_server
from benchmarks.scale import measure
from benchmarks.scale_data import classes, write_input
from benchmarks.search_data import recall
from bsse.execution.dask_cluster import connect
from bsse.settings import RunSettings

CHANGED, K, QUERIES, TURNS = 1000, 10, 2000, 21
SHARES = 0.5, 0.01, 0.0001


def changes(work: Path, _: Path, n_rows: int = 2_000_000) -> None:
    data, out = write_input(work / "input", n_rows, "parquet"), work / "changed"
    shutil.rmtree(out, ignore_errors=True)
    rebuild = measure(["build", *data, "--out", out], 2).seconds
    rows = pq.read_table(min((work / "input/rows").iterdir()))[:CHANGED]
    scattered = np.random.default_rng(0).choice(n_rows, (2, CHANGED), replace=False)
    for name, ids in zip(("replaced", "deleted"), scattered, strict=True):
        pq.write_table(rows.set_column(0, "sku", [ids]), work / f"{name}.parquet")
    print(f"A rebuild of {n_rows:,} rows: {rebuild:.1f} s")
    for command in (
        ["append", out, work / "replaced.parquet", "--replace"],
        ["delete", out, work / "deleted.parquet"],
    ):
        seconds = measure(command, []).seconds
        print(f"{command[0]} {command[2].stem}: {seconds:.1f} s, {seconds / rebuild:.2f} of that")
    later = rows.set_column(0, "sku", [n_rows + np.arange(CHANGED)])
    with s3_server():
        on_s3(out, {"counting up": later, "scattered": pq.read_table(work / "deleted.parquet")})


def on_s3(index: Path, appends: dict) -> None:
    files = s3fs.S3FileSystem()
    version = f"versions/{(index / 'CURRENT').read_text()}"
    for name in (version, "CURRENT"):
        files.put(str(index / name), f"bucket/index/{name}", recursive=name == version)
    requests, sizes, call = Counter(), Counter(), s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        requests[method] += 1
        answer = await call(self, method, *arguments, **options)
        sizes["read"] += answer["ContentLength"] if method == "get_object" else 0
        sizes["written"] += len(options.get("Body", b""))
        return answer

    s3fs.S3FileSystem._call_s3 = counted
    for name, rows in appends.items():
        requests.clear(), sizes.clear()
        stored = bsse.append("s3://bucket/index", rows).version.manifest.files
        print(f"On S3, ids {name}: {requests.total()} requests {dict(requests)}")
        print({kind: f"{size / 1e6:.1f} MB" for kind, size in sizes.items()}, end=" of ")
        print(f"{sum(own.size for own in stored.values()) / 1e6:.0f} MB in {len(stored)} files")
    s3fs.S3FileSystem._call_s3 = call


def seconds(call, repeats: int = 5) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def filters(work: Path, _: Path, n_rows: int = 1_000_000) -> None:
    rng = np.random.default_rng(0)
    features, labels = classes(rng, 0, n_rows + QUERIES)
    table = pd.DataFrame(features[:, :32]).add_prefix("x")
    rows, queries = (
        table[QUERIES:].assign(kind=labels[QUERIES:], lot=rng.random(n_rows)),
        table[:QUERIES],
    )
    index = bsse.build(rows, work / "labels", label="kind", keep="lot,x0", ignore="lot")
    conditions = {f"lot < {share}": rows.lot < share for share in SHARES}
    against_faiss(index, queries, conditions | {"x0 > 0": rows.x0 > 0})
    single_queries("labels", index, queries)
    rows = table[QUERIES:].assign(y=np.sin(rows.x0 / 5) + rows.x1 * rows.x2 / 25)
    single_queries("a target", bsse.build(rows, work / "targets", target="y"), queries)


def against_faiss(index, queries: pd.DataFrame, conditions: dict) -> None:
    """Both get the codes, one thread, and a filter that is ready. Each has its own exact answer."""
    import faiss

    faiss.omp_set_num_threads(1)
    store, finder = index.version.store, index._finder
    codes, asked = (
        store.codes.read_rows(0, store.n_rows),
        index.version.aspect.embedding.encode(queries.to_numpy()),
    )
    peers = [
        faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(store.n_bits), store.n_bits, n)
        for n in (1024, 4096)
    ]
    for peer in peers:
        peer.train(codes[::6])
    print("Filter | Recall | A query | First call | Faiss's recall | Its query")
    for where, passing in conditions.items():

        def find(exact=False, where=where):
            return finder.find(asked, K, None, exact, where).distances.reshape(-1, K)

        first, found = seconds(find, 1), recall(find(), find(exact=True))
        exact = bsse.CodeIndex(codes[passing]).search(asked, K)[0]
        recalls = [_tune_faiss(peer, asked, codes[passing], exact) for peer in peers]
        calls = [find, *(partial(peer.search, asked, K) for peer in peers)]
        turns = [[seconds(call, 1) for call in calls] for _ in range(TURNS)]
        took, *theirs = 1e6 * np.median(turns, axis=0) / len(asked)
        ours, best = f"{found:.3f} | {took:.1f} us | {first:.2f} s", np.argmin(theirs)
        print(f"{where} | {ours} | {recalls[best]:.3f} | {theirs[best]:.1f} us", flush=True)


def _tune_faiss(peer, asked: np.ndarray, passing: np.ndarray, exact: np.ndarray) -> float:
    """Set the fewest probes that reach a recall of 0.95, and return that recall.

    Faiss refuses an id selector for IndexBinaryIVF. So its lists hold only the `passing` codes,
    which finds the same rows as a selector would, with less work.
    """
    peer.reset()
    peer.add(passing)
    for probes in np.unique(np.geomspace(1, peer.nlist, 30).astype(int)).tolist():
        peer.nprobe = probes
        if (found := recall(peer.search(asked, K)[0], exact)) >= 0.95:
            break
    return found


def single_queries(name: str, index, queries: pd.DataFrame) -> None:
    batch = seconds(lambda: index.search(queries)) / len(queries)
    print(f"With {name}: {1e6 * batch:.0f} us a query in a batch", end="")
    for form, rows in (("dict", queries.to_dict("records")), ("array", queries.to_numpy())):
        for verb in (index.search, index.predict):
            each = iter(rows)
            took = seconds(lambda verb=verb, each=each: verb(next(each)), len(rows))
            print(f"; {verb.__name__} of a {form} {1e6 * took:.0f} us", end="")
    print(flush=True)


def doubts(work: Path, data: Path) -> None:
    with connect(RunSettings(workers=2)) as client:
        for name in ("cpu_act", "abalone", "census_house_8L"):
            features, targets = read_table(data / TABLES[name][0])
            covered = []
            for known, asked in KFold(3, shuffle=True, random_state=0).split(features):
                meta = {"y": targets[known].astype(float)}
                index = bsse.build(
                    features[known], work / name, meta=meta, target="y", client=client
                )
                _, _, low, high = map(
                    np.asarray, index.predict(features[asked], details=True).columns
                )
                covered.append(np.mean((low <= targets[asked]) & (targets[asked] <= high)))
            print(
                f"{name}: 90% intervals cover {np.mean(covered):.1%} {np.round(covered, 3)}",
                flush=True,
            )


def main() -> None:
    parts = {part.__name__: part for part in (changes, filters, doubts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of tables that `doubts` needs")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--work", type=Path, help="keeps the inputs and indexes for another run")
    options = parser.parse_args()
    if "doubts" in options.only and not options.data:
        parser.error("doubts needs --data")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options.work or Path(scratch), options.data)


if __name__ == "__main__":
    main()
