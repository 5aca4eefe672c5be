"""The user's rules among links. A row and all its partners are one entity, so they must agree."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bsse.linkage.database import results, scratch_database
from bsse.linkage.records import RecordSource
from bsse.linkage.rules import EMPTY, RuleValues
from bsse.text.fields import Field

_ORDER = 'ORDER BY probability DESC, "left", "right"'
_OUTRANKED = {
    "one per": "row_number() OVER (PARTITION BY {row}, {value} {order}) > 1",
    "must agree": "first_value({value}) OVER (PARTITION BY {row} {order}) <> {value}",
}


def outranked_links(
    links: Iterator[pa.Table], fields: tuple[Field, ...], source: RecordSource
) -> pa.Table:
    """The `left` and `right` of each link that breaks a rule together with a likelier one."""
    rules = [field.rule for field in fields if field.rule]

    def with_values(part: pa.Table) -> pa.Table:
        for side in ("left", "right"):
            keys, places = np.unique(part[side].to_numpy(), return_inverse=True)
            for number, hashes in enumerate(RuleValues.of(fields, source.take(keys).values).hashes):
                part = part.append_column(f"{side}{number}", pa.array(hashes[places]))
        return part

    queries = [
        f'(SELECT "left", "right" FROM links WHERE {other}{number} <> {EMPTY} QUALIFY '
        + _OUTRANKED[rule].format(row=f'"{side}"', value=f"{other}{number}", order=_ORDER)
        + ")"
        for number, rule in enumerate(rules)
        for side, other in (("left", "right"), ("right", "left"))
    ]
    with scratch_database(links=map(with_values, links)) as database:
        return pa.concat_tables(results(database, " UNION ".join(queries)))
