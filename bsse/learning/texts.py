"""Learning from rows with text, for the estimator and for a build."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bsse.ingest.infer_schema import TEXT_BITS
from bsse.kernels.overlap import dot_products
from bsse.learning.examples import split
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.records import ExamplePlan, Similarity
from bsse.learning.examples.sampler import sample_rows
from bsse.learning.token_weights import FEWEST_PAIRS, learn_token_weights
from bsse.schema.definition import Schema
from bsse.settings import LearnSettings
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, TokenCounts
from bsse.text.tokens import NumberScale

Values = Callable[[np.ndarray], pa.Table]
"""The values of any rows."""
Settings = TypeVar("Settings", bound=LearnSettings)

COUNTED_ROWS = 2**17
_GAUGE_ROWS = 4096
_PLANNED_ROWS = 2**14  # A code of signs needs examples only to be graded.
_TAUGHT_PAIRS = 1500
_GALLERY_ROWS = 2**14
_TELLING_PAIRS = 500
_FEWEST_ENTITIES = 8
_ALIKE = 0.3  # Rows of one class share a few words; this far above other rows, they share most.


def entities_of(similarity: Similarity) -> np.ndarray:
    """For each place: its first label, or the group that similar pairs connect it to."""
    if similarity.labels is not None:
        return similarity.labels[:, 0]
    assert similarity.pairs is not None
    ends, size = similarity.pairs[similarity.similar].T, len(similarity.rows)
    return connected_components(sparse.coo_array((np.ones(ends.shape[1]), ends), (size, size)))[1]


def similar_pairs(similarity: Similarity, rng: np.random.Generator) -> np.ndarray:
    """Places, in random order: the listed pairs, or a chain through each label's rows."""
    if similarity.pairs is not None:
        return rng.permutation(similarity.pairs[similarity.similar])
    labels = entities_of(similarity)
    order = np.lexsort((rng.random(len(labels)), labels))
    chain = np.column_stack([order[:-1], order[1:]])
    return rng.permutation(chain[labels[order[:-1]] == labels[order[1:]]])


def labels_name_entities(similarity: Similarity | None, schema: Schema, values: Values) -> bool:
    """Whether the examples say which rows are one thing, rather than one kind of thing."""
    if similarity is None or split.task_of(similarity) in ("pairs", "entities"):
        return True
    if similarity.labels is None or not schema.free_text:
        return False
    rng = np.random.default_rng(0)
    pairs = similar_pairs(similarity, rng)[:_TELLING_PAIRS]
    if not len(pairs) or len(np.unique(similarity.labels[:, 0])) < _FEWEST_ENTITIES:
        return False
    rows, places = np.unique(pairs, return_inverse=True)
    table, fields = values(similarity.rows[rows]), schema.sketched_fields
    records = Records(fields, table)
    plain = Sketcher.unlearned(
        fields, 1, TokenCounts.of(fields, table), NumberScale.fit(records.numbers)
    )
    tokens, *_, weights = plain.weigh(records)
    own = np.arange(len(rows)).repeat(2).reshape(-1, 2)
    lengths = np.sqrt(dot_products(tokens, weights, own)) + 1e-9
    alike, apart = (
        np.median(dot_products(tokens, weights, some) / lengths[some].prod(axis=1))
        for some in (places, np.column_stack([places[:, 0], np.roll(places[:, 1], 1)]))
    )
    return bool(alike - apart >= _ALIKE)


def with_bits(settings: Settings, schema: Schema, asked: bool) -> Settings:
    """Records have as many bits as were `asked` for, or else what suits their text."""
    if not schema.records or (asked and settings.bits != "auto"):
        return settings
    return settings.model_copy(update={"bits": TEXT_BITS if schema.free_text else 128})


def fit_sketcher(
    schema: Schema,
    counted: TokenCounts,
    values: Values,
    n_rows: int,
    similarity: Similarity | None,
    settings: LearnSettings,
) -> Sketcher:
    rng, fields = np.random.default_rng([settings.seed, 8]), schema.sketched_fields
    none = np.zeros(0, np.int64)
    numbers = Records(fields, values(sample_rows(n_rows, none, _GAUGE_ROWS, rng))).numbers
    plain = Sketcher.unlearned(fields, schema.sketch, counted, NumberScale.fit(numbers))
    if similarity is None or similarity.picked or not schema.records or settings.method == "plain":
        return plain
    pairs = similar_pairs(similarity, rng)
    pairs = similarity.rows[
        pairs[_teachers(similarity, settings.seed)[pairs[:, 0]]][:_TAUGHT_PAIRS]
    ]
    if len(pairs) < FEWEST_PAIRS:
        return plain
    rows = np.union1d(pairs, sample_rows(n_rows, none, _GALLERY_ROWS, rng))
    _, known, places = np.intersect1d(rows, similarity.rows, return_indices=True)
    entities = np.arange(len(rows)) + len(similarity.rows)
    entities[known] = entities_of(similarity)[places]
    return learn_token_weights(
        plain, values(rows), rows.searchsorted(pairs), entities, settings.seed
    )


def plan_for(
    schema: Schema,
    sketcher: Sketcher | None,
    similarity: Similarity | None,
    n_rows: int,
    settings: LearnSettings,
) -> ExamplePlan:
    """As `plan_examples`, with no grade resting on the entities that taught the token weights."""
    if not schema.records:
        return plan_examples(similarity, n_rows, schema.width, settings)
    assert sketcher is not None
    has_vector = any(column.kind == "list" for column in schema.columns)
    measured = schema.many_numbers or (has_vector and not schema.free_text)
    update: dict[str, Any] = {"sketch": schema.sketch, "measured": measured}
    if similarity and similarity.picked and not measured:  # They could neither teach nor grade.
        similarity, update = None, update | {"kind": "pairs", "picked": True}
    if similarity:
        spent = _teachers(similarity, settings.seed) if sketcher.is_learned else None
        similarity = _fewer(replace(similarity, spent=spent), np.random.default_rng(settings.seed))
    plan = plan_examples(similarity, n_rows, schema.width, settings)
    return replace(plan, outline=plan.outline.model_copy(update=update))


def _teachers(similarity: Similarity, seed: int) -> np.ndarray:
    """bool for each place: those of half the entities."""
    return split.random_turns(entities_of(similarity), np.random.default_rng([seed, 9])) % 2 == 1


def _fewer(given: Similarity, rng: np.random.Generator) -> Similarity:
    if len(given.rows) <= _PLANNED_ROWS:
        return given
    entities = entities_of(given)
    first = np.zeros(0, np.int64) if given.pairs is None else given.pairs[given.similar].ravel()
    kept = split.whole_units(split.random_turns(entities, rng), _PLANNED_ROWS, first)
    own = {name: getattr(given, name) for name in ("rows", "labels", "groups", "spent")}
    changes = {name: array[kept] for name, array in own.items() if array is not None}
    if given.pairs is not None and given.similar is not None:
        inside = np.isin(given.pairs, kept).all(axis=1)
        changes |= {
            "pairs": kept.searchsorted(given.pairs[inside]),
            "similar": given.similar[inside],
        }
    return replace(given, **changes)
