"""Patches that are one another under a turn and a small shift, as SIFT and as a sparse code.

    python -m benchmarks.patches [--cache DIR] [--seeds 3]

128 bits, learned from similar pairs alone; ROC area against random pairs, on photographs that
training never saw.
"""

import warnings
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA, MiniBatchDictionaryLearning, sparse_encode
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score, roc_curve
from threadpoolctl import threadpool_limits

from benchmarks.baselines import fit_itq
from benchmarks.quality import LEARNERS, arguments, fit, save, show, spread, standardiser
from bsse.demo import cutting
from bsse.evaluation.pairs import unlisted_pairs

BITS = 128
PAIRS, UNLABELLED, TEST_PAIRS = 7000, 3500, 4000  # of each photograph
COMPONENTS, ATOMS, ACTIVE_ATOMS = 128, 256, 20  # twice overcomplete


def sift(cache):
    """Training rows, their similar pairs, and test rows of which 2i and 2i + 1 are similar."""
    saved = cache / "sift.npz"
    if not saved.exists():
        random = np.random.default_rng(0)
        patches = [
            np.vstack([one.similar_pairs(PAIRS, random), one.patches(UNLABELLED, random)])
            for one in map(cutting.Photograph, cutting.TRAINING_PHOTOGRAPHS)
        ]
        unseen = map(cutting.Photograph, cutting.TEST_PHOTOGRAPHS)
        tests = [one.similar_pairs(TEST_PAIRS, random) for one in unseen]
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(saved, *(cutting.describe(np.vstack(part)) for part in (patches, tests)))
    features, test = (part.astype(np.float32) for part in np.load(saved).values())
    rows = np.arange(len(features)).reshape(len(cutting.TRAINING_PHOTOGRAPHS), -1)
    return features, rows[:, : 2 * PAIRS].reshape(-1, 2), test


def scored_pairs(n_rows):
    """The test pairs and which are similar: each row 2i with 2i + 1, then random pairs."""
    similar = np.arange(n_rows).reshape(-1, 2)
    dissimilar = unlisted_pairs(n_rows, similar, 2 * n_rows, np.random.default_rng(0))
    pairs = np.vstack([similar, dissimilar])
    return pairs, np.arange(len(pairs)) < len(similar)


def sparse(cache):
    """As `sift`, for the weights of a dictionary learned on whitened patches.

    This follows Olshausen and Field (1997) in kind.
    """
    saved = cache / "sparse.npz"
    if not saved.exists():
        random = np.random.default_rng(0)

        def cut(names, n_pairs):
            patches = np.vstack(
                [cutting.Photograph(n).similar_pairs(n_pairs, random) for n in names]
            )
            rows = patches.reshape(len(patches), -1).astype(np.float32)
            return rows - rows.mean(axis=1, keepdims=True)

        parts = cut(cutting.TRAINING_PHOTOGRAPHS, 4000), cut(cutting.TEST_PHOTOGRAPHS, 2000)
        whiten = PCA(COMPONENTS, whiten=True, random_state=0).fit(parts[0]).transform
        learner = MiniBatchDictionaryLearning(ATOMS, max_iter=2, fit_algorithm="cd", random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            atoms = learner.fit(random.permutation(whiten(parts[0]))[:10_000]).components_
        encoding = {"algorithm": "omp", "n_nonzero_coefs": ACTIVE_ATOMS}
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(saved, *(sparse_encode(whiten(part), atoms, **encoding) for part in parts))
    features, test = (part.astype(np.float32) for part in np.load(saved).values())
    return features, np.arange(len(features)).reshape(-1, 2), test


def contenders(features, pairs, test, n_seeds):
    """Names, with the test rows in a space where distance is L1."""
    yield "L1", test
    yield "Standardised L1", standardiser(features)(test)
    yield "ITQ", np.unpackbits(fit_itq(features, BITS)(test), axis=1).astype(np.float32)
    for name in LEARNERS:
        for seed in range(n_seeds if name == "bsse" else 1):
            model = fit(name, BITS, features, pairs=pairs, seed=seed)
            yield name, model.set_params(output="weighted").transform(test)


def main():
    options = arguments(
        __doc__,
        ("--cache", {"type": Path, "default": Path("out/patches")}),
        ("--seeds", {"type": int, "default": 3}),
    )
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True)
    results = {}
    for panel, title, load in zip(panels, ("SIFT", "Sparse code"), (sift, sparse), strict=True):
        features, pairs, test = load(options.cache)
        scored, similar = scored_pairs(len(test))
        areas = defaultdict(list)
        for name, rows in contenders(features, pairs, test, options.seeds):
            nearness = -np.abs(rows[scored[:, 0]] - rows[scored[:, 1]]).sum(axis=1)
            if name not in areas:
                panel.plot(*roc_curve(similar, nearness)[:2], label=name)
            areas[name].append(roc_auc_score(similar, nearness))
        panel.set(title=title, xlabel="false-positive rate")
        results[title] = {name: spread(values, 4) for name, values in areas.items()}
    panels[0].set_ylabel("true-positive rate")
    panels[0].legend()
    show("ROC area on unseen photographs", results)
    save(figure, options.images, "patches.png")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
