"""Which files an input consists of, their format, and whether they have changed since."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from dateutil.tz import tzutc
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from bsse.errors import InputError
from bsse.io.formats import lakes
from bsse.io.locations import describe, filesystem, is_url, reading, shown

Format = Literal["csv", "parquet", "npy", "zarr"]
Found = dict[str, dict[str, Any]]
"""What the file system says of each path."""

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
_PROBED_FILES = 16
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


@dataclass(frozen=True)
class File:
    """A Zarr store counts as one file."""

    location: str
    size: int
    marks: bytes  # They change when the file does. Stored indexes hold their digests.
    keys: frozenset[str] | None = None  # the files inside a Zarr store

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.marks).hexdigest()

    @property
    def format(self) -> Format:
        suffix = _suffix(self.location)
        if self.keys is not None:
            return "zarr"
        if suffix in _FORMATS or suffix in _ALSO_TEXT:
            return _FORMATS.get(suffix, "csv")
        raise InputError(
            f"{shown(self.location)}: {suffix} files are not read; "
            "save it as CSV, Parquet, .npy or Zarr"
        )


@dataclass(frozen=True)
class Listing:
    """The files behind some locations, as they were at one moment."""

    name: str
    locations: list[str]
    files: list[File]
    passed_over: tuple[str, ...] = ()  # files of a folder or glob whose names show no format

    @classmethod
    def of(cls, data: Any) -> "Listing":
        """`data` is a file, folder or glob, or a list of them."""
        given = data if isinstance(data, list | tuple) else [data]
        locations = [os.fspath(item) for item in given]
        found = [list_files(location) for location in locations]
        files = [file for own, _ in found for file in own]
        if not files:
            raise InputError(
                f"{describe(data)} holds no CSV, Parquet or .npy file and no Zarr array"
            )
        formats = {file.format: shown(file.location) for file in files}
        if len(formats) > 1:
            mixed = " and ".join(formats.values())
            raise InputError(
                f"{mixed} are of different formats; choose one with a glob like '*.csv'"
            )
        return cls(describe(data), locations, files, tuple(n for _, own in found for n in own))

    @property
    def warnings(self) -> list[str]:
        if not self.passed_over:
            return []
        return [
            f"{len(self.passed_over):,} file(s) in {self.name} were not read, as their names end "
            f"in no format that bsse picks from a folder; the first is {shown(self.passed_over[0])}"
        ]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(file.marks for file in self.files)).hexdigest()

    @property
    def sources(self) -> dict[str, str]:
        """Each file's fingerprint, so that a later append can tell which are new."""
        return {shown(file.location): file.fingerprint for file in self.files}

    def probe(self) -> Callable[[], bool]:
        """A question for another machine: whether these paths are the same files there."""
        step = max(len(self.files) // (_PROBED_FILES if len(self.locations) > 1 else 1), 1)
        probed = {file.location: file for file in (*self.files[::step], self.files[-1])}
        paths = [f.location if f.keys is None else _zarr_head(f) for f in probed.values()]
        return partial(_looks_alike, paths, _looks(paths))

    def changed(self) -> str | None:
        """A file that has been rewritten or removed. Files that have arrived since do no harm."""
        now: dict[str, bytes] = {}
        for location in self.locations:
            try:
                files, _ = list_files(location, snapshot=False)
                now |= {file.location: file.marks for file in files}
            except InputError:
                return shown(location)
        return next((shown(f.location) for f in self.files if now.get(f.location) != f.marks), None)


def list_files(location: str, snapshot: bool = True) -> tuple[list[File], list[str]]:
    """Sorted by name, and the names of those that are passed over.

    With `snapshot`, a Delta table gives only its current files.
    """
    fs, path = filesystem(location)
    origin = location.rpartition(path)[0] if is_url(location) else ""
    with reading(location):
        if glob.has_magic(path) and not fs.exists(path):
            root = path[: re.split(r"[*?\[]", path)[0].rfind("/")]
            # One level more, where a table's log would be.
            depth = None if "**" in path else path[len(root) :].count("/") + 1
            matches, found = re.compile(glob_translate(path)).match, _find(fs, root, depth)
            names, readable = [*filter(matches, found)], (*_FORMATS, *_ALSO_TEXT)
        else:
            root, info = path.rstrip("/"), fs.info(path)
            if _suffix(path) not in _FORMATS and _is_zarr(fs, root):
                return [_zarr_store(location, root, _find(fs, root))], []
            # An object store may hold an empty object of the folder's own name.
            is_file = info["type"] != "directory" and (info["size"] != 0 or not is_url(location))
            if is_file or not (found := _find(fs, root)).keys() - {root}:
                return [_file(location, path, info)] if info["type"] != "directory" else [], []
            names, readable = [*found], (*_FORMATS,)
    # Spark and editors leave working files whose names start with a dot or an underscore.
    names = [name for name in names if not any(s in name[len(root) :] for s in ("/.", "/_"))]
    others = {name for name in names if _suffix(name) not in readable}
    passed_over = [origin + n for n in sorted(others) if found[n]["size"] != 0]  # no mere markers
    names = [name for name in names if name not in others]
    tables = {table for name in found if (table := lakes.table_root(name))} if snapshot else ()
    for table in sorted(t for t in tables if any(name.startswith(f"{t}/") for name in names)):
        inside = [name[len(table) + 1 :] for name in found if name.startswith(f"{table}/")]
        live = {f"{table}/{name}" for name in lakes.live_files(origin + table, inside)}
        if lost := live - found.keys():
            raise InputError(
                f"{shown(origin + min(lost))} is in the table's log, but does not exist"
            )
        names = [name for name in names if name in live or not name.startswith(f"{table}/")]
    return [_file(origin + name, name, found[name]) for name in sorted(names)], passed_over


def _zarr_head(store: File) -> str:
    name = next((name for name in _ZARR_MARKERS if name in (store.keys or ())), _ZARR_MARKERS[0])
    return f"{store.location.rstrip('/')}/{name}"


def _looks(locations: list[str]) -> list[bytes] | None:
    try:
        return [_marks(path, fs.info(path)) for fs, path in map(filesystem, locations)]
    except Exception:  # Whatever the cause, this process cannot read them.
        return None


def _looks_alike(locations: list[str], looks: list[bytes] | None) -> bool:
    return looks is not None and _looks(locations) == looks


def _find(fs: AbstractFileSystem, root: str, depth: int | None = None) -> Found:
    if "file" in fs.protocol:
        return {path: _local_info(fs, path) for path in _walk(root or "/", depth, set())}
    found = fs.find(root, maxdepth=depth, detail=True)
    folders = {name.rpartition("/")[0] for name in found}
    return {n: info for n, info in found.items() if not n.endswith("/") and n not in folders}


def _walk(folder: str, depth: int | None, seen: set[str]) -> Iterator[str]:
    """fsspec would leave out a linked folder. One that is reached twice is read once."""
    if depth == 0 or (real := os.path.realpath(folder)) in seen or not os.path.isdir(folder):
        return
    seen.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name)):
        if not entry.is_dir():
            yield entry.path
        elif os.access(entry, os.R_OK) or not entry.name.startswith((".", "_", "lost+found")):
            yield from _walk(entry.path, depth and depth - 1, seen)


