"""Search through the cells beside Faiss's binary indexes, on 1M learned codes of real rows.

One thread, 2,000 fresh queries in a batch, k = 10, CPU time. Faiss has no weights, so its recall
is measured against the unweighted neighbours, and ours against the weighted ones.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from distributed import Client
from matplotlib.figure import Figure

from benchmarks.search_data import K, best_seconds, patch_codes, recall, store_codes
from bsse import CodeIndex
from bsse.execution.dask_cluster import connect
from bsse.execution.dask_runner import DaskRunner
from bsse.folder import Folder
from bsse.indexing.tables import plan_tables, write_tables
from bsse.search.cells import CellSearch
from bsse.settings import BuildSettings, RunSettings
from bsse.storage.layout import TableLayout

TARGET = 0.95
SIZES = (100_000, 300_000, 1_000_000)
FLAT_QUERIES = 200


@dataclass
class Setting:
    method: str
    name: str
    build_seconds: float
    search: Callable[[np.ndarray], np.ndarray]
    recall: float = 0.0
    microseconds: float = np.inf


def build_ours(
    client: Client, folder: Path, codes: np.ndarray, weights: np.ndarray
) -> tuple[Folder, TableLayout, float]:
    """Tuning, cells and Parquet tables, on one worker, and the CPU seconds that it took."""
    store = store_codes(folder, codes, len(weights))
    started = sum(client.run(time.process_time).values())
    layout = plan_tables(DaskRunner(client), store, weights, BuildSettings(recall=TARGET))
    layout, _ = write_tables(DaskRunner(client), store, Folder.at(folder / "work"), layout, weights)
    return store.folder, layout, sum(client.run(time.process_time).values()) - started


def our_search(
    folder: Folder, layout: TableLayout, weights: np.ndarray, margin: float
) -> Callable[[np.ndarray], np.ndarray]:
    cells = layout.cells.model_copy(update={"margin": margin})
    search = CellSearch(folder, layout.model_copy(update={"cells": cells}), weights)
    return lambda queries: np.array(search.nearest(queries, K)["distance"]).reshape(-1, K)


def faiss_settings(codes: np.ndarray) -> Iterator[Setting]:
    n_bits = 8 * codes.shape[1]

    def sweep(method: str, name: str, index: faiss.IndexBinary, knob: str, values: list[int]):
        started = time.process_time()
        index.train(codes)
        index.add(codes)
        seconds = time.process_time() - started

        def search(value: int, queries: np.ndarray) -> np.ndarray:
            setattr(getattr(index, "hnsw", index), knob, value)
            return index.search(queries, K)[0]

        return [Setting(method, f"{name}, {knob} {v}", seconds, partial(search, v)) for v in values]

    for cells in (1024, 2048, 4096):
        index = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(n_bits), n_bits, cells)
        index.cp.max_points_per_centroid = 64  # As many as ours see.
        probes = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24]
        yield from sweep("IVF", f"{cells} cells", index, "nprobe", probes)
    for tables, bits in ((8, 16), (6, 21), (5, 25)):
        index = faiss.IndexBinaryMultiHash(n_bits, tables, bits)
        yield from sweep("MultiHash", f"{tables} x {bits} bits", index, "nflip", [0, 1])
    index = faiss.IndexBinaryHNSW(n_bits, 16)
    yield from sweep("HNSW", "M 16", index, "efSearch", [8, 12, 16, 20, 24, 32, 48, 64])


def measure(settings: list[Setting], queries: np.ndarray, repeats: int) -> None:
    calls = [partial(setting.search, queries) for setting in settings]
    for setting, seconds in zip(
        settings, best_seconds(calls, repeats, time.process_time), strict=True
    ):
        setting.microseconds = min(setting.microseconds, 1e6 * seconds / len(queries))


def plot(settings: list[Setting], growth: list[Setting], path: Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    speed, size = figure.subplots(1, 2, width_ratios=[3, 2])
    for method in dict.fromkeys(setting.method for setting in settings):
        own = [setting for setting in settings if setting.method == method]
        front = sorted(
            (one.recall, 1e6 / one.microseconds)
            for one in own
            if not any(o.recall >= one.recall and o.microseconds < one.microseconds for o in own)
        )
        label = method if method == "bsse" else f"Faiss {method}"
        speed.plot(*zip(*front, strict=True), "o-", markersize=4, label=label)
    speed.set(xlabel="Recall at 10", ylabel="Queries a second", yscale="log", xlim=(0.8, 1.005))
    speed.legend(loc="lower left")
    times = [setting.microseconds for setting in growth]
    size.loglog(SIZES, times, "o-", label="bsse, tuned to 0.95")
    size.loglog(SIZES, times[0] * np.array(SIZES) / SIZES[0], ":", color="grey", label="Linear")
    size.set(xlabel="Rows", ylabel="Microseconds a query")
    size.legend()
    figure.savefig(path, dpi=110)


def compare(cache: Path | None, scratch: Path) -> tuple[list[Setting], list[Setting]]:
    codes, queries, weights = patch_codes(cache)
    print(f"{len(np.unique(codes, axis=0)):,} of {len(codes):,} codes are distinct")
    growth = []
    with connect(RunSettings(workers=1)) as client:
        for n_rows in SIZES:
            folder, layout, seconds = build_ours(
                client, scratch / str(n_rows), codes[:n_rows], weights
            )
            search = our_search(folder, layout, weights, layout.cells.margin)
            exact, _ = CodeIndex(codes[:n_rows], weights).search(queries, K)
            name = f"{n_rows:,} rows, as tuned"
            growth.append(Setting("bsse", name, seconds, search, recall(search(queries), exact)))
    settings = [growth[-1]]
    for margin in (0.2, 0.3, 0.4, 0.6, 0.7, 0.9):
        search = our_search(folder, layout, weights, margin)
        settings.append(
            Setting("bsse", f"margin {margin}", seconds, search, recall(search(queries), exact))
        )
    unweighted, _ = CodeIndex(codes).search(queries, K)
    for setting in faiss_settings(codes):
        setting.recall = recall(setting.search(queries), unweighted)
        settings.append(setting)
    measure([setting for setting in settings if setting.method == "MultiHash"], queries, 1)
    measure(growth + [setting for setting in settings if setting.method != "MultiHash"], queries, 8)
    flat = faiss.IndexBinaryFlat(8 * codes.shape[1])
    flat.add(codes)
    settings.append(Setting("Flat", "exact", 0, lambda some: flat.search(some, K)[0], 1.0))
    measure(settings[-1:], queries[:FLAT_QUERIES], 3)
    return settings, growth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder to keep the learned codes in")
    parser.add_argument("--plot", type=Path, help="a PNG file to draw the curves in")
    arguments = parser.parse_args()
    faiss.omp_set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        settings, growth = compare(arguments.cache, Path(scratch))
    shown = list(growth)
    for method in ("IVF", "MultiHash", "HNSW", "Flat"):
        own = [setting for setting in settings if setting.method == method]
        shown.append(min(own, key=lambda one: (max(TARGET - one.recall, 0), one.microseconds)))
    print(f"Each of Faiss's indexes at its fastest setting with a recall of {TARGET}:")
    for one in shown:
        print(
            f"{one.method:10} {one.name:26} recall {one.recall:.3f} {one.microseconds:7.1f} us, "
            f"{one.microseconds / growth[-1].microseconds:6.2f} times ours; "
            f"built in {one.build_seconds:.0f} s"
        )
    for one in (setting for setting in settings if setting.method == "bsse"):
        equals = [o for o in settings if o.method == "IVF" and o.recall >= one.recall]
        if equals and one.recall >= TARGET:
            ratio = min(other.microseconds for other in equals) / one.microseconds
            print(f"At a recall of {one.recall:.3f} or more, IVF takes {ratio:.2f} times as long.")
    if arguments.plot:
        plot(settings, growth, arguments.plot)


if __name__ == "__main__":
    main()
