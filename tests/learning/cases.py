"""Small examples for the tests of learning."""

import numpy as np

from bsse.learning.examples.memory import MemoryExamples
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.reading import similarity_from_pairs, similarity_from_values
from bsse.model.scaling import fit_scaler
from bsse.settings import LearnSettings


def prepared(features, y=None, pairs=None):
    """Examples, and their scaler."""
    if pairs is None:
        similarity = similarity_from_values(len(features), y, "auto", None)
    else:
        similarity = similarity_from_pairs(len(features), pairs, None, None)
    examples = MemoryExamples(features, plan_examples(similarity, *features.shape, LearnSettings()))
    return examples, fit_scaler(examples.sample(), "standard")


def alike_in_two(n_rows=1000, width=12):
    """Similar pairs nearly agree in features 0 and 1. The others are noise."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n_rows, width)).astype(np.float32)
    features[1::2, :2] = features[::2, :2] + rng.normal(0, 0.1, (n_rows // 2, 2))
    return prepared(features, pairs=np.arange(n_rows).reshape(-1, 2))


def three_labels(n_rows=600):
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 3
    return prepared(
        np.c_[labels + rng.normal(0, 0.15, n_rows), rng.normal(size=(n_rows, 9))], labels
    )


def same_model(one, other):
    def arrays(embedding):
        return [embedding.thresholds, embedding.weights, *vars(embedding.projection).values()]

    return all(map(np.array_equal, arrays(one), arrays(other)))
