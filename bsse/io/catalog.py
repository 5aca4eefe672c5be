"""The data catalog, a YAML file that gives names to the locations of data sets."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from bsse.errors import InputError
from bsse.io.databases.urls import TableUrl
from bsse.io.documents import read_yaml
from bsse.io.locations import is_database, is_location, is_url
from bsse.settings import Strict, check

DEFAULT_CATALOG = Path("data_catalog.yaml")


class Dataset(Strict):
    path: str
    query: str | None = None  # SQL, if the path is the URL of a database
    description: str = ""


class Catalog(Strict):
    version: Literal[1]
    datasets: dict[str, Dataset]


def resolve(name_or_location: str, catalog: Path | None = None, base: Path = Path()) -> str:
    """Return the absolute path or URL that a user means.

    A name in the catalog comes first. Anything else is a URL, or a path that starts at `base`.
    """
    if catalog is None and (base / DEFAULT_CATALOG).is_file():
        catalog = base / DEFAULT_CATALOG
    if catalog is not None and (dataset := _datasets(catalog).get(name_or_location)):
        if dataset.query is None:
            return _absolute(dataset.path, catalog.parent)
        if not is_database(dataset.path):
            raise InputError(f"{catalog}, data set {name_or_location}: a query needs a database")
        url = TableUrl.parse(dataset.path)
        return str(url.resolved(catalog.parent, name=name_or_location, query=dataset.query))
    return _absolute(name_or_location, base)


def _datasets(catalog: Path) -> dict[str, Dataset]:
    """Parse the catalog only when it has changed, since each text query is looked up in it."""
    try:
        content = catalog.read_bytes()
    except OSError:
        content = None  # `read_yaml` will name the cause.
    return _parsed(catalog, content)


@lru_cache(4)
def _parsed(catalog: Path, content: bytes | None) -> dict[str, Dataset]:
    document = read_yaml(catalog)
    if not isinstance(document, dict):
        raise InputError(f"{catalog} must hold the keys version and datasets")
    entries = document["datasets"] = document.get("datasets") or {}
    if isinstance(entries, dict):
        document["datasets"] = {
            str(name): check(Dataset, entry, f"{catalog}, data set {name}")
            for name, entry in entries.items()
        }
    return check(Catalog, document, str(catalog)).datasets


def _absolute(location: str, base: Path) -> str:
    if is_database(location):
        return str(TableUrl.parse(location).resolved(base))
    return location if is_url(location) else os.path.abspath(base / os.path.expanduser(location))


def locate(data: Any) -> Any:
    """Resolve a name, a path or a list of them. Rows in memory are returned as they are.

    A stream of Arrow batches can be read only once, so it is read into a table here.
    """
    if isinstance(data, pa.RecordBatchReader):
        return data.read_all()
    if isinstance(data, str | os.PathLike):
        return resolve(os.fspath(data))
    return [locate(item) for item in data] if is_location(data) else data
