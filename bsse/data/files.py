"""Which files an input consists of, and their format."""

import glob
import os
from typing import Any, Literal

from bsse.data.locations import describe, filesystem, is_url, reading, shown
from bsse.errors import InputError

Format = Literal["csv", "parquet", "npy", "zarr"]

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
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def list_files(location: str) -> list[str]:
    """The sorted data files of a file, folder or glob. A Zarr store counts as one file."""
    fs, path = filesystem(location)
    origin = location.rpartition(path)[0] if is_url(location) else ""
    with reading(location):
        if glob.has_magic(path) and not fs.exists(path):
            found = [name for name, info in fs.glob(path, detail=True).items() if _is_data(info)]
            path = os.path.commonpath([path, *found])
        elif fs.info(path)["type"] != "directory" or _is_zarr(location):
            return [location]
        else:
            found = [name for name in fs.find(path) if _suffix(name) in _FORMATS]
    # Spark and editors leave working files whose names start with a dot or an underscore.
    visible = [name for name in found if not any(s in name[len(path) :] for s in ("/.", "/_"))]
    return sorted(origin + name for name in visible)


def input_files(data: Any) -> tuple[Format, list[str]]:
    """The one format and the files of a location, or of a list of locations."""
    files = [file for location in _locations(data) for file in list_files(location)]
    if not files:
        raise InputError(f"{describe(data)} holds no CSV, Parquet or .npy file and no Zarr array")
    formats = {_format(file): file for file in files}
    if len(formats) > 1:
        mixed = " and ".join(map(shown, formats.values()))
        raise InputError(f"{mixed} are of different formats; choose one with a glob like '*.csv'")
    return next(iter(formats)), files


def _locations(data: Any) -> list[str]:
    return [os.fspath(item) for item in (data if isinstance(data, list | tuple) else [data])]


def _suffix(file: str) -> str:
    stem, suffix = os.path.splitext(shown(file).lower())
    return os.path.splitext(stem)[1] if suffix in _COMPRESSED else suffix


def _is_data(info: dict[str, Any]) -> bool:
    return info["type"] != "directory" and _suffix(info["name"]) in (*_FORMATS, *_ALSO_TEXT)


def _is_zarr(location: str) -> bool:
    fs, path = filesystem(location)
    return any(fs.exists(f"{path.rstrip('/')}/{marker}") for marker in _ZARR_MARKERS)


def _format(file: str) -> Format:
    suffix = _suffix(file)
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    if _is_zarr(file):
        return "zarr"
    if suffix in _ALSO_TEXT:
        return "csv"
    raise InputError(
        f"{shown(file)}: {suffix} files are not read; save it as CSV, Parquet, .npy or Zarr"
    )
