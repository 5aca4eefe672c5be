"""Taking an earlier version's files into a new one, without reading them."""

from functools import partial

from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.storage.versions import Version

LINKS_IN_A_TASK = 32
"""Trades the cost of starting tasks against parallel work on S3, where a link is a copy."""


def link_files(runner: Runner, old: Version, target: Folder, names: list[str]) -> Checksums:
    """Link these files of `old` into `target`, and return their checksums."""
    starts = range(0, len(names), LINKS_IN_A_TASK)
    batches = (names[start : start + LINKS_IN_A_TASK] for start in starts)
    runner.map(partial(_link, old.folder, target), batches, "link")
    return {name: old.manifest.files[name] for name in names}


def _link(source: Folder, target: Folder, names: list[str]) -> None:
    for name in names:
        target.link(name, source)
