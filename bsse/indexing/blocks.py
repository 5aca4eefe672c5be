"""The stage of a build that learns the blocking rules of records, and writes `blocks/`."""

from functools import partial

from bsse.execution.job import StageResult
from bsse.folder import Checksums
from bsse.indexing.draft import Draft
from bsse.indexing.similarity import load_similarity
from bsse.indexing.tables import write_blocks
from bsse.linkage.blocking.learn_rules import learn_rules
from bsse.staging.staged_input import StagedInput
from bsse.storage.versions import Version, write_record


def build_blocks(draft: Draft, so_far: Version, staged: StagedInput, seed: int) -> StageResult:
    """A reused model brings its rules, so that its indexes share their keys."""
    runner, learned = draft.job.runner, {}
    if not so_far.blocking:
        learned = runner.call(partial(_learn, so_far.unread(), staged, seed), "learn blocking")
        files = so_far.manifest.files | learned
        so_far = Version(so_far.folder, so_far.manifest.model_copy(update={"files": files}))
    if not so_far.blocking:
        return StageResult()
    layout, written = write_blocks(runner, so_far, draft.job.work / "tables")
    draft.save_layout(layout)
    return StageResult(learned | written)


def _learn(draft: Version, staged: StagedInput, seed: int) -> Checksums:
    has_examples = draft.manifest.origin is None  # A reused model's examples stay behind.
    info = learn_rules(draft, load_similarity(staged) if has_examples else None, seed)
    return write_record(draft.folder, info) if info else {}
