"""The pairs that a matcher learns from: judged pairs, or the candidates of anchor rows."""

from dataclasses import dataclass

import numpy as np

from bsse.evaluation.labels import share_a_label
from bsse.learning.examples import split
from bsse.learning.examples.types import Similarity
from bsse.learning.texts import entities_of
from bsse.linkage.blocking.candidates import SAMPLED_OF_A_ROW, FindCandidates
from bsse.storage.row_keys import are_among, tables_of

_MOST_ANCHORS = 6000  # So many rows' candidates give some 100,000 pairs, which train in seconds.
_MOST_JUDGED = 60_000  # This bounds the time of training in the same way.
_MOST_OF_AN_ENTITY = 40  # One vast entity must not be all that is learned.
_FEWEST_PARTNERED = 20  # Fewer rows with a partner can only correct a guess, as answers do.
_MOST_FEW = 200  # So many of their pairs are then used.
_HARD_SHARE = 0.05  # If fewer of the listed pairs are dissimilar candidates, they teach too little.


@dataclass(frozen=True)
class TrainingPairs:
    pairs: np.ndarray  # (pairs, 2) row keys.
    similar: np.ndarray  # bool (pairs,)
    weights: np.ndarray  # Each pair stands for so many candidates.
    units: np.ndarray  # These are equal for pairs that must be held out together.


@dataclass(frozen=True)
class JudgedPairs(TrainingPairs):
    """Pairs that the user judged one by one, which are like those that the matcher will meet."""


@dataclass(frozen=True)
class AnchorCandidates(TrainingPairs):
    """The candidates of anchors, which are rows whose partners the user has named."""

    known: np.ndarray  # bool (pairs,). Any other pair is only probably dissimilar.
    from_labels: bool  # Whether the known pairs are those between labelled rows.


def choose_training_pairs(
    similarity: Similarity,
    find: FindCandidates,
    query_table: int,
    most_pairs: int,
    rng: np.random.Generator,
) -> tuple[TrainingPairs, float | None]:
    """The training pairs, and the share of anchors that have a partner among their candidates.

    `similarity.rows` must be row keys. Only rows of `query_table` look for candidates.
    """
    keys, entities = similarity.rows, entities_of(similarity)
    if similarity.picked:
        return _listed(similarity, entities, most_pairs, rng), None
    partnered = np.bincount(entities)[entities] > 1
    usable = (tables_of(keys) == query_table) & (partnered | (similarity.labels is not None))
    if similarity.pairs is None:
        usable &= split.rank_in_label(entities, rng) < _MOST_OF_AN_ENTITY
    places = np.flatnonzero(usable)
    turns = split.shuffle_units(entities[places], rng)
    most_anchors = min(_MOST_ANCHORS, most_pairs // SAMPLED_OF_A_ROW)
    anchors = places[split.whole_units(turns, most_anchors, np.flatnonzero(partnered[places]))]
    candidates = find(keys[anchors])
    pairs = np.minimum(keys.searchsorted(candidates.pairs), len(keys) - 1)
    similar, known = _verdicts(similarity, entities, pairs, keys[pairs[:, 1]] == candidates.right)
    proposed = np.isin(keys[anchors[partnered[anchors]]], candidates.left[similar])
    recall = float(proposed.mean()) if len(proposed) else None
    if judged := _judged(similarity, entities, find, query_table, most_pairs, rng):
        return judged, recall
    if partnered.sum() < _FEWEST_PARTNERED:
        if similarity.pairs is not None:
            return _listed(similarity, entities, most_pairs, rng), recall
        few = np.flatnonzero(known)[np.argsort(~similar[known], kind="stable")[:_MOST_FEW]]
        units = entities[pairs[few, 0]]
        return JudgedPairs(candidates.pairs[few], similar[few], np.ones(len(few)), units), recall
    weights = candidates.sampling_weights()
    kept = weights > 0
    return AnchorCandidates(
        candidates.pairs[kept],
        similar[kept],
        weights[kept],
        units=entities[pairs[kept, 0]],
        known=known[kept],
        from_labels=similarity.labels is not None,
    ), recall


def _verdicts(
    similarity: Similarity, entities: np.ndarray, pairs: np.ndarray, is_example: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each pair of places is similar, and whether that is known.

    `is_example` says whether a pair's candidate is among the examples at all.
    """
    if similarity.labels is not None:
        return is_example & share_a_label(similarity.labels, pairs), is_example
    assert similarity.pairs is not None and similarity.similar is not None
    denied = is_example & are_among(pairs, similarity.pairs[~similarity.similar])
    similar = is_example & ~denied & (entities[pairs[:, 0]] == entities[pairs[:, 1]])
    return similar, similar | denied


def _judged(
    similarity: Similarity,
    entities: np.ndarray,
    find: FindCandidates,
    query_table: int,
    most_pairs: int,
    rng: np.random.Generator,
) -> JudgedPairs | None:
    """The listed pairs themselves, if enough of their dissimilar ones are candidates."""
    if similarity.similar is None or similarity.similar.all():
        return None
    listed = _listed(similarity, entities, most_pairs, rng)
    denied = rng.permutation(listed.pairs[~listed.similar])[: _MOST_ANCHORS // 2]
    candidates = find(np.unique(denied[tables_of(denied) == query_table]))
    n_hard = are_among(denied, candidates.pairs).sum() * (~listed.similar).sum()
    return listed if n_hard >= max(_HARD_SHARE * len(listed.pairs) * len(denied), 1) else None


def _listed(
    similarity: Similarity, entities: np.ndarray, most_pairs: int, rng: np.random.Generator
) -> JudgedPairs:
    assert similarity.pairs is not None and similarity.similar is not None
    chosen = np.sort(rng.permutation(len(similarity.pairs))[: min(_MOST_JUDGED, most_pairs)])
    places = np.sort(similarity.pairs[chosen])[:, ::-1]
    similar = similarity.similar[chosen]
    return JudgedPairs(
        similarity.rows[places], similar, np.ones(len(chosen)), entities[places[:, 0]]
    )
