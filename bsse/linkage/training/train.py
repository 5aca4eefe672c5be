"""From examples and candidates to a matcher, with all that is said about it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from bsse.evaluation.matches import best_threshold, disputed, pair_quality
from bsse.learning.examples.records import Similarity
from bsse.linkage.blocking.candidates import MOST, Candidates, sampled
from bsse.linkage.comparisons.library import CONTEXT, PLAIN_COSINE, filled_cells
from bsse.linkage.records import Fetch
from bsse.linkage.scoring.matcher import CandidateSample, ComparisonVectors, Matcher
from bsse.linkage.scoring.scorer import Comparer, probabilities
from bsse.linkage.training.self_training import GUESSING_THRESHOLD, corrected, self_trained
from bsse.linkage.training.supervised import fit_matcher
from bsse.linkage.training.training_pairs import (
    FindCandidates,
    TrainingPairs,
    choose_training_pairs,
)
from bsse.model.matching import DISPUTED, AnswerCounts, ExamplePair, MatcherInfo
from bsse.text.fields import Records

_FEW_ANSWERS = 1000
_PLAIN_ODDS = 4.0
_LEAST_DEPTH, _USUAL_DEPTH = 2, 8
_FOUND_SHARE = 0.995
_REACH_MARGIN = 0.02  # of the code's weight
_ENOUGH_FOR_BOUNDS = 300  # matches
_SHOWN = 4
_IMPORTANCE_PAIRS = 500


class _Taught(NamedTuple):
    matcher: Matcher
    used: np.ndarray  # (comparisons,) bool
    about: dict[str, Any]  # fields of `MatcherInfo`
    disputed: list[ExamplePair]


def train_matcher(
    comparer: Comparer,
    fetch: Fetch,
    candidates: FindCandidates,
    asked: np.ndarray,
    first_asked: int,
    similarity: Similarity | None,
    seed: int,
) -> tuple[Matcher, MatcherInfo] | None:
    """`asked` is a sample of the rows that look for candidates. None if nothing can be learned."""
    rng, fields = np.random.default_rng([seed, 10]), comparer.sketcher.fields
    cells = filled_cells(Records(fields, fetch(asked).values)).sum(axis=0)
    comparer = replace(comparer, usual_cells=float(np.quantile(cells, 0.75)))
    edges = candidates(asked)
    if not len(edges.left):
        return None
    pool, proposed = pool_of(comparer, fetch, edges), None
    if similarity is None:
        guessing = {"threshold": GUESSING_THRESHOLD, "supervised": False}
        taught = _Taught(self_trained(pool), np.ones(len(pool.evidence.fields), bool), guessing, [])
    else:
        lessons, proposed = choose_training_pairs(similarity, candidates, first_asked, rng)
        if not lessons.similar.any():
            return None
        evidence = ComparisonVectors.joined(list(comparer.evidence(fetch, lessons.pairs)))
        few = similarity.picked or (lessons.answered and len(lessons.pairs) < _FEW_ANSWERS)
        taught = (_from_few if few else _from_many)(lessons, evidence, pool, rng)
    matcher, threshold, met = (
        taught.matcher,
        taught.about["threshold"],
        pool.evidence.only(taught.used),
    )
    found = probabilities(matcher.log_odds(met), met.thin)
    hits = np.flatnonzero(sampled(edges, 0))[found >= threshold]
    return matcher, MatcherInfo(
        **taught.about,
        **_bounds(edges.take(hits), edges.ranks[hits], float(comparer.weights.sum())),
        prior=np.clip(np.average(found, weights=pool.weights), 1e-6, 1 - 1e-6),
        context=CONTEXT in met.fields,
        usual_cells=comparer.usual_cells,
        partners_proposed=proposed,
        importance=_importance(matcher, met, [field.name for field in fields]),
        cluster_sizes=_cluster_sizes(pool, found >= threshold, asked),
        sightings=_sightings(pool.pairs, found, threshold, rng) | {DISPUTED: taught.disputed},
    )


def pool_of(comparer: Comparer, fetch: Fetch, edges: Candidates) -> CandidateSample:
    weights = sampled(edges, 0)
    pairs = np.column_stack([edges.left, edges.right])[weights > 0]
    return CandidateSample(
        pairs, weights[weights > 0], ComparisonVectors.joined(list(comparer.evidence(fetch, pairs)))
    )


def _from_many(
    lessons: TrainingPairs,
    evidence: ComparisonVectors,
    pool: CandidateSample,
    rng: np.random.Generator,
) -> _Taught:
    matcher, used, odds, listed, shares = fit_matcher(lessons, evidence, pool, rng)
    if odds is None:
        return _Taught(matcher, used, {"threshold": 0.5}, [])
    found = probabilities(odds, evidence.thin)
    # A listed pair stands for the hidden ones like it, which count as wrong where they are.
    truth, weights = lessons.similar / listed, lessons.weights * shares
    threshold, cosines = best_threshold(found, truth, weights), evidence.values[:, PLAIN_COSINE]
    quality = pair_quality(found, cosines, truth, weights, lessons.units, threshold)
    return _Taught(matcher, used, {"threshold": threshold, "quality": quality}, [])


def _from_few(
    lessons: TrainingPairs,
    evidence: ComparisonVectors,
    pool: CandidateSample,
    rng: np.random.Generator,
) -> _Taught:
    # Too few to test whether context pays. It does across two tables, where partners are few.
    linked = pool.pairs[:, 0].min() > pool.pairs[:, 1].max()
    used, similar = (evidence.fields != CONTEXT) | linked, lessons.similar
    met, evidence = pool.evidence.only(used), evidence.only(used)
    guess = self_trained(pool := pool._replace(evidence=met))
    matcher, odds = corrected(guess, pool, evidence, similar, rng)
    guessed = guess.log_odds(evidence)
    plain = ~evidence.thin & (np.abs(guessed) > _PLAIN_ODDS)
    expected = probabilities(matcher.log_odds(met), met.thin)
    answered = AnswerCounts(
        yes=similar.sum(),
        no=(~similar).sum(),
        foreseen=((odds > 0) == similar).sum(),
        plain=plain.sum(),
        contrary=((guessed > 0) != similar)[plain].sum(),
    )
    about = {"threshold": best_threshold(expected, expected, pool.weights), "answered": answered}
    return _Taught(matcher, used, about, disputed(lessons.pairs, similar, expit(odds)))


def _bounds(matches: Candidates, ranks: np.ndarray, total_weight: float) -> dict[str, Any]:
    """How deep and how far to look, by where the pool's rows find their matches."""
    if len(ranks) < _ENOUGH_FOR_BOUNDS:
        return {"depth": _USUAL_DEPTH, "reach": total_weight}
    firsts = ranks[np.unique(matches.left, return_index=True)[1]]
    return {
        "depth": int(np.clip(np.quantile(firsts, _FOUND_SHARE) + 1, _LEAST_DEPTH, MOST)),
        "reach": float(np.quantile(matches.distance, 0.998)) + _REACH_MARGIN * total_weight,
    }


