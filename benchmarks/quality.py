"""What the quality benchmarks share: the contenders, their distances, and the output."""

import argparse
import warnings
from pathlib import Path

import faiss
import matplotlib.pyplot as plt
import numpy as np
from rich.console import Console
from rich.table import Table

from bsse import SimilarityEmbedding

# The published forms are baselines. "bsse" is what a user gets by setting only the bits.
LEARNERS = {
    "PSH": {"method": "psh"},
    "BoostPro, published": {
        "method": "boostpro",
        "projection": "linear",
        "scaling": "standard",
        "rebalance": False,
        "shrinkage": 1.0,
        "random_pairs": False,
    },
    "bsse": {},
}


def arguments(description, *extra):
    """`extra` holds (name, options) for each further argument."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--images", type=Path, default=Path("out/images"), help="for the plots")
    for name, options in extra:
        parser.add_argument(name, **options)
    return parser.parse_args()


def fit(name, n_bits, features, *given, seed=0, **named):
    model = SimilarityEmbedding(n_bits, random_state=seed, **LEARNERS[name])
    with warnings.catch_warnings(action="ignore"):  # that a baseline is no better than L1
        return model.fit(features, *given, **named)


def standardiser(features):
    centre, spread = features.mean(axis=0), features.std(axis=0)
    return lambda rows: (rows - centre) / np.where(spread > 0, spread, 1)


def l1_space(convert=np.asarray):
    """A space gives, for some rows, a function from queries to (queries, rows) distances."""

    def over(rows):
        rows = np.ascontiguousarray(convert(rows), np.float32)
        return lambda queries: faiss.pairwise_distances(convert(queries), rows, faiss.METRIC_L1)

    return over


def code_space(encode, weights=None):
    def signs(rows):
        count = None if weights is None else len(weights)
        return 2 * np.unpackbits(encode(rows), 1, count, "little").astype(np.float32) - 1

    def over(rows):
        held = signs(rows)
        halves = (np.ones(held.shape[1]) if weights is None else weights).astype(np.float32) / 2
        return lambda queries: np.maximum(halves.sum() - (signs(queries) * halves) @ held.T, 0)

    return over


def model_space(model):
    return code_space(model.transform, model.weights_)


def spread(values, digits=3):
    """The mean, with the deviation if there are several."""
    deviation = f" ± {np.std(values, ddof=1):.{digits}f}" if np.size(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation}"


def show(title, columns):
    """Print {column: {row: text}}."""
    table = Table("", *columns, title=title)
    for row in dict.fromkeys(row for cells in columns.values() for row in cells):
        table.add_row(row, *(cells.get(row, "") for cells in columns.values()))
    Console(width=140).print(table)


def save(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / name, dpi=90, bbox_inches="tight")
    plt.close(figure)
