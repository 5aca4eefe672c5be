"""Turning the rows that a caller gives into an aspect's features and codes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.one_record import OneRecord
from bsse.ingest.one_row import OneRow, id_column
from bsse.ingest.queries import Warn, read_queries, text_as_row
from bsse.io.catalog import locate
from bsse.schema.definition import Decimal
from bsse.search.rescoring import Rescoring, Unrounded
from bsse.storage.names import TOKENS
from bsse.storage.versions import Version
from bsse.text.fields import Records

if TYPE_CHECKING:
    from bsse.linkage.explain import NewRow

_ANSWER_FIELDS = {"label", "label_type", "label_is_list", "targets", "kept"}  # of a schema


class QueryReader:
    """Reads rows for one aspect, by a fast path where there is just one plain row."""

    def __init__(self, version: Version, warn: Warn) -> None:
        self.version, self._warn = version, warn

    @cached_property
    def _one_record(self) -> OneRecord:
        return OneRecord(self.version.schema, self._warn)

    @cached_property
    def one_row(self) -> OneRow:
        return OneRow(self.version.schema, self._warn, self.version.sketcher)

    @cached_property
    def _signature(self) -> str:
        """Aspects that agree in this make the same features of any rows."""
        tokens = self.version.manifest.files.get(TOKENS)
        return f"{self.version.schema.model_dump_json(exclude=_ANSWER_FIELDS)}{tokens}"

    def id_or_row(self, given: Any, decimal: Decimal | None, map: Any) -> "int | str | NewRow":
        from bsse.linkage.explain import NewRow

        if np.isscalar(given):
            return given  # type: ignore[return-value]
        if self.version.schema.sketch and self.one_row.read(given):
            given = [given]  # The fast path for one text gives no values to show.
        features, ids, values = zip(*self.batches(given, decimal, map), strict=True)
        if (n_rows := sum(len(batch) for batch in ids)) != 1:
            raise InputError(f"explain takes one new record for a side, not {n_rows:,}")
        return NewRow(features[0], values[0])

    def record(self, data: Any, map: Any) -> tuple[np.ndarray, pa.Array, Records] | None:
        """The features, id and cells of one plain record. None if it needs the full reader."""
        sketcher = self.version.sketcher
        if not sketcher or map or not (record := self._one_record.read(data)):
            return None
        features, values, id = record
        records = Records(sketcher.fields, values)
        return np.hstack([features, sketcher.sketch_records(records)]), id_column(id, 1), records

    def batches(
        self, data: Any, decimal: Decimal | None, map: Any = None
    ) -> Iterator[tuple[np.ndarray, pa.Array, pa.Table | None]]:
        """Features, ids and values. No rows give one empty batch, so results keep their types."""
        schema, rows, sketcher = self.version.schema, None, self.version.sketcher
        if not map and (one := self.one_row.read(data)):
            yield one[0], id_column(one[1], 1), None
            return
        if record := self.record(data, map):
            yield record[0], record[1], record[2].values
            return
        for rows in read_queries(
            locate(data), schema, decimal=decimal, map=map, sketcher=sketcher, warn=self._warn
        ):
            yield rows.features, rows.known["id"].combine_chunks(), rows.values
        if rows is None:
            yield np.empty((0, schema.width), schema.dtype), pa.array([], schema.id_type), None

    def unrounded(
        self, rescoring: Rescoring, data: Any, decimal: Decimal | None, map: Any
    ) -> tuple[pa.Array, Unrounded]:
        ids, parts = [], []
        for features, batch_ids, _ in self.batches(data, decimal, map):
            ids.append(batch_ids)
            parts.append(rescoring.unrounded(features))
        return ids[0] if len(ids) == 1 else pa.concat_arrays(ids), Unrounded.joined(parts)

    def codes(
        self, data: Any, decimal: Decimal | None, map: Any = None
    ) -> tuple[pa.Array, np.ndarray, list[pa.Table]]:
        """The rows' ids and codes, and any values in batches."""
        ids, codes, values = [], [], []
        for features, batch_ids, batch_values in self.batches(data, decimal, map):
            ids.append(batch_ids)
            codes.append(self.version.aspect.embedding.encode(features))
            if batch_values is not None:
                values.append(batch_values)
        if len(ids) == 1:
            return ids[0], codes[0], values
        return pa.concat_arrays(ids), np.concatenate(codes), values


def read_for_aspects(
    readers: dict[int, QueryReader],
    rescorings: dict[int, Rescoring],
    data: Any,
    decimal: Decimal | None,
    map: Any,
) -> tuple[pa.Array, dict[int, np.ndarray], dict[int, Unrounded]]:
    """The rows' ids, their codes in each aspect and, given `rescorings`, their unrounded forms."""
    queries, alike = rereadable(data), defaultdict(list)
    for place, reader in readers.items():
        alike[reader._signature].append(place)
    codes, forms = defaultdict(list), defaultdict(list)
    for places in alike.values():
        first, ids = readers[places[0]], []
        rows = text_as_row(queries, first.version.schema)
        for features, batch_ids, _ in first.batches(rows, decimal, map):
            ids.append(batch_ids)
            for place in places:
                if rescorings:
                    forms[place].append(rescorings[place].unrounded(features))
                    codes[place].append(forms[place][-1].codes)
                else:
                    codes[place].append(readers[place].version.aspect.embedding.encode(features))
    return (
        pa.concat_arrays(ids),
        {place: np.concatenate(parts) for place, parts in codes.items()},
        {place: Unrounded.joined(parts) for place, parts in forms.items()},
    )


def rereadable(rows: Any) -> Any:
    return rows.read_all() if isinstance(rows, pa.RecordBatchReader) else rows
