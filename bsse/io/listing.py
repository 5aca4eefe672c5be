"""Which files an input consists of, their format, and whether they have changed since."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from dateutil.tz import tzutc
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from bsse.errors import InputError
from bsse.io import databases
from bsse.io.databases.extract import Extract
from bsse.io.formats import lakes
from bsse.io.locations import describe, filesystem, is_database, is_url, locator, reading, shown

Format = Literal["csv", "parquet", "npy", "zarr", "database"]
FileInfos = dict[str, dict[str, Any]]
"""What fsspec's `info` says of each path."""

_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npy": "npy",
}
# Plain text under other names is read when it is named, but not picked out of a folder.
_ALSO_TEXT = ("", ".txt", ".tab", ".dat", ".data")
# Each worker looks up about this many of a list of files. More would delay the start of a run.
_PROBED_FILES = 16
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
# The keys of a file's info that change with its content. Each store has some of them.
_VERSION_KEYS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


@dataclass(frozen=True)
class File:
    """One file of an input. A Zarr store counts as one file, and so does a database's table."""

    location: str
    size: int
    signature: bytes  # It changes when the file does. Stored indexes hold its digest.
    zarr_keys: frozenset[str] | None = None  # the files inside a Zarr store
    extract: Extract | None = None  # the rows of a database

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.signature).hexdigest()

    @property
    def format(self) -> Format:
        if self.extract:
            return "database"
        suffix = _suffix(self.location)
        if self.zarr_keys is not None:
            return "zarr"
        if suffix in _FORMATS or suffix in _ALSO_TEXT:
            return _FORMATS.get(suffix, "csv")
        raise InputError(
            f"{shown(self.location)}: {suffix} files are not read; "
            "save it as CSV, Parquet, .npy or Zarr"
        )


class Snapshot(NamedTuple):
    """The current files of a Delta table, or of a partition of one, as `shown` names them."""

    folder: str  # It ends in a slash.
    files: set[str]

    def lacks(self, file: str) -> bool:
        """Tell whether a file lies, or lay, in the folder but is no longer part of the table."""
        return file.startswith(self.folder) and file not in self.files


class Contents(NamedTuple):
    """What one location holds."""

    files: list[File]  # sorted by name
    skipped: list[str]  # the files whose names show no format
    snapshots: list[Snapshot]


