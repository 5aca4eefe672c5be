"""The stages of a build that train the matcher, and review a round of answers."""

from functools import partial

from bsse.execution.runner import Runner
from bsse.folder import Checksums
from bsse.indexing.draft import StageResult
from bsse.indexing.similarity import load_similarity
from bsse.linkage.active_learning.rounds import review
from bsse.linkage.blocking.nearest_codes import Search
from bsse.linkage.partitions import INDEX, RecordPartitions
from bsse.linkage.scoring.scorer import Comparer
from bsse.linkage.stored_records import POOL_ROWS, StoredRows, sample_of
from bsse.linkage.training.train import train_matcher
from bsse.staging.staged_input import StagedInput
from bsse.storage.names import MATCHER, TREES
from bsse.storage.versions import Version, write_record

_DESK_POOL_ROWS = 1500


def make_matcher(runner: Runner, staged: StagedInput, draft: Version, seed: int) -> StageResult:
    """Answers bring their own pairs, so only other examples need every row's candidates."""
    desk, has_examples = None, draft.training.kind != "none"
    if has_examples and not draft.training.picked:
        stores = [draft.store, *filter(None, [draft.link])]
        desk = RecordPartitions.lay_out(runner, staged.folder / "matching", stores, has_values=True)
        last, sketcher = len(stores) - 1, partial(getattr, staged, "sketcher")
        for asked, among in {(last, INDEX), (INDEX, last)}:
            Search(desk, asked, among, draft.embedding.weights, sketcher).run(runner)
    files = runner.call(partial(_train, staged, desk, draft.unread(), seed), "train matcher")
    if desk:
        desk.folder.remove()
    lacking = "No similar pair is among the candidates, so there is no matcher. Check the examples."
    return StageResult(files, [lacking] * (has_examples and not files))


def review_round(runner: Runner, draft: Version, before: Version | None) -> StageResult:
    task = partial(_review, draft.unread(), before and before.unread())
    return StageResult(runner.call(task, "review"))


def _train(
    staged: StagedInput, desk: RecordPartitions | None, draft: Version, seed: int
) -> Checksums:
    assert staged.sketcher is not None
    comparer = Comparer(staged.sketcher, draft.embedding.weights, 0, draft.manifest.rows)
    stored = StoredRows(draft)
    source = desk or stored
    fetch = partial(source.cards, context=bool(desk or draft.link))
    asked = (
        sample_of(stored.asking, _DESK_POOL_ROWS, seed) if desk else stored.sample(POOL_ROWS, seed)
    )
    examples = load_similarity(staged)
    trained = train_matcher(
        comparer, fetch, source.candidates, asked, stored.asking.start, examples, seed
    )
    if trained is None:
        return {}
    matcher, about = trained
    files = {MATCHER: matcher.to_bytes(), TREES: matcher.trees.encode()}
    return write_record(draft.folder, about) | {
        name: draft.folder.write(name, own) for name, own in files.items()
    }


def _review(draft: Version, before: Version | None) -> Checksums:
    return write_record(draft.folder, review(draft, before))
