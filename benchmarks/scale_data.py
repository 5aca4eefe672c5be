"""Synthetic rows for `benchmarks.scale`, as a folder of CSV or Parquet files, or as Zarr."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr

WIDTH = 64
FILE_ROWS = 50_000

_MIXING = np.random.default_rng(0).normal(size=(24, WIDTH)).astype(np.float32)
_CENTRES = np.random.default_rng(1).normal(size=(8, 100))
_TWIN_NOISE = 0.2


def classes(rng, start: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows that fill 24 dimensions, labelled by the nearest of 100 points in 8 of them."""
    hidden = rng.standard_normal((n_rows, 24), np.float32)
    labels = (hidden[:, :8] @ (_CENTRES / np.linalg.norm(_CENTRES, axis=0))).argmax(axis=1)
    return hidden @ _MIXING + rng.standard_normal((n_rows, WIDTH), np.float32), labels


def twos(rng, start: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each of some points twice, with noise, in random order."""
    entities = rng.permutation(n_rows) // 2
    hidden = rng.standard_normal((n_rows // 2, 24), np.float32)[entities]
    hidden += _TWIN_NOISE * rng.standard_normal(hidden.shape, np.float32)
    return hidden @ _MIXING, entities + start // 2


def write_input(folder: Path, n_rows: int, form: str, draw=classes) -> list[str]:
    """Gives the arguments that name it to `bsse build`. A folder that exists is used again."""
    meta = ["--meta", str(folder / "meta")] if form == "zarr" else []
    arguments = [str(folder / "rows"), *meta, "--id", "sku", "--label", "kind"]
    if (folder / "whole").exists():
        return arguments
    (tables := folder / ("meta" if meta else "rows")).mkdir(parents=True, exist_ok=True)
    if meta:
        shape, chunks = (n_rows, WIDTH), (FILE_ROWS, WIDTH)
        array = zarr.create_array(
            folder / "rows", shape=shape, chunks=chunks, dtype="f4", overwrite=True
        )
    ids = np.random.default_rng(0).permutation(n_rows)
    for start in range(0, n_rows, FILE_ROWS):
        own = ids[start : start + FILE_ROWS]
        features, labels = draw(np.random.default_rng([2, start]), start, len(own))
        columns = {"sku": own, "kind": labels}
        if meta:
            array[start : start + len(own)] = features
        else:
            columns |= {f"x{n}": values for n, values in enumerate(features.T.copy().round(4))}
        if form == "csv":
            pyarrow.csv.write_csv(pa.table(columns), tables / f"{start:010d}.csv")
        else:
            pq.write_table(
                pa.table(columns), tables / f"{start:010d}.parquet", use_dictionary=False
            )
    (folder / "whole").touch()
    return arguments
