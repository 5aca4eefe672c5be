"""The routes of `bsse api`, and their OpenAPI description."""

from functools import partial
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response

from bsse.server import bodies
from bsse.server.access import Access
from bsse.server.answering import endpoint, json_response
from bsse.server.live_index import LiveIndex
from bsse.server.metrics import Metrics, Timing
from bsse.server.page import add_page
from bsse.server.verbs import VERBS
from bsse.version import __version__

_SCHEMAS = "#/components/schemas/"


def create_app(
    live: LiveIndex, answers: str | None, by: str | None, token: str | None, hosts: list[str] | None
) -> FastAPI:
    """`hosts` are the only names by which the server may be called, if it is on loopback."""
    app = FastAPI(
        docs_url=None,  # Both of FastAPI's pages load scripts from another site.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # They could export values.
    )
    metrics = Metrics(live)

    async def healthz(_: Request) -> Response:
        """The served version. `status` is ok, warming, degraded or, with 503, unavailable."""
        state = live.state
        health = {"status": state.status, "version": state.version}
        if state.problem:
            health["problem"] = state.problem
        return json_response(health, 503 if state.index is None else 200)

    app.get("/healthz", operation_id="healthz", summary="Health")(healthz)
    # These are plain routes. FastAPI's handling of parameters would take as long as one search,
    # and its parsing as long as a batch of them.
    for name, verb in VERBS.items():
        app.add_route(f"/{name}", endpoint(live, verb.answer, verb.body), ["POST"])
    app.get("/info", operation_id="info", summary="What `bsse info --json` prints")(
        endpoint(live, lambda index, _: index.info())
    )
    app.get("/metrics", operation_id="metrics", summary="For Prometheus", response_class=Response)(
        metrics.response
    )
    add_page(app, live, answers, by)
    app.openapi = partial(_openapi, app, bool(token))  # type: ignore[method-assign]

    app.add_middleware(Access, token=token)
    if hosts:  # Another site's page could otherwise read from here, by pointing its name at us.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    app.add_middleware(Timing, metrics=metrics)
    return app


def _operation(name: str, body: type[bodies.Body]) -> dict[str, Any]:
    def json_of(kind: type) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + kind.__name__}}}}

    return {
        "operationId": name,
        "summary": body.__doc__,
        "requestBody": {"required": True, **json_of(body)},
        "responses": {
            "200": {"description": "The answer", **json_of(bodies.Answer)},
            "413": {"description": f"The body has over {bodies.MAX_BODY_BYTES:,} bytes"},
            "422": {"description": "Bad input", **json_of(bodies.Refusal)},
        },
    }


def _openapi(app: FastAPI, has_token: bool) -> dict[str, Any]:
    description = get_openapi(title="bsse", version=__version__, routes=app.routes)
    verbs = {f"/{name}": {"post": _operation(name, verb.body)} for name, verb in VERBS.items()}
    description["paths"] = verbs | description["paths"]
    kinds: list[type[BaseModel]] = [
        *(verb.body for verb in VERBS.values()),
        bodies.Answer,
        bodies.Refusal,
    ]
    _, schemas = models_json_schema(
        [(kind, "validation") for kind in kinds], ref_template=_SCHEMAS + "{model}"
    )
    description["components"] = {"schemas": schemas["$defs"]}
    if has_token:
        scheme = {"type": "http", "scheme": "bearer"}
        description["components"]["securitySchemes"] = {"token": scheme}
        description["security"] = [{"token": []}]
    return description
