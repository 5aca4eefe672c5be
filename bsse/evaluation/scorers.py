"""Scoring a distance on queries that search some rows in memory.

There is one scorer for each kind of ground truth. Each gives one value for each query, so that two
distances can be compared query by query, and a lucky difference can be told from a real one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bsse.evaluation.distances import CodeDistance, Distance, nearest, query_blocks
from bsse.evaluation.labels import label_overlap, labels_match
from bsse.evaluation.metrics import (
    ACCURACY,
    SQUARED_ERROR,
    K,
    PartnerRanks,
    average_precision,
    mean_squared_error,
    precision_at,
    recall_at,
    variance_explained,
)
from bsse.model.embedding import Embedding
from bsse.model.metadata import Neighbourhood
from bsse.model.scaling import Scaler
from bsse.search.prediction import (
    CONFIDENCE_NEIGHBOURS,
    confidence_features,
    local_spread,
    regress,
    vote,
)

_BLOCK_VALUES = 2**21  # Bounds the distances, and the neighbours' features, held at one time.
_RANK_LEVELS = 60_000  # Distances rounded to this many steps fit uint16, which sorts by radix.


class Votes(NamedTuple):
    """What became of each query's predicted label."""

    correct: np.ndarray  # (queries,) 1.0 or 0.0
    signals: np.ndarray  # (queries, signals) how near its neighbours were, and how they agreed


class Residuals(NamedTuple):
    """What became of each query's predicted targets. Both arrays have shape (queries, targets)."""

    errors: np.ndarray  # the truth less the prediction
    spreads: np.ndarray  # how much the neighbours' targets varied


