"""The commands that ask for examples: as a file to fill in, or in the terminal."""

import logging
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import bsse
from bsse.cli import options as shared
from bsse.cli.output import inert, write_table
from bsse.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from bsse.linkage.active_learning.answer_file import AnswerFile
    from bsse.linkage.active_learning.label_session import LabelSession, ShownPair

logger = logging.getLogger("bsse")

_PROMPT = "The same?  y yes   n no   ? unsure   u undo   q quit"
_MARKED = "bold red underline"


def suggest(
    index: shared.IndexPath,
    n: Annotated[int, Option("-n", metavar="N", help="Pairs to ask about.")] = 50,
    output: shared.Output = None,
    pairs: Annotated[
        str | None, Option(metavar="FILE", help="Answers that the index was not built with.")
    ] = None,
    raw: shared.Raw = False,
    by: shared.By = None,
    at: shared.At = None,
) -> None:
    """List the pairs most worth answering. Fill in `similar`, and build with --pairs.

    Example: bsse suggest out/people -n 50 -o round1.csv
    """
    table = bsse.open_index(index, at).suggest(n, output, pairs=pairs, raw=raw, by=by)
    if output is None:
        write_table(table, None, raw)
    else:
        logger.info("%d pair(s) are in %s; fill in `similar` with y, n or ?", len(table), output)


def label(
    index: shared.IndexPath,
    output: Annotated[
        str, Option("-o", "--output", metavar="FILE", help="The answers: a .csv or .parquet file.")
    ],
    by: shared.By = None,
    at: shared.At = None,
) -> None:
    """Answer the pairs most worth answering, one key for each. Then build with --pairs.

    Example: bsse label out/people -o answers.csv
    """
    from rich.console import Console

    from bsse.io.catalog import locate
    from bsse.linkage.active_learning.answer_file import AnswerFile
    from bsse.linkage.active_learning.label_session import LabelSession

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("label needs a terminal; `bsse suggest` writes the questions to a file")
    version = bsse.open_index(index, at).version.by(by)
    file = AnswerFile(version, locate(output))
    with LabelSession(version, file) as session:
        _converse(session, file, Console(highlight=False, markup=False, emoji=False))
        if file.tally:
            logger.info("%s holds %s; build with it as --pairs", output, file.tally)


def _converse(session: "LabelSession", file: "AnswerFile", console: "Console") -> None:
    from bsse.ingest.answer_sheets import NO, UNSURE, YES

    verdicts = {"y": YES, "n": NO, "?": UNSURE, "s": UNSURE}
    while question := session.question():
        console.print()
        if news := session.news():
            console.print(inert(news), style="dim")
        console.rule(file.tally or "No answers yet", align="left")
        _show(console, question)
        console.print(_PROMPT)
        while (key := _next_key()) not in (*verdicts, "u", "q"):
            pass
        if key == "q":
            return
        if key != "u":
            session.answer(verdicts[key])
        elif not session.undo():
            console.print("There is nothing to undo.")
    console.print(inert(session.why_none))


def _next_key() -> str:
    try:
        return typer.getchar().lower()[:1] or "q"
    except (KeyboardInterrupt, EOFError):
        return "q"


def _show(console: "Console", question: "ShownPair") -> None:
    from rich.table import Table
    from rich.text import Text

    view = Table(box=None, show_header=False)
    for _ in ("differs", "column", "left", "right"):
        view.add_column(overflow="fold")
    view.add_row("", Text("id", "dim"), *(Text(inert(id)) for id in question.ids))
    for name, left, right in question.columns:
        differ = any(is_odd for _, is_odd in left + right)
        sides = (
            Text.assemble(*((inert(run), _MARKED if is_odd else "") for run, is_odd in runs))
            for runs in (left, right)
        )
        view.add_row("≠" if differ else "", Text(inert(name), "dim"), *sides)
    console.print(view)
