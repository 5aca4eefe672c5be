"""The public record-matching sets, and the measures that are taken on them."""

from pathlib import Path

import numpy as np
import pandas as pd

PRODUCTS = ("abt-buy", "amazon-google", "walmart-amazon", "dblp-scholar")
ENTITIES = ("splink-fake-1000", "musicbrainz-20k", "historical-50k", "cora")
ENTITIES += ("made-register", "made-suppliers", "affiliations", "settlements")
KNOWN_SHARE = 0.2


def read(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)


def known_entities(entities: pd.Series, seed: int) -> np.ndarray:
    """A mask of the rows of a random fifth of the entities."""
    names = np.random.default_rng(seed).permutation(entities.unique())
    return entities.isin(names[: round(KNOWN_SHARE * len(names))]).to_numpy()


def pairwise(truth, clusters) -> tuple[float, float, float]:
    """F1, precision and recall over all pairs of rows."""
    both = pd.DataFrame({"truth": np.asarray(truth), "found": np.asarray(clusters)})

    def pairs(by):
        sizes = both.groupby(by).size()
        return (sizes * (sizes - 1) // 2).sum()

    right, said, true = pairs(["truth", "found"]), pairs("found"), pairs("truth")
    return 2 * right / (said + true), right / max(said, 1), right / true
