"""Where a build finds its examples: in the staged input, and in the table of pairs."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.runner import Runner
from bsse.ingest.pairs import OnUnknown, Pairs, PairTable
from bsse.learning.examples.reading import GROUP, LabelColumns, read_similarity
from bsse.learning.examples.types import Similarity
from bsse.learning.task import Reading, read_linked, read_task, scaled_points
from bsse.learning.texts import token_points
from bsse.settings import AskedTask
from bsse.staging.staged_input import StagedInput
from bsse.storage.holdout import NO_PARTNER

_SAVED = "similarity.npz"
_READING = "task.json"
_HOLDOUT = "holdout.npy"
_HOLDOUT_ROWS = 200, 2000  # A score on so many rows is known to within a few points.
_HOLDOUT_VALUES = 2**20  # Every version stores the holdout, so wide rows are fewer.


def staged_similarity(
    runner: Runner, staged: StagedInput, pairs: PairTable | None, seed: int, entities: bool = False
) -> tuple[Similarity | None, list[str]]:
    schema = staged.source.schema
    if pairs is None and not schema.answers:
        return None, []
    listed = runner.call(partial(_as_rows, pairs, staged), "read pairs") if pairs else None
    read = partial(staged.chunk_meta, names=[*schema.answers, GROUP])
    shape = staged.n_rows, staged.chunk_rows
    answers = LabelColumns(read, *shape, schema.label, schema.targets, bool(schema.group), entities)
    similarity, warnings = read_similarity(answers, listed, seed, runner)
    first_linked = staged.source.n_rows if staged.link else None
    return replace(similarity, first_linked=first_linked), warnings


def staged_task(
    runner: Runner, staged: StagedInput, similarity: Similarity | None, asked: AskedTask
) -> Reading:
    """Decide once what the examples name, since the schema may already rest on the decision."""
    if not staged.folder.exists(_READING):
        schema = staged.source.schema
        read = partial(_points, staged)
        decide = partial(read_task, asked, similarity, staged.n_rows, read, schema.free_text)
        if asked == "auto" and similarity and staged.link and not similarity.picked:
            decide = partial(
                read_linked, similarity, read if schema.records else None, staged.values
            )
        staged.folder.write(_READING, json.dumps(runner.call(decide, "read labels")).encode())
    return Reading(*json.loads(staged.folder.read(_READING)))


def save_similarity(staged: StagedInput, similarity: Similarity | None) -> None:
    """Keep the examples for the stage that trains the matcher."""
    arrays = {k: v for k, v in (vars(similarity) if similarity else {}).items() if v is not None}
    with staged.folder.writing(_SAVED) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_similarity(staged: StagedInput) -> Similarity | None:
    arrays = np.load(io.BytesIO(staged.folder.read(_SAVED)), allow_pickle=False)
    return Similarity(**arrays) if arrays else None


def save_holdout(staged: StagedInput, similarity: Similarity, held_out: np.ndarray) -> None:
    """Choose the rows on which later versions are compared: held-out ones, if there are any."""
    rows = similarity.rows[:, None]
    if similarity.pairs is not None:
        rows = similarity.rows[similarity.pairs[similarity.similar]]
    unseen = rows[np.isin(rows[:, 0], held_out)]
    most = int(np.clip(_HOLDOUT_VALUES // staged.source.schema.width, *_HOLDOUT_ROWS))
    rows = np.random.default_rng(0).permutation(unseen if len(unseen) else rows)[:most]
    if similarity.pairs is not None:
        partners = np.setdiff1d(rows[:, 1], rows[:, 0])
        rows = np.vstack([rows, np.column_stack([partners, np.full(len(partners), NO_PARTNER)])])
    with staged.folder.writing(_HOLDOUT) as file:
        np.save(file, rows[np.argsort(rows[:, 0], kind="stable")])


def load_holdout(staged: StagedInput) -> np.ndarray:
    """Read the held-out row numbers as (rows, 1), or as (rows, 2) with their partners."""
    if not staged.folder.exists(_HOLDOUT):
        return np.zeros((0, 1), np.int64)
    return np.load(io.BytesIO(staged.folder.read(_HOLDOUT)))


def _points(staged: StagedInput, rows: np.ndarray) -> np.ndarray:
    if staged.source.schema.sketch:
        return token_points(staged.source.schema, staged.values, rows)
    chunks, places = np.divmod(rows, staged.chunk_rows)
    features = np.empty((len(rows), staged.source.schema.width))
    for chunk in np.unique(chunks):
        features[chunks == chunk] = staged.column_features(chunk)[places[chunks == chunk]]
    return scaled_points(features)


def _as_rows(pairs: PairTable, staged: StagedInput) -> Pairs:
    indexed = partial(_ids, replace(staged, link=None)), staged.source.schema.id_type
    # An unknown row number more likely means that all of them count from 1, so it is refused.
    unknown: OnUnknown = "skip unless most" if staged.source.schema.id_column else "refuse"
    if staged.link is None:
        return pairs.pairs(*indexed, unknown)
    linked = partial(_ids, staged.link), staged.link.source.schema.id_type
    try:
        links = pairs.across(linked, indexed, unknown=unknown)
    except InputError as error:
        raise InputError(
            f"{error}. With --link, `left` holds that table's ids and `right` DATA's"
        ) from None
    return links.cleaned(staged.source.n_rows)


def _ids(staged: StagedInput) -> Iterator[pa.Array]:
    return (staged.chunk_meta(chunk, ["id"])["id"].combine_chunks() for chunk in staged.chunks)
