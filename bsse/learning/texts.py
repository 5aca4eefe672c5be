"""Learning from rows with text, for the estimator and for a build.

Such rows get further features from their tokens. Records, which name entities, get a random sketch,
and the examples teach what each token weighs. Other rows get the topics of their text.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bsse.ingest.infer_schema import TEXT_BITS
from bsse.learning.examples import split
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.sampler import sample_rows
from bsse.learning.examples.types import ExamplePlan, Similarity, TokenSketch, no_rows
from bsse.learning.task import ReadValues
from bsse.learning.token_weights import FEWEST_PAIRS, learn_token_weights
from bsse.learning.topics import TOPIC_ROWS, with_topics
from bsse.schema.blocks import column_blocks
from bsse.schema.definition import Schema
from bsse.settings import LearnSettings
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, TokenCounts
from bsse.text.tokens import NumberScale

_Settings = TypeVar("_Settings", bound=LearnSettings)

COUNTED_ROWS = 2**17  # Tokens are counted in this many rows. More would tell rarer ones apart.
_BITS_WITHOUT_TEXT = 128  # Records with no free text have few tokens, so the default length serves.
_NUMBER_SCALE_ROWS = 4096  # Bounds the rows that are read to find the scale of number columns.
_MOST_TEXT_BLOCKS = 8  # More text columns would each get too few features of their own.
_MOST_PLANNED_ROWS = 2**14  # A code of signs needs examples only to be graded.
_MOST_TOKEN_PAIRS = 1500  # Token weights have few parameters, so more pairs would mostly add time.
_NEGATIVE_POOL_ROWS = 2**14  # More rows hold harder negatives, and take longer to search.


def entities_of(similarity: Similarity) -> np.ndarray:
    """Return each position's first label, or the cluster that similar pairs connect it to."""
    if similarity.labels is not None:
        return similarity.labels[:, 0]
    assert similarity.pairs is not None
    ends = similarity.pairs[similarity.similar].T
    size = len(similarity.rows)
    return connected_components(sparse.coo_array((np.ones(ends.shape[1]), ends), (size, size)))[1]


def token_points(schema: Schema, values: ReadValues, rows: np.ndarray) -> np.ndarray:
    """Sketch some rows by the rarity of their tokens among themselves, for `read_task`."""
    table, fields = values(rows), schema.sketched_fields
    scale = NumberScale.fit(Records(fields, table).numbers)
    counts = TokenCounts.of(fields, table)
    return Sketcher.unlearned(fields, TEXT_BITS, counts, scale).sketch(table)


def with_bits(settings: _Settings, schema: Schema, asked: bool) -> _Settings:
    """Give records the number of bits that suits their text, unless the user `asked` for one."""
    if not schema.records or (asked and settings.bits != "auto"):
        return settings
    return settings.model_copy(
        update={"bits": TEXT_BITS if schema.free_text else _BITS_WITHOUT_TEXT}
    )


