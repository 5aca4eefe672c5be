"""Serving from several processes that share one copy of the index.

The parent loads a version and then forks the workers, which share its memory until they write to
it. For each new version it forks new workers on the same socket, and retires the old ones.
"""

import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import time
from multiprocessing.process import BaseProcess

from starlette.types import ASGIApp

from bsse.server.listener import STOP_SECONDS, Listener
from bsse.server.live_index import LiveIndex

logger = logging.getLogger("bsse")

_LAME_DUCK_SECONDS = 1  # A client under load asks again within this, and is told to reconnect.
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def supervise(app: ASGIApp, listener: Listener, live: LiveIndex, n_workers: int) -> None:
    """Keep `n_workers` serving the current version, until SIGTERM or Ctrl-C."""
    workers, forked_from = list[BaseProcess](), None
    try:
        while True:
            with contextlib.suppress(Exception):  # `load_current` reports an outage.
                live.drop_if_erased()
            live.load_current()
            retiring = workers if live.state is not forked_from else []
            workers, forked_from = [] if retiring else workers, live.state
            for worker in [worker for worker in workers if not worker.is_alive()]:
                logger.warning("a worker ended with status %s, and is replaced", worker.exitcode)
                workers.remove(worker)
            workers += [_fork(app, listener, live) for _ in range(n_workers - len(workers))]
            for worker in retiring:
                worker.terminate()
            multiprocessing.active_children()  # This reaps the retired ones.
            time.sleep(live.poll_seconds)
    except KeyboardInterrupt:
        pass
    finally:
        _stop(multiprocessing.active_children())


def _fork(app: ASGIApp, listener: Listener, live: LiveIndex) -> BaseProcess:
    arguments = app, listener, live, os.getpid()
    worker = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # These wait until it has begun.
    try:
        worker.start()
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    return worker


def _work(app: ASGIApp, listener: Listener, live: LiveIndex, parent: int) -> None:
    def watch() -> None:
        if os.getppid() != parent:  # It was killed, so nobody would follow the index.
            os.kill(os.getpid(), signal.SIGTERM)
        live.drop_if_erased()  # This cannot wait until the parent has loaded the next version.

    gc.freeze()  # A collection would write to every object, and so copy the shared pages.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    live.repeat(watch)
    listener.answer(app, _LAME_DUCK_SECONDS)


def _stop(workers: list[BaseProcess]) -> None:
    deadline = time.monotonic() + STOP_SECONDS + 2 * _LAME_DUCK_SECONDS
    for worker in workers:
        worker.terminate()
    with contextlib.suppress(KeyboardInterrupt):  # A second signal ends the wait.
        for worker in workers:
            worker.join(max(deadline - time.monotonic(), 0))
    for worker in workers:
        worker.kill()
