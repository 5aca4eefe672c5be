"""Where a build finds its examples: in the staged input, and in the table of pairs."""

from functools import partial
from typing import Any

from distributed import Client

from bsse.data.pairs import read_pairs
from bsse.data.schema import Schema
from bsse.jobs.cluster import run_tasks
from bsse.jobs.ingest import Staged
from bsse.learning.examples.reading import Answers, read_similarity
from bsse.learning.examples.records import Similarity


def staged_similarity(
    client: Client, staged: Staged, schema: Schema, pairs: Any, seed: int
) -> tuple[Similarity | None, list[str]]:
    if pairs is None and not schema.label and not schema.targets:
        return None, []
    listed = None if pairs is None else read_pairs(pairs, staged.ids, schema.id_type)
    shape = staged.array.n_rows, staged.array.chunk_rows
    answers = Answers(staged.chunk_meta, *shape, schema.label, schema.targets, bool(schema.group))
    return read_similarity(
        answers, listed, seed, partial(run_tasks, client, description="examples")
    )
