"""What a worker measures on one fold, for the grade and the calibration."""

from dataclasses import dataclass

import numpy as np

from bsse.learning.examples.records import Fold, Partition
from bsse.learning.pair_calibration import code_distances
from bsse.learning.recipes import Configuration
from bsse.learning.selection.fold_scorer import SCORE, FoldScorer, Measures
from bsse.learning.selection.neighbourhoods import linear_fit
from bsse.learning.selection.trials import TrialRunner
from bsse.model.embedding import Embedding
from bsse.model.scaling import Scaler, fit_scaler
from bsse.model.spaces import COSINE, PLAIN_DISTANCES, TOKENS, CodeSpace, PlainSpace, spread_of

_PREFIXES = 16
_BATCH_VALUES = 2**18
_QUICK_NEIGHBOURHOOD = -1  # a weighted mean


@dataclass(frozen=True)
class CodeEvidence:
    """Distances are shares of the code's whole weight, so that two folds' models compare."""

    measures: Measures
    prefix_distances: np.ndarray  # (lengths, pairs) by the first bits, and last by all of them
    partner_distances: np.ndarray
    random_distances: np.ndarray


@dataclass(frozen=True)
class PlainEvidence:
    fold: Fold
    rows: int  # that were searched
    measures: Measures
    pair_distances: dict[str, np.ndarray]  # by each plain distance
    linear_errors: np.ndarray | None
    variance: float | None  # of the targets


def prefix_lengths(n_bits: int) -> np.ndarray:
    return np.geomspace(1, n_bits, _PREFIXES).round().astype(int)


def plain_pair_distances(space: PlainSpace, features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    rows, places = np.unique(pairs, return_inverse=True)
    points = space.points(features[rows])
    batches = np.array_split(
        places.reshape(-1, 2), 1 + pairs.size * points.shape[1] // _BATCH_VALUES
    )
    return np.concatenate([space.paired(*points[batch.T]) for batch in batches])


def examine_code(bench: TrialRunner, code: Configuration | Embedding, number: int) -> CodeEvidence:
    """An entry is first trained, in full, without the fold."""
    examples = bench.examples
    gallery, fold = examples.gallery(), examples.fold(number)
    embedding = code if isinstance(code, Embedding) else bench.fit(code, gallery, number)
    exam = FoldScorer(examples.outline, gallery, fold)
    measures = exam.measures(CodeSpace(embedding), embedding.scaler, bench.choices(number))
    partners = np.column_stack([fold.queries[: len(fold.partners)], fold.partners])
    if not len(partners):
        partners = fold.pairs[fold.similar]
    rows = np.union1d(np.vstack([fold.pairs, fold.random_pairs]), partners)
    codes = embedding.encode(gallery.features[gallery.places(rows)])
    shares = embedding.weights / (embedding.weights.sum() or 1)
    pairs = rows.searchsorted(fold.pairs)
    return CodeEvidence(
        measures,
        np.array([code_distances(codes, pairs, shares[:n]) for n in prefix_lengths(len(shares))]),
        code_distances(codes, rows.searchsorted(partners), shares),
        code_distances(codes, rows.searchsorted(fold.random_pairs), shares),
    )


def plain_scores(bench: TrialRunner, number: int) -> np.ndarray:
    """For each plain distance, the sum of its scores on a fold."""
    gallery = bench.examples.plain_gallery()
    exam, (scaler, spaces) = bench.race_exam(gallery, number), _plain_spaces(gallery)
    quick = bench.choices(number)[_QUICK_NEIGHBOURHOOD:] * (
        bench.examples.outline.task == "targets"
    )
    return np.array([exam.measures(s, scaler, quick)[SCORE].sum() for s in spaces.values()])


def examine_plain(bench: TrialRunner, name: str, number: int) -> PlainEvidence:
    examples = bench.examples
    gallery, fold = examples.plain_gallery(), examples.fold(number)
    exam, (scaler, spaces) = FoldScorer(examples.outline, gallery, fold), _plain_spaces(gallery)
    pairs, linear_errors, variance = gallery.places(fold.pairs), None, None
    if (targets := gallery.selection.targets) is not None:
        variance = float(exam.in_units(targets.var(axis=0)))
        linear_errors = exam.in_units(linear_fit(gallery, exam.searched, exam.queries)[1])
    return PlainEvidence(
        fold,
        len(exam.searched),
        exam.measures(spaces[COSINE if name == TOKENS else name], scaler, bench.choices(number)),
        {key: plain_pair_distances(s, gallery.features, pairs) for key, s in spaces.items()},
        linear_errors,
        variance,
    )


def _plain_spaces(gallery: Partition) -> tuple[Scaler, dict[str, PlainSpace]]:
    some = gallery.features[:: 1 + gallery.features.size // (8 * _BATCH_VALUES)]
    scaler = fit_scaler(some, "standard")
    spread = spread_of(scaler.impute(some))
    return scaler, {name: PlainSpace.of(name, scaler, spread) for name in PLAIN_DISTANCES}
