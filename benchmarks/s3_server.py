"""moto's S3 server on loopback, with the bucket `bucket`, for this process and its children."""

import contextlib
import logging
import os
import random
import socket
import threading
from collections.abc import Callable, Iterator
from unittest import mock

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client

from bsse.folder import open_filesystem
from bsse.s3 import RetryingS3

UP_SECONDS, DOWN_SECONDS = (3, 20), (0.5, 6)

moto = DomainDispatcherApplication(create_backend_app)


class Server:
    """It can go away, and come back on its port with its objects."""

    files: RetryingS3

    def __init__(self, application: Callable, port: int) -> None:
        self.application, self.port = application, port

    def start(self) -> None:
        self._listener = make_server("127.0.0.1", self.port, self.application, threaded=True)
        self.port = self._listener.port
        threading.Thread(target=self._listener.serve_forever, args=[0.05], daemon=True).start()

    def stop(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()

    def drop_out(self, seconds: float) -> None:
        self.stop()
        threading.Timer(seconds, self.start).start()


@contextlib.contextmanager
def s3_server(application: Callable = moto, port: int = 0) -> Iterator[Server]:
    """Serve moto, or an application in front of it. Nothing outlasts the block."""
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # It reports each request.
    with contextlib.ExitStack() as stack:
        # moto keeps its objects in the process, not in the server.
        stack.callback(Client(moto).post, "/moto-api/reset")
        (server := Server(application, port)).start()
        stack.callback(server.stop)
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        stack.enter_context(mock.patch.dict(os.environ, variables))
        # A cached file system keeps the address and the credentials that it first saw.
        RetryingS3.clear_instance_cache()
        stack.callback(RetryingS3.clear_instance_cache)
        server.files, _ = open_filesystem("s3://bucket")
        server.files.mkdir("bucket")
        yield server


class Outages:
    """While it is down, connections are cut. Half of their requests take effect all the same."""

    def __init__(self) -> None:
        self.outages, self._down = 0, False

    def __call__(self, request: dict, start_response: Callable) -> list[bytes]:
        unheard = self._down and random.random() < 0.5
        answer = [] if unheard else list(moto(request, start_response))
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
def unreliable_s3_server(seed: int) -> Iterator[Outages]:
    """A server that drops out at random."""
    outages, ended = Outages(), threading.Event()
    with s3_server(outages):
        arguments = random.Random(seed), ended
        threading.Thread(target=outages.drop_out_now_and_then, args=arguments).start()
        try:
            yield outages
        finally:
            ended.set()
