"""The peers that learn a code. Each gives a function from rows to packed codes."""

from collections.abc import Callable

import faiss
import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.neural_network import MLPClassifier

Encoder = Callable[[np.ndarray], np.ndarray]


def fit_itq(features: np.ndarray, n_bits: int, seed: int = 0) -> Encoder:
    """Iterative quantisation (Gong and Lazebnik 2011), by Faiss. It ignores the labels.

    ITQ has at most one bit for each feature, so a narrow table gets a shorter code.
    """
    n_bits = min(n_bits, features.shape[1], len(features) - 1)
    transform = faiss.ITQTransform(features.shape[1], n_bits, True)
    transform.itq.seed = seed
    transform.train(np.ascontiguousarray(features, np.float32))
    return lambda rows: _pack(transform.apply(np.ascontiguousarray(rows, np.float32)))


def fit_sdh(features: np.ndarray, labels: np.ndarray, n_bits: int, seed: int = 0) -> Encoder:
    """Supervised discrete hashing (Shen et al. 2015): 1,000 RBF anchors and 5 rounds."""
    random = np.random.default_rng(seed)
    anchors = features[random.permutation(len(features))[:1000]].astype(np.float32)

    def squared_distances(rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(np.float32)
        return (rows**2).sum(1, keepdims=True) + (anchors**2).sum(1) - 2 * rows @ anchors.T

    squares = squared_distances(features)
    width = float(squares.mean()) / 2
    kernel = np.exp(-squares / width).astype(np.float64)
    centre = kernel.mean(axis=0)
    kernel -= centre
    factor = cho_factor(kernel.T @ kernel + 1e-2 * np.eye(len(anchors)))
    classes = (labels[:, None] == np.unique(labels)).astype(np.float64)
    codes = np.asfortranarray(random.choice([-1.0, 1.0], (len(features), n_bits)))
    mapping = cho_solve(factor, kernel.T @ codes)
    for _ in range(5):
        classifier = np.linalg.solve(codes.T @ codes + np.eye(n_bits), codes.T @ classes)
        pull = np.asfortranarray(classes @ classifier.T + 1e-5 * (kernel @ mapping))
        coupling = classifier @ classifier.T
        np.fill_diagonal(coupling, 0)
        for bit in 10 * list(range(n_bits)):  # discrete cyclic coordinate descent
            codes[:, bit] = np.where(pull[:, bit] >= codes @ coupling[bit], 1, -1)
        mapping = cho_solve(factor, kernel.T @ codes)
    return lambda rows: _pack((np.exp(-squared_distances(rows) / width) - centre) @ mapping)


def fit_rotation(features: np.ndarray, n_bits: int, seed: int = 0) -> Encoder:
    """Signs of a random rotation of the centred rows, by Faiss."""
    rotation = faiss.RandomRotationMatrix(features.shape[1], n_bits)
    rotation.init(seed)
    centre = features.mean(axis=0)
    return lambda rows: _pack(rotation.apply(np.ascontiguousarray(rows - centre, np.float32)))


def fit_classifier(features: np.ndarray, labels: np.ndarray, seed: int = 0) -> Encoder:
    """A classifier's answer as the code, a bit for each class (Sablayrolles et al. 2017)."""
    centre, spread = features.mean(axis=0), features.std()
    network = MLPClassifier((256, 256), early_stopping=True, n_iter_no_change=5, random_state=seed)
    network.fit((features - centre) / spread, labels)
    return lambda rows: _pack(
        network.predict((rows - centre) / spread)[:, None] == network.classes_
    )


def _pack(values: np.ndarray) -> np.ndarray:
    return np.packbits(values > 0, axis=1, bitorder="little")
