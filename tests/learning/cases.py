"""Small examples for the tests of learning."""

import numpy as np

from bsse.evaluation.importance import feature_importance
from bsse.execution.runner import LocalRunner
from bsse.learning.examples.arrays import checked_answers, checked_pairs
from bsse.learning.examples.memory import MemoryExamples
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.reading import read_similarity
from bsse.learning.examples.types import Validation
from bsse.learning.selection import grading
from bsse.learning.selection.fold_results import Candidate, measure_folds
from bsse.learning.selection.pair_metrics import pair_metrics
from bsse.learning.selection.trials import Trials
from bsse.model.scaling import fit_scaler
from bsse.settings import LearnSettings


def prepared(features, y=None, pairs=None, folded=False):
    """Examples, and their scaler. Unless `folded`, a tenth is held out, as it is of many."""
    listed = None if pairs is None else checked_pairs(len(features), pairs, None)
    answers = checked_answers(len(features), y, "auto", None)
    similarity, _ = read_similarity(answers, listed, 0, LocalRunner())
    validation = Validation.K_FOLD if folded else Validation.HOLDOUT
    plan = plan_examples(similarity, *features.shape, LearnSettings(), validation)
    examples = MemoryExamples(features, plan)
    return examples, fit_scaler(examples.sample(), "standard")


def assess(embedding, examples):
    """Measure a trained code on the pairs of every held-out fold."""
    trial_runner = Trials(examples, LearnSettings(), LocalRunner()).trial_runner
    codes = [Candidate(embedding)] * examples.summary.n_folds
    results = measure_folds(trial_runner, codes, dict(enumerate(codes)), LocalRunner())
    grade = grading.task_metrics(examples.summary, results, rescored=False)
    return pair_metrics(embedding, results, grade, feature_importance(embedding, examples.sample()))


def embeddings(n_entities, width=96, seed=0):
    """Two views of each entity, whose errors are large in a few directions, and their pairs."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(0, 0.7, (2 * n_entities, width)) * np.where(np.arange(width) < 8, 4, 1)
    rows = np.repeat(rng.normal(size=(n_entities, width)), 2, axis=0) + errors
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    return (rows @ turn).astype(np.float32), np.arange(2 * n_entities).reshape(-1, 2)


def code_distances(model, queries, rows):
    left, right = (
        np.unpackbits(model.transform(x), 1, len(model.weights_), "little") for x in (queries, rows)
    )
    return (left * model.weights_) @ (1 - right).T + ((1 - left) * model.weights_) @ right.T


def alike_in_two(n_rows=1000, width=12):
    """Similar pairs nearly agree in features 0 and 1. The others are noise."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n_rows, width)).astype(np.float32)
    features[1::2, :2] = features[::2, :2] + rng.normal(0, 0.1, (n_rows // 2, 2))
    return prepared(features, pairs=np.arange(n_rows).reshape(-1, 2))


def three_labels(n_rows=600, folded=False):
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 3
    return prepared(
        np.c_[labels + rng.normal(0, 0.15, n_rows), rng.normal(size=(n_rows, 9))],
        labels,
        folded=folded,
    )


def same_model(one, other):
    def arrays(embedding):
        return [embedding.thresholds, embedding.weights, *vars(embedding.projection).values()]

    return all(map(np.array_equal, arrays(one), arrays(other)))
