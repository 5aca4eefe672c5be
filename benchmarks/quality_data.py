"""The public data sets of the quality benchmarks. `docs/benchmarks.md` credits them."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass(frozen=True)
class Split:
    """Rows to learn from and search in, shuffled, and queries that learning never sees."""

    features: np.ndarray
    labels: np.ndarray
    queries: np.ndarray
    query_labels: np.ndarray
    groups: np.ndarray | None = None


def read_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled features, with text as one column for each category, and the last column."""
    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    table = table.sample(frac=1, random_state=0)
    return pd.get_dummies(table.iloc[:, :-1]).to_numpy(np.float64), table.iloc[:, -1].to_numpy()


def fashion_mnist(folder: Path = FASHION_FOLDER) -> Split:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, -1, header)

    parts = []
    for part in ("train", "t10k"):
        labels = read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64)
        images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(len(labels), -1)
        order = np.random.default_rng(0).permutation(len(labels))
        parts += [images[order].astype(np.float32), labels[order]]
    return Split(*parts)


def daily_sports(folder: Path, unseen_subject: int = 8) -> Split:
    table = pd.read_parquet(folder / "daily_sports.parquet").sample(frac=1, random_state=0)
    features = table.drop(columns=["activity", "subject", "segment", "sample"]).to_numpy("f4")
    labels, subjects = table.activity.to_numpy(np.int64), table.subject.to_numpy()
    seen = subjects != unseen_subject
    return Split(features[seen], labels[seen], features[~seen], labels[~seen], subjects[seen])


def letter(folder: Path) -> Split:
    features, names = read_table(folder / "letter.csv")
    labels = np.unique(names, return_inverse=True)[1]
    return Split(features[:16000], labels[:16000], features[16000:], labels[16000:])
