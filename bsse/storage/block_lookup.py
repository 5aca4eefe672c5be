"""Finding the stored rows that have some blocking keys, from only the row groups that hold them."""

import zlib
from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.io.hashing import hash_keys
from bsse.kernels.predicates import KEY_BITS, NO_KEY
from bsse.storage.buckets import footer_bytes
from bsse.storage.files import damaged, missing
from bsse.storage.layout import TableFile
from bsse.storage.part_cache import PartCache
from bsse.storage.versions import Version

# A shard, a table and a key make one integer, the address, by which a shard's file is sorted.
_SHARD_SHIFT = KEY_BITS + 8
_END_BYTES = 2**16  # Most footers are shorter, and so take one request.


class BlockMembers(NamedTuple):
    """One entry for each key of a query, and each stored row that has it."""

    queries: np.ndarray  # The place of the query.
    slots: np.ndarray
    sizes: np.ndarray  # So many stored rows have that key.


class _RowGroups(NamedTuple):
    """The row groups of the shards whose footers have been read."""

    shards: frozenset[int]
    least: np.ndarray  # No address in a group is lower,
    greatest: np.ndarray  # and none is higher.
    places: list[tuple[TableFile, pq.FileMetaData, int]]


class BlockLookup:
    """Reads `blocks/`, which the version must have. Threads can share it."""

    def __init__(self, version: Version, cache_bytes: int) -> None:
        self._version, self._layout = version, version.manifest.tables
        self._groups = _RowGroups(frozenset(), np.zeros(0, np.int64), np.zeros(0, np.int64), [])
        self._entries = PartCache(self._read_group, cache_bytes)
        self._listing = Lock()

    def members(self, keys: np.ndarray, most: int) -> BlockMembers:
        """The rows that have any of the (tables, queries) keys: at most `most` of one block."""
        tables, queries = np.nonzero(keys != NO_KEY)
        buckets = keys[tables, queries]
        shards = buckets % self._layout.shards
        addresses = shards << _SHARD_SHIFT | tables << KEY_BITS | buckets
        order = addresses.argsort()
        addresses, groups = addresses[order], self._groups_of(set(shards.tolist()))
        firsts = addresses.searchsorted(groups.least)
        stops = addresses.searchsorted(groups.greatest, "right")
        # The search for the address after each finds where its block ends.
        bounds = np.column_stack([addresses, addresses + 1]).ravel()
        sizes, probes, counts, id_hashes = [0] * len(addresses), [], [], [buckets[:0]]
        wanted = np.flatnonzero(firsts < stops).tolist()
        for group, entries in zip(wanted, self._entries.each(wanted), strict=True):
            first = int(firsts[group])
            ends = iter(entries[0].searchsorted(bounds[2 * first : 2 * stops[group]]).tolist())
            for probe, (start, stop) in enumerate(zip(ends, ends, strict=True), first):
                if start < stop:
                    if (count := min(stop - start, most - sizes[probe])) > 0:
                        id_hashes.append(entries[1, start : start + count].copy())
                        probes.append(probe)
                        counts.append(count)
                    sizes[probe] += stop - start
        owners = np.repeat(np.array(probes, np.int64), counts)
        slots = self._slots_of(np.concatenate(id_hashes))
        return BlockMembers(queries[order][owners], slots, np.array(sizes, np.int64)[owners])

    def _groups_of(self, shards: set[int]) -> _RowGroups:
        with self._listing:
            known = self._groups
            if new := shards - known.shards:
                places = [
                    (part, footer, group)
                    for part in self._layout.block_parts
                    if part.shard in new and part.entries
                    for footer in [self._read_footer(part)]
                    for group in range(footer.num_row_groups)
                ]
                least, greatest = np.array([*map(_bounds, places)], np.int64).reshape(-1, 2).T
                self._groups = _RowGroups(
                    known.shards | new,
                    np.append(known.least, least),
                    np.append(known.greatest, greatest),
                    known.places + places,
                )
            return self._groups

    def _read_footer(self, part: TableFile) -> pq.FileMetaData:
        end = self._read_end(part, _END_BYTES)
        if (length := footer_bytes(end)) > len(end):
            end = self._read_end(part, length)
        if zlib.crc32(end[-length:]) != part.head_crc:
            raise damaged(self._version.folder, part.path, "truncated or altered")
        return pq.read_metadata(pa.BufferReader(end[-length:]))

    def _read_end(self, part: TableFile, length: int) -> bytes:
        folder, size = self._version.folder, self._version.manifest.files[part.path].size
        try:
            return folder.read_range(part.path, max(size - length, 0), size)
        except FileNotFoundError:
            raise missing(folder, part.path) from None

    def _read_group(self, place: int) -> np.ndarray:
        """int64 (2, entries): the ascending addresses, and the hashes of the ids."""
        folder, (part, footer, group) = self._version.folder, self._groups.places[place]
        chunks = [*map(footer.row_group(group).column, range(footer.num_columns))]
        start = chunks[0].data_page_offset
        stop = chunks[-1].data_page_offset + chunks[-1].total_compressed_size
        try:
            # Untouched zeros take no memory, and put the bytes where the footer expects them.
            content = np.zeros(self._version.manifest.files[part.path].size, np.uint8)
            content[start:stop] = np.frombuffer(folder.read_range(part.path, start, stop), np.uint8)
        except FileNotFoundError:
            raise missing(folder, part.path) from None
        except ValueError:
            raise damaged(folder, part.path, "truncated") from None
        try:
            file = pq.ParquetFile(
                pa.BufferReader(content), metadata=footer, page_checksum_verification=True
            )
            tables, buckets, ids = file.read_row_group(group, use_threads=False).columns
        except (OSError, pa.ArrowException):
            raise damaged(folder, part.path, "altered") from None
        addresses = tables.to_numpy().astype(np.int64) << KEY_BITS | buckets.to_numpy()
        id_hashes = hash_keys(ids.combine_chunks()).view(np.int64)
        return np.vstack([addresses | part.shard << _SHARD_SHIFT, id_hashes])

    def _slots_of(self, id_hashes: np.ndarray) -> np.ndarray:
        if not self._version.schema.id_column or not len(id_hashes):
            return id_hashes  # Such a row's id is its slot, and an integer is its own hash.
        hashes, slots = self._by_id
        return np.asarray(slots[hashes.searchsorted(id_hashes)])

    @cached_property
    def _by_id(self) -> tuple[np.ndarray, np.ndarray]:
        """The ascending hashes of all ids, and the slot of each."""
        store = self._version.store
        hashes = np.concatenate([hash_keys(ids).view(np.int64) for ids in store.ids()])
        order = hashes.argsort()
        return hashes[order], store.codes.slots_of(order)


def _bounds(place: tuple[TableFile, pq.FileMetaData, int]) -> tuple[int, int]:
    part, footer, group = place
    tables, buckets = (footer.row_group(group).column(column).statistics for column in (0, 1))
    shard = part.shard << _SHARD_SHIFT
    return (
        shard | tables.min << KEY_BITS | buckets.min,
        shard | tables.max << KEY_BITS | buckets.max,
    )
