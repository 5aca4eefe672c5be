"""Semi-supervised BoostPro at the published size, beside PSH and L1, on two worker processes.

    python -m benchmarks.pose_boosting --data DIR

200,000 rendered bodies, 488 EDH values, 100,000 similar pairs and 1,400 bits, through
`bsse.build`. Both methods choose bits in order, so the first 1,000 are a code of their own.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import bsse
from benchmarks.pose_data import (
    nearest_by_l1,
    nearest_codes,
    nearest_poses,
    pose_from_arguments,
    recall_at,
)
from bsse.storage.versions import open_version

LENGTHS, DEPTHS = (1000, 1400), (10, 100, 1000)


def build(data, out, method, projection):
    start = time.perf_counter()
    bsse.build(
        data.folder / "edh.zarr",
        out,
        pairs=data.folder / "pairs.parquet",
        method=method,
        projection=projection,
        scaling="shared",
        bits=max(LENGTHS),
        workers=2,
    )
    version, seconds = open_version(out), time.perf_counter() - start
    held_out, learning = version.aspect.pair_metrics, version.manifest.seconds["learn"]
    print(
        f"{method}: built in {seconds:.0f} s, of which learning {learning:.0f} s, "
        f"from {version.aspect.training.similar_pairs:,} training pairs; "
        f"held-out ROC area {held_out.roc_area:.4f}, L1 {held_out.l1_roc_area:.4f}",
        flush=True,
    )
    return version


def main():
    data = pose_from_arguments(__doc__)
    database, queries, k = data.bodies("database"), data.bodies("test"), max(DEPTHS)
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for method, projection in (("boostpro", "linear"), ("psh", "axis")):
            version = build(data, Path(folder, method), method, projection)
            codes = version.store.codes.read_rows(0, len(database.features))
            asked = version.aspect.embedding.encode(queries.features)
            for n_bits in LENGTHS:
                first = np.s_[:, : n_bits // 8]
                weights = version.aspect.embedding.weights[:n_bits]
                found[f"{method}, {n_bits} bits"] = nearest_codes(
                    codes[first], asked[first], weights, k
                )
    found["L1"] = nearest_by_l1(database.features, queries.features, k)
    truth = nearest_poses(database, queries, k)
    print(f"{'recall at':22}" + "".join(f"{depth:8}" for depth in DEPTHS))
    for name, rows in found.items():
        print(f"{name:22}" + "".join(f"{recall_at(depth, rows, truth):8.3f}" for depth in DEPTHS))


if __name__ == "__main__":
    main()
