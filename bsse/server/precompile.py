"""`bsse compile`: compiling the kernels before any request needs them.

numba compiles a kernel for the types that it is first called with. So this builds a small index of
each kind, with each kind of projection and scaling, and asks it every verb.
"""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.api import build
from bsse.errors import InputError
from bsse.execution.dask_cluster import connect
from bsse.index import Index
from bsse.server.conversion import as_queries
from bsse.server.messages import with_warnings
from bsse.server.warming import sample_rows, warm
from bsse.settings import RunSettings

logger = logging.getLogger("bsse")

_ROWS = 240  # So many leave enough held-out rows for a matcher, and for `predict --details`.
_BITS = 16  # The kernels are the same for any number, and few are quick to learn.


def compile_kernels(client: Any = None) -> None:
    settings = RunSettings(workers=None if client else 1)
    with (
        tempfile.TemporaryDirectory(prefix="bsse-") as scratch,
        connect(settings, client) as client,
    ):
        for name, data, options in _examples():
            logger.info("compiling for %s ...", name)
            made = partial(build, data, f"{scratch}/{name}", bits=_BITS, client=client, **options)
            index, _ = with_warnings(made)  # They would be about rows that the user never sees.
            with_warnings(partial(_ask_every_verb, index))
    logger.info("the kernels are compiled")


def _examples() -> Iterator[tuple[str, pa.Table, dict[str, Any]]]:
    rng = np.random.default_rng(0)
    kinds = np.arange(_ROWS) % 4
    numbers = rng.normal(kinds, 1, (4, _ROWS))
    words = np.array(["".join(word) for word in rng.choice(list("abcdefghijklmnop"), (_ROWS, 7))])

    table = pa.table({f"x{n}": column for n, column in enumerate(numbers)})
    aspects = {
        "a": {"label": "kind", "method": "joint", "projection": "neural", "scaling": "quantile"},
        "b": {
            "target": "x0",
            "method": "boostpro",
            "projection": "polynomial",
            "scaling": "standard",
        },
    }
    yield "numbers", table.append_column("kind", [kinds]), {"aspects": aspects}

    texts = [" ".join([words[kind], *rng.choice(words, 5)]) for kind in kinds]
    options = {"label": "kind", "text": "text", "method": "plain", "task": "classes"}
    yield "text", pa.table({"text": texts, "kind": kinds}), options

    entities = np.arange(_ROWS) // 2
    records = {
        "id": words,
        "name": [f"{words[e]} {words[-e - 1][: 7 - row % 2]}" for row, e in enumerate(entities)],
        "city": words[entities // 3],
        "born": np.datetime64("1950-01-01") + 97 * entities,
        "postcode": 10_000 + 37 * entities,
        "entity": entities,
    }
    options = {"id": "id", "label": "entity", "method": "plain", "task": "entities"}
    yield "records", pa.table(records), options


def _ask_every_verb(index: Index) -> None:
    warm(index)
    rows, aspects = sample_rows(index.version), index.version.aspects
    one, several = as_queries(rows[:1]), as_queries(rows[:2])
    # The index is then searched as a large one is.
    cells = index._mix_searcher.cells.cells if len(aspects) > 1 else index.cells
    cells.probe_overhead_rows = -np.inf
    id = index.search(one)["id"][0].as_py()
    for options in ({}, {"exact": True}, {"radius": 1.0}, {"where": "id IS NOT NULL"}):
        for asked in ({"queries": one}, {"queries": several}, {"id": id}):
            index.search(**asked, **options)
            index.search(**asked, **options, rescore=True)
    with contextlib.suppress(InputError):  # Records have nothing to predict.
        index.predict(several, details=True)
    for name, aspect in aspects.items():
        for queries in (one, several):
            index.judge(queries, queries, by=name)
            index.match(queries, by=name)
        index.explain(one, id, by=name)
        for dtype in (np.float32, np.float64):  # Another index may hold its features in the other.
            aspect.aspect.embedding.encode(np.zeros((1, aspect.schema.width), dtype))
