"""Where a build finds its examples: in the staged input, and in the table of pairs."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from bsse.data.pairs import Pairs, PairTable
from bsse.jobs.ingest import Staged
from bsse.learning.examples.reading import GROUP, Answers, read_similarity
from bsse.learning.examples.records import Similarity
from bsse.runner import Runner


def staged_similarity(
    runner: Runner, staged: Staged, pairs: PairTable | None, seed: int
) -> tuple[Similarity | None, list[str]]:
    schema = staged.source.schema
    if pairs is None and not schema.answers:
        return None, []
    listed = runner.call(partial(_as_rows, pairs, staged), "read pairs") if pairs else None
    read = partial(staged.chunk_meta, names=[*schema.answers, GROUP])
    shape = staged.source.n_rows, staged.chunk_rows
    answers = Answers(read, *shape, schema.label, schema.targets, bool(schema.group))
    return read_similarity(answers, listed, seed, runner)


def _as_rows(pairs: PairTable, staged: Staged) -> Pairs:
    def ids() -> Iterator[pa.Array]:
        return (staged.chunk_meta(chunk, ["id"])["id"].combine_chunks() for chunk in staged.chunks)

    return pairs.pairs(ids, staged.source.schema.id_type)
