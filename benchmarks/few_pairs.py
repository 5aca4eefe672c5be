"""Sentence embeddings of product names, with a few hundred pairs: recall at 1 and at 10.

    python -m benchmarks.few_pairs --data DIR [--seeds 3]

Rows are MiniLM vectors of each table's first text column. The pairs of 40% of the entities train,
and the other left rows search the whole right table.
"""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.baselines import fit_itq, fit_rotation
from benchmarks.breadth_data import embedded, records
from benchmarks.pretrained import MINILM
from benchmarks.quality import arguments, code_space, model_space, show, spread
from bsse import SimilarityEmbedding

SETS, BITS, KNOWN_SHARE = ("abt-buy", "amazon-google"), (128, 256, 1024), 0.4


def contenders(vectors, pairs, seed):
    yield "Cosine", lambda rows: lambda queries: 1 - queries @ rows.T
    yield "ITQ, 128 bits", code_space(fit_itq(vectors, 128, seed))
    for n_bits in BITS:
        yield f"Rotation, {n_bits:,} bits", code_space(fit_rotation(vectors, n_bits, seed))
        with warnings.catch_warnings(action="ignore"):
            model = SimilarityEmbedding(n_bits, random_state=seed).fit(vectors, pairs=pairs)
        yield f"bsse, {n_bits:,} bits", model_space(model)


def run(name, options):
    table = records(options.data, name)
    vectors, entities = embedded(table, MINILM, [table.columns[2]])
    left, right = (np.flatnonzero(table.id.str.startswith(side)) for side in "ab")
    true = np.argwhere(entities[left, None] == entities[right])
    recalls = defaultdict(list)
    for seed in range(options.seeds):
        random = np.random.default_rng(seed)
        known = (random.random(entities.max() + 1) < KNOWN_SHARE)[entities[left[true[:, 0]]]]
        pairs = np.column_stack([left[true[known, 0]], right[true[known, 1]]])
        queries, rows = np.unique(left[true[~known, 0]]), random.permutation(right)
        for title, space in contenders(vectors, pairs, seed):
            nearest = space(vectors[rows])(vectors[queries]).argsort(axis=1, kind="stable")[:, :10]
            hits = entities[rows[nearest]] == entities[queries, None]
            recalls[title].append((hits[:, 0].mean(), hits.any(axis=1).mean()))
    return {
        f"{name}, at {k}": {title: spread(np.array(own)[:, at]) for title, own in recalls.items()}
        for at, k in enumerate((1, 10))
    }


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--seeds", {"type": int, "default": 3}),
    )
    show("Recall", {title: cells for name in SETS for title, cells in run(name, options).items()})


if __name__ == "__main__":
    main()
