"""The matching pairs that blocking rules are learned from."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bsse.learning.examples.types import Similarity
from bsse.learning.texts import entities_of
from bsse.linkage.blocking.nearest_codes import SampledCandidates
from bsse.linkage.records import StoredRecords
from bsse.linkage.scoring.scorer import scorer_of
from bsse.storage.row_keys import INDEX, keys_at, tables_of
from bsse.storage.versions import Version
from bsse.text.fields import NUMBERS, Field, Records, with_numbers

_MOST_PAIRS = 12_000  # So many show a rule that finds one match in a thousand.
_ANCHORS = 1000  # The matcher looks for the matches of so many rows.
_SCORED_RANKS = 0, 1, 2, 4, 7, 11, 17, 27, 43  # The nearest alone would show only easy matches.
_SURE = 0.5  # From this probability on, a pair is more likely a match than not.
_EMPTIED = 0.25  # A simulated copy lacks this share of its cells.
_MISTYPED = 0.3  # It has a wrong, a lost or an extra character in this share.


class MatchingPairs(NamedTuple):
    pairs: np.ndarray  # (pairs, 2) row keys.
    entities: np.ndarray  # These are equal for pairs that must be held out together.
    partners: float  # A row has at least about so many matches.


def known_matches(
    version: Version, similarity: Similarity, rng: np.random.Generator
) -> MatchingPairs:
    """An even sample of the pairs that the user's examples put in one entity."""
    keys, entities = keys_at(version.store, similarity.rows), entities_of(similarity)
    if version.link and similarity.pairs is not None:
        pairs = rng.permutation(similarity.pairs[similarity.similar])[:_MOST_PAIRS]
    else:
        pairs = pairs_within(entities, _MOST_PAIRS, rng)
    partners = np.bincount(entities)[entities].mean() - 1
    return MatchingPairs(keys[pairs], entities[pairs[:, 0]], partners)


def guessed_matches(version: Version, rng: np.random.Generator) -> MatchingPairs:
    """Pairs among random rows and their matches.

    Two matches of one row count too. They differ more, as do the pairs that the matcher misses.
    """
    scorer, sampled = scorer_of(version), SampledCandidates(version)
    anchors = sampled.sample(sampled.affordable(_ANCHORS), int(rng.integers(2**31)))
    candidates = sampled.of(anchors, _SCORED_RANKS[-1] + 1)
    is_scored = np.isin(candidates.ranks, _SCORED_RANKS)
    pairs, ranks = candidates.pairs[is_scored], candidates.ranks[is_scored]
    probabilities = scorer.probabilities(StoredRecords(version).of_pairs(pairs), pairs)
    is_match = probabilities >= max(scorer.threshold, _SURE)
    stands_for = np.diff(_SCORED_RANKS, prepend=-1)[np.searchsorted(_SCORED_RANKS, ranks)]
    pairs, partners = pairs[is_match], stands_for[is_match].sum() / len(anchors)
    keys, places = np.unique(pairs, return_inverse=True)
    graph = sparse.coo_array((np.ones(len(pairs)), places.T), (len(keys), len(keys)))
    entities = connected_components(graph)[1]
    if (tables_of(anchors) == INDEX).all():
        members = np.unique(np.vstack([places, places[:, [0, 0]]]), axis=0)
        places = members[pairs_within(members[:, 0], _MOST_PAIRS, rng), 1]
    return MatchingPairs(keys[places], entities[places[:, 0]], partners)


def pairs_within(groups: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `most` distinct (pairs, 2) places, drawn evenly from all pairs inside a group."""
    order = np.argsort(groups, kind="stable")
    n_later = groups[order].searchsorted(groups[order], "right") - np.arange(len(order)) - 1
    ends, total = n_later.cumsum(), int(n_later.sum())
    numbers = rng.choice(total, min(most, total), replace=False)
    firsts = ends.searchsorted(numbers, "right")
    return np.column_stack([order[firsts], order[firsts + ends[firsts] - numbers]])


def with_errors(records: Records, rng: np.random.Generator) -> Records:
    """Copies of records in which some cells are empty, and some mistyped."""
    texts, numbers = {}, records.numbers.copy()
    for field, folded in zip(records.fields, records.texts, strict=True):
        if field.kind != "vector":
            texts[field.name] = _damaged(field, folded, rng)
            numbers[:, field.span] = np.nan  # The text is then read, and not the number.
    values = with_numbers(texts, numbers) if NUMBERS in records.values.column_names else texts
    return Records(records.fields, pa.table(values))


def _damaged(field: Field, texts: pa.Array, rng: np.random.Generator) -> pa.Array:
    cells, luck = texts.to_pylist(), rng.random((len(texts), 3))
    for row in np.flatnonzero(luck[:, 0] < _EMPTIED + _MISTYPED).tolist():
        (fate, where, how), cell = luck[row].tolist(), cells[row]
        if fate < _EMPTIED or cell is None:
            cells[row] = None
        else:
            at, keeps_length = int(where * len(cell)), how < 0.5 or field.kind != "text"
            typed = "0" if cell[at : at + 1] != "0" and cell[at : at + 1].isdigit() else "q"
            cells[row] = cell[:at] + typed * (keeps_length or how < 0.75)
            cells[row] += cell[at + (keeps_length or how >= 0.75) :]
    return pa.array(cells, pa.string())
