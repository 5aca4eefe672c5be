"""Which features belong together: each vector, each text, and all the other columns."""

import numpy as np

from bsse.model.scaling import Block
from bsse.schema.definition import Schema
from bsse.text.sketcher import Sketcher


def column_blocks(schema: Schema, sketcher: Sketcher | None) -> list[Block]:
    """List the blocks, or none for records and for features that are all of one piece."""
    if schema.records:
        return []
    blocks, table, start = [], [], 0
    for column in schema.columns:
        span = start, start + column.width
        if column.kind == "list":
            blocks.append(Block(name=column.name, kind="vector", spans=[span]))
        elif column.width:
            table.append(span)
        start += column.width
    if table:
        blocks.append(Block(name="other columns", kind="table", spans=table))
    if sketcher is None:
        return blocks if len(blocks) > 1 else []
    for topics in sketcher.topics:
        name = " and ".join(sketcher.fields[field].name for field in np.flatnonzero(topics.columns))
        span = start, start + topics.table.shape[1]
        blocks.append(Block(name=name, kind="text", spans=[span]))
        start = span[1]
    return blocks
