"""Learned codes of real rows, and the measures that the search benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from bsse import SimilarityEmbedding
from bsse.demo.cutting import TRAINING_PHOTOGRAPHS, Photograph, describe
from bsse.folder import Folder
from bsse.storage.codes import CodeStore

K = 10
_ROWS, _QUERIES = 1_000_000, 2000
_TRAINING_PAIRS = 10_000


def patch_codes(cache: Path | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The codes of 1M patches of photographs, those of 2,000 more as queries, and the weights.

    A row is 10 x 10 grey levels less their mean, and is similar to itself moved by half a pixel.
    """
    n_rows, n_bits = _ROWS + _QUERIES, 128
    saved = cache and cache / f"patch-codes-{n_rows}-{n_bits}.npz"
    if saved and saved.exists():
        codes, weights = np.load(saved).values()
    else:
        codes, weights = _learn_patch_codes(n_rows, n_bits)
        if saved:
            np.savez(saved, codes=codes, weights=weights)
    return codes[:_ROWS], codes[_ROWS:], weights


def descriptors(cache: Path) -> tuple[np.ndarray, np.ndarray]:
    """The SIFT descriptors of 1M patches of photographs, and of 2,000 more, as unit vectors."""
    saved = cache / "descriptors.npy"
    if not saved.exists():
        rng, each = np.random.default_rng(0), -(-(_ROWS + _QUERIES) // len(TRAINING_PHOTOGRAPHS))
        parts = [describe(Photograph(name).patches(each, rng)) for name in TRAINING_PHOTOGRAPHS]
        np.save(saved, rng.permutation(np.vstack(parts)))
    vectors = np.load(saved).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[:_ROWS], vectors[-_QUERIES:]


def _learn_patch_codes(n_rows: int, n_bits: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    photographs = [Photograph(name) for name in TRAINING_PHOTOGRAPHS]

    def cut(count: int) -> np.ndarray:
        return np.vstack([one.patches(-(-count // len(photographs)), rng) for one in photographs])

    patches = cut(_TRAINING_PAIRS)
    features = np.vstack([_pooled(patches[:, :-1, :-1]), _pooled(patches[:, 1:, 1:])])
    pairs = np.arange(len(features)).reshape(2, -1).T
    model = SimilarityEmbedding(n_bits, random_state=0).fit(features, pairs=pairs)
    batches = [model.transform(_pooled(cut(50_000)[:, 1:, 1:])) for _ in range(0, n_rows, 50_000)]
    return rng.permutation(np.vstack(batches))[:n_rows], model.weights_


def _pooled(patches: np.ndarray) -> np.ndarray:
    rows = patches[:, ::2].astype(np.float32) + patches[:, 1::2]
    levels = (rows[:, :, ::2] + rows[:, :, 1::2]).reshape(len(patches), -1)
    return levels - levels.mean(axis=1, keepdims=True)


def store_codes(folder: Path, codes: np.ndarray, n_bits: int) -> CodeStore:
    """As a build stores them, with row numbers for ids."""
    store = CodeStore(Folder.at(folder), len(codes), n_bits, 65_536)
    for chunk in range(store.n_chunks):
        rows = np.array(store.rows_of(chunk))
        store.write_chunk(chunk, codes[rows], pa.table({"id": rows}))
    return store


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """From (queries, K) distances. A tie at the K-th distance is a hit."""
    return float(((found >= 0) & (found <= exact[:, -1:])).mean())


def best_seconds(
    calls: list[Callable[[], object]], repeats: int, clock: Callable[[], float] = time.perf_counter
) -> np.ndarray:
    """Each call's least time. They take turns, so that a slow spell hits them all."""
    seconds = np.full(len(calls), np.inf)
    for _ in range(repeats):
        for place, call in enumerate(calls):
            started = clock()
            call()
            seconds[place] = min(seconds[place], clock() - started)
    return seconds