@dataclass(frozen=True)
class Listing:
    """The files behind some locations, as they were at one moment."""

    name: str
    locations: list[str]
    files: list[File]
    skipped: tuple[str, ...] = ()  # files of a folder or glob whose names show no format
    snapshots: tuple[Snapshot, ...] = ()

    @classmethod
    def of(cls, data: Any, are_sources: bool = False) -> "Listing":
        """List a file, a folder or a glob, or a list of them.

        All must be of one format, except that tables which `are_sources` may differ.
        """
        items = data if isinstance(data, list | tuple) else [data]
        locations = [os.fspath(item) for item in items]
        listed = [list_files(location) for location in locations]
        files = [file for contents in listed for file in contents.files]
        if not files:
            raise InputError(
                f"{describe(data)} holds no CSV, Parquet or .npy file and no Zarr array"
            )
        formats = {file.format: shown(file.location) for file in files}
        if len(formats) > 1 and not (are_sources and formats.keys().isdisjoint({"npy", "zarr"})):
            mixed = " and ".join(formats.values())
            raise InputError(
                f"{mixed} are of different formats; choose one with a glob like '*.csv'"
            )
        skipped = tuple(name for contents in listed for name in contents.skipped)
        snapshots = tuple(table for contents in listed for table in contents.snapshots)
        return cls(describe(data), locations, files, skipped, snapshots)

    @property
    def warnings(self) -> list[str]:
        if not self.skipped:
            return []
        return [
            f"{len(self.skipped):,} file(s) in {self.name} were not read, as their names end "
            f"in no format that bsse picks from a folder; the first is {shown(self.skipped[0])}"
        ]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(file.signature for file in self.files)).hexdigest()

    @property
    def sources(self) -> dict[str, str]:
        """Each file's fingerprint, so that a later append can tell which are new."""
        return {shown(file.location): file.fingerprint for file in self.files}

    def refuse_if_rewritten(self, seen: Collection[str]) -> None:
        """Refuse to take only the new files of a Delta table that has dropped a file once `seen`.

        A compaction, an update or a deletion writes old rows into new files. `seen` are the keys
        of an earlier listing's `sources`.
        """
        for table in self.snapshots:
            if any(map(table.lacks, seen)):
                raise InputError(
                    f"The Delta table {table.folder.rstrip('/')} has been compacted or changed "
                    "since it was taken in, so its new files may repeat rows of the index. Use "
                    "--sync in place of --new-files, or rebuild an index that has no --id"
                )

    def probe(self) -> Callable[[], bool]:
        """Return a function that tells, on another machine, whether it sees these same files.

        It looks at the first and the last file of one location, and at a sample of several.
        """
        n_probed = _PROBED_FILES if len(self.locations) > 1 else 1
        step = max(len(self.files) // n_probed, 1)
        sample = (*self.files[::step], self.files[-1])
        locations = list(dict.fromkeys(map(_probed_location, sample)))
        return partial(_has_signatures, locations, _signatures(locations))

    def changed(self) -> str | None:
        """Name a file that has been rewritten or removed. Files that arrived since do no harm."""
        # An extract is of one moment, whatever has happened to its table since.
        signatures = {file.location: file.signature for file in self.files if file.extract}
        for location in filterfalse(is_database, self.locations):
            try:
                files = list_files(location, snapshot=False).files
            except InputError:
                return shown(location)
            signatures |= {file.location: file.signature for file in files}
        for file in self.files:
            if signatures.get(file.location) != file.signature:
                return shown(file.location)
        return None


def list_files(location: str, snapshot: bool = True) -> Contents:
    """List one location. With `snapshot`, a Delta table gives only its current files."""
    if is_database(location):
        rows = databases.extract(location)
        return Contents([File(location, rows.size, rows.signature, extract=rows)], [], [])
    fs, path = filesystem(location)
    with reading(location):
        if glob.has_magic(path) and not fs.exists(path):
            root = path[: re.split(r"[*?\[]", path)[0].rfind("/")]
            # The search goes one level deeper than the pattern, where a table's log would be.
            depth = None if "**" in path else path[len(root) :].count("/") + 1
            infos = _find(fs, root, depth)
            names = list(filter(re.compile(glob_translate(path)).match, infos))
            readable = (*_FORMATS, *_ALSO_TEXT)
        else:
            root = path.rstrip("/")
            info = fs.info(path)
            if _suffix(path) not in _FORMATS and _is_zarr(fs, root):
                return Contents([_zarr_store(location, root, _find(fs, root))], [], [])
            is_folder = info["type"] == "directory"
            # An object store may hold an empty object of the folder's own name.
            may_be_folder = is_folder or (info["size"] == 0 and is_url(location))
            infos = _find(fs, root) if may_be_folder else {}
            if not infos.keys() - {root}:
                return Contents([] if is_folder else [_file(location, path, info)], [], [])
            names = list(infos)
            readable = tuple(_FORMATS)
    names = [name for name in names if not _is_hidden(name[len(root) :])]
    others = sorted(name for name in names if _suffix(name) not in readable)
    locate = locator(location)
    skipped = [locate(name) for name in others if infos[name]["size"] != 0]  # not mere markers
    names = [name for name in names if _suffix(name) in readable]
    snapshots = _snapshots(location, root, names, infos) if snapshot else []
    files = [_file(locate(name), name, infos[name]) for name in sorted(names)]
    for table in snapshots:
        files = [file for file in files if not table.lacks(shown(file.location))]
    return Contents(files, skipped, snapshots)


def _is_hidden(relative_path: str) -> bool:
    """Spark and editors leave working files whose names start with a dot or an underscore.

    A partition such as `_region=eu/` is not hidden, to Spark either.
    """
    *folders, file = relative_path.split("/")
    names = [*(folder for folder in folders if "=" not in folder or folder[0] == "."), file]
    return any(name.startswith((".", "_")) for name in names)


def _snapshots(location: str, root: str, names: list[str], infos: FileInfos) -> list[Snapshot]:
    """Read the log of each table that holds any of `names`, whether below `root` or above it."""
    fs, _ = filesystem(location)
    tables = {table for path in infos if (table := lakes.table_root(path))}
    if enclosing := lakes.enclosing_table(fs, root):
        tables.add(enclosing)
    locate = locator(location)
    snapshots = []
    for table in sorted(tables):
        folder = f"{root if table == enclosing else table}/"
        if not any(name.startswith(folder) for name in names):
            continue
        in_table = (f"{table}/{name}" for name in lakes.live_files(locate(table)))
        live = {path for path in in_table if path.startswith(folder)}
        if lost := live - infos.keys():
            raise InputError(
                f"{shown(locate(min(lost)))} is in the table's log, but does not exist"
            )
        snapshots.append(Snapshot(shown(locate(folder)), {shown(locate(path)) for path in live}))
    return snapshots


def _probed_location(file: File) -> str:
    """A Zarr store is probed by its metadata file, and any other file by itself."""
    if file.zarr_keys is None:
        return file.location
    marker = next((name for name in _ZARR_MARKERS if name in file.zarr_keys), _ZARR_MARKERS[0])
    return f"{file.location.rstrip('/')}/{marker}"


def _signatures(locations: list[str]) -> list[bytes] | None:
    try:
        return [_signature(path, fs.info(path)) for fs, path in map(filesystem, locations)]
    except Exception:  # Whatever the cause, this process cannot read them.
        return None


def _has_signatures(locations: list[str], expected: list[bytes] | None) -> bool:
    return expected is not None and _signatures(locations) == expected


def _find(fs: AbstractFileSystem, root: str, depth: int | None = None) -> FileInfos:
    """List the files under `root`, without the empty objects that mark folders in a store."""
    if "file" in fs.protocol:
        return {path: _local_info(fs, path) for path in _walk(root or "/", depth, set())}
    infos = fs.find(root, maxdepth=depth, detail=True)
    folders = {path.rpartition("/")[0] for path in infos}
    return {
        path: info for path, info in infos.items() if not path.endswith("/") and path not in folders
    }


def _walk(folder: str, depth: int | None, seen: set[str]) -> Iterator[str]:
    """Walk a local folder and the folders that it links to, which fsspec would leave out.

    A folder that is reached twice is read once.
    """
    if depth == 0 or (real := os.path.realpath(folder)) in seen or not os.path.isdir(folder):
        return
    seen.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name)):
        if not entry.is_dir():
            yield entry.path
        elif os.access(entry, os.R_OK) or not entry.name.startswith((".", "_", "lost+found")):
            yield from _walk(entry.path, None if depth is None else depth - 1, seen)


