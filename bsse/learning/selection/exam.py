"""How well a code does the user's task on held-out rows.

A score is an array with one entry for each held-out row or pair, higher being better, so that
two codes can be compared entry by entry and a lucky difference told from a real one.
"""

from functools import cached_property

import numpy as np

from bsse.learning.examples.records import Examples, Partition
from bsse.model.embedding import Embedding
from bsse.model.records import Neighbourhood
from bsse.search.prediction import regress, vote

NEGLIGIBLE = 2e-4  # a difference of mean scores

_MOST_QUERIES = 2048
_MOST_PREDICTIONS = 1024
_MOST_REFERENCE_ROWS = 2**13
_MOST_REFERENCE_VALUES = 2**22
_RANKED_ROWS = 1500  # of the reference rows, for average precision
_BLOCK_VALUES = 2**21
_REGRESSION_WORK = 2**23  # neighbours' features read for one score

_USUAL_ROWS = 256  # in a regression's neighbourhood


def label_overlap(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Bool (n, m): which of (n, most) and (m, most) labels, padded with -1, have one in common."""
    if left.shape[1] == 1:
        return (left == right.T) & (left >= 0)
    known = np.unique(left[left >= 0])
    holds = np.zeros((len(left) + len(right), len(known)), np.float32)
    both = np.concatenate([left, right])
    row, slot = np.nonzero(np.isin(both, known))
    holds[row, known.searchsorted(both[row, slot])] = 1
    return holds[: len(left)] @ holds[len(left) :].T > 0


def advantage(scores: np.ndarray, rival: np.ndarray, caution: float) -> float:
    """By how much `scores` beats `rival` on average, less `caution` standard errors."""
    gains = scores - rival
    return float(gains.mean() - caution * gains.std() / np.sqrt(len(gains)))


def caution_for(scores: np.ndarray) -> float:
    """The standard errors that make a win clear. Few scores estimate their own error badly."""
    return 1.5 if len(scores) < 300 else 1.0


class Exam:
    """Held-out rows as queries, and training rows for them to search."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self.validation = examples.validation()
        n_rows, width = self.validation.features.shape
        n_queries = _MOST_QUERIES
        if examples.outline.kind == "target":
            affordable = _REGRESSION_WORK // (_USUAL_ROWS * width)
            n_queries = int(np.clip(affordable, 256, _MOST_PREDICTIONS))
        self.queries = np.random.default_rng(0).permutation(n_rows)[:n_queries]

    @cached_property
    def task(self) -> str:
        kind = self.examples.outline.kind
        if kind == "label":
            # Held-out rows can have labels that no training row has.
            return "retrieval" if self._relevant.any(axis=1).mean() >= 0.5 else "pairs"
        return "regression" if kind == "target" else "pairs"

    @property
    def measure(self) -> str:
        return {
            "retrieval": "mean average precision of held-out rows (higher is better)",
            "regression": "share of the held-out targets' variance predicted (higher is better)",
            "pairs": "how far held-out similar pairs rank ahead of dissimilar ones (1 is best)",
        }[self.task]

    @property
    def n_scores(self) -> int:
        pairs = self.validation.selection.similar
        return int(pairs.sum()) if self.task == "pairs" else len(self.queries)

    def scores(self, embedding: Embedding) -> np.ndarray:
        if self.task == "regression":
            return self.prediction_scores(embedding, self._neighbourhoods()[:1])[0]
        return (self._precisions if self.task == "retrieval" else self._pair_ranks)(embedding)

    def choose_neighbourhood(self, embedding: Embedding) -> Neighbourhood:
        """The usual neighbourhood, unless another predicts clearly better."""
        choices = self._neighbourhoods()
        if not self.examples.outline.held_out:
            return choices[0]
        scores = self.prediction_scores(embedding, choices)
        return choices[
            int(np.argmax([advantage(s, scores[0], caution_for(s) + 0.5) for s in scores]))
        ]

    def prediction_scores(self, embedding: Embedding, choices: list[Neighbourhood]) -> np.ndarray:
        """(choices, queries): whether a vote is right, or 1 less the relative squared error."""
        features, answers = self._reference
        truth = _answers(self.validation)[self.queries]
        queries = self.validation.features[self.queries]
        k = min(max(choice.k for choice in choices), len(features))
        signs, query_signs = _signs(embedding, features), _signs(embedding, queries)
        regression = self.examples.outline.kind == "target"
        if regression:
            features, queries = map(embedding.scaler.transform, (features, queries))
            variance = answers.var(axis=0).sum() or 1.0
        scores = np.empty((len(choices), len(queries)))
        step = max(_BLOCK_VALUES // max(len(features), k * features.shape[1]), 1)
        for block in (slice(at, at + step) for at in range(0, len(queries), step)):
            distances, rows = _nearest(_distances(embedding, query_signs[block], signs), k)
            offsets = features[rows] - queries[block, None] if regression else rows
            for number, choice in enumerate(choices):
                near = np.s_[:, : choice.k]
                if regression:
                    found = regress(distances[near], answers[rows[near]], choice, offsets[near])
                    scores[number, block] = 1 - ((found - truth[block]) ** 2).sum(1) / variance
                else:
                    found = vote(distances[near], answers[rows[near]], choice)
                    scores[number, block] = (found[:, :1] == truth[block]).any(axis=1)
        return scores

    def _neighbourhoods(self) -> list[Neighbourhood]:
        """The choices, with the one that is usually best first."""
        outline = self.examples.outline
        if outline.kind == "label":
            return [Neighbourhood(k=k) for k in (8, 1, 4, 16, 64)]
        # In a small table the neighbourhood is much of the table, so its far rows count less.
        decay = float(np.interp(outline.training_rows, (500, 4000), (6, 2.5)))
        k = int(np.clip(outline.training_rows // 1.4, 1, _USUAL_ROWS))
        narrow = max(k // 4, 1)
        choices = [
            (k, 1.0),
            (k, 0.1),
            (k, 16.0),
            (narrow, 4.0),
            (narrow, None),
            (k // 16 + 1, None),
        ]
        return [Neighbourhood(k=rows, decay=decay, ridge=ridge) for rows, ridge in choices]

    def _precisions(self, embedding: Embedding) -> np.ndarray:
        queries = _signs(embedding, self.validation.features[self.queries])
        distances = _distances(embedding, queries, _signs(embedding, self._ranked[0]))
        levels = (distances * (60000 / (embedding.weights.sum() or 1))).round().astype(np.uint16)
        hits = np.take_along_axis(self._relevant, levels.argsort(axis=1, kind="stable"), axis=1)
        found = hits.cumsum(axis=1, dtype=np.float32)
        inverse_ranks = 1 / np.arange(1, hits.shape[1] + 1, dtype=np.float32)
        return ((found * hits) @ inverse_ranks / np.maximum(found[:, -1], 1)).astype(np.float64)

    def _pair_ranks(self, embedding: Embedding) -> np.ndarray:
        """For each similar pair, 1 less the root of the share of dissimilar pairs that are nearer.

        Without the root the mean would be the ROC area, which hardly sees the first ranks, where
        a search looks.
        """
        selection = self.validation.selection
        signs = _signs(embedding, self.validation.features).astype(np.int8)
        left, right = selection.pairs.T
        distances = np.einsum("pb,b->p", signs[left] != signs[right], embedding.weights)
        near, far = distances[selection.similar], np.sort(distances[~selection.similar])
        nearer = far.searchsorted(near, "left") + far.searchsorted(near, "right")
        return 1 - np.sqrt(nearer / (2 * len(far)))

    @cached_property
    def _reference(self) -> tuple[np.ndarray, np.ndarray]:
        """The features and the labels or targets of some distinct training rows, shuffled."""
        outline = self.examples.outline
        most = min(_MOST_REFERENCE_ROWS, max(_MOST_REFERENCE_VALUES // outline.width, 256))
        parts: list[Partition] = []
        while len(parts) < outline.n_partitions and sum(len(p.features) for p in parts) < most:
            parts.append(self.examples.partition(len(parts)))
        _, distinct = np.unique(np.concatenate([p.selection.rows for p in parts]), True)
        kept = np.random.default_rng(0).permutation(distinct)[:most]
        features = np.concatenate([part.features for part in parts])
        return features[kept], np.concatenate([_answers(part) for part in parts])[kept]

    @property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        features, labels = self._reference
        return features[:_RANKED_ROWS], labels[:_RANKED_ROWS]

    @cached_property
    def _relevant(self) -> np.ndarray:
        return label_overlap(_answers(self.validation)[self.queries], self._ranked[1])


def _answers(partition: Partition) -> np.ndarray:
    selection = partition.selection
    answers = selection.labels if selection.targets is None else selection.targets
    assert answers is not None
    return answers


def _signs(embedding: Embedding, features: np.ndarray) -> np.ndarray:
    """float32 (n, bits) codes of +1 and -1."""
    bits = np.unpackbits(embedding.encode(features), 1, embedding.n_bits, "little")
    return 2 * bits.astype(np.float32) - 1


def _distances(embedding: Embedding, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Every weighted Hamming distance between two sets of signs, as one matrix product."""
    halves = (embedding.weights / 2).astype(np.float32)
    return np.maximum(halves.sum() - (queries * halves) @ rows.T, 0)


def _nearest(distances: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.argpartition(distances, k - 1, axis=1)[:, :k]
    rows = np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(axis=1), 1)
    return np.take_along_axis(distances, rows, 1), rows
