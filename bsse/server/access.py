"""Who may ask: anyone with the token and, on loopback, no page of another site."""

import hmac

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "BSSE_API_TOKEN"

# These hold nothing of any row. A browser must load the page before it can be given the token.
_OPEN_PATHS = ("/", "/healthz", "/openapi.json")
_OPEN_FOLDER = "/static/"


class Access:
    """Checks the bearer token, if there is one, and `Origin`, unless the token is right.

    A browser sends `Origin` with every POST, and adds no bearer token by itself.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers, path = dict(scope["headers"]), scope["path"]
        if self._token:
            if path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER):
                return None
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token):
                return None
            detail = f"send the server's {TOKEN_VARIABLE} as 'Authorization: Bearer TOKEN'"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        origin = headers.get(b"origin")
        if origin is not None and origin != b"http://" + headers.get(b"host", b""):
            return JSONResponse({"detail": "another site's page may not use this server"}, 403)
        return None
