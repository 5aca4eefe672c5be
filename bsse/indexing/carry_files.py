"""Taking an earlier version's files into a new one, without reading them."""

from functools import partial

from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.storage.versions import Version

LINKS_IN_A_TASK = 32


def link_files(runner: Runner, old: Version, target: Folder, names: list[str]) -> Checksums:
    runs = (names[at : at + LINKS_IN_A_TASK] for at in range(0, len(names), LINKS_IN_A_TASK))
    runner.map(partial(_link, old.folder, target), runs, "link")
    return {name: old.manifest.files[name] for name in names}


def _link(source: Folder, target: Folder, names: list[str]) -> None:
    for name in names:
        target.link(name, source)