def _local_info(fs: AbstractFileSystem, path: str) -> dict[str, Any]:
    try:
        return dict(fs.info(path))
    except FileNotFoundError:  # A broken link matters only if it is read.
        return {"size": None}


def _file(location: str, path: str, info: dict[str, Any]) -> File:
    if stamp := info.get("LastModified"):  # S3 words it one way in a listing, another for a file.
        info = info | {"LastModified": stamp.astimezone(tzutc()).replace(microsecond=0)}
    return File(location, info["size"] or 0, _marks(path, info))


def _zarr_store(location: str, root: str, found: Found) -> File:
    marks = b"".join(_marks(name, info) for name, info in sorted(found.items()))
    size = sum(info["size"] or 0 for info in found.values())
    return File(location, size, marks, frozenset(name[len(root) + 1 :] for name in found))


def _marks(path: str, info: dict[str, Any]) -> bytes:
    over_http = [info["Last-Modified"]] if "Last-Modified" in info else []
    return repr((shown(path), [*map(info.get, _CHANGE_MARKS), *over_http])).encode()


def _suffix(file: str) -> str:
    stem, suffix = os.path.splitext(shown(file).lower())
    return os.path.splitext(stem)[1] if suffix in _COMPRESSED else suffix


def _is_zarr(fs: AbstractFileSystem, root: str) -> bool:
    return any(fs.exists(f"{root}/{marker}") for marker in _ZARR_MARKERS)
