"""The pairs that a matcher learns from: the candidates of rows whose partners are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bsse.evaluation.labels import share_a_label
from bsse.learning.examples import split
from bsse.learning.examples.records import Similarity
from bsse.learning.texts import entities_of
from bsse.linkage.blocking.candidates import Candidates, sampled

FindCandidates = Callable[[np.ndarray], Candidates]
"""The sorted candidates of ascending rows."""

_MOST_ANCHORS = 6000
_MOST_LISTED = 60_000
_MOST_OF_AN_ENTITY = 40
_HARD_SHARE = 0.05  # of the listed pairs. With fewer dissimilar candidates, none are hard.


class TrainingPairs(NamedTuple):
    pairs: np.ndarray  # (pairs, 2) rows
    similar: np.ndarray  # (pairs,) bool
    known: np.ndarray  # (pairs,) bool: if not, the pair is probably dissimilar
    weights: np.ndarray  # the candidates that each stands for
    units: np.ndarray  # equal for pairs that must be held out together
    answered: bool = False  # whether the user judged candidates, rather than naming partners
    labelled: bool = False  # whether the known pairs are those of labelled rows


def choose_training_pairs(
    similarity: Similarity, candidates: FindCandidates, first_asked: int, rng: np.random.Generator
) -> tuple[TrainingPairs, float | None]:
    """Rows from `first_asked` on look for candidates: all, or those of a linked table.

    Also gives the share of the rows with a known partner that have one among their candidates.
    """
    rows, entities = similarity.rows, entities_of(similarity)
    if similarity.picked:
        return _listed(similarity, entities, rng), None
    partnered = np.bincount(entities)[entities] > 1
    usable = (rows >= first_asked) & (partnered | (similarity.labels is not None))
    if similarity.pairs is None:  # One vast entity must not be all that is learned.
        usable &= split.rank_in_label(entities, rng) < _MOST_OF_AN_ENTITY
    places = np.flatnonzero(usable)
    turns = split.random_turns(entities[places], rng)
    anchors = places[split.whole_units(turns, _MOST_ANCHORS, np.flatnonzero(partnered[places]))]
    edges = candidates(rows[anchors])
    left, right = (np.minimum(rows.searchsorted(side), len(rows) - 1) for side in edges[:2])
    listed = rows[right] == edges.right
    if similarity.labels is not None:
        similar, known = (
            listed & share_a_label(similarity.labels, np.column_stack([left, right])),
            listed,
        )
    else:
        assert similarity.pairs is not None and similarity.similar is not None
        denied = np.sort(similarity.pairs[~similarity.similar]) @ [len(rows), 1]
        refused = listed & np.isin(np.sort(np.column_stack([left, right])) @ [len(rows), 1], denied)
        similar = listed & ~refused & (entities[left] == entities[right])
        known = similar | refused
    found = np.isin(rows[anchors[partnered[anchors]]], edges.left[similar])
    proposed = float(found.mean()) if len(found) else None
    if answers := _answers(similarity, entities, candidates, first_asked, rng):
        return answers, proposed
    weights = sampled(edges, 0)
    kept = weights > 0
    pairs = np.column_stack([edges.left, edges.right])
    return TrainingPairs(
        pairs[kept],
        similar[kept],
        known[kept],
        weights[kept],
        entities[left[kept]],
        labelled=similarity.labels is not None,
    ), proposed


def _answers(
    similarity: Similarity,
    entities: np.ndarray,
    candidates: FindCandidates,
    first_asked: int,
    rng: np.random.Generator,
) -> TrainingPairs | None:
    """The listed pairs themselves, if their dissimilar ones are such as the matcher will meet."""
    if similarity.similar is None or similarity.similar.all():
        return None
    listed = _listed(similarity, entities, rng)
    pairs, similar, size = listed.pairs, listed.similar, similarity.rows[-1] + 1
    denied = rng.permutation(pairs[~similar])[: _MOST_ANCHORS // 2]
    edges = candidates(np.unique(denied[denied >= first_asked]))
    near = np.column_stack([edges.left, edges.right])[edges.right < size]
    hard = np.isin(np.sort(denied) @ [size, 1], np.sort(near) @ [size, 1]).sum()
    if hard * (~similar).sum() < max(_HARD_SHARE * len(pairs) * len(denied), 1):
        return None
    return listed


def _listed(
    similarity: Similarity, entities: np.ndarray, rng: np.random.Generator
) -> TrainingPairs:
    assert similarity.pairs is not None and similarity.similar is not None
    chosen = np.sort(rng.permutation(len(similarity.pairs))[:_MOST_LISTED])
    places, similar = np.sort(similarity.pairs[chosen])[:, ::-1], similarity.similar[chosen]
    pairs = similarity.rows[places]
    everyone = np.ones(len(pairs), bool)
    return TrainingPairs(
        pairs, similar, everyone, 1.0 * everyone, entities[places[:, 0]], answered=True
    )
