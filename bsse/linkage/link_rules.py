"""The user's rules among links. A row and all its partners are one entity, so they must agree."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bsse.linkage.database import results, scratch_database
from bsse.linkage.records import RecordSource
from bsse.linkage.rules import EMPTY, RuleValues
from bsse.text.fields import Field


class PartnerRules:
    """Goes through links by row, and each row's from its likeliest, in one or several batches."""

    def __init__(self, fields: tuple[Field, ...], source: RecordSource) -> None:
        self._fields, self._source = fields, source
        self._row: int | None = None
        self._held: list[set[int]] = []  # For each rule, the values of the row's partners so far.

    def outranked(self, rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """For each link, whether it breaks a rule together with a likelier one that stays."""
        keys, places = np.unique(partners, return_inverse=True)
        rules, hashes = RuleValues.of(self._fields, self._source.take(keys).values).at(places)
        outranked = np.zeros(len(rows), bool)
        for link, (row, cells) in enumerate(zip(rows.tolist(), hashes.T.tolist(), strict=True)):
            if row != self._row:
                self._row, self._held = row, [set() for _ in rules]
            filled = [one for one in zip(rules, cells, self._held, strict=True) if one[1] != EMPTY]
            if any(held and (cell in held) == (rule == "one per") for rule, cell, held in filled):
                outranked[link] = True
                continue
            for _, cell, held in filled:
                held.add(cell)
        return outranked


def outranked_links(
    links: Iterator[pa.Table], fields: tuple[Field, ...], source: RecordSource
) -> pa.Table:
    """The `left` and `right` of each link that either of its rows cannot keep."""
    outranked = [pa.table(dict.fromkeys(("left", "right"), np.zeros(0, np.int64)))]
    with scratch_database(links=links) as database:
        for row, partner in (("left", "right"), ("right", "left")):
            rules = PartnerRules(fields, source)
            query = f"""
                SELECT "left", "right" FROM links QUALIFY count(*) OVER (PARTITION BY "{row}") > 1
                ORDER BY "{row}", probability DESC, "{partner}"
            """
            for part in filter(len, results(database, query)):
                flags = rules.outranked(part[row].to_numpy(), part[partner].to_numpy())
                outranked.append(part.filter(flags))
    return pa.concat_tables(outranked)
