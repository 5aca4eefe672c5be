"""moto's S3 server on loopback, with the bucket `bucket`, for this process and its children."""

import contextlib
import logging
import os
import random
import socket
import threading
from collections.abc import Iterator

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from bsse.folder import open_filesystem

UP_SECONDS, DOWN_SECONDS = (3, 20), (0.5, 6)


class Server:
    """While it is down, connections are cut. Half of their requests take effect all the same."""

    def __init__(self) -> None:
        self.outages, self._down = 0, False
        self._answer = DomainDispatcherApplication(create_backend_app)

    def __call__(self, request: dict, start_response) -> list[bytes]:
        unheard = self._down and random.random() < 0.5
        answer = [] if unheard else list(self._answer(request, start_response))
        if unheard or self._down:
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError
        return answer

    def drop_out_now_and_then(self, rng: random.Random, ended: threading.Event) -> None:
        while not ended.wait(rng.uniform(*UP_SECONDS)):
            self.outages, self._down = self.outages + 1, True
            ended.wait(rng.uniform(*DOWN_SECONDS))
            self._down = False


@contextlib.contextmanager
def s3_server(outage_seed: int | None = None) -> Iterator[Server]:
    """With a seed, it drops out at random."""
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # It reports each cut connection.
    server, ended = Server(), threading.Event()
    listener = make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.port}",
        AWS_ACCESS_KEY_ID="key",
        AWS_SECRET_ACCESS_KEY="secret",
        AWS_EC2_METADATA_DISABLED="true",
    )
    open_filesystem("s3://bucket")[0].mkdir("bucket")
    if outage_seed is not None:
        arguments = random.Random(outage_seed), ended
        threading.Thread(target=server.drop_out_now_and_then, args=arguments).start()
    try:
        yield server
    finally:
        ended.set()
        listener.shutdown()
