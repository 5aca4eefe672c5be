"""The commands that look after a stored index."""

import json
import logging
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import bsse
from bsse.cli.options import At, By, IndexPath, Json
from bsse.errors import DamagedIndexError, InputError

if TYPE_CHECKING:
    from bsse.storage.versions import Version

logger = logging.getLogger("bsse")


def print_summary(version: "Version", only_changes: bool = False) -> None:
    from bsse.report.summary import Findings, as_text, changed_facts, summary
    from bsse.storage.names import BLOCKS, BUCKETS, REPORT

    places = [
        ("Buckets", (version.folder / BUCKETS).url),
        *([("Block files", (version.folder / BLOCKS).url)] if version.blocking else ()),
        ("Report", (version.root / REPORT).url),
    ]
    lines = changed_facts if only_changes else summary
    print(as_text(lines(Findings.of(version)) + places))


def info(
    index: IndexPath,
    as_json: Json = False,
    by: By = None,
    at: At = None,
) -> None:
    """Describe an index: its size, its quality and where its files are.

    Example: bsse info out/products --json
    """
    opened = bsse.open_index(index, at)
    if as_json:
        print(json.dumps(opened.info(by=by)))
    else:
        print_summary(opened.version if by is None else opened.version.by(by))


def versions(index: IndexPath, as_json: Json = False) -> None:
    """List the versions, oldest first. A star marks the current one.

    Example: bsse versions out/products
    """
    from bsse.folder import Folder
    from bsse.io.catalog import resolve
    from bsse.report.summary import as_text, describe_versions

    if not (listed := describe_versions(Folder.at(resolve(index)))):
        raise InputError(f"there is no published index at {resolve(index)}; `bsse build` makes one")
    lines = [
        (
            f"{'*' if version['current'] else ' '} {version['version']}",
            f"{(version['created'] or '')[:16]:16}  {version['command'] or '':7}  "
            f"{version['rows'] or 0:>11,} rows  {version['verdict']}",
        )
        for version in listed
    ]
    print(json.dumps(listed) if as_json else as_text(lines))


def verify(index: IndexPath, at: At = None) -> None:
    """Check every file against the manifest, and the buckets against the codes.

    Example: bsse verify out/products
    """
    from bsse.storage import verify as checks

    version = bsse.open_index(index, at).version
    problems = checks.verify(version)
    for problem in problems:
        logger.error("%s", problem)
    manifest = version.manifest
    if problems:
        raise DamagedIndexError(
            f"version {manifest.version} is damaged; use `bsse rollback`, or build with --force"
        )
    print(
        f"version {manifest.version} is whole: "
        f"{len(manifest.files):,} files, {manifest.rows:,} rows"
    )


def rollback(
    index: IndexPath,
    version: Annotated[
        str | None, Argument(help="A version's name or number; else the one before the current.")
    ] = None,
) -> None:
    """Make an earlier version the current one.

    Example: bsse rollback out/products 3
    """
    from bsse.io.catalog import resolve
    from bsse.storage import publish

    print(f"the current version is {publish.rollback(resolve(index), version)}")
