"""The entities that `resolve` stores: each row's entity, their changes, and a steward's decisions.

`entities/` has a row for each row of the version. Its parts span more slots than a chunk does, so
that a look-up or a small change opens few files.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.folder import Checksums, Folder
from bsse.read_ahead import read_ahead
from bsse.settings import Strict
from bsse.storage.answers import AnsweredPairs
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.files import damaged
from bsse.storage.names import (
    CHANGES,
    DECISIONS,
    ENTITIES,
    ENTITY_STATE,
    NEXT_ENTITY,
    chunk_file,
)
from bsse.storage.versions import Version

PART_SLOTS = 2**16
NO_ENTITY = 0  # Entities count from 1. A row has none until it is first resolved.

CHANGE_COLUMNS = pa.schema(
    {"version": pa.string(), "change": pa.string(), "entity": pa.int64(), "other": pa.int64()}
)
_MOST_CHANGE_FILES = 16  # Every later version links each of them, so more are made one.


class EntityState(Strict):
    entities: int = 0
    stale: int = 0  # So many rows wait for the next `resolve`.
    first_entity: int = 1  # Any lower number was given out by a version that was rolled back.
    next_entity: int = 1
    threshold: float | None = None  # This is None unless the user gave one.
    versions: tuple[str, ...] = ()  # This version's ancestors since the first `resolve`, and it.

    def write(self, folder: Folder) -> Checksums:
        return {ENTITY_STATE: folder.write(ENTITY_STATE, self.model_dump_json().encode())}


class StoredEntities:
    """Reads a version's entities."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self._looked_up: dict[int, np.ndarray] = {}

    @classmethod
    def of(cls, version: Version) -> "StoredEntities | None":
        """None if the index has not been resolved."""
        return cls(version) if ENTITY_STATE in version.manifest.files else None

    @classmethod
    def required(cls, version: Version) -> "StoredEntities":
        if not (stored := cls.of(version)):
            raise InputError(
                f"version {version.manifest.version} of {version.index.url} has no entities; "
                "`bsse resolve` finds them"
            )
        return stored

    @cached_property
    def state(self) -> EntityState:
        return EntityState.model_validate_json(self.version.read(ENTITY_STATE))

    def entities_at(self, slots: np.ndarray) -> pa.Array:
        """The entity of the row in each slot, or null if it was added since the last `resolve`."""
        numbers, places = np.divmod(slots, PART_SLOTS)
        entities = np.empty(len(slots), np.int64)
        for number in set(numbers.tolist()):
            if number not in self._looked_up:
                part, by_place = self.part(number, ["row", "entity"]), np.zeros(PART_SLOTS, int)
                by_place[part["row"].to_numpy() % PART_SLOTS] = entity_numbers(part)
                self._looked_up[number] = by_place
            here = numbers == number
            entities[here] = self._looked_up[number][places[here]]
        return pa.array(entities, mask=entities == NO_ENTITY)

    def part(self, number: int, columns: list[str] | None = None) -> pa.Table:
        """A part's rows, in the order of their slots. One past the last part has none."""
        if (name := part_file(number)) not in self.version.manifest.files:
            empty = part_columns(self.version).empty_table()
            return empty.select(columns or empty.column_names)
        return parquet_table(self.version.read(name), columns)

    def link_part(self, number: int, folder: Folder) -> Checksums:
        """Give another version's folder this part as it is."""
        folder.link(name := part_file(number), self.version.folder)
        return {name: self.version.manifest.files[name]}

    def parts(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return read_ahead(partial(self.part, columns=columns), part_numbers(self.version))

    @cached_property
    def decisions(self) -> AnsweredPairs:
        """The steward's answers, oldest first, with the lesser slot of each pair first."""
        table = parquet_table(self.version.read(DECISIONS))
        pairs = np.column_stack([table["left_row"], table["right_row"]])
        return AnsweredPairs(pairs, table["similar"].to_numpy().astype(np.int8))

    @property
    def change_files(self) -> list[str]:
        return sorted(name for name in self.version.manifest.files if name.startswith(CHANGES))

    def changes(self) -> Iterator[pa.Table]:
        """Every change so far, in order, in at least one part."""
        yield CHANGE_COLUMNS.empty_table()
        yield from (parquet_table(self.version.read(name)) for name in self.change_files)


def part_numbers(version: Version) -> range:
    return range(-(-version.store.codes.n_slots // PART_SLOTS))


def part_file(number: int) -> str:
    return chunk_file(ENTITIES, number)


def part_columns(version: Version) -> pa.Schema:
    """`stale` marks a row that has changed since it was resolved, or whose entity lost a row."""
    types = "int64", version.schema.id_type, "int64", "float64", "bool"
    return pa.schema(zip(("row", "id", "entity", "probability", "stale"), types, strict=True))


def entity_numbers(rows: pa.Table) -> np.ndarray:
    return np.asarray(rows["entity"].fill_null(NO_ENTITY))


def write_part(folder: Folder, number: int, rows: pa.Table) -> Checksums:
    name = part_file(number)
    return {name: folder.write(name, parquet_bytes(rows))}


def write_decisions(folder: Folder, decisions: AnsweredPairs, ids: pa.ChunkedArray) -> Checksums:
    """`ids` are those of `decisions.pairs.T.ravel()`. They are stored for SQL to read."""
    n_pairs = len(decisions.pairs)
    columns = [ids[:n_pairs], ids[n_pairs:], decisions.verdicts.astype(bool), *decisions.pairs.T]
    table = pa.table(columns, ["left", "right", "similar", "left_row", "right_row"])
    return {DECISIONS: folder.write(DECISIONS, parquet_bytes(table))}


def write_changes(
    folder: Folder, version: str, before: StoredEntities | None, changes: pa.Table
) -> Checksums:
    """Give the folder of `version` the earlier changes, and these after them."""
    earlier, written = before.change_files if before else [], {}
    changes = changes.add_column(0, "version", pa.repeat(version, len(changes)))
    changes = changes.cast(CHANGE_COLUMNS)
    if before and len(earlier) >= _MOST_CHANGE_FILES:
        # The first file is the largest by far, as it creates every entity.
        later = [parquet_table(before.version.read(name)) for name in earlier[1:]]
        earlier, changes = earlier[:1], pa.concat_tables([*later, changes])
    for name in earlier:
        assert before is not None
        folder.link(name, before.version.folder)
        written[name] = before.version.manifest.files[name]
    if len(changes):
        name = chunk_file(CHANGES, len(earlier))
        written[name] = folder.write(name, parquet_bytes(changes))
    return written


def first_unused(index: Folder, state: EntityState) -> int:
    """The lowest entity number that no version has had, even one that was rolled back."""
    try:
        return max(state.next_entity, int(index.read(NEXT_ENTITY)))
    except FileNotFoundError:
        return state.next_entity
    except ValueError:
        raise damaged(index, NEXT_ENTITY, "not a number") from None


def mark_used(index: Folder, state: EntityState) -> None:
    index.write(NEXT_ENTITY, str(first_unused(index, state)).encode())
