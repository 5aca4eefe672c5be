"""Delta, Iceberg and Hudi tables: folders whose log says which Parquet files are current."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from bsse.errors import InputError
from bsse.io.locations import filesystem, is_url, reading, shown

_DELTA_LOG = "_delta_log"
_HUDI_LOG = ".hoodie"
_ICEBERG_LOG = re.compile(r"/metadata/v?\d[^/]*\.metadata\.json")
_EXPORT = "write its current rows to a folder of Parquet files"


def live_files(location: str) -> set[str]:
    """Return the files of a table's current snapshot, relative to its folder."""
    fs, path = filesystem(location)
    if fs.exists(f"{path}/{_DELTA_LOG}"):
        return _delta_files(location)
    kind = "a Hudi" if fs.exists(f"{path}/{_HUDI_LOG}") else "an Iceberg"
    raise InputError(
        f"{shown(location)} is {kind} table, whose files include removed rows; {_EXPORT}"
    )


def table_root(path: str) -> str | None:
    """Return the folder of a table if `path` is one of its log files, and otherwise None."""
    for log in (f"/{_DELTA_LOG}/", f"/{_HUDI_LOG}/", "/metadata/"):
        if log in path and (log != "/metadata/" or ".metadata.json" in path):
            return path.rpartition(log)[0]
    return None


def enclosing_table(fs: AbstractFileSystem, folder: str) -> str | None:
    """Return the table that `folder` is a part of, as `sales/region=eu` is of `sales`."""
    parent, _, name = folder.rpartition("/")
    # Someone who may read only this folder cannot see a log above it.
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        while parent and "=" in name:
            if any(fs.exists(f"{parent}/{log}") for log in (_DELTA_LOG, _HUDI_LOG)):
                return parent
            parent, _, name = parent.rpartition("/")
        if parent and name == "data":  # Iceberg keeps its partitions there, beside `metadata`.
            logs = fs.ls(f"{parent}/metadata", detail=False)
            return parent if any(map(_ICEBERG_LOG.search, logs)) else None
    return None


def _delta_files(location: str) -> set[str]:
    name = shown(location)
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{name} is a Delta table; install bsse[delta] to read it") from None
    # Its client would not use a plain HTTP endpoint that the other S3 client does.
    is_plain_http = is_url(location) and os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:")
    with reading(location, deltalake.exceptions.DeltaError), _openable(location) as openable:
        table = deltalake.DeltaTable(openable, storage_options={"allow_http": str(is_plain_http)})
        metadata = table.metadata()
        if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"The Delta table {name} maps its column names; {_EXPORT}")
        features = table.protocol().reader_features or ()
        if "deletionVectors" in features and len(pa.table(table.deletion_vectors())):
            raise InputError(
                f"The Delta table {name} has deletion vectors; purge them, or {_EXPORT}"
            )
        paths = {unquote(path) for path in pa.table(table.get_add_actions())["path"].to_pylist()}
    for column in metadata.partition_columns:
        if not all(f"/{column}=" in f"/{unquote(path)}" for path in paths):
            raise InputError(f"The paths of the Delta table {name} lack {column!r}; {_EXPORT}")
    return paths


@contextmanager
def _openable(location: str) -> Iterator[str]:
    """Give a location from which deltalake can read this table's log.

    deltalake takes a `%20` in a path for a space, however it is escaped. The log of such a table
    is therefore copied to a temporary folder.
    """
    fs, path = filesystem(location)
    if unquote(path) == path:
        yield location
        return
    with tempfile.TemporaryDirectory(prefix="bsse-") as folder:
        for file in fs.find(f"{path}/{_DELTA_LOG}"):
            copy = Path(folder, file.removeprefix(f"{path}/"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            fs.get_file(file, str(copy))
        yield folder
