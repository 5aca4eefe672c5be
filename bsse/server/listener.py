"""The listening socket, and the uvicorn server that answers on it."""

import asyncio
import contextlib
import ipaddress
import socket

import uvicorn
from starlette.types import ASGIApp

from bsse.errors import InputError, RunError
from bsse.server.access import TOKEN_VARIABLE

STOP_SECONDS = 25  # Requests may finish for so long. Kubernetes kills a process after 30.

_BACKLOG = 2048  # This is uvicorn's own default.
_LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]"]


class Listener:
    def __init__(self, host: str, port: int, has_token: bool) -> None:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        except (socket.gaierror, UnicodeError):
            raise InputError(f"--host {host!r} is no address of this machine") from None
        self._is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not (self._is_loopback or has_token):
            raise InputError(
                f"other machines could read the index at {host}; set {TOKEN_VARIABLE} to a secret "
                "that clients must send"
            )
        try:
            self.socket = socket.create_server(address, family=family, backlog=_BACKLOG)
        except OSError as error:
            raise RunError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._name = f"[{host}]" if ":" in host else host

    @property
    def url(self) -> str:
        return f"http://{self._name}:{self.socket.getsockname()[1]}"

    @property
    def allowed_hosts(self) -> list[str] | None:
        """The names by which a server on loopback may be called."""
        return [*_LOOPBACK_NAMES, self._name] if self._is_loopback else None

    def answer(self, app: ASGIApp, lame_duck_seconds: int = 0) -> None:
        """Serve until SIGTERM or Ctrl-C, and then finish the requests that have begun.

        For `lame_duck_seconds` more, open connections get one last answer that asks them to close.
        """
        config = uvicorn.Config(
            app,
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_lame_duck=lame_duck_seconds,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises the signal again at its end.
            _Server(config).run([self.socket])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # A lame duck would go on accepting, and close its last connections before they had asked.
        for listening in sockets or ():
            asyncio.get_running_loop().remove_reader(listening)
        await super().shutdown(sockets)
