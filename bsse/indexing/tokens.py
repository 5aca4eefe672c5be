"""Counting a table's tokens on the workers, and learning their weights."""

import io
from functools import partial

import numpy as np

from bsse.execution.runner import Runner
from bsse.learning.examples.types import Similarity
from bsse.learning.texts import COUNTED_ROWS, fit_sketcher
from bsse.settings import LearnSettings
from bsse.staging.staged_input import StagedInput
from bsse.text.sketcher import TokenCounts

_COUNTING_TASKS = 8  # The sample is small, so more tasks would gain little.


def weigh_tokens(
    runner: Runner, staged: StagedInput, similarity: Similarity | None, settings: LearnSettings
) -> bytes:
    """Count the tokens and learn their weights. Returns the sketcher in its stored form."""
    n_tasks = min(_COUNTING_TASKS, len(staged.chunks))
    runner.map(partial(_count, staged, n_tasks), range(n_tasks), "count tokens")
    return runner.call(partial(_fit, staged, n_tasks, similarity, settings), "weigh tokens")


def _count(staged: StagedInput, n_tasks: int, task: int) -> None:
    """Count the tokens in one task's share of a uniform sample of the rows."""
    rng, n_rows = np.random.default_rng(0), staged.n_rows
    rows = np.sort(rng.choice(n_rows, min(n_rows, COUNTED_ROWS), replace=False))
    values = staged.values(np.array_split(rows, n_tasks)[task])
    counted = TokenCounts.of(staged.source.schema.sketched_fields, values)
    with staged.folder.writing(f"counts/{task}.npz", durable=False) as file:
        np.savez(file, **counted._asdict())


def _fit(
    staged: StagedInput, n_tasks: int, similarity: Similarity | None, settings: LearnSettings
) -> bytes:
    stored = (np.load(io.BytesIO(staged.folder.read(f"counts/{t}.npz"))) for t in range(n_tasks))
    counted = TokenCounts.merged(
        [TokenCounts(part["hashes"], part["counts"], int(part["rows"])) for part in stored]
    )
    schema = staged.source.schema
    return fit_sketcher(
        schema, counted, staged.values, staged.n_rows, similarity, settings
    ).to_bytes()
