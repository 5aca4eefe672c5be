"""Would an aspect with few labels gain from one network for all aspects?

    python -m benchmarks.aspects_network --data DIR

One aspect has 4,000 labels and the other few. A hidden layer with a code for each aspect learns
from both, or from the few alone. Precision at 10 of the second aspect is set beside bsse's own.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import scale

from benchmarks.aspects_data import LABELS, QUERIES, sports_split
from benchmarks.quality import arguments
from bsse import CodeIndex, SimilarityEmbedding

ROWS, BITS, UNITS, BATCH, STEPS, SHARPNESS, NOISE = 15_000, 128, 512, 256, 400, 6, 0.15


def sports(data):
    rows, queries = sports_split(data)
    table = pd.concat([rows.sample(ROWS, random_state=0), queries])
    return scale(table.drop(columns=["activity", "subject", "segment"]).astype(float)), table


def clinc(data):
    table = pd.read_csv(data / "retrieval/clinc150.csv").sample(frac=1, random_state=0)
    table = pd.concat([table[table.split == "train"], table[table.split == "test"][:QUERIES]])
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), sublinear_tf=True)
    topics = TruncatedSVD(256, n_iter=2, random_state=0).fit_transform(
        grams.fit_transform(table.text)
    )
    return (topics - topics.mean(axis=0)) / topics.std(), table


def codes_of_network(features, examples):
    """The first aspect's codes. `examples` has each aspect's labelled rows, and their labels."""
    torch.manual_seed(0)
    inputs = torch.tensor(features, dtype=torch.float32)
    hidden = torch.nn.Sequential(torch.nn.Linear(inputs.shape[1], UNITS), torch.nn.ReLU())
    heads = torch.nn.ModuleList(torch.nn.Linear(UNITS, BITS) for _ in examples)
    optimiser = torch.optim.Adam([*hidden.parameters(), *heads.parameters()], 3e-3)
    for _ in range(STEPS):
        optimiser.zero_grad()
        for head, (rows, labels) in zip(heads, examples, strict=True):
            batch = torch.randperm(len(rows))[:BATCH].numpy()
            noisy = inputs[rows[batch]] + NOISE * torch.randn(len(batch), inputs.shape[1])
            codes, itself = head(hidden(noisy)).tanh(), torch.eye(len(batch))
            chances = (SHARPNESS * codes @ codes.T / BITS - 1e4 * itself).log_softmax(1)
            alike = torch.tensor(labels[batch, None] == labels[batch]) * (1 - itself)
            (-(chances * alike).sum(1) / alike.sum(1).clamp(1)).mean().backward()
        optimiser.step()
    return np.packbits((heads[0](hidden(inputs)) > 0).numpy(), axis=1, bitorder="little")


def precision(codes, labels, weights=None):
    _, rows = CodeIndex(codes[:ROWS], weights).search(codes[ROWS:])
    shares = (labels[rows] == labels[ROWS:, None]).mean(axis=1)
    return f"{shares.mean():.3f} ± {shares.std() / np.sqrt(len(shares)):.3f}"


def main():
    options = arguments(__doc__, ("--data", {"type": Path, "required": True}))
    torch.set_num_threads(1)
    for load, counts in (
        (sports, {"activity": 200, "subject": 200}),
        (clinc, {"domain": 200, "intent": 600}),
    ):
        features, table = load(options.data)
        labels = {name: pd.factorize(table[name])[0] for name in counts}
        for (name, count), other in zip(counts.items(), list(counts)[::-1], strict=True):
            few, many = np.arange(count), np.arange(ROWS - LABELS, ROWS)
            examples = [(few, labels[name][few]), (many, labels[other][many])]
            known = np.where(np.arange(ROWS) < count, labels[name][:ROWS], None)
            with warnings.catch_warnings(action="ignore"):
                model = SimilarityEmbedding(BITS, task="classes").fit(features[:ROWS], known)
            print(
                f"{name} from {count} labels",
                f"bsse {precision(model.transform(features), labels[name], model.weights_)}",
                f"own network {precision(codes_of_network(features, examples[:1]), labels[name])}",
                f"with {other} {precision(codes_of_network(features, examples), labels[name])}",
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main()