def _local_info(fs: AbstractFileSystem, path: str) -> dict[str, Any]:
    try:
        return dict(fs.info(path))
    except FileNotFoundError:  # A broken link matters only if it is read.
        return {"size": None}


def _file(location: str, path: str, info: dict[str, Any]) -> File:
    if stamp := info.get("LastModified"):  # S3 words it one way in a listing, another for a file.
        info = info | {"LastModified": stamp.astimezone(tzutc()).replace(microsecond=0)}
    return File(location, info["size"] or 0, _signature(path, info))


def _zarr_store(location: str, root: str, infos: FileInfos) -> File:
    signature = b"".join(_signature(path, info) for path, info in sorted(infos.items()))
    size = sum(info["size"] or 0 for info in infos.values())
    return File(location, size, signature, frozenset(path[len(root) + 1 :] for path in infos))


def _signature(path: str, info: dict[str, Any]) -> bytes:
    over_http = [info["Last-Modified"]] if "Last-Modified" in info else []
    return repr((shown(path), [*map(info.get, _VERSION_KEYS), *over_http])).encode()


def stem(file: str) -> str:
    """Return a file's name without its folder or extensions: `crm` for `in/crm.csv.gz`."""
    if is_database(file):
        return unquote(shown(file).rpartition("=")[2])
    name, suffix = os.path.splitext(os.path.basename(shown(file)))
    return os.path.splitext(name)[0] if suffix.lower() in _COMPRESSED else name


def _suffix(file: str) -> str:
    name, suffix = os.path.splitext(shown(file).lower())
    return os.path.splitext(name)[1] if suffix in _COMPRESSED else suffix


def _is_zarr(fs: AbstractFileSystem, root: str) -> bool:
    return any(fs.exists(f"{root}/{marker}") for marker in _ZARR_MARKERS)
