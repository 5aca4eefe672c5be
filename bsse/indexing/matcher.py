"""The stages of a build that train the matcher, and that review a round of answers."""

from functools import partial

from bsse.execution.job import StageResult
from bsse.execution.runner import Runner
from bsse.folder import Checksums
from bsse.indexing.similarity import load_similarity
from bsse.linkage.active_learning.rounds import summarise_round
from bsse.linkage.blocking.nearest_codes import NearestCodes
from bsse.linkage.partitions import RecordPartitions, forget_downloads
from bsse.linkage.training.train import train_matcher
from bsse.staging.staged_input import StagedInput
from bsse.storage.names import MATCHER, TREES
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version, write_record

_NO_MATCHER = "No similar pair is among the candidates, so there is no matcher. Check the examples."


def write_matcher(runner: Runner, staged: StagedInput, draft: Version, seed: int) -> StageResult:
    tables, folder = StoredTables(draft), staged.folder / "partitions"
    partitions = RecordPartitions.write(runner, folder, tables.stores, with_values=True)
    NearestCodes(draft, partitions, tables.query_table).run(runner)
    files = runner.call(partial(_train, staged, partitions, draft.unread(), seed), "train matcher")
    return StageResult(
        files, [] if files or draft.aspect.training.kind == "none" else [_NO_MATCHER]
    )


def review_round(runner: Runner, draft: Version, before: Version | None) -> StageResult:
    task = partial(_review, draft.unread(), before and before.unread())
    return StageResult(runner.call(task, "review"))


def _train(
    staged: StagedInput, partitions: RecordPartitions, draft: Version, seed: int
) -> Checksums:
    trained = train_matcher(draft, load_similarity(staged), partitions, seed)
    forget_downloads()
    if trained is None:
        return {}
    matcher, info = trained
    files = {MATCHER: matcher.to_bytes(), TREES: matcher.trees.encode()}
    written = {name: draft.folder.write(name, content) for name, content in files.items()}
    return written | write_record(draft.folder, info)


def _review(draft: Version, before: Version | None) -> Checksums:
    return write_record(draft.folder, summarise_round(draft, before))
