"""`search --rescore` beside Faiss's real-valued indexes, on 1M SIFT descriptors of photographs.

    python -m benchmarks.rescoring [--cache DIR] [--bits 256]

All get the same unit vectors, and must find 0.95 of the exact ten nearest of 2,000 fresh queries,
in one batch on one thread. Times are CPU time, and bsse's are of the whole call, from vectors to an
Arrow table. The first run builds the indexes, and keeps them in the cache.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import bsse
from benchmarks.search_data import K, best_seconds, descriptors

TARGET = 0.95
PEERS = (
    "IVF2048,PQ64x4fs,Refine(SQ8)",
    "IVF2048,PQ64x4fsr,Refine(SQ8)",
    "IVF2048,RaBitQfs,Refine(SQ8)",
    "HNSW16,SQ8",
)
TRAINING_ROWS = 64 * 2048  # as many for each cell as bsse takes
PROBES = (4, 6, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)
DEPTHS = (20, 30, 40, 60, 80, 120, 160, 240)
BEAMS = (10, 12, 14, 16, 18, 20, 22, 24, 28, 32, 36, 40, 48, 56, 64, 80, 96, 128)


@dataclass
class Setting:
    index: str
    name: str
    n_bytes: int
    search: Callable[[], np.ndarray]
    recall: float = 0.0


def tenth_cosines(rows: np.ndarray, queries: np.ndarray, cache: Path) -> np.ndarray:
    saved = cache / "tenth-cosines.npy"
    if not saved.exists():
        np.save(saved, faiss.knn(queries, rows, K, faiss.METRIC_INNER_PRODUCT)[0][:, -1:])
    return np.load(saved)


def ours(rows: np.ndarray, queries: np.ndarray, bits: int, cache: Path) -> list[list[Setting]]:
    """The index as its build tuned it, and then under the settings that the peers get."""
    folder = cache / f"bsse-{bits}"
    if not (folder / "CURRENT").exists():
        bsse.build(rows, folder, method="plain", bits=bits, workers=1)
    index = bsse.open_index(folder)
    rescoring = index._searcher.rescoring
    loaded = rescoring.cells.load_if_it_pays()
    assert isinstance(loaded.slots, range) and isinstance(loaded.ids, range)
    n_bytes = (
        sum(part.nbytes for part in loaded.blocks) + len(rows) * index.version.aspect.rescorer.width
    )

    def setting(name: str, probes: int, depth: int) -> Setting:
        def search() -> np.ndarray:
            rescoring.probes, rescoring.depth = probes, depth
            return index.search(queries, K, rescore=True)["id"].to_numpy().reshape(-1, K)

        return Setting(name, f"{probes} probes, {depth} rescored", n_bytes, search)

    tuned = setting(f"bsse, {bits} bits, as tuned", rescoring.probes, rescoring.depth)
    swept = [[setting(f"bsse, {bits} bits", p, depth) for p in PROBES] for depth in DEPTHS]
    return [[tuned], *swept]


def peer(name: str, rows: np.ndarray, queries: np.ndarray, cache: Path) -> list[list[Setting]]:
    saved = cache / f"{name}.faiss"
    if not saved.exists():
        index = faiss.index_factory(rows.shape[1], name)
        index.train(rows[:TRAINING_ROWS])
        index.add(rows)
        faiss.write_index(index, str(saved))
    index = faiss.read_index(str(saved))

    def setting(options: str) -> Setting:
        def search() -> np.ndarray:
            faiss.ParameterSpace().set_index_parameters(index, options)
            return index.search(queries, K)[1]

        return Setting(name, options, saved.stat().st_size, search)

    if name.startswith("HNSW"):
        return [[setting(f"efSearch={beam}") for beam in BEAMS]]
    return [[setting(f"nprobe={p},k_factor_rf={d // K}") for p in PROBES] for d in DEPTHS]


def least_sufficient(sweep: list[Setting], recall: Callable[[np.ndarray], float]) -> Setting:
    """Bisect for the first setting that reaches the target, or else take the last."""
    low, high = 0, len(sweep) - 1
    while low < high:
        middle = (low + high) // 2
        if recall(sweep[middle].search()) >= TARGET:
            high = middle
        else:
            low = middle + 1
    sweep[low].recall = recall(sweep[low].search())
    return sweep[low]


def recall_of(rows: np.ndarray, queries: np.ndarray, tenth: np.ndarray, found: np.ndarray) -> float:
    """A tie with the tenth, to the precision of float32, is a hit."""
    cosines = np.einsum("qkw,qw->qk", rows[found], queries)
    return float(np.mean((found >= 0) & (cosines >= tenth - 1e-6)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("out/search"))
    parser.add_argument("--bits", type=int, default=256)
    parser.add_argument("--peers", nargs="*", default=PEERS, help="strings for index_factory")
    arguments = parser.parse_args()
    faiss.omp_set_num_threads(1)
    cache = arguments.cache
    cache.mkdir(parents=True, exist_ok=True)
    rows, queries = descriptors(cache)
    recall = partial(recall_of, rows, queries, tenth_cosines(rows, queries, cache))
    sweeps = ours(rows, queries, arguments.bits, cache)
    sweeps += [sweep for name in arguments.peers for sweep in peer(name, rows, queries, cache)]
    tuned, *others = (least_sufficient(sweep, recall) for sweep in sweeps)
    settings = [tuned, *(setting for setting in others if setting.recall >= TARGET)]
    seconds = best_seconds([setting.search for setting in settings], 4, time.process_time)
    print(f"Each index at its fastest setting with a recall of {TARGET}:")
    shown = set()
    for place in seconds.argsort():
        if (one := settings[place]).index not in shown:
            shown.add(one.index)
            print(
                f"{one.index:30} {one.name:28} recall {one.recall:.3f} "
                f"{1e6 * seconds[place] / len(queries):6.1f} us {one.n_bytes / 1e6:4.0f} MB"
            )
    for name in set(arguments.peers) - shown:
        print(f"{name} did not reach it.")


if __name__ == "__main__":
    main()
