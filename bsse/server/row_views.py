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
    tables, store, schema = StoredTables(version), version.store, version.schema
    rows = store.codes.rows_at(keys)
    columns = {name: cells.to_pylist() for name, cells in tables.shown(keys).items()}
    if schema.answers:
        answers = store.take(store.read_answers, rows).rename_columns(schema.answers)
        columns = answers.to_pydict() | columns
    if schema.kept:
        kept = store.take(store.read_kept, rows).to_pydict()
        columns |= {name: cells for name, cells in kept.items() if name not in columns}
    return [
        {"id": str(id), "cells": [[name, cell_text(cells[n])] for name, cells in columns.items()]}
        for n, id in enumerate(tables.ids(keys).to_pylist())
    ]
