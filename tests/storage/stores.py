"""Stored codes and their tables, without any learning."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.indexing.tables import plan_tables, write_tables
from bsse.model.calibration import LogisticCalibration
from bsse.model.embedding import Embedding
from bsse.model.projections import Linear
from bsse.model.scaling import Scaler
from bsse.schema.definition import Column, Schema
from bsse.settings import BuildSettings
from bsse.storage.codes import CodeStore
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
        version="000001-00000000",
        created="",
        rows=store.n_rows,
        bits=store.n_bits,
        chunk_rows=store.chunk_rows,
        tables=layout,
        files=files,
    )
    version = Version(store.folder, manifest)
    calibration = LogisticCalibration(radius=1, intercept=2, slope=-1)
    # The features are the bits themselves.
    zeros, ones, none = np.zeros(store.n_bits), np.ones(store.n_bits), np.empty((store.n_bits, 0))
    projection = Linear(-np.eye(store.n_bits, dtype=np.float32))
    scaler = Scaler(zeros, zeros, ones, none, none)
    vars(version.aspect)["embedding"] = Embedding(scaler, projection, -ones / 2, weights)
    bits = Column(name="x", kind="list", length=store.n_bits)
    vars(version)["schema"] = Schema(columns=(bits,), dtype="float32", id_column="id")
    vars(version.aspect)["training"] = SimpleNamespace(kind="pairs", picked=False, task=None)
    vars(version.aspect)["pair_metrics"] = SimpleNamespace(calibration=calibration)
    return version


def index_codes(runner, path, codes, weights, ids=None, **settings):
    store, files = store_codes(path / "versions" / "000001-00000000", codes, len(weights), ids)
    layout = plan_tables(runner, store, weights, BuildSettings(bits=len(weights), **settings))
    layout, written = write_tables(runner, store, Folder.at(path / "work"), layout, weights)
    return as_version(store, weights, layout, files | written)
