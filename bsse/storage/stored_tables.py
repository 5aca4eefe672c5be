"""The tables that a version stores, read by row key: the index's own, and any linked table."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.ingest.pairs import OnUnknown, Pairs, PairTable
from bsse.schema.columns.keys import as_text as ids_as_text
from bsse.schema.definition import Column, IdType
from bsse.storage.chunks import as_lists, matrix_of
from bsse.storage.codes import CodeStore
from bsse.storage.row_keys import INDEX, LINKED, row_keys, slots_of, tables_of
from bsse.storage.versions import Version
from bsse.text.fields import Records, with_numbers

_SHOWN_NUMBERS = 6  # So many of a vector's numbers fit a spreadsheet's cell.


@dataclass(frozen=True)
class StoredTables:
    version: Version

    @property
    def stores(self) -> dict[int, CodeStore]:
        linked = self.version.link
        return {INDEX: self.version.store} | ({LINKED: linked} if linked else {})

    @property
    def query_table(self) -> int:
        """The table whose rows look for matches in the index: the linked one, if there is one."""
        return max(self.stores)

    @property
    def have_values(self) -> bool:
        return bool(self.version.schema.sketch or self.version.features)

    def require_values(self, purpose: str) -> None:
        if not self.have_values:
            raise InputError(
                f"{purpose} needs the rows' values; build the index with --keep-features"
            )

    def sample(self, table: int, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """The ascending keys of up to `n_rows` random rows of a table."""
        size = self.stores[table].n_rows
        return self.keys(table, np.sort(rng.choice(size, min(n_rows, size), replace=False)))

    def keys(self, table: int, rows: np.ndarray) -> np.ndarray:
        """The keys of some of a table's rows, which are counted without gaps."""
        return row_keys(table, self.stores[table].codes.slots_of(rows))

    def find(self, table: int, id: int | str) -> int | None:
        """The key of the row with this id, if the table has one."""
        store = self.stores[table]
        for chunk, ids in enumerate(store.ids()):
            if (place := ids_as_text(ids).index(str(id)).as_py()) >= 0:
                return int(self.keys(table, np.array(store.rows_of(chunk)[place])))
        return None

    def pairs(self, listed: PairTable, left_table: int, unknown: OnUnknown = "refuse") -> Pairs:
        """The pairs that a file names by id, as keys. `right` always holds the index's ids."""
        tables = left_table, INDEX
        pairs = listed.across(
            *((self.stores[t].ids, self._id_type(t)) for t in tables), unknown=unknown
        )
        left, right = map(self.keys, tables, (pairs.left, pairs.right))
        unsure = pairs.unsure
        if unsure is not None:
            unsure = np.column_stack([*map(self.keys, tables, unsure.T)])
        return replace(pairs, left=left, right=right, unsure=unsure)

    def ids(self, keys: np.ndarray) -> pa.ChunkedArray:
        """The ids of rows of one table."""
        return self.rows(keys, ["id"])["id"]

    def rows(self, keys: np.ndarray, columns: list[str]) -> pa.Table:
        """Columns of `rows/`, which are the id and the label or targets, of rows of one table."""
        store = self.stores[int(tables_of(keys[0])) if len(keys) else INDEX]
        rows = store.codes.rows_at(slots_of(keys))
        return store.take(lambda chunk: store.read_rows(chunk, columns), rows)

    def codes(self, keys: np.ndarray) -> np.ndarray:
        return self._matrix(keys, lambda store, rows: store.codes.take(rows))

    def features(self, keys: np.ndarray) -> np.ndarray:
        """The stored features. They are NaN for a linked row, whose features are not kept."""
        stored = self.version.features
        assert stored is not None
        features = np.full((len(keys), stored.width), np.nan, stored.dtype)
        indexed = tables_of(keys) == INDEX
        features[indexed] = stored.take(stored.rows_at(keys[indexed]))
        return features

    def values(self, keys: np.ndarray) -> pa.Table:
        """The rows' values. In a table without text, most are given back by the features."""
        if self.version.schema.sketch:
            return self._gather(keys, lambda store, rows: store.take(store.read_values, rows))
        return self.values_from(self.features(keys), self._verbatim(keys))

    def values_from(self, features: np.ndarray, verbatim: dict[str, pa.Array]) -> pa.Table:
        """The values of rows without text, from their features and any cells as written."""
        texts, numbers, start = {}, [features[:, :0]], 0
        for column in self.version.schema.columns:
            cells = features[:, start : start + column.width]
            start += column.width
            if column.kind != "list":
                texts[column.name] = as_text(column, cells)
            if column.kind != "category":
                numbers.append(cells)
        for name, written in verbatim.items():
            texts[name] = pc.coalesce(written, texts[name])
        return with_numbers(texts, np.hstack(numbers).astype(np.float64))

    def shown(self, keys: np.ndarray) -> dict[str, pa.Array]:
        """Each column as text for people to read. A vector shows its first numbers."""
        return self.shown_from(self.values(keys)) if self.have_values else {}

    def shown_from(self, values: pa.Table) -> dict[str, pa.Array]:
        records, columns = Records(self.version.schema.fields, values), {}
        for field in records.fields:
            if field.kind == "vector":
                cells = pa.array(map(_vector_text, records.numbers[:, field.span]), pa.string())
            else:
                cells = records.values[field.name].combine_chunks()
            is_list = pa.types.is_list(cells.type)
            columns[field.name] = pc.binary_join(cells, "; ") if is_list else cells
        return columns

    def _verbatim(self, keys: np.ndarray) -> dict[str, pa.Array]:
        """The cells of `Schema.verbatim`. They are null for a linked row, as its features are."""
        names, store = self.version.schema.verbatim, self.version.store
        if not names:
            return {}
        indexed = tables_of(keys) == INDEX
        written = store.take(store.read_values, store.codes.rows_at(keys[indexed]))
        places = pa.array(indexed.cumsum() - 1, mask=~indexed)
        return {name: written[name].combine_chunks().take(places) for name in names}

    def _id_type(self, table: int) -> IdType:
        if table == INDEX:
            return self.version.schema.id_type
        ids = self.stores[table].read_rows(0, ["id"])["id"]
        return "int64" if pa.types.is_integer(ids.type) else "string"

    def _gather(
        self, keys: np.ndarray, read: Callable[[CodeStore, np.ndarray], pa.Table]
    ) -> pa.Table:
        """Call `read` on each table's rows, and put the results in the order of `keys`."""
        tables = tables_of(keys)
        parts = [
            read(store, store.codes.rows_at(slots_of(keys[tables == table])))
            for table, store in self.stores.items()
        ]
        return pa.concat_tables(parts).take(np.argsort(np.argsort(tables, kind="stable")))

    def _matrix(
        self, keys: np.ndarray, read: Callable[[CodeStore, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        lists = self._gather(keys, lambda *rows: pa.table([as_lists(read(*rows))], ["matrix"]))
        return matrix_of(lists[0])


def as_text(column: Column, features: np.ndarray) -> pa.Array:
    """The cells that a column's features were made from."""
    if column.kind == "category":
        places = pa.array(features.argmax(axis=1), mask=~(features.max(axis=1) > 0))
        return pa.array(column.categories, pa.string()).take(places)
    cells = pa.array(features[:, 0], from_pandas=True)
    if column.kind == "date":
        times = cells.cast(pa.int64(), safe=False).cast(pa.timestamp("s")).cast(pa.string())
        return pc.replace_substring(times, " 00:00:00", "")
    if column.kind == "boolean":
        return cells.cast(pa.bool_()).cast(pa.string())
    is_whole = pc.equal(cells, pc.floor(cells))  # Arrow would give a phone number an exponent.
    return pc.if_else(is_whole, ids_as_text(cells), cells.cast(pa.string()))


def _vector_text(numbers: np.ndarray) -> str | None:
    if np.isnan(numbers).all():
        return None
    shown = [f"{number:.3g}" for number in numbers[:_SHOWN_NUMBERS]]
    if len(numbers) > _SHOWN_NUMBERS:
        shown.append("...")
    return f"[{', '.join(shown)}]"
