"""Stored rows as the page shows them: every cell as text."""

from typing import Any

import numpy as np

from bsse.io.output import cell_text
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version


def row_views(version: Version, keys: np.ndarray) -> list[dict[str, Any]]:
    """Each row's `id`, and its `cells` as (column, text): the label or targets, the compared
    columns, and the kept ones."""
    if not len(keys):
        return []
    columns: dict[str, list] = {}
    for aspect in version.aspects.values():
        if names := aspect.schema.answers:
            labels = aspect.store.take(aspect.store.read_answers, aspect.store.codes.rows_at(keys))
            columns |= labels.rename_columns(names).to_pydict()
    for aspect in version.aspects.values():
        columns |= {n: cells.to_pylist() for n, cells in StoredTables(aspect).shown(keys).items()}
    if version.schema.kept:
        kept = version.store.take(version.store.read_kept, version.store.codes.rows_at(keys))
        columns |= {name: cells for name, cells in kept.to_pydict().items() if name not in columns}
    return [
        {"id": str(id), "cells": [[name, cell_text(cells[n])] for name, cells in columns.items()]}
        for n, id in enumerate(StoredTables(version).ids(keys).to_pylist())
    ]
