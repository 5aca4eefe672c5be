"""The scikit-learn transformer: the pipeline's learning code, in the calling process."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from bsse.errors import InputError
from bsse.evaluation.scorers import LabelScorer, PairScorer, TargetScorer
from bsse.execution.runner import LocalRunner
from bsse.ingest.features import CellProblems
from bsse.ingest.infer_schema import TrainingRows
from bsse.ingest.queries import read_queries
from bsse.ingest.source import Source
from bsse.io.inputs import Input, is_frame
from bsse.learning.examples.arrays import checked_answers, checked_pairs
from bsse.learning.examples.memory import MemoryExamples
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.reading import read_similarity
from bsse.learning.examples.types import Similarity
from bsse.learning.fit import fit_model
from bsse.learning.task import Reading, read_task, scaled_points
from bsse.learning.texts import (
    COUNTED_ROWS,
    fit_sketcher,
    plan_for,
    token_points,
    with_bits,
)
from bsse.model.embedding import Embedding, dense
from bsse.model.metadata import Neighbourhood
from bsse.schema.definition import Schema
from bsse.settings import AskedTask, Family, LearnSettings, Method, Scaling, check
from bsse.text.sketcher import Sketcher, TokenCounts

_FEATURES: dict[str, Any] = {
    "dtype": [np.float64, np.float32],
    "ensure_all_finite": "allow-nan",
    "accept_sparse": "csr",
}
_LEARNED = ("embedding_", "training_", "assessment_", "weights_", "grade_", "radius_")
_MOST_SCORED_QUERIES = 4096  # Bounds the time of `score`, where every query searches every row.
_DEFAULT_NEIGHBOURHOOD = Neighbourhood(k=8)  # for scoring targets with a model that saw none


class SimilarityEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn a weighted binary code in which similar rows are near.

    Parameters
    ----------
    n_bits : 1 to 4,096, or "auto" to stop where held-out quality stops rising.
    task : "classes" or "entities", to say what labels name. By default the data decide.
    method, projection, scaling : how the code is learned; "auto" races the choices.
    similarity : "label" or "target", to say what `y` is. By default, floats are targets.
    within : targets at most this far apart are similar. By default, each row's nearest are.
    category, text : names of a frame's columns that are of that kind, whatever they look like.
    output : "packed" for uint8 (n, ceil(bits / 8)) codes, lowest bit first, or "weighted" for
        float32 (n, bits) rows whose L1 distance is the codes' distance.
    keep_geometry : how much a joint code also keeps of the features' own layout.
    candidates, rebalance, shrinkage, random_pairs : boosting's settings.
    random_state : the seed.

    Attributes
    ----------
    weights_ : (bits,) float64, none negative.
    radius_ : the distance up to which a pair is called similar; None without examples.
    embedding_, training_ : the model, and how it was made.
    grade_, assessment_ : its held-out quality at the task, and as a judge of pairs.
    """

    def __init__(
        self,
        n_bits: int | Literal["auto"] = 128,
        *,
        task: AskedTask = "auto",
        method: Method = "auto",
        projection: Family = "auto",
        scaling: Scaling = "auto",
        similarity: Literal["auto", "label", "target"] = "auto",
        within: float | None = None,
        category: Sequence[str] = (),
        text: Sequence[str] = (),
        output: Literal["packed", "weighted"] = "packed",
        keep_geometry: float | None = None,
        candidates: int = 32,
        rebalance: bool = True,
        shrinkage: float = 0.5,
        random_pairs: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_bits = n_bits
        self.task = task
        self.method = method
        self.projection = projection
        self.scaling = scaling
        self.similarity = similarity
        self.within = within
        self.category = category
        self.text = text
        self.output = output
        self.keep_geometry = keep_geometry
        self.candidates = candidates
        self.rebalance = rebalance
        self.shrinkage = shrinkage
        self.random_pairs = random_pairs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        pairs: ArrayLike | None = None,
        similar: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels or targets `y`, or from (n, 2) row numbers `pairs`.

        `similar` flags each pair, and rows of one of `groups` stay on one side of the validation
        split. `X` is an array, a sparse matrix, or a frame with any columns that `build` takes.
        NaN in it is imputed; a row whose `y` is NaN or None is unlabelled.
        """
        for name in _LEARNED:  # A fit that fails must not leave an earlier model half in place.
            if hasattr(self, name):
                delattr(self, name)
        self._schema: Schema | None = None
        self._sketcher: Sketcher | None = None
        settings = self._settings()

        @cache  # A table's rows are counted only as it is read, which may ask twice.
        def similarity_for(n_rows: int) -> Similarity | None:
            if self.method == "plain" and y is None and pairs is None:
                return None
            return self._similarity(n_rows, y, pairs, similar, groups, settings.seed)

        # BLAS rounds differently on several threads, and the cluster's workers use one.
        with threadpool_limits(1):
            if (numbers := self._numbers(X)) is None:
                examples = self._from_table(X, similarity_for, settings)
            else:
                n_rows, width = numbers.shape
                similarity = _with_task(similarity_for(n_rows), numbers, settings)
                plan = plan_examples(similarity, n_rows, width, settings)
                examples = MemoryExamples(numbers, plan)
            if self._schema:
                settings = with_bits(settings, self._schema, asked=True)
            learned = fit_model(examples, settings, LocalRunner())
        self.embedding_ = learned.embedding
        self.training_ = learned.training
        self.assessment_ = learned.assessment
        self.weights_ = learned.embedding.weights
        self.grade_ = learned.grade
        self.radius_ = learned.assessment.calibration.radius if learned.assessment else None
        self._neighbourhood = learned.neighbourhood
        self._confidence = learned.confidence  # `build(model=...)` stores it.
        for message in learned.assessment.warnings if learned.assessment else []:
            warnings.warn(message, stacklevel=2)
        return self

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        pairs: ArrayLike | None = None,
        similar: ArrayLike | None = None,
    ) -> float:
        """Score the code when the rows of `X` search each other. Higher is better, up to 1.

        For labels it is the mean average precision, for targets the share of their variance that
        is predicted, and for pairs 1 less the log of a partner's rank over the log of the rows.
        """
        check_is_fitted(self)
        features = self._features(X, ensure_min_samples=2)
        similarity = self._similarity(features.shape[0], y, pairs, similar, None, 0)
        return _score_among(self.embedding_, self._neighbourhood, features, similarity)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the code of each row, in the form that `output` names."""
        check_is_fitted(self)
        codes = self.embedding_.encode(self._features(X))
        if self.output == "packed":
            return codes
        bits = np.unpackbits(codes, axis=1, count=len(self.weights_), bitorder="little")
        return bits * self.weights_.astype(np.float32)

    @property
    def _n_features_out(self) -> int:
        return -(-len(self.weights_) // 8) if self.output == "packed" else len(self.weights_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "embedding_")  # `n_features_in_` is set even by a fit that fails.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = self.method != "plain"
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _numbers(self, X: Any) -> Any:
        """Return dense or sparse numbers, or None for a table that needs `build`'s encoders."""
        if self.category or self.text:
            return None
        try:
            return validate_data(self, X, ensure_min_samples=2, **_FEATURES)
        except (TypeError, ValueError):
            if not is_frame(X):
                raise
            return None

    def _from_table(
        self, X: Any, similarity_for: Callable[[int], Similarity | None], settings: LearnSettings
    ) -> MemoryExamples:
        readings: list[Reading] = []

        def are_entities(source: Source) -> bool:
            schema, n_rows = source.schema, source.n_rows
            read = partial(token_points, schema, source.values(0, n_rows).take)
            similarity = similarity_for(n_rows)
            readings.append(read_task(settings.task, similarity, n_rows, read, schema.free_text))
            return readings[0].are_entities

        category = [self.category] if isinstance(self.category, str) else self.category
        text = [self.text] if isinstance(self.text, str) else self.text
        bits = None if settings.bits == "auto" else settings.bits
        rows = TrainingRows(
            Input(X, "X"), category=category, text=text, bits=bits, task=settings.task
        )
        source = rows.read(are_entities=are_entities)
        schema, n_rows = source.schema, source.n_rows
        similarity = similarity_for(n_rows)
        if readings:
            similarity = readings[0].applied_to(similarity)
        else:
            similarity = _with_task(similarity, source.features(0, n_rows), settings)
        self._schema = schema
        if schema.sketch:
            values = source.values(0, n_rows)
            sample = values.take(np.arange(0, n_rows, -(-n_rows // COUNTED_ROWS)))
            counts = TokenCounts.of(schema.sketched_fields, sample)
            self._sketcher = fit_sketcher(schema, counts, values.take, n_rows, similarity, settings)
        problems = CellProblems()
        features, _ = source.rows_of(0, n_rows, self._sketcher, problems)
        validate_data(self, X, skip_check_array=True)
        for note in source.warnings + problems.warnings(schema):
            warnings.warn(note, stacklevel=3)
        features = check_array(features, ensure_min_samples=2, **_FEATURES)
        plan = plan_for(schema, self._sketcher, similarity, n_rows, settings)
        plain = None
        if self._sketcher and schema.records and plan.gallery:
            plain = self._sketcher.plain_sketch(values.take(plan.gallery.rows))
        return MemoryExamples(features, plan, plain)

    def _features(self, X: Any, **checks: Any) -> Any:
        if schema := getattr(self, "_schema", None):
            batches = [rows.features for rows in read_queries(X, schema, sketcher=self._sketcher)]
            return np.concatenate(batches or [np.empty((0, schema.width))])
        return validate_data(self, X, reset=False, **checks, **_FEATURES)

    def _settings(self) -> LearnSettings:
        if self.output not in ("packed", "weighted"):
            raise InputError(f"output must be 'packed' or 'weighted', not {self.output!r}")
        if self.similarity not in ("auto", "label", "target"):
            raise InputError(f"similarity must be 'label' or 'target', not {self.similarity!r}")
        if self.task == "retrieval":
            raise InputError("retrieval needs a table of queries, so use bsse.build with link")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        shared = {
            name: getattr(self, name)
            for name in self.get_params()
            if name in LearnSettings.model_fields
        }
        return check(LearnSettings, shared | {"bits": self.n_bits, "seed": seed}, "parameters")

    def _similarity(
        self,
        n_rows: int,
        y: ArrayLike | None,
        pairs: ArrayLike | None,
        similar: ArrayLike | None,
        groups: ArrayLike | None,
        seed: int,
    ) -> Similarity:
        if y is not None and (pairs is not None or similar is not None):
            raise InputError("give y or pairs, not both")
        if y is None and pairs is None:
            raise InputError(
                "fit requires y to be passed, but the target y is None; or give pairs. "
                "Only method='plain' needs neither"
            )
        listed = None if pairs is None else checked_pairs(n_rows, pairs, similar)
        answers = checked_answers(n_rows, y, self.similarity, groups)
        similarity, _ = read_similarity(answers, listed, seed, LocalRunner())
        for note in listed.warnings if listed else []:
            warnings.warn(note, stacklevel=3)
        if self.within is not None and similarity.targets is None:
            raise InputError("within needs targets: give y as floats, or set similarity='target'")
        return similarity


def _with_task(
    similarity: Similarity | None, features: np.ndarray, settings: LearnSettings
) -> Similarity | None:
    def read(rows: np.ndarray) -> np.ndarray:
        return scaled_points(dense(features[rows]))

    reading = read_task(settings.task, similarity, features.shape[0], read, is_text=False)
    return reading.applied_to(similarity)


def _score_among(
    embedding: Embedding,
    neighbourhood: Neighbourhood | None,
    features: np.ndarray,
    similarity: Similarity,
) -> float:
    """Return the mean score of a code, with the rows of `features` searching each other."""
    rng = np.random.default_rng(0)
    if similarity.pairs is not None:
        pairs = similarity.rows[similarity.pairs[similarity.similar]]
        both_ways = rng.permutation(np.vstack([pairs, pairs[:, ::-1]]))
        queries, partners = both_ways[:_MOST_SCORED_QUERIES].T
        scorer = PairScorer(dense(features), queries, np.arange(features.shape[0]), partners)
        return float(scorer.score(embedding).mean())
    labelled = dense(features[similarity.rows])
    rows = np.arange(len(labelled))
    queries = rng.permutation(rows)[:_MOST_SCORED_QUERIES]
    if similarity.labels is not None:
        return float(
            LabelScorer(labelled, queries, rows, similarity.labels).score(embedding).mean()
        )
    assert similarity.targets is not None
    spreads = similarity.targets.std(axis=0)
    targets = similarity.targets / np.where(spreads > 0, spreads, 1)
    neighbourhood = neighbourhood or _DEFAULT_NEIGHBOURHOOD
    k = min(neighbourhood.k, len(rows) - 1)  # A row is never its own neighbour.
    target_scorer = TargetScorer(labelled, queries, rows, targets)
    return float(target_scorer.score(embedding, neighbourhood.model_copy(update={"k": k})).mean())
