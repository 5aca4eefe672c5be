"""The web page: its files, and the routes that only it uses. They are no part of the API."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import Response

from bsse.index import Index
from bsse.schema.definition import Column
from bsse.server.answering import Ask, endpoint
from bsse.server.bodies import Body, Id, Ids
from bsse.server.live_index import LiveIndex
from bsse.server.row_views import row_views
from bsse.storage.ids import named_rows
from bsse.storage.names import REPORT, aspect_report
from bsse.storage.row_keys import INDEX
from bsse.storage.stored_tables import StoredTables

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    # The report places its charts' points by inline styles. No script may be inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class StoredRows(Body):
    ids: Ids | None = None  # Without any, one row at random.


class Report(Body):
    aspect: str | None = None


class Labelling(Body):
    action: Literal["show", "yes", "no", "unsure", "undo"]
    pair: tuple[str, str] | None = None


class Reviewing(Body):
    action: Literal["show", "confirm", "take out", "join", "undo"]
    id: Id | None = None  # A row of the cluster. Without one, the most doubtful cluster.
    rows: list[Id] = []  # noqa: RUF012  The rows to confirm, or the one to join.
    outsiders: list[Id] = []  # noqa: RUF012
    next: Id | None = None  # The cluster to show after a confirmation, if it is still waiting.


def add_page(app: FastAPI, live: LiveIndex, answers: str | None, by: str | None) -> None:
    @cache
    def sessions() -> Any:
        from bsse.server.sessions import Sessions  # The API needs none of its libraries.

        return Sessions(answers, by)

    routes: dict[str, tuple[Ask, type[Body] | None]] = {
        "about": (lambda index, _: _about(index, answers), None),
        "report": (_report, Report),
        "rows": (_stored_rows, StoredRows),
        "label": (lambda index, body: sessions().label(index, body), Labelling),
        "review": (lambda index, body: sessions().review(index, body), Reviewing),
    }
    for name, (ask, body) in routes.items():
        method: Callable[..., Any] = app.post if body else app.get
        method(f"/page/{name}", include_in_schema=False)(endpoint(live, ask, body))
    app.get("/", include_in_schema=False)(lambda: _static_file("index.html"))
    app.get("/static/{name}", include_in_schema=False)(_static_file)


def _static_file(name: str) -> Response:
    known = {file.name: file for file in (files("bsse.server") / "static").iterdir()}
    known["report.css"] = files("bsse.report") / "templates" / "report.css"
    if name not in known:
        raise HTTPException(404)
    media_type = _TYPES[name.rpartition(".")[2]]
    return Response(known[name].read_bytes(), headers=_HEADERS, media_type=media_type)


def _about(index: Index, answers: str | None) -> dict[str, Any]:
    """What the page must know to lay out its forms."""
    version, columns, filters = index.version, dict[str, Column](), list[str]()
    for schema in (aspect.schema for aspect in version.aspects.values()):
        asked = [column for column in schema.columns if column.name != schema.source]
        if schema.retrieval:  # A query's words are sought in all of a document's texts.
            asked = [column for column in asked if column.kind == "text"][-1:] or asked
        columns |= {column.name: column for column in asked}
        filters += [*schema.answers, *(column.name for column in schema.kept)]
    return {
        "name": version.index.url.rpartition("/")[2],
        "version": version.manifest.version,
        "rows": len(index),
        "columns": [
            c.model_dump(include={"name", "kind", "categories", "length"}) for c in columns.values()
        ],
        "filters": filters,
        "aspects": list(version.aspects),
        "has_values": StoredTables(version).have_values,
        "has_matcher": bool(version.matching) and len(version.aspects) == 1,
        "has_link": bool(version.link),
        "answers": answers and answers.rpartition("/")[2],
    }


def _report(index: Index, body: Report) -> dict[str, Any]:
    version, name = index.version, REPORT
    if body.aspect is not None and version.manifest.further_aspects:
        name = aspect_report(version.aspect_name(body.aspect))
    return {"html": version.read(name).decode()}


def _stored_rows(index: Index, body: StoredRows) -> dict[str, Any]:
    version, tables = index.version, StoredTables(index.version)
    version.manifest.require_rows()
    if body.ids is None:
        keys = tables.sample(INDEX, 1, np.random.default_rng())
    else:
        rows = named_rows(version, [*map(str, body.ids)])[1]
        keys = tables.keys(INDEX, rows[rows >= 0])
    return {"rows": row_views(version, keys)}