@dataclass(frozen=True)
class Measures:
    """How a distance did on some queries. Every array has one entry for each query."""

    score: np.ndarray  # what model selection compares; higher is better, up to 1
    figures: dict[str, np.ndarray]  # what a user is shown, the headline first
    outcomes: Votes | Residuals | None = None  # what calibrates `predict --details`

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the measures of several sets of queries."""
        first = parts[0]
        figures = {
            name: np.concatenate([part.figures[name] for part in parts]) for name in first.figures
        }
        outcomes = None
        if first.outcomes is not None:
            fields = zip(*(part.outcomes for part in parts), strict=True)
            outcomes = type(first.outcomes)(*map(np.concatenate, fields))
        return cls(np.concatenate([part.score for part in parts]), figures, outcomes)


class Scorer(ABC):
    """Queries that search some rows. A query that is among those rows never finds itself.

    `queries` and `searched` are positions in the (n, width) `features`.
    """

    def __init__(self, features: np.ndarray, queries: np.ndarray, searched: np.ndarray) -> None:
        self.features = features
        self.queries = queries
        self.searched = np.random.default_rng(0).permutation(searched)  # Ties then favour no row.
        self._columns = np.full(len(features), -1)  # each row's column of the distances, if any
        self._columns[self.searched] = np.arange(len(searched))

    def measure(
        self,
        distance: Distance,
        scaler: Scaler | None,
        neighbourhoods: Sequence[Neighbourhood] = (),
    ) -> list[Measures]:
        """Measure a distance once for each way to predict, or just once if there is none.

        `scaler` scales the features on which a neighbourhood regresses targets.
        """
        blocks = self._measure_blocks(distance, scaler, neighbourhoods)
        return [Measures.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def score(
        self,
        code: Embedding,
        neighbourhood: Neighbourhood | None = None,
        distance: Distance | None = None,
    ) -> np.ndarray:
        """Return each query's score by a code, or by a `distance` that rescores it.

        Only targets need a `neighbourhood`.
        """
        neighbourhoods = [neighbourhood] if neighbourhood else []
        return self.measure(distance or CodeDistance(code), code.scaler, neighbourhoods)[0].score

    @abstractmethod
    def _measure_blocks(
        self, distance: Distance, scaler: Scaler | None, neighbourhoods: Sequence[Neighbourhood]
    ) -> Iterator[list[Measures]]:
        """Yield what `measure` returns, for each block of queries."""

    def _distance_blocks(
        self, distance: Distance, neighbourhoods: Sequence[Neighbourhood]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of the queries, each with its distances to the searched rows."""
        queries = distance.points(self.features[self.queries])
        rows = distance.points(self.features[self.searched])
        most_neighbours = max((neighbourhood.k for neighbourhood in neighbourhoods), default=0)
        values_per_query = max(len(rows), most_neighbours * self.features.shape[1])
        for block in query_blocks(len(queries), _BLOCK_VALUES // values_per_query):
            distances = distance.between(queries[block], rows)
            columns = self._columns[self.queries[block]]
            is_searched = columns >= 0
            distances[is_searched, columns[is_searched]] = 1.01 * distances.max() + 1e-6
            yield block, distances


class PairScorer(Scorer):
    """Each query has one partner among the searched rows. The score is the partner's log rank."""

    def __init__(
        self, features: np.ndarray, queries: np.ndarray, searched: np.ndarray, partners: np.ndarray
    ) -> None:
        super().__init__(features, queries, searched)
        self._partner_columns = self._columns[partners]

    def _measure_blocks(
        self, distance: Distance, scaler: Scaler | None, neighbourhoods: Sequence[Neighbourhood]
    ) -> Iterator[list[Measures]]:
        for block, distances in self._distance_blocks(distance, neighbourhoods):
            ranks = PartnerRanks.of(distances, self._partner_columns[block])
            figures = {f"recall_at_{k}": ranks.expected_recall_at(k) for k in (K, 1)}
            yield [Measures(ranks.log_rank_score(), figures)]


class LabelScorer(Scorer):
    """Rows that share a label with a query are relevant to it. The score is average precision.

    `labels` holds the numbered labels of every row of `features`.
    """

    def __init__(
        self, features: np.ndarray, queries: np.ndarray, searched: np.ndarray, labels: np.ndarray
    ) -> None:
        super().__init__(features, queries, searched)
        self._labels = labels

    def _measure_blocks(
        self, distance: Distance, scaler: Scaler | None, neighbourhoods: Sequence[Neighbourhood]
    ) -> Iterator[list[Measures]]:
        for block, distances in self._distance_blocks(distance, neighbourhoods):
            queries = self.queries[block]
            relevant = self._relevant(queries) & (queries[:, None] != self.searched)
            ranking = _rank(distances)
            hits = np.take_along_axis(relevant, ranking, axis=1)
            score = average_precision(hits)
            all_votes = [self._vote(queries, distances, ranking, way) for way in neighbourhoods]
            measures = [Measures(score, self._figures(hits, score, v), v) for v in all_votes]
            yield measures or [Measures(score, self._figures(hits, score, None))]

    def _relevant(self, queries: np.ndarray) -> np.ndarray:
        return label_overlap(self._labels[queries], self._labels[self.searched])

    def _figures(
        self, hits: np.ndarray, score: np.ndarray, votes: Votes | None
    ) -> dict[str, np.ndarray]:
        return {"precision_at_10": precision_at(K, hits), "mean_average_precision": score}

    def _vote(
        self,
        queries: np.ndarray,
        distances: np.ndarray,
        ranking: np.ndarray,
        neighbourhood: Neighbourhood,
    ) -> Votes:
        """Predict each query's likeliest label, as `predict` would."""
        k = neighbourhood.k
        columns = ranking[:, : max(k, CONFIDENCE_NEIGHBOURS)]
        distances = np.take_along_axis(distances, columns, axis=1)
        labels = self._labels[self.searched[columns]]
        winners = vote(distances[:, :k], labels[:, :k], neighbourhood)[:, :1]
        correct = labels_match(winners, self._labels[queries])
        agrees = (labels[:, :CONFIDENCE_NEIGHBOURS] == winners[:, None]).any(axis=2)
        return Votes(
            correct.astype(float), confidence_features(distances[:, :CONFIDENCE_NEIGHBOURS], agrees)
        )


class ClassScorer(LabelScorer):
    """Labels that new rows will have too, so the headline is how often they are predicted."""

    def _figures(
        self, hits: np.ndarray, score: np.ndarray, votes: Votes | None
    ) -> dict[str, np.ndarray]:
        accuracy = {ACCURACY: votes.correct} if votes else {}
        return accuracy | super()._figures(hits, score, votes)


class PartlyLabelledScorer(ClassScorer):
    """Classes of which most rows are unlabelled, so that a search mostly meets unseen rows.

    A model may put its training rows in their classes and no others. So half of the score is from
    the queries' search among each other.
    """

    def measure(
        self,
        distance: Distance,
        scaler: Scaler | None,
        neighbourhoods: Sequence[Neighbourhood] = (),
    ) -> list[Measures]:
        unseen = LabelScorer(self.features, self.queries, self.queries, self._labels)
        score = unseen.measure(distance, scaler)[0].score
        measures = super().measure(distance, scaler, neighbourhoods)
        return [replace(one, score=(one.score + score) / 2) for one in measures]


class EntityScorer(LabelScorer):
    """Labels of a few rows each, so the headline is how many of those rows a query finds."""

    def _figures(
        self, hits: np.ndarray, score: np.ndarray, votes: Votes | None
    ) -> dict[str, np.ndarray]:
        return {
            "recall_at_10": recall_at(K, hits, n_relevant=hits.sum(axis=1)),
            "precision_at_1": precision_at(1, hits),
        }


class RetrievalScorer(EntityScorer):
    """Each query has some relevant documents, which `pairs` list as positions in `features`."""

    def __init__(
        self, features: np.ndarray, queries: np.ndarray, searched: np.ndarray, pairs: np.ndarray
    ) -> None:
        super().__init__(features, queries, searched, labels=np.empty((0, 1), np.int32))
        places = pairs[:, 0], self._columns[pairs[:, 1]]
        shape = len(features), len(searched)
        self._judgments = sparse.csr_array((np.ones(len(pairs), bool), places), shape)

    def _relevant(self, queries: np.ndarray) -> np.ndarray:
        return self._judgments[queries].toarray()


class TargetScorer(Scorer):
    """Each query's targets are predicted from its neighbours. The score is the variance explained.

    `targets` has a row for every row of `features`, and `units` converts it to the user's units.
    """

    def __init__(
        self,
        features: np.ndarray,
        queries: np.ndarray,
        searched: np.ndarray,
        targets: np.ndarray,
        units: np.ndarray | float = 1.0,
    ) -> None:
        super().__init__(features, queries, searched)
        self.targets = targets
        self.units = units

    def _measure_blocks(
        self, distance: Distance, scaler: Scaler | None, neighbourhoods: Sequence[Neighbourhood]
    ) -> Iterator[list[Measures]]:
        regresses = scaler is not None and any(way.needs_features for way in neighbourhoods)
        scaled = scaler.transform(self.features) if scaler and regresses else self.features[:, :0]
        n_offsets = max(way.k for way in neighbourhoods)
        variance = float(self.targets.var(axis=0).sum()) or 1.0
        n_nearest = min(
            max(CONFIDENCE_NEIGHBOURS, *(way.k for way in neighbourhoods)), len(self.searched)
        )
        for block, all_distances in self._distance_blocks(distance, neighbourhoods):
            queries = self.queries[block]
            distances, columns = nearest(all_distances, n_nearest)
            offsets = scaled[self.searched[columns[:, :n_offsets]]] - scaled[queries, None]
            targets = self.targets[self.searched[columns]]
            spreads = local_spread(
                distances[:, :CONFIDENCE_NEIGHBOURS], targets[:, :CONFIDENCE_NEIGHBOURS]
            )
            measures = []
            for neighbourhood in neighbourhoods:
                k = neighbourhood.k
                predicted = regress(distances[:, :k], targets[:, :k], neighbourhood, offsets[:, :k])
                errors = self.targets[queries] - predicted
                score = variance_explained((errors**2).sum(axis=1), variance)
                figures = {SQUARED_ERROR: mean_squared_error(errors, self.units)}
                measures.append(Measures(score, figures, Residuals(errors, spreads)))
            yield measures


class NeighbourScorer:
    """With no examples, the relevant rows are a query's ten nearest by a `reference` distance.

    `queries` and `rows` hold features, and have no row in common.
    """

    def __init__(self, queries: np.ndarray, rows: np.ndarray, reference: Distance) -> None:
        self._queries = queries
        self._rows = rows
        self._relevant = self._nearest(reference)

    def score(self, distance: Distance) -> np.ndarray:
        """Return the share of each query's relevant rows that are among its ten nearest."""
        neighbours = self._nearest(distance)
        hits = (neighbours[:, :, None] == self._relevant[:, None]).any(axis=2)
        return recall_at(K, hits, n_relevant=K)

    def _nearest(self, distance: Distance) -> np.ndarray:
        distances = distance.between(distance.points(self._queries), distance.points(self._rows))
        return nearest(distances, K).positions


def _rank(distances: np.ndarray) -> np.ndarray:
    """Return each query's columns from nearest to farthest."""
    levels = distances * (_RANK_LEVELS / np.maximum(distances.max(axis=1, keepdims=True), 1e-30))
    return levels.round().astype(np.uint16).argsort(axis=1, kind="stable")
