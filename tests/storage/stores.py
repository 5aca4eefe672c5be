"""Stored codes and their tables, without any learning."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from bsse.jobs.tables import plan_tables, write_tables
from bsse.model.calibration import Calibration
from bsse.settings import BuildSettings
from bsse.storage.codes import CodeStore
from bsse.storage.folder import Folder
from bsse.storage.manifest import Manifest
from bsse.storage.versions import Version


def store_codes(path, codes, n_bits, ids=None, chunk_rows=1000):
    """The store, and its files' checksums."""
    store = CodeStore(Folder.at(path), len(codes), n_bits, chunk_rows)
    meta = pa.table({"id": np.arange(len(codes)) if ids is None else ids})
    files = {}
    for chunk in range(store.n_chunks):
        rows = slice(chunk * chunk_rows, (chunk + 1) * chunk_rows)
        files |= store.write_chunk(chunk, codes[rows], meta[rows])
    return store, files


def as_version(store, weights, layout, files):
    """A version that has only what the tables' readers need."""
    manifest = Manifest.model_construct(
        rows=store.n_rows,
        bits=store.n_bits,
        chunk_rows=store.chunk_rows,
        tables=layout,
        files=files,
    )
    version = Version(store.folder, manifest)
    calibration = Calibration(radius=1, intercept=2, slope=-1)
    vars(version)["embedding"] = SimpleNamespace(
        weights=weights, n_bits=store.n_bits, encode=lambda codes: codes
    )
    vars(version)["chances"] = None
    vars(version)["assessment"] = SimpleNamespace(calibration=calibration)
    return version


def index_codes(client, path, codes, weights, ids=None, **settings):
    store, files = store_codes(path / "version", codes, len(weights), ids)
    layout = plan_tables(client, store, weights, BuildSettings(bits=len(weights), **settings))
    layout, written = write_tables(client, store, Folder.at(path / "work"), layout, weights)
    return as_version(store, weights, layout, files | written)
