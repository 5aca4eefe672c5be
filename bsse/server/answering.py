"""From a request to its response: the body, the version, the thread, and what a failure becomes."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from bsse.errors import InputError, RunError
from bsse.index import Index
from bsse.server.bodies import MAX_BODY_BYTES, Body, parse
from bsse.server.conversion import as_json
from bsse.server.live_index import LiveIndex
from bsse.server.messages import describe, log_failure, with_warnings
from bsse.server.verbs import is_quick

Ask = Callable[[Index, Any], dict[str, Any]]

_PARSED_AT_ONCE = 2**16  # Bytes. A longer body is parsed in a thread, so that others need not wait.
_CLIENT_LEFT = 499  # nginx's status for it. Only the metrics see it.


def json_response(content: Any, status: int = 200) -> Response:
    return Response(as_json(content), status, media_type="application/json")


def endpoint(
    live: LiveIndex, ask: Ask, kind: type[Body] | None = None
) -> Callable[[Request], Awaitable[Response]]:
    """A route that calls `ask` with the served index, and with the body if it has a `kind`."""

    async def respond(request: Request) -> Response:
        try:
            content = await _content(request) if kind else b""
            if len(content) > _PARSED_AT_ONCE:
                body = await run_in_threadpool(_parsed, kind, content)
            else:
                body = _parsed(kind, content)
        except InputError as error:
            return json_response({"detail": str(error)}, 422)
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        state = live.state
        if body and state.is_warm and state.index is not None and is_quick(state.index, body):
            return _answer(live, ask, body)
        return await run_in_threadpool(_answer, live, ask, body)

    return respond


async def _content(request: Request) -> bytes:
    """FastAPI's own limit would answer in plain text, and would not say what the limit is."""
    stated, content = int(request.headers.get("content-length", 0)), bytearray()
    if stated <= MAX_BODY_BYTES:
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_BODY_BYTES:
                break
    if max(stated, len(content)) > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"a body may have at most {MAX_BODY_BYTES:,} bytes; ask in batches"
        )
    return bytes(content)


def _parsed(kind: type[Body] | None, content: bytes) -> Body | None:
    return parse(kind, content) if kind else None


def _answer(live: LiveIndex, ask: Ask, body: Body | None) -> Response:
    state = live.state
    if state.index is None:
        return json_response({"detail": state.problem}, 503)
    try:
        answer, warnings = with_warnings(partial(ask, state.index, body))
        return json_response(answer | {"warnings": warnings} if warnings else answer)
    except InputError as error:
        return json_response({"detail": str(error)}, 422)
    except Exception as error:
        if isinstance(error, RunError | OSError):
            live.drop_if_erased()
            if live.state.index is not state.index:  # Its files went while they were being read.
                return _answer(live, ask, body)
        log_failure("a request failed", error)
        return json_response({"detail": describe(error)}, 500)
