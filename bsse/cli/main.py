"""The entry point: the list of commands, messages and exit status."""

import atexit
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
import warnings
from typing import Annotated, NoReturn

import typer

import bsse
from bsse.cli import jobs, labelling, maintenance, queries, scheduling, serving
from bsse.cli.output import inert
from bsse.errors import InputError, RunError
from bsse.io.locations import shown

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_QUICK = (queries.search, queries.predict, queries.encode, maintenance.info)
for _command in (
    scheduling.demo,
    jobs.build,
    jobs.append,
    jobs.delete,
    *_QUICK,
    queries.mix,
    queries.judge,
    queries.evaluate,
    jobs.join,
    jobs.dedupe,
    jobs.link,
    jobs.resolve,
    jobs.entities,
    queries.match,
    queries.explain,
    labelling.suggest,
    labelling.label,
    serving.api,
    serving.compile,
    maintenance.versions,
    maintenance.verify,
    maintenance.rollback,
    scheduling.init,
    scheduling.run,
    scheduling.serve,
):
    app.command()(_command)

_INTERRUPTED = 130  # This is how Typer reports Ctrl-C.
_STOP_SECONDS = 20  # Prefect has so long to record an interrupted run.
_SERVICE_CLIENTS = ("aiobotocore", "aiohttp", "botocore", "httpx")


def _print_version(asked: bool) -> None:
    if asked:
        print(bsse.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn your own idea of "similar" as a short binary code, and search by it."""


def main() -> None:
    if sys.argv[1:2] in ([command.__name__] for command in _QUICK):
        sys.meta_path.insert(0, _WithoutExtras("pandas", "scipy"))
    elif sys.argv[1:2] in (["dedupe"], ["link"], ["match"], ["api"]):
        sys.meta_path.insert(0, _WithoutExtras("pandas"))
    # Typer prepares every command's options, which takes longer than a search.
    asked = [
        c for c in app.registered_commands if c.callback and [c.callback.__name__] == sys.argv[1:2]
    ]
    app.registered_commands = asked or app.registered_commands
    # Loading libraries makes many objects that live on, and sweeping them is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _log_to_stderr()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.argv[1:2] in (["run"], ["demo"]):
        _exit_soon_after_a_signal()
    try:
        app(prog_name="bsse")
    except InputError as error:
        _fail(str(error), 2)
    except RunError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.strerror}: {error.filename}" if error.filename else str(error), 1)
    except SystemExit as stop:
        if stop.code != _INTERRUPTED:
            raise
        _fail("interrupted; the published index is unchanged, and a build resumes if run again", 1)
    except Exception as error:
        if not type(error).__module__.startswith(_SERVICE_CLIENTS):
            raise
        _fail(f"{type(error).__name__}: {error}", 1)


def _exit_soon_after_a_signal() -> None:
    """The same signal may end Prefect's embedded server, for which its client then waits.

    Prefect puts in its own handlers, but Python reports every signal to this socket too.
    """
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while heard.recv(1)[0] not in (signal.SIGINT, signal.SIGTERM):
            pass
        time.sleep(_STOP_SECONDS)
        logging.getLogger("bsse").error(
            "interrupted, and Prefect did not stop; run again to resume"
        )
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _fail(message: str, status: int) -> NoReturn:
    logging.getLogger("bsse").error("%s", message)
    sys.exit(status)


class _WithoutExtras:
    """Arrow imports pandas, and numba SciPy, if installed, which slows every query."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._names:
            raise ModuleNotFoundError(name=name)


class _Lines(logging.Formatter):
    """Messages quote users' text, whose control characters must not reach the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        text = "\n".join(map(inert, shown(record.getMessage()).split("\n")))
        return text if record.levelno <= logging.INFO else f"{record.levelname.lower()}: {text}"


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    logger = logging.getLogger("bsse")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    warnings.showwarning = lambda message, *where, **more: logger.warning("%s", message)
    # Dask logs a traceback for every fault that it reports to us or mends by itself.
    quiet = dict.fromkeys(("distributed", "distributed.client", "tornado.application"), "critical")
    os.environ.setdefault("DASK_DISTRIBUTED__LOGGING", repr(quiet))
