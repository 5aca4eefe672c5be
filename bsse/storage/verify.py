"""Checking a stored version against its manifest, and its parts against each other."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.errors import DamagedIndexError
from bsse.folder import Folder
from bsse.io.hashing import hash_keys
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import digest_entries, hash_values, make_keys
from bsse.kernels.predicates import NO_KEY
from bsse.model.rescorer import encode_rows
from bsse.progress import progress_bar
from bsse.storage.cell_files import CellReader, codes_of
from bsse.storage.entities import StoredEntities
from bsse.storage.files import damaged
from bsse.storage.joined import JoinedStore
from bsse.storage.layout import TableFile, TableLayout
from bsse.storage.names import (
    ASPECTS,
    BLOCKS,
    BUCKETS,
    CELLS,
    CODES,
    ENTITIES,
    MANIFEST,
    MIX,
    ROWS,
    VECTORS,
    array_chunk_file,
)
from bsse.storage.versions import Version

_REMADE_ROWS = 4096  # of a chunk. Making more again would take as long as the build's encoding.


def verify(version: Version) -> list[str]:
    """List the problems, one sentence each. Contents are compared only if the files are whole."""
    aspects = version.aspects.values()
    problems = list(check_files(version)) or [p for one in aspects for p in _check_rows(one)]
    if problems:
        return problems
    for name, aspect in version.aspects.items():
        whose = f"in the aspect {name}, " if len(aspects) > 1 else ""
        problems += [whose + problem for problem in check_tables(aspect)]
    return problems + _check_mix(version) + list(_check_entities(version))


def check_files(version: Version) -> Iterator[str]:
    """Yield a sentence for each file that is missing, fails its checksum, or does not belong."""
    listed = version.manifest.files
    with progress_bar("verify", sum(checksum.size for checksum in listed.values()), "B") as bar:
        for name, checksum in sorted(listed.items()):
            try:
                version.read(name)
            except DamagedIndexError as error:
                yield str(error)
            bar.update(checksum.size)
    for name in version.folder.files():
        # An SQL engine would read a stray file in these folders as part of a table.
        folder = name.split("/", 2)[-1] if name.startswith(f"{ASPECTS}/") else name
        if folder.partition("/")[0] in (BUCKETS, BLOCKS, ROWS, ENTITIES) and name not in listed:
            yield f"{version.folder.url}/{name} is not in {MANIFEST}"


def _check_rows(version: Version) -> Iterator[str]:
    store = version.store
    for chunk in range(store.n_chunks):
        rows = store.read_rows(chunk, ["row", "code"])
        same_slots = np.array_equal(rows["row"], store.codes.slots_in(store.rows_of(chunk)))
        same_codes = b"".join(rows["code"].to_pylist()) == store.read_codes(chunk).tobytes()
        if not (same_slots and same_codes):
            yield f"{version.folder.url}/{store.rows_name(chunk)} disagrees with {CODES}"
        if not _has_its_vectors(version, chunk):
            yield f"{version.folder.url}/{array_chunk_file(VECTORS, chunk)} disagrees with its rows"


def _has_its_vectors(version: Version, chunk: int) -> bool:
    """Make some of a chunk's vectors again, where the rows' features are kept."""
    aspect, features = version.aspect, version.features
    vectors = aspect.codes.beside(VECTORS, chunk)
    if aspect.rescorer is None or vectors is None:
        return aspect.rescorer is vectors
    if vectors.width != aspect.rescorer.width or features is None:
        return vectors.width == aspect.rescorer.width
    some = slice(None, None, 1 + len(vectors.rows_of(chunk)) // _REMADE_ROWS)
    _, expected = encode_rows(aspect.embedding, aspect.rescorer, features.read_chunk(chunk)[some])
    return np.array_equal(expected, vectors.read_chunk(chunk)[some])  # type: ignore[arg-type]


def _check_entities(version: Version) -> Iterator[str]:
    if not (stored := StoredEntities.of(version)):
        return
    store = version.store
    sums = [
        sum(int(digest_entries(np.array(p[0]), hash_keys(p[1].combine_chunks())).sum()) for p in ps)
        for ps in (
            stored.parts(["row", "id"]),
            (store.read_rows(chunk, ["row", "id"]) for chunk in range(store.n_chunks)),
        )
    ]
    if (sums[0] - sums[1]) % 2**64:
        yield f"{ENTITIES}/ does not hold the rows of {ROWS}/"


def check_tables(version: Version) -> list[str]:
    """List the problems of the bucket tables and the cells, each of which must hold every row once.

    The entries that a table should have, and those that it has, are each reduced to a sum of
    hashes. A sum does not depend on the entries' order, so one file at a time is enough.
    """
    try:
        differs = _expected_sums(version) != _stored_sums(version)
        wrong_blocks = _wrong_blocks(version)
    except DamagedIndexError as error:
        return [str(error)]
    names = [f"table {table} of {BUCKETS}/" for table in range(version.aspect.layout.tables)]
    names.append(f"{CELLS}/")
    problems = [f"{names[place]} does not match the codes" for place in np.flatnonzero(differs)]
    return problems + [f"table {t} of {BLOCKS}/ does not match the values" for t in wrong_blocks]


def _wrong_blocks(version: Version) -> list[int]:
    """The tables of `blocks/` whose entries are not those that the stored values give."""
    if not version.blocking:
        return []
    store, sums = version.store, np.zeros((2, len(version.blocking.rules)), np.uint64)
    for chunk in range(store.n_chunks):
        keys = version.blocking_keys.of(store.read_values(chunk), store.read_codes(chunk))
        id_hashes = hash_keys(store.read_rows(chunk, ["id"])["id"].combine_chunks())
        tables, rows = np.nonzero(keys != NO_KEY)
        np.add.at(sums[0], tables, digest_entries(keys[tables, rows], id_hashes[rows]))
    for part in version.manifest.tables.block_parts:
        for table_ids, digests in _bucket_digests(version, part, sums.shape[1]):
            np.add.at(sums[1], table_ids, digests)
    return list(np.flatnonzero(sums[0] != sums[1]))


def _expected_sums(version: Version) -> np.ndarray:
    """From the codes, compute a uint64 sum for each bucket table, and a last one for the cells."""
    store = version.store
    keys = version.aspect.layout.keys
    sums = np.zeros(len(keys) + 1, np.uint64)
    for chunk in range(store.n_chunks):
        codes = store.read_codes(chunk)
        words = as_words(codes)
        id_hashes = hash_keys(store.read_rows(chunk, ["id"])["id"].combine_chunks())
        # Arrays wrap around silently, where NumPy would warn of a scalar's overflow.
        for table, bits in enumerate(keys):
            sums[[table]] += digest_entries(make_keys(words, bits), id_hashes).sum()
        sums[-1:] += _sum_cell_entries(store.codes.slots_in(store.rows_of(chunk)), id_hashes, codes)
    return sums


def _stored_sums(version: Version) -> np.ndarray:
    """Compute the same sums as `_expected_sums` from the tables' own files."""
    layout = version.aspect.layout
    sums = np.zeros(layout.tables + 1, np.uint64)
    for part in layout.bucket_parts:
        for table_ids, digests in _bucket_digests(version, part, layout.tables):
            np.add.at(sums[:-1], table_ids, digests)
    sums[-1:] += _sum_of_cells(version.folder, layout)
    return sums


