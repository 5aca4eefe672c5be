"""An erased row must be in no file: not in its raw bytes, its compressed pages or its values."""

import io
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.execution.runner import LocalRunner
from bsse.folder import Folder
from bsse.indexing.recoded import RecodedRows
from bsse.indexing.tables import extend_tables, plan_tables, write_tables
from bsse.settings import BuildSettings
from bsse.storage.layout import ShardFile
from bsse.storage.verify import verify
from tests.storage.stores import as_version, store_codes

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MARKER = re.compile(rb"(?:key|note|kind)-\d{6}\.")


def zstd_frames(content):
    """Decompress every Zstandard frame (RFC 8878): each data or dictionary page of Parquet."""
    for match in re.finditer(re.escape(ZSTD_MAGIC), content):
        descriptor = content[match.end()]
        is_single_segment = descriptor >> 5 & 1
        size_bytes = [is_single_segment, 2, 4, 8][descriptor >> 6]
        end = match.end() + 1 + (1 - is_single_segment) + size_bytes
        is_last = False
        while not is_last:
            header = int.from_bytes(content[end : end + 3], "little")
            is_last = header & 1
            is_run = header >> 1 & 3 == 1
            end += 3 + (1 if is_run else header >> 3)
        yield pa.CompressedInputStream(pa.BufferReader(content[match.start() : end]), "zstd").read()


def readings(folder):
    """Yield each file's path with its raw bytes, and for Parquet its pages and values too."""
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        content = path.read_bytes()
        yield path, content
        if path.suffix == ".parquet":
            yield path, b"".join(zstd_frames(content))
            yield path, str(pq.read_table(io.BytesIO(content)).to_pydict()).encode()


def markers_in(folder):
    return {text.decode() for _, content in readings(folder) for text in MARKER.findall(content)}


def marked_rows(numbers, seed):
    """Rows whose id, label and kept column are unique texts. Two are dictionaries, as in pandas."""
    features = np.random.default_rng(seed).normal(size=(6, len(numbers)))
    columns = {
        "id": [f"key-{number:06d}." for number in numbers],
        "note": pa.array([f"note-{number:06d}." for number in numbers]).dictionary_encode(),
        "kind": pa.array([f"kind-{number // 2:06d}." for number in numbers]).dictionary_encode(),
    }
    return pa.table(columns | {f"x{place}": values for place, values in enumerate(features)})


@pytest.mark.slow
def test_erased_texts_are_in_no_file(client, tmp_path):
    rows = marked_rows(range(40_000), seed=0)
    options = {"id": "id", "label": "kind", "keep": "note", "ignore": "note", "method": "plain"}
    bsse.build(rows, tmp_path, client=client, **options)
    bsse.append(tmp_path, marked_rows(range(1000, 1500), seed=1), replace=True)
    # With the least and the greatest id, which are in Parquet's statistics and in the id bounds.
    erased = rows.take([*range(500), 39_998, 39_999])
    texts = {text for name in ("id", "note", "kind") for text in erased[name].to_pylist()}
    assert texts <= markers_in(tmp_path)
    index = bsse.delete(tmp_path, erased["id"].to_pylist(), erase=True)
    assert texts & markers_in(tmp_path) == set()
    assert verify(index.version) == []


def test_erased_integer_ids_and_their_codes_are_in_no_file(client, tmp_path):
    ids = np.random.default_rng(0).integers(2**62, size=8000)
    rows = (
        marked_rows(range(8000), seed=0).drop_columns(["note", "kind"]).set_column(0, "id", [ids])
    )
    index = bsse.build(rows, tmp_path, id="id", method="plain", bits=256, client=client)
    codes = index.encode(rows)["code"].to_pylist()
    traces = {id.tobytes() for id in ids[:40]} | (set(codes[:40]) - set(codes[40:]))
    bsse.delete(tmp_path, ids[:40].tolist(), erase=True)
    holding = {path.name for path, content in readings(tmp_path) for t in traces if t in content}
    assert holding == set()


def released_cell_file(cells):
    """A cell file as earlier releases wrote it: straight from slices, which Arrow pads."""
    items = []
    for entries in cells:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, entries.schema) as writer:
            writer.write_table(entries)
        items.append(sink.getvalue())
    sizes = np.array(list(map(len, items)))
    stops = 24 * len(items) + sizes.cumsum()
    head = np.column_stack([stops - sizes, stops, list(map(zlib.crc32, items))]).tobytes()
    return ShardFile(b"".join([head, *items]), sum(map(len, cells)), zlib.crc32(head))


def test_a_deletion_cleans_the_padding_of_a_released_file_in_another_shard(tmp_path, monkeypatch):
    runner = LocalRunner()
    weights = np.ones(32)
    codes = np.random.default_rng(0).integers(256, size=(5000, 4), dtype=np.uint8)
    ids = [f"key-{row:06d}." for row in range(len(codes))]
    store, files = store_codes(tmp_path / "old", codes, 32, ids)
    layout = plan_tables(runner, store, weights, BuildSettings(bits=32, tables=1, key_bits=4))
    layout = layout.model_copy(update={"cells": layout.cells.model_copy(update={"shards": 3})})
    with monkeypatch.context() as patch:
        patch.setattr("bsse.storage.cell_files._cell_file", released_cell_file)
        layout, written = write_tables(runner, store, Folder.at(tmp_path / "1"), layout, weights)
    old = as_version(store, weights, layout, files | written)
    shards = [markers_in(tmp_path / f"old/cells/{shard}") for shard in range(3)]
    erased_id = min(shards[0] & shards[1])

    slots = np.array([ids.index(erased_id)])
    erased = RecodedRows(
        slots, pa.array([erased_id]), codes[slots], codes[slots], np.array([False])
    )
    new = replace(
        store, folder=Folder.at(tmp_path / "new"), n_rows=len(codes) - 1, deleted_slots=slots
    )
    for chunk in range(new.n_chunks):
        kept = new.codes.slots_in(new.rows_of(chunk))
        new.write_chunk(chunk, codes[kept], pa.table({"id": ids}).take(kept))
    extend_tables(runner, old, new, Folder.at(tmp_path / "2"), weights, lambda: erased)
    assert markers_in(tmp_path / "new/cells") == set(ids) - {erased_id}
