"""The values of stored rows: as written, or as their features give them back."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.ingest.pairs import Pairs, PairTable
from bsse.schema.definition import Column
from bsse.storage.arrays import StoredArray
from bsse.storage.codes import CodeStore
from bsse.storage.versions import Version
from bsse.text.fields import Records, with_numbers

_SHOWN_NUMBERS = 6


@dataclass(frozen=True)
class StoredValues:
    """Rows of the `--link` table are numbered on from the index's."""

    version: Version

    @property
    def are_kept(self) -> bool:
        return bool(self.version.schema.sketch or self.version.features)

    def require(self, purpose: str) -> None:
        if not self.are_kept:
            raise InputError(
                f"{purpose} needs the rows' values; build the index with --keep-features"
            )

    def take(self, rows: np.ndarray) -> pa.Table:
        """As `bsse.text.fields` has them."""
        if self.version.schema.sketch:
            return self._from_both(rows)
        features, texts, measured, start = self.features(rows), {}, [], 0
        for column in self.version.schema.columns:
            own, start = features[:, start : start + column.width], start + column.width
            if column.kind != "list":
                texts[column.name] = as_text(column, own)
            measured.append(own[:, : 0 if column.kind == "category" else None])
        return with_numbers(texts, np.hstack(measured).astype(np.float64))

    def ids(self, rows: np.ndarray) -> pa.ChunkedArray:
        """Of rows of one table."""
        store, first = self._sides()[bool(len(rows) and rows[0] >= self.version.manifest.rows)]
        return store.ids_of(rows - first)

    def pairs(self, table: PairTable) -> Pairs:
        """Those that a table names by id. With a `--link` table, `left` holds its ids."""
        version, first = self.version, self.version.manifest.rows
        own = version.store.ids, version.schema.id_type
        if version.link is None:
            return table.across(own, own)
        is_text = not pa.types.is_integer(self.ids(np.array([first])).type)
        listed = table.across((version.link.ids, "string" if is_text else "int64"), own)
        unsure = None if listed.unsure is None else listed.unsure + np.array([first, 0])
        return replace(listed, left=listed.left + first, unsure=unsure)

    def codes(self, rows: np.ndarray) -> np.ndarray:
        return self._arrays([store.codes for store, _ in self._sides()], rows)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """NaN for a linked row, whose features are not kept."""
        assert self.version.features is not None
        return self._arrays([self.version.features], rows)

    def shown(self, rows: np.ndarray) -> dict[str, pa.Array]:
        """Each column as text. A vector shows its first numbers."""
        if not self.are_kept:
            return {}
        records, found = Records(self.version.schema.fields, self.take(rows)), {}
        for field in records.fields:
            if field.kind == "vector":
                found[field.name] = pa.array(
                    map(_vector_text, records.numbers[:, field.span]), pa.string()
                )
            else:
                cells = records.values[field.name].combine_chunks()
                found[field.name] = (
                    pc.binary_join(cells, "; ") if pa.types.is_list(cells.type) else cells
                )
        return found

    def _sides(self) -> list[tuple[CodeStore, int]]:
        version = self.version
        return [
            (version.store, 0),
            *([(version.link, version.manifest.rows)] if version.link else []),
        ]

    def _from_both(self, rows: np.ndarray) -> pa.Table:
        linked = rows >= self.version.manifest.rows
        parts = [
            store.take(store.read_values, rows[linked == bool(first)] - first)
            for store, first in self._sides()
        ]
        return pa.concat_tables(parts).take(np.argsort(np.argsort(linked, kind="stable")))

    def _arrays(self, arrays: list[StoredArray], rows: np.ndarray) -> np.ndarray:
        found = np.full(
            (len(rows), arrays[0].width),
            np.nan if arrays[0].dtype != "uint8" else 0,
            arrays[0].dtype,
        )
        for array, (_, first) in zip(arrays, self._sides(), strict=False):
            own = (rows >= first) & (rows < first + array.n_rows)
            found[own] = array.take(rows[own] - first)
        return found


def as_text(column: Column, features: np.ndarray) -> pa.Array:
    if column.kind == "category":
        places = pa.array(features.argmax(axis=1), mask=~(features.max(axis=1) > 0))
        return pa.array(column.categories, pa.string()).take(places)
    cells = pa.array(features[:, 0], from_pandas=True)
    if column.kind == "date":
        times = cells.cast(pa.int64(), safe=False).cast(pa.timestamp("s")).cast(pa.string())
        return pc.replace_substring(times, " 00:00:00", "")
    return (cells.cast(pa.bool_()) if column.kind == "boolean" else cells).cast(pa.string())


def _vector_text(numbers: np.ndarray) -> str | None:
    if np.isnan(numbers).all():
        return None
    shown = [f"{number:.3g}" for number in numbers[:_SHOWN_NUMBERS]]
    return f"[{', '.join(shown + ['...'] * (len(numbers) > _SHOWN_NUMBERS))}]"
