"""Training a version's matcher, in the way that its examples call for."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from bsse.evaluation.matches import best_threshold, disputed, pair_quality
from bsse.learning.examples.types import Similarity
from bsse.linkage.blocking.candidates import SAMPLED_OF_A_ROW
from bsse.linkage.blocking.nearest_codes import NearestCodes, stored_candidates
from bsse.linkage.comparisons.library import PLAIN_COSINE, comparisons_for
from bsse.linkage.comparisons.record_pairs import filled_cells
from bsse.linkage.comparisons.vectors import Comparer, ComparisonVectors, affordable_pairs
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.scoring.matcher import Matcher, capped_probabilities
from bsse.linkage.training.augmentation import MadeUpPairs, partial_records
from bsse.linkage.training.doubts import checked_guess
from bsse.linkage.training.few_answers import correct, guess_that_fits
from bsse.linkage.training.guess import GUESSING_THRESHOLD, Guesser
from bsse.linkage.training.samples import CandidateSample, SampledTable
from bsse.linkage.training.summary import describe_matcher
from bsse.linkage.training.supervised import context_helps, draw_folds, fit_matcher
from bsse.linkage.training.training_pairs import (
    JudgedPairs,
    TrainingPairs,
    choose_training_pairs,
)
from bsse.model.matching import DISPUTED, AnswerCounts, ExamplePair, MatcherInfo
from bsse.storage.row_keys import INDEX, LINKED, keys_at
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.text.fields import Records
from bsse.text.words import nicknames

_SAMPLED_ROWS = 1500  # So many random rows show what the matcher will meet.
_FEW_ANSWERS = 1000  # Fewer judged pairs do better by correcting a self-trained matcher.
_PLAIN_ODDS = 4.0  # Past these log odds, a pair is plainly a match or plainly not.
_USUAL_QUANTILE = 0.75  # Of the cells that rows fill. It holds even if half the rows are sparse.
_MOST_CONTEXT_PAIRS = 2**35  # Context compares each row with a whole table, in about a minute here.


@dataclass(frozen=True)
class _Trained:
    matcher: Matcher
    info: dict[str, Any]  # Fields of `MatcherInfo`.
    disputed: list[ExamplePair] = field(default_factory=list)


def train_matcher(
    version: Version, similarity: Similarity | None, partitions: RecordPartitions, seed: int
) -> tuple[Matcher, MatcherInfo] | None:
    """The matcher for a version that has its codes and values. None if nothing can be learned.

    `partitions` hold every row's candidates.
    """
    rng, tables = np.random.default_rng([seed, 10]), StoredTables(version)
    find, fields = partial(stored_candidates, partitions), version.schema.sketched_fields
    most_pairs = affordable_pairs(fields)
    n_sampled = min(_SAMPLED_ROWS, most_pairs // SAMPLED_OF_A_ROW)
    keys, index_keys = (tables.sample(t, n_sampled, rng) for t in (tables.query_table, INDEX))
    if not len((nearest := find(keys)).left):
        return None

    pairs = recall = None
    if similarity:
        similarity = replace(similarity, rows=keys_at(version.store, similarity.rows))
        pairs, recall = choose_training_pairs(similarity, find, tables.query_table, most_pairs, rng)
        if not pairs.similar.any():
            return None
    are_few = not similarity or similarity.picked or _are_few_answers(pairs)
    # Few examples cannot test whether context helps. It does across two tables.
    may_use_context = tables.query_table == LINKED if are_few else isinstance(pairs, JudgedPairs)
    n_queries = partitions.sizes[tables.query_table]
    may_use_context &= n_queries * version.manifest.rows <= _MOST_CONTEXT_PAIRS

    n_cells = filled_cells(Records(fields, partitions.take(keys).values)).sum(axis=0)
    usual_cells = float(np.quantile(n_cells, _USUAL_QUANTILE))
    comparisons = comparisons_for(fields, may_use_context)
    comparer = Comparer.of(version, comparisons, usual_cells, nicknames())
    if are_few:  # A guess holds a pair against its row's runners-up.
        nearest = NearestCodes(version, partitions, tables.query_table).with_runners_up(keys)
    table = SampledTable(comparer, partitions, find, nearest, keys, index_keys, most_pairs, rng)
    sample = table.candidates
    if pairs is None:
        guess, doubts = checked_guess(Guesser(table))
        info = {"threshold": GUESSING_THRESHOLD, "supervised": False, "doubts": doubts}
        trained = _Trained(guess.matcher, info)
    elif are_few:
        trained = _from_few(pairs, table, rng)
    else:
        vectors, folds = comparer.vectors(partitions, pairs.pairs), draw_folds(pairs, rng)
        if may_use_context and not context_helps(vectors, sample.vectors, pairs.similar, folds):
            comparer = comparer.without_context()
            vectors = vectors.of_first(len(comparer.comparisons))
            sample = sample._replace(vectors=sample.vectors.of_first(len(comparer.comparisons)))
        copies = partial_records(comparer, partitions, pairs.pairs, rng.spawn(1)[0])
        namesakes = replace(table, comparer=comparer).namesakes
        made_up = MadeUpPairs([copies] if copies else [], namesakes)
        trained = _from_many(pairs, vectors, sample, folds, rng, made_up)

    total_weight, threshold = version.aspect.embedding.weights.sum(), trained.info["threshold"]
    described = describe_matcher(
        trained.matcher, threshold, comparer, sample, keys, total_weight, rng
    )
    described["sightings"][DISPUTED] = trained.disputed
    matcher = replace(trained.matcher, equivalents=comparer.equivalents)
    return matcher, MatcherInfo(**trained.info, **described, partners_proposed=recall)


def _are_few_answers(pairs: TrainingPairs | None) -> bool:
    return isinstance(pairs, JudgedPairs) and len(pairs.pairs) < _FEW_ANSWERS


def _from_many(
    pairs: TrainingPairs,
    vectors: ComparisonVectors,
    sample: CandidateSample,
    folds: np.ndarray,
    rng: np.random.Generator,
    made_up: MadeUpPairs,
) -> _Trained:
    fitted = fit_matcher(pairs, vectors, sample, folds, rng, made_up)
    if fitted.held_out is None:
        return _Trained(fitted.matcher, {"threshold": 0.5})
    probabilities = capped_probabilities(fitted.held_out, vectors)
    # A listed pair stands for the hidden ones like it, which count as wrong where they are.
    truth, weights = pairs.similar / fitted.listed, pairs.weights * fitted.weights
    threshold = best_threshold(probabilities, truth, weights)
    cosines = vectors.values[:, PLAIN_COSINE]
    quality = pair_quality(probabilities, cosines, truth, weights, pairs.units, threshold)
    return _Trained(fitted.matcher, {"threshold": threshold, "quality": quality})


def _from_few(pairs: TrainingPairs, table: SampledTable, rng: np.random.Generator) -> _Trained:
    sample, similar = table.candidates, pairs.similar
    vectors = table.comparer.vectors(table.source, pairs.pairs)
    guess = guess_that_fits(Guesser(table), vectors, similar)
    matcher, held_out = correct(guess, sample, vectors, similar, rng)
    guessed = guess.log_odds(vectors)
    plain = vectors.open & (np.abs(guessed) > _PLAIN_ODDS)
    counts = AnswerCounts(
        yes=similar.sum(),
        no=(~similar).sum(),
        foreseen=((held_out > 0) == similar).sum(),
        plain=plain.sum(),
        contrary=((guessed > 0) != similar)[plain].sum(),
    )
    expected = capped_probabilities(matcher.log_odds(sample.vectors), sample.vectors)
    info = {"threshold": best_threshold(expected, expected, sample.weights), "answered": counts}
    return _Trained(matcher, info, disputed(pairs.pairs, similar, expit(held_out)))
