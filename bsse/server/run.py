"""Starting the server: its checks, its socket, and its process or processes."""

import gc
import logging
import os
import tempfile
from contextlib import ExitStack

from bsse.errors import InputError
from bsse.io.catalog import locate, resolve
from bsse.io.output import check_output
from bsse.server.access import TOKEN_VARIABLE
from bsse.server.listener import Listener
from bsse.server.live_index import LiveIndex
from bsse.storage.versions import open_version

logger = logging.getLogger("bsse")


def serve(
    index: str, host: str, port: int, answers: str | None, by: str | None, n_workers: int
) -> None:
    """Answer requests until SIGTERM or Ctrl-C."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if answers is not None:
        if n_workers > 1:
            raise InputError("--answers keeps one session of labelling, so it takes one worker")
        _check_answers(answers := locate(answers))
    version = open_version(resolve(index))
    if by is not None or answers is not None:
        version.by(by)  # This refuses a wrong name, or none where there are several.
    listener = Listener(host, port, has_token=bool(token))
    with listener.socket, ExitStack() as resources:
        if n_workers > 1:
            counts = resources.enter_context(tempfile.TemporaryDirectory(prefix="bsse-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts
        from bsse.server.app import create_app  # Prometheus reads that variable as it is imported.

        gc.freeze()  # The libraries live on, so a collection after a swap need not sweep them.
        live = LiveIndex(version.unread())  # What is frozen is never freed, so this is a copy.
        app = create_app(live, answers, by, token, listener.allowed_hosts)
        logger.info("serving version %s at %s", live.state.version, listener.url)
        if n_workers > 1:
            from bsse.server.workers import supervise

            supervise(app, listener, live, n_workers)
        else:
            live.repeat(live.load_current)
            live.repeat(live.drop_if_erased)
            listener.answer(app)
    logger.info("stopped")


def _check_answers(path: str) -> None:
    from bsse.linkage.active_learning.suggest import sheet_at

    check_output(path)
    sheet_at(path)  # This refuses a file that holds anything else.
