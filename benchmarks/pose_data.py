"""200,000 rendered bodies, with similar pairs, and queries from clips that are not among them.

    python -m benchmarks.pose_data --data DIR --cache DIR

The data used in this project was obtained from mocap.cs.cmu.edu. The database was created with
funding from NSF EIA-0196217.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from sklearn.neighbors import NearestNeighbors

from benchmarks.pose_render import WIDTH, edge_histograms, render
from bsse import CodeIndex
from bsse.evaluation.pairs import distinct
from bsse.learning.examples.types import rows_per_chunk

N_ROWS, N_PAIRS, N_QUERIES = 200_000, 100_000, 1000
_QUERY_CLIP_SHARE = 0.1  # for the test, and as many again for tuning
_PAIR_BLOCK = 4000  # the nearest in a block this large is about the 50th nearest of all


@dataclass(frozen=True)
class Bodies:
    joints: np.ndarray  # (n, 17, 3) millimetres from the pelvis, as the camera sees them
    builds: np.ndarray  # (n,) thickness, around 1
    lights: np.ndarray  # (n, 3) unit vectors
    clips: np.ndarray  # (n,) text
    features: np.ndarray  # (n, 488) float32

    @property
    def poses(self) -> np.ndarray:
        """(n, 51), in which pose distance is Euclidean."""
        return self.joints.reshape(len(self.joints), -1)

    def picture(self, row: int) -> np.ndarray:
        return render(self.joints[row], self.builds[row], self.lights[row])

    @classmethod
    def draw(cls, frames: np.ndarray, clips: np.ndarray, n: int, rng: np.random.Generator) -> Self:
        """Random frames, each with a random turn, build and light."""
        picks, turns = rng.integers(len(frames), size=n), rng.uniform(0, 2 * np.pi, (n, 1))
        x, y, z = np.moveaxis(frames[picks] - frames[picks, :1], 2, 0)
        cos, sin = np.cos(turns), np.sin(turns)
        joints = np.stack([cos * x + sin * z, y, cos * z - sin * x], axis=2).astype(np.float32)
        builds = rng.uniform(0.75, 1.3, n)
        lights = np.column_stack([rng.uniform(-1, 1, (n, 2)), np.ones(n)])
        lights /= np.linalg.norm(lights, axis=1, keepdims=True)
        return cls(joints, builds, lights, clips[picks], edge_histograms(joints, builds, lights))


@dataclass(frozen=True)
class PoseData:
    """A folder with edh.zarr, pairs.parquet and meta.parquet (`clip`), ready for `bsse.build`."""

    folder: Path

    def bodies(self, name: str) -> Bodies:
        """`name` is "database", or "test" or "tuning" for the queries."""
        return Bodies(**np.load(self.folder / f"{name}.npz"))

    def pairs(self) -> np.ndarray:
        return np.column_stack(pq.read_table(self.folder / "pairs.parquet").columns)


def load_pose(data: Path, cache: Path) -> PoseData:
    """Render into `cache`, unless that is done, from cmu_mocap.parquet in `data`."""
    if (cache / "pairs.parquet").exists():
        return PoseData(cache)
    cache.mkdir(parents=True, exist_ok=True)
    table, rng = pq.read_table(data / "cmu_mocap.parquet"), np.random.default_rng(0)
    clips = np.array(table["clip"].to_pylist())
    frames = np.column_stack(table.columns[3:]).astype(np.float32).reshape(len(clips), -1, 3)
    names = rng.permutation(np.unique(clips))
    n_held = round(_QUERY_CLIP_SHARE * len(names))
    shares = np.split(names, [n_held, 2 * n_held])
    sizes = {"test": N_QUERIES, "tuning": N_QUERIES, "database": N_ROWS}
    for (name, size), share in zip(sizes.items(), shares, strict=True):
        chosen = np.isin(clips, share)
        bodies = Bodies.draw(frames[chosen], clips[chosen], size, rng)
        np.savez(cache / f"{name}.npz", **vars(bodies))
    chunks = rows_per_chunk(WIDTH), WIDTH
    zarr.create_array(
        cache / "edh.zarr", data=bodies.features, chunks=chunks, compressors=None, overwrite=True
    )
    pq.write_table(pa.table({"clip": bodies.clips}), cache / "meta.parquet")
    left, right = _similar_pairs(bodies.poses, rng).T
    pq.write_table(pa.table({"left": left, "right": right}), cache / "pairs.parquet")
    return PoseData(cache)


def _similar_pairs(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows are in random order, so each block of them is a random sample."""
    pairs = []
    for start in range(0, len(poses), _PAIR_BLOCK):
        nearest = NearestNeighbors().fit(poses[start : start + _PAIR_BLOCK]).kneighbors(None, 1)[1]
        pairs.append(start + np.column_stack([np.arange(len(nearest)), nearest]))
    return rng.permutation(distinct(np.vstack(pairs)))[:N_PAIRS]


def nearest_poses(database: Bodies, queries: Bodies, k: int) -> np.ndarray:
    """(queries, k) rows: the truth that a search by picture should find."""
    return NearestNeighbors().fit(database.poses).kneighbors(queries.poses, k)[1]


def nearest_by_l1(database: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    return faiss.knn(queries, database, k, faiss.METRIC_L1)[1]


def nearest_codes(
    codes: np.ndarray, queries: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    return CodeIndex(codes, weights).search(queries, k=k)[1]


def recall_at(k: int, found: np.ndarray, truth: np.ndarray) -> float:
    """The share of the true k nearest poses that are among the k nearest images."""
    shared = [np.isin(ours[:k], true[:k]).mean() for ours, true in zip(found, truth, strict=True)]
    return float(np.mean(shared))


def pose_from_arguments(description: str | None) -> PoseData:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds cmu_mocap.parquet")
    parser.add_argument("--cache", type=Path, default=Path("out/pose"), help="for the renderings")
    arguments = parser.parse_args()
    return load_pose(arguments.data, arguments.cache)


if __name__ == "__main__":
    print(pose_from_arguments(__doc__).folder)
