"""Delta, Iceberg and Hudi tables: folders whose log says which Parquet files are current."""

import os
from urllib.parse import unquote

import pyarrow as pa

from bsse.errors import InputError
from bsse.io.locations import is_url, reading, shown

_EXPORT = "write its current rows to a folder of Parquet files"


def live_files(location: str, paths: list[str]) -> set[str]:
    """Return the files of a table's current snapshot. `paths` are all the files in its folder."""
    tops = {path.partition("/")[0] for path in paths}
    if "_delta_log" in tops:
        return _delta_files(location)
    raise InputError(
        f"{shown(location)} is {'a Hudi' if '.hoodie' in tops else 'an Iceberg'} table, whose "
        f"files include removed rows; {_EXPORT}"
    )


def table_root(path: str) -> str | None:
    """Return the folder of a table if `path` is one of its log files, and otherwise None."""
    for log in ("/_delta_log/", "/.hoodie/", "/metadata/"):
        if log in path and (log != "/metadata/" or ".metadata.json" in path):
            return path.rpartition(log)[0]
    return None


def _delta_files(location: str) -> set[str]:
    name = shown(location)
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{name} is a Delta table; install bsse[delta] to read it") from None
    # Its client would not use a plain HTTP endpoint that the other S3 client does.
    is_plain_http = is_url(location) and os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:")
    with reading(location, deltalake.exceptions.DeltaError):
        table = deltalake.DeltaTable(location, storage_options={"allow_http": str(is_plain_http)})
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
