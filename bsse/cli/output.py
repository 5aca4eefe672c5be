"""Where a result goes: to a file, as CSV down a pipe, or as a readable table on a terminal."""

import sys

import pyarrow as pa

from bsse.io.output import cell_text, check_output, write_csv, write_file
from bsse.words import inert

__all__ = ["check_output", "inert", "write_table"]

_TERMINAL_ROWS = 1_000  # Nobody scrolls through more, and drawing them is slow.


def write_table(table: pa.Table, path: str | None, raw: bool) -> None:
    """Write to `path`, or to standard output. `raw` turns off the guard against formulas."""
    if path is not None:
        write_file([table], path, raw)
    elif sys.stdout.isatty():
        _show(table)
    else:
        sys.stdout.flush()
        write_csv([table], sys.stdout.buffer, raw)


def _show(table: pa.Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    view = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for field in table.schema:
        numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        view.add_column(
            Text(inert(field.name)), justify="right" if numeric else "left", overflow="fold"
        )
    columns = [column.to_pylist() for column in table.slice(0, _TERMINAL_ROWS).columns]
    for row in zip(*columns, strict=True):
        texts = (f"{value:.6g}" if isinstance(value, float) else cell_text(value) for value in row)
        view.add_row(*(Text(inert(text)) for text in texts))
    console = Console()
    console.print(view)
    if len(table) > _TERMINAL_ROWS:
        console.print(Text(f"{_TERMINAL_ROWS:,} of {len(table):,} rows; -o FILE writes them all"))
