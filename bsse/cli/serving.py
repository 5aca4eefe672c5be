"""The commands for serving an index over HTTP."""

import logging
from typing import Annotated

from typer import Option

from bsse.cli import options as shared

logger = logging.getLogger("bsse")


def api(
    index: shared.IndexPath,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs BSSE_API_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    answers: Annotated[
        str | None,
        Option(metavar="FILE", help="Where the page saves answers: a .csv or .parquet file."),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="NAME", help="The aspect that the page labels and reviews.")
    ] = None,
    workers: Annotated[
        int, Option(metavar="N", min=1, help="Processes, which share the index's memory.")
    ] = 1,
) -> None:
    """Answer over HTTP, with a web page for searching, labelling and review.

    Example: bsse api out/customers --answers answers.csv
    """
    from bsse.server.run import serve

    serve(index, host, port, answers, by, workers)


def compile() -> None:
    """Compile the kernels now, as an image's build should, so that no first answer waits for it.

    Example: bsse compile
    """
    from bsse.server.precompile import compile_kernels

    compile_kernels()