def _importance(
    matcher: Matcher, evidence: ComparisonVectors, names: list[str]
) -> dict[str, float]:
    some = evidence.take(
        np.arange(0, len(evidence.values), 1 + len(evidence.values) // _IMPORTANCE_PAIRS)
    )
    added = matcher.contributions(some)[0]
    spreads = np.array(
        [added[:, some.fields == place].sum(axis=1).std() for place in range(len(names))]
    )
    return dict(zip(names, (spreads / (spreads.sum() or 1)).tolist(), strict=True))


def _cluster_sizes(
    pool: CandidateSample, matched: np.ndarray, rows: np.ndarray
) -> dict[int, float]:
    """A row's cluster is taken to be itself and the candidates that it matches."""
    sizes = 1 + np.bincount(rows.searchsorted(pool.pairs[:, 0]), matched * pool.weights, len(rows))
    shares = np.bincount(np.ceil(np.log2(sizes)).astype(int)) / len(rows)
    return {2**power: share for power, share in enumerate(shares.tolist())}


def _sightings(
    pairs: np.ndarray, found: np.ndarray, threshold: float, rng: np.random.Generator
) -> dict[str, list[ExamplePair]]:
    _, once = np.unique(np.sort(pairs), axis=0, return_index=True)
    once = rng.permutation(once)
    rejected = once[found[once] < threshold / 4]
    chosen = {
        "Sure": once[found[once] >= 0.95],
        "Doubtful": once[np.abs(found[once] - threshold) < 0.2],
        "Rejected": rejected[np.argsort(-found[rejected], kind="stable")],
    }
    return {
        name: [
            ExamplePair(left=pairs[p, 0], right=pairs[p, 1], probability=found[p])
            for p in own[:_SHOWN]
        ]
        for name, own in chosen.items()
    }