def fit_sketcher(
    schema: Schema,
    counts: TokenCounts,
    values: ReadValues,
    n_rows: int,
    similarity: Similarity | None,
    settings: LearnSettings,
) -> Sketcher:
    """Weigh tokens by their rarity, and also by the examples where there are enough fair ones."""
    rng = np.random.default_rng([settings.seed, 8])
    fields = schema.sketched_fields
    sample = Records(fields, values(sample_rows(n_rows, no_rows(), _NUMBER_SCALE_ROWS, rng)))
    plain = Sketcher.unlearned(fields, schema.sketch, counts, NumberScale.fit(sample.numbers))
    if not schema.records:
        n_indexed = (similarity and similarity.first_linked) or n_rows
        texts = values(sample_rows(n_indexed, no_rows(), TOPIC_ROWS, rng))
        # Each column can then be weighed. A pair's words may meet across columns, so they share.
        is_apart = similarity and similarity.pairs is None and len(fields) <= _MOST_TEXT_BLOCKS
        groups = np.eye(len(fields), dtype=bool) if is_apart else np.ones((1, len(fields)), bool)
        return with_topics(plain, groups, texts, settings.seed)
    if similarity is None or similarity.picked or settings.method == "plain":
        return plain
    pairs = _similar_pairs(similarity, rng)
    pairs = pairs[_trains_token_weights(similarity, settings.seed)[pairs[:, 0]]]
    pairs = similarity.rows[pairs[:_MOST_TOKEN_PAIRS]]
    if len(pairs) < FEWEST_PAIRS:
        return plain
    rows = np.union1d(pairs, sample_rows(n_rows, no_rows(), _NEGATIVE_POOL_ROWS, rng))
    _, labelled, positions = np.intersect1d(rows, similarity.rows, return_indices=True)
    entities = np.arange(len(rows)) + len(similarity.rows)  # An unlabelled row is its own entity.
    entities[labelled] = entities_of(similarity)[positions]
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
    """Run `plan_examples`, but never hold out an entity that trained the token weights."""
    if not schema.records:
        plan = plan_examples(similarity, n_rows, schema.width, settings)
        blocks = column_blocks(schema, sketcher)
        return replace(plan, summary=plan.summary.model_copy(update={"blocks": blocks}))
    assert sketcher is not None
    has_vector = any(column.kind == "list" for column in schema.columns)
    beside_numbers = schema.many_numbers or (has_vector and not schema.free_text)
    update: dict[str, Any] = {
        "sketch": TokenSketch(width=schema.sketch, beside_numbers=beside_numbers)
    }
    if similarity and similarity.picked and not beside_numbers:
        # Answers to `bsse suggest` can neither train nor grade a code of signs.
        similarity = None
        update |= {"kind": "pairs", "picked": True}
    if similarity:
        if sketcher.is_learned:
            used = _trains_token_weights(similarity, settings.seed)
            similarity = replace(similarity, training_only=used)
        similarity = _subsample(similarity, np.random.default_rng(settings.seed))
    plan = plan_examples(similarity, n_rows, schema.width, settings)
    return replace(plan, summary=plan.summary.model_copy(update=update))


def _similar_pairs(similarity: Similarity, rng: np.random.Generator) -> np.ndarray:
    """Return shuffled pairs of positions: the listed ones, or a chain through each label's rows."""
    if similarity.pairs is not None:
        return rng.permutation(similarity.pairs[similarity.similar])
    labels = entities_of(similarity)
    order = np.lexsort((rng.random(len(labels)), labels))
    chain = np.column_stack([order[:-1], order[1:]])
    return rng.permutation(chain[labels[order[:-1]] == labels[order[1:]]])


def _trains_token_weights(similarity: Similarity, seed: int) -> np.ndarray:
    """Flag the positions of a random half of the entities. The other half is left to grade."""
    return split.shuffle_units(entities_of(similarity), np.random.default_rng([seed, 9])) % 2 == 1


def _subsample(similarity: Similarity, rng: np.random.Generator) -> Similarity:
    """Keep whole entities, up to `_MOST_PLANNED_ROWS` rows. Those with a partner go first."""
    if len(similarity.rows) <= _MOST_PLANNED_ROWS:
        return similarity
    pairs, similar = similarity.pairs, similarity.similar
    partnered = no_rows() if pairs is None else pairs[similar].ravel()
    entities = split.shuffle_units(entities_of(similarity), rng)
    kept = split.whole_units(entities, _MOST_PLANNED_ROWS, partnered)
    changes = {}
    for name in ("rows", "labels", "groups", "training_only"):
        if (array := getattr(similarity, name)) is not None:
            changes[name] = array[kept]
    if pairs is not None and similar is not None:
        inside = np.isin(pairs, kept).all(axis=1)
        changes |= {"pairs": kept.searchsorted(pairs[inside]), "similar": similar[inside]}
        if similarity.weights is not None:
            changes["weights"] = similarity.weights[inside]
    return replace(similarity, **changes)
