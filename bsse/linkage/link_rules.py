"""The user's rules among links. A row and all its partners are one entity, so they must agree."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from bsse.linkage.database import results, scratch_database
from bsse.linkage.rules import EMPTY, RuleValues

_ORDER = 'ORDER BY probability DESC, "left", "right"'
_OUTRANKED = {
    "one per": "row_number() OVER (PARTITION BY {row}, {value} {order}) > 1",
    "must agree": "first_value({value}) OVER (PARTITION BY {row} {order}) <> {value}",
}


def outranked_links(
    links: Iterator[pa.Table], rule_values: Callable[[np.ndarray], RuleValues]
) -> pa.Table:
    """The `left` and `right` of each link that breaks a rule together with a likelier one."""
    rules = rule_values(np.zeros(0, np.int64)).rules

    def with_values(part: pa.Table) -> pa.Table:
        for side in ("left", "right"):
            keys, places = np.unique(part[side].to_numpy(), return_inverse=True)
            for number, hashes in enumerate(rule_values(keys).hashes):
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