def _sum_of_cells(folder: Folder, layout: TableLayout) -> np.ndarray:
    total = np.zeros(1, np.uint64)
    for part in layout.cell_parts:
        reader = CellReader(folder, part, layout.cells)
        for _, entries in reader.read(reader.cells):
            id_hashes = hash_keys(entries["id"].combine_chunks())
            total += _sum_cell_entries(np.array(entries["row"]), id_hashes, codes_of(entries))
    return total


def _check_mix(version: Version) -> list[str]:
    """The cells of the joined codes must hold every row once, with each aspect's code."""
    if not (mix := version.manifest.mix):
        return []
    store, expected = JoinedStore.of(version), np.zeros(1, np.uint64)
    for rows in store.spans():
        id_hashes = hash_keys(store.read_ids(rows).combine_chunks())
        codes = store.codes.read_rows(rows.start, rows.stop)
        expected += _sum_cell_entries(store.codes.slots_in(rows), id_hashes, codes)
    try:
        is_whole = expected == _sum_of_cells(store.folder, mix.tables)
    except DamagedIndexError as error:
        return [str(error)]
    return [] if is_whole else [f"{MIX}/{CELLS}/ does not match the aspects' codes"]


def _bucket_digests(
    version: Version, part: TableFile, n_tables: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the tables and the digests of a file's entries, checking their order and shard."""
    layout = version.aspect.layout
    last_table = last_bucket = 0
    for batch in pq.ParquetFile(pa.BufferReader(version.read(part.path))).iter_batches():
        table_ids, buckets = np.array(batch["table_id"]), np.array(batch["bucket"])
        table_steps = np.diff(table_ids, prepend=last_table)
        steps = np.where(table_steps, table_steps, np.diff(buckets, prepend=last_bucket))
        if (steps < 0).any():
            raise damaged(version.folder, part.path, "not sorted by table and bucket")
        if (buckets % layout.shards != part.shard).any() or table_ids[-1] >= n_tables:
            raise damaged(version.folder, part.path, "holding entries that belong elsewhere")
        last_table, last_bucket = table_ids[-1], buckets[-1]
        yield table_ids, digest_entries(buckets, hash_keys(batch["id"]))


def _sum_cell_entries(slots: np.ndarray, id_hashes: np.ndarray, codes: np.ndarray) -> np.uint64:
    code_hashes = hash_values(codes.flatten(), np.arange(len(codes) + 1) * codes.shape[1])
    return digest_entries(slots, id_hashes ^ code_hashes).sum()
