"""The stage of a build that trains the matcher, on the candidates that the code proposes."""

from functools import partial

import numpy as np

from bsse.folder import Checksums, Folder
from bsse.jobs.candidates import Search
from bsse.jobs.desk import INDEX, Desk
from bsse.jobs.ingest import Staged
from bsse.jobs.run import Made
from bsse.jobs.similarity import load_similarity
from bsse.matching.scoring import Comparer
from bsse.runner import Runner
from bsse.storage.codes import CodeStore
from bsse.storage.versions import MATCHER, TREES, write_record


def make_matcher(
    runner: Runner, staged: Staged, stores: list[CodeStore], weights: np.ndarray, seed: int
) -> Made:
    """`stores` hold the index's rows, and any linked table's."""
    desk = Desk.lay_out(runner, staged.folder / "matching", stores, has_values=True)
    last, sketcher = len(stores) - 1, partial(getattr, staged, "sketcher")
    for asked, among in {(last, INDEX), (INDEX, last)}:
        Search(desk, asked, among, weights, sketcher).run(runner)
    files = runner.call(
        partial(_train, staged, desk, stores[INDEX].folder, weights, seed), "train matcher"
    )
    desk.folder.remove()
    lacking = "No similar pair is among the candidates, so there is no matcher. Check the examples."
    return Made(files, [] if files else [lacking])


def _train(staged: Staged, desk: Desk, folder: Folder, weights: np.ndarray, seed: int) -> Checksums:
    from bsse.matching.training import train_matcher  # LightGBM is slow to load.

    assert staged.sketcher is not None
    comparer = Comparer(staged.sketcher, weights, 0, desk.sizes[INDEX])
    fetch, asked = partial(desk.cards, context=True), desk.rows(len(desk.sizes) - 1)
    trained = train_matcher(comparer, fetch, desk.candidates, asked, load_similarity(staged), seed)
    if trained is None:
        return {}
    matcher, about = trained
    stored = {MATCHER: matcher.to_bytes(), TREES: matcher.trees.encode()}
    return write_record(folder, about) | {
        name: folder.write(name, own) for name, own in stored.items()
    }
