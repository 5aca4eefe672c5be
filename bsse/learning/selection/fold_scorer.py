"""How well a distance does the user's task on one fold.

A measure is an array with one entry for each query, so that two codes can be compared query by
query, and a lucky difference told from a real one.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bsse.evaluation.labels import label_overlap
from bsse.learning.examples.records import ExampleSummary, Fold, Partition
from bsse.model.records import Neighbourhood, Task
from bsse.model.scaling import Scaler
from bsse.model.spaces import Space
from bsse.search.prediction import WITNESSES, local_spread, regress, vote, vote_signs

K = 10
SCORE, ACCURACY, ERROR = "score", "accuracy", "mean_squared_error"
OUTCOMES = "outcomes"  # (neighbourhoods, parts, queries), from which `predict` learns its doubts
PREDICTIONS = ACCURACY, ERROR  # These have a row for each neighbourhood.

SCORE_NAMES: dict[Task, str] = {
    "pairs": "how near the top a held-out row's partner ranks, on a log scale (1 is first)",
    "entities": "mean average precision of held-out entities (higher is better)",
    "classes": "mean average precision of held-out rows (higher is better)",
    "new classes": "mean average precision among held-out classes (higher is better)",
    "targets": "share of the held-out targets' variance predicted (higher is better)",
    "none": "share of the plain distance's ten nearest rows that the code finds",
}
# What a race searches: enough rows for the nearest wrong ones to show, and for no more.
RACE_ROWS: dict[Task, int] = {
    "pairs": 4096,
    "entities": 4096,
    "classes": 1536,
    "new classes": 1536,
    "targets": 8192,
}

_BLOCK_VALUES = 2**21
_LEVELS = 60_000  # Distances are ranked in this many steps, which a radix sort is quick at.

Measures = dict[str, np.ndarray]


class FoldScorer:
    """A fold's queries, and at most `most_rows` for them to search, besides those they need."""

    def __init__(
        self, outline: ExampleSummary, gallery: Partition, fold: Fold, most_rows: int | None = None
    ) -> None:
        self._outline, self._gallery, self.fold = outline, gallery, fold
        rivals = fold.rivals[: None if most_rows is None else max(most_rows - len(fold.needed), 0)]
        # In random order, so that a tie favours no row.
        searched = np.random.default_rng(0).permutation(np.concatenate([fold.needed, rivals]))
        self.queries, self.searched = gallery.places(fold.queries), gallery.places(searched)
        self._columns = np.full(len(gallery.features), -1)
        self._columns[self.searched] = np.arange(len(searched))

    def scores(self, space: Space, scaler: Scaler, usual: Neighbourhood | None) -> np.ndarray:
        """The race's score of each query. Higher is better."""
        choices = [usual] if usual and self._outline.task == "targets" else []
        return self.measures(space, scaler, choices)[SCORE]

    def measures(self, space: Space, scaler: Scaler, choices: list[Neighbourhood]) -> Measures:
        """The score, and what a user would measure. `choices` are the ways to predict."""
        task, features = self._outline.task, self._gallery.features
        scaled = scaler.transform(features[self.searched]) if task == "targets" else features[:0]
        parts = []
        for block, distances in self._blocks(space, max((c.k for c in choices), default=0)):
            if task == "pairs":
                parts.append(self._partner_ranks(block, distances))
            elif task == "targets":
                queries = scaler.transform(features[self.queries[block]])
                parts.append(self._errors(block, distances, choices, scaled, queries))
            else:
                parts.append(self._precisions(block, distances, choices))
        return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}

    def _blocks(self, space: Space, k: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Distances from some of the queries to the searched rows. A row is far from itself."""
        features = self._gallery.features
        queries, rows = space.points(features[self.queries]), space.points(features[self.searched])
        step = max(_BLOCK_VALUES // max(len(rows), k * features.shape[1]), 1)
        for block in (slice(at, at + step) for at in range(0, len(queries), step)):
            distances, own = space.between(queries[block], rows), self._columns[self.queries[block]]
            distances[own >= 0, own[own >= 0]] = 1.01 * distances.max() + 1e-6
            yield block, distances

    def _partner_ranks(self, block: slice, distances: np.ndarray) -> Measures:
        """Ties count as they would on average in a random order."""
        partners = self._columns[self._gallery.places(self.fold.partners[block])]
        own = distances[np.arange(len(distances)), partners][:, None]
        nearer = np.count_nonzero(distances < own, axis=1)
        tied = np.count_nonzero(distances == own, axis=1)
        return {
            # The log tells rank 1 from 2 as well as 100 from 200, so this never saturates.
            SCORE: 1 - np.log(nearer + (tied + 1) / 2) / np.log(max(distances.shape[1], 2)),
            "recall_at_10": np.clip((K - nearer) / tied, 0, 1),
            "recall_at_1": np.clip((1 - nearer) / tied, 0, 1),
        }

    def _precisions(
        self, block: slice, distances: np.ndarray, choices: list[Neighbourhood]
    ) -> Measures:
        labels = self._gallery.selection.labels
        assert labels is not None
        queries = self.queries[block]
        relevant = label_overlap(labels[queries], labels[self.searched])
        relevant &= queries[:, None] != self.searched
        levels = distances * (_LEVELS / np.maximum(distances.max(axis=1, keepdims=True), 1e-30))
        order = levels.round().astype(np.uint16).argsort(axis=1, kind="stable")
        hits = np.take_along_axis(relevant, order, axis=1)
        query, rank = np.nonzero(hits)
        counts = np.bincount(query, minlength=len(hits))
        found = np.arange(1, len(query) + 1) - (counts.cumsum() - counts)[query]
        totals, top = np.maximum(counts, 1), hits[:, :K].sum(axis=1)
        measures = {SCORE: np.bincount(query, found / (rank + 1), len(hits)) / totals}
        if choices:
            measures[OUTCOMES] = np.array(
                [self._votes(queries, distances, order, c) for c in choices]
            )
        if self._outline.task == "entities":
            return measures | {"recall_at_10": top / totals, "precision_at_1": 1.0 * hits[:, 0]}
        if choices and self._outline.task == "classes":
            measures[ACCURACY] = measures[OUTCOMES][:, 0]
        return measures | {
            "precision_at_10": top / min(K, hits.shape[1]),
            "mean_average_precision": measures[SCORE],
        }

    def _votes(
        self, queries: np.ndarray, distances: np.ndarray, order: np.ndarray, choice: Neighbourhood
    ) -> np.ndarray:
        """(1 + signs, queries): whether each vote is right, and the signs of that."""
        labels, near = self._gallery.selection.labels, order[:, : max(choice.k, WITNESSES)]
        assert labels is not None
        gaps, theirs = np.take_along_axis(distances, near, axis=1), labels[self.searched[near]]
        winners = vote(gaps[:, : choice.k], theirs[:, : choice.k], choice)[:, :1]
        agrees = (theirs[:, :WITNESSES] == winners[:, None]).any(axis=2)
        right = (winners == labels[queries]).any(axis=1)
        return np.vstack([right, vote_signs(gaps[:, :WITNESSES], agrees).T])

    def _errors(
        self,
        block: slice,
        distances: np.ndarray,
        choices: list[Neighbourhood],
        scaled: np.ndarray,
        queries: np.ndarray,
    ) -> Measures:
        targets = self._gallery.selection.targets
        assert targets is not None
        k = min(max(WITNESSES, *(choice.k for choice in choices)), distances.shape[1])
        distances, rows = nearest(distances, k)
        offsets, answers = scaled[rows] - queries[:, None], targets[self.searched[rows]]
        found = [
            regress(distances[:, : c.k], answers[:, : c.k], c, offsets[:, : c.k]) for c in choices
        ]
        misses = targets[self.queries[block]] - np.array(found)
        spreads = local_spread(distances[:, :WITNESSES], answers[:, :WITNESSES])
        return {
            SCORE: 1 - (misses[0] ** 2).sum(axis=1) / self._variance,
            ERROR: self.in_units(misses**2),
            OUTCOMES: np.concatenate(np.broadcast_arrays(misses, spreads), axis=2).mT,
        }

    def in_units(self, squares: np.ndarray) -> np.ndarray:
        """Squared errors (..., targets) as their mean over the targets, in the user's units."""
        return (squares * np.square(self._outline.target_units)).mean(axis=-1)

    @cached_property
    def _variance(self) -> float:
        assert self._gallery.selection.targets is not None
        return float(self._gallery.selection.targets.var(axis=0).sum()) or 1.0


def nearest(distances: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and columns of each row's `k` smallest, ascending."""
    rows = np.argpartition(distances, k - 1, axis=1)[:, :k]
    rows = np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(axis=1), 1)
    return np.take_along_axis(distances, rows, 1), rows
