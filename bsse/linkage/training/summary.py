"""What a trained matcher does on a sample of candidates, for the pipeline and for the report."""

from typing import Any

import numpy as np

from bsse.linkage.blocking.candidates import MOST_CANDIDATES
from bsse.linkage.comparisons.vectors import Comparer, ComparisonVectors
from bsse.linkage.scoring.matcher import Matcher, capped_probabilities
from bsse.linkage.training.samples import CandidateSample
from bsse.model.matching import ExamplePair

_ENOUGH_MATCHES = 300  # Fewer sampled matches cannot show how deep and how far to look.
_USUAL_DEPTH = 8  # This is how deep to look then.
_LEAST_DEPTH = 2  # A row's nearest code may be a look-alike, however rarely.
_FOUND_SHARE = 0.995  # The depth must reach the first match of this share of rows.
_REACHED_SHARE = 0.998  # The reach must cover this share of the matches.
_REACH_MARGIN = 0.02  # It then adds this share of the code's weight, for rows not sampled.
_IMPORTANCE_PAIRS = 500  # SHAP values are slow, and so many pairs rank the columns well.
_SHOWN = 4  # The report shows so many pairs of each kind.
_SURE = 0.95  # A pair from this probability on is shown as sure.
_DOUBTFUL = 0.2  # A pair this near the threshold is shown as doubtful.


def describe_matcher(
    matcher: Matcher,
    threshold: float,
    comparer: Comparer,
    sample: CandidateSample,
    sampled_keys: np.ndarray,
    total_weight: float,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """The fields of `MatcherInfo` that do not depend on how the matcher was trained."""
    probabilities = capped_probabilities(matcher.log_odds(sample.vectors), sample.vectors)
    matched = probabilities >= threshold
    return _search_bounds(sample, matched, total_weight) | {
        "comparisons": comparer.comparisons,
        "context": comparer.uses_context,
        "usual_cells": comparer.usual_cells,
        "prior": np.clip(np.average(probabilities, weights=sample.weights), 1e-6, 1 - 1e-6),
        "importance": _importance(matcher, comparer, sample.vectors),
        "cluster_sizes": _cluster_sizes(sample, matched, sampled_keys),
        "sightings": _examples(sample.candidates.pairs, probabilities, threshold, rng),
    }


def _search_bounds(sample: CandidateSample, matched: np.ndarray, total_weight: float) -> dict:
    """How deep and how far to look, by where the sampled rows find their matches."""
    if matched.sum() < _ENOUGH_MATCHES:
        return {"depth": _USUAL_DEPTH, "reach": total_weight}
    matches = sample.candidates.take(matched)
    first_ranks = sample.ranks[matched][np.unique(matches.left, return_index=True)[1]]
    depth = np.clip(np.quantile(first_ranks, _FOUND_SHARE) + 1, _LEAST_DEPTH, MOST_CANDIDATES)
    reach = float(np.quantile(matches.distance, _REACHED_SHARE)) + _REACH_MARGIN * total_weight
    return {"depth": int(depth), "reach": reach}


def _importance(matcher: Matcher, comparer: Comparer, vectors: ComparisonVectors) -> dict:
    """Each column's share in how far the columns move the log odds."""
    n_pairs = len(vectors.values)
    added = matcher.contributions(
        vectors.take(np.arange(0, n_pairs, 1 + n_pairs // _IMPORTANCE_PAIRS))
    ).features
    columns, names = vectors.columns, [f.name for f in comparer.sketcher.fields]
    spreads = np.array([added[:, columns == name].sum(axis=1).std() for name in names])
    return dict(zip(names, (spreads / (spreads.sum() or 1)).tolist(), strict=True))


def _cluster_sizes(sample: CandidateSample, matched: np.ndarray, keys: np.ndarray) -> dict:
    """The share of rows by cluster size, taking a row's cluster to be itself and its matches."""
    rows = keys.searchsorted(sample.candidates.left)
    sizes = 1 + np.bincount(rows, matched * sample.weights, len(keys))
    shares = np.bincount(np.ceil(np.log2(sizes)).astype(int)) / len(keys)
    return {2**power: share for power, share in enumerate(shares.tolist())}


def _examples(
    pairs: np.ndarray, probabilities: np.ndarray, threshold: float, rng: np.random.Generator
) -> dict[str, list[ExamplePair]]:
    distinct = rng.permutation(np.unique(np.sort(pairs), axis=0, return_index=True)[1])
    rejected = distinct[probabilities[distinct] < threshold / 4]
    chosen = {
        "Sure": distinct[probabilities[distinct] >= _SURE],
        "Doubtful": distinct[np.abs(probabilities[distinct] - threshold) < _DOUBTFUL],
        "Rejected": rejected[np.argsort(-probabilities[rejected], kind="stable")],
    }
    return {
        title: [
            ExamplePair(left=pairs[p, 0], right=pairs[p, 1], probability=probabilities[p])
            for p in places[:_SHOWN]
        ]
        for title, places in chosen.items()
    }
