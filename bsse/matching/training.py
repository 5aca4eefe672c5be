"""From examples and candidates to a matcher, with all that is said about it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bsse.learning.examples.records import Similarity
from bsse.matching.candidates import MOST, Edges, sampled
from bsse.matching.comparisons import PLAIN_COSINE, filled_cells
from bsse.matching.fitting import Pool, fit_matcher
from bsse.matching.lessons import Candidates, plan_lessons
from bsse.matching.matcher import Evidence, Matcher
from bsse.matching.quality import best_threshold, pair_quality
from bsse.matching.scoring import Comparer, Fetch, probabilities
from bsse.model.matching import Matching, Sighting
from bsse.text.fields import Records

_POOL_ROWS = 1500
_LEAST_DEPTH, _USUAL_DEPTH = 2, 8
_FOUND_SHARE = 0.995
_REACH_MARGIN = 0.02  # of the code's weight
_ENOUGH_FOR_BOUNDS = 300  # matches
_SHOWN = 4
_IMPORTANCE_PAIRS = 500


def train_matcher(
    comparer: Comparer,
    fetch: Fetch,
    candidates: Candidates,
    asked: range,
    similarity: Similarity | None,
    seed: int,
) -> tuple[Matcher, Matching] | None:
    """`asked` are the rows that look for candidates. None if they have none to learn from."""
    rng, fields = np.random.default_rng([seed, 10]), comparer.sketcher.fields
    some = asked.start + np.sort(rng.choice(len(asked), min(len(asked), _POOL_ROWS), replace=False))
    cells = filled_cells(Records(fields, fetch(some).values)).sum(axis=0)
    comparer = replace(comparer, usual_cells=float(np.quantile(cells, 0.75)))
    edges = candidates(some)
    if not len(edges.left) or similarity is None:
        return None
    pool = _pool(comparer, fetch, edges)
    lessons, proposed = plan_lessons(similarity, candidates, asked.start, rng)
    if not lessons.similar.any():
        return None
    evidence = Evidence.joined(list(comparer.evidence(fetch, lessons.pairs)))
    matcher, used, odds, listed, shares = fit_matcher(lessons, evidence, pool, rng)
    pool = pool._replace(evidence=pool.evidence.only(used))
    met = probabilities(matcher.log_odds(pool.evidence), pool.evidence.thin)
    threshold, quality = 0.5, None
    if odds is not None:
        found = probabilities(odds, evidence.thin)
        # A listed pair stands for the hidden ones like it, which count as wrong where they are.
        truth, weights = lessons.similar / listed, lessons.weights * shares
        threshold = best_threshold(found, truth, weights)
        cosines = evidence.values[:, PLAIN_COSINE]
        quality = pair_quality(found, cosines, truth, weights, lessons.units, threshold)
    hits = np.flatnonzero(sampled(edges, 0))[met >= threshold]
    return matcher, Matching(
        threshold=threshold,
        **_bounds(edges.take(hits), edges.ranks[hits], float(comparer.weights.sum())),
        prior=np.clip(np.average(met, weights=pool.weights), 1e-6, 1 - 1e-6),
        context=bool(used.all()),
        usual_cells=comparer.usual_cells,
        quality=quality,
        partners_proposed=proposed,
        importance=_importance(matcher, pool.evidence, [field.name for field in fields]),
        cluster_sizes=_cluster_sizes(pool, met >= threshold, some),
        sightings=_sightings(pool.pairs, met, threshold, rng),
    )


def _pool(comparer: Comparer, fetch: Fetch, edges: Edges) -> Pool:
    weights = sampled(edges, 0)
    pairs = np.column_stack([edges.left, edges.right])[weights > 0]
    return Pool(pairs, weights[weights > 0], Evidence.joined(list(comparer.evidence(fetch, pairs))))


def _bounds(matches: Edges, ranks: np.ndarray, total_weight: float) -> dict[str, Any]:
    """How deep and how far to look, by where the pool's rows find their matches."""
    if len(ranks) < _ENOUGH_FOR_BOUNDS:
        return {"depth": _USUAL_DEPTH, "reach": total_weight}
    firsts = ranks[np.unique(matches.left, return_index=True)[1]]
    return {
        "depth": int(np.clip(np.quantile(firsts, _FOUND_SHARE) + 1, _LEAST_DEPTH, MOST)),
        "reach": float(np.quantile(matches.distance, 0.998)) + _REACH_MARGIN * total_weight,
    }


def _importance(matcher: Matcher, evidence: Evidence, names: list[str]) -> dict[str, float]:
    some = evidence.take(
        np.arange(0, len(evidence.values), 1 + len(evidence.values) // _IMPORTANCE_PAIRS)
    )
    added = matcher.contributions(some)[0]
    spreads = np.array(
        [added[:, some.fields == place].sum(axis=1).std() for place in range(len(names))]
    )
    return dict(zip(names, (spreads / (spreads.sum() or 1)).tolist(), strict=True))


def _cluster_sizes(pool: Pool, matched: np.ndarray, rows: np.ndarray) -> dict[int, float]:
    """A row's cluster is taken to be itself and the candidates that it matches."""
    sizes = 1 + np.bincount(rows.searchsorted(pool.pairs[:, 0]), matched * pool.weights, len(rows))
    shares = np.bincount(np.ceil(np.log2(sizes)).astype(int)) / len(rows)
    return {2**power: share for power, share in enumerate(shares.tolist())}


def _sightings(
    pairs: np.ndarray, found: np.ndarray, threshold: float, rng: np.random.Generator
) -> dict[str, list[Sighting]]:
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
            Sighting(left=pairs[p, 0], right=pairs[p, 1], probability=found[p])
            for p in own[:_SHOWN]
        ]
        for name, own in chosen.items()
    }
