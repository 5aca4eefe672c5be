"""The blocking keys of records, from their values and codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from bsse.errors import RunError
from bsse.kernels.predicates import OF_ONE_WORD, PREDICATES, apply_predicates, join_predicates
from bsse.model.blocking import Predicate, Rule
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, batches
from bsse.text.words import words_of

CODE_BYTES = tuple(Predicate(f"code byte {byte}") for byte in range(32))
"""These let rows meet by what has no words, such as a vector."""


def all_predicates(sketcher: Sketcher) -> list[Predicate]:
    """Every predicate that these fields have, in the order of `predicate_values`."""
    return [
        *(Predicate(name, field.name) for field in sketcher.fields for name in PREDICATES),
        *map(Predicate, OF_ONE_WORD),
        *CODE_BYTES,
    ]


def predicate_values(sketcher: Sketcher, records: Records, codes: np.ndarray) -> np.ndarray:
    """uint64 (predicates, rows). The codes are uint8, and a short one is padded with zeros."""
    words = words_of(records.cells)
    shape = len(records.fields), len(records), len(PREDICATES)
    of_cells = apply_predicates(words, sketcher.counts(words.hashes)).reshape(shape)
    of_rows = of_cells[..., -len(OF_ONE_WORD) :].min(axis=0)
    by_predicate = of_cells.transpose(0, 2, 1).reshape(shape[0] * shape[2], len(records))
    of_codes = np.zeros((len(CODE_BYTES), len(records)), np.uint64)
    of_codes[: codes.shape[1]] = codes[:, : len(CODE_BYTES)].T
    return np.concatenate([by_predicate, of_rows.T, of_codes])


@dataclass(frozen=True)
class BlockingKeys:
    """Applies an index's blocking rules."""

    sketcher: Sketcher
    rules: Sequence[Rule]

    def of(self, values: pa.Table, codes: np.ndarray) -> np.ndarray:
        """int64 (tables, rows). A key is NO_KEY where a cell that its rule reads is empty."""
        parts, start = [], 0
        for records in batches(self.sketcher.fields, values):
            parts.append(self.of_records(records, codes[start : start + len(records)]))
            start += len(records)
        return np.hstack(parts)

    def of_records(self, records: Records, codes: np.ndarray) -> np.ndarray:
        """The same for one batch."""
        return join_predicates(predicate_values(self.sketcher, records, codes), self._places)

    @cached_property
    def _places(self) -> np.ndarray:
        known = {predicate: place for place, predicate in enumerate(all_predicates(self.sketcher))}
        places = np.full((len(self.rules), max(map(len, self.rules))), -1)
        for table, rule in enumerate(self.rules):
            for unknown in set(rule) - known.keys():
                raise RunError(f"the index's blocking keys read the {unknown}; upgrade bsse")
            places[table, : len(rule)] = [known[predicate] for predicate in rule]
        return places
