"""Write reports, tables and progress to a terminal, so that users' and models' text stays text."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from votive.engine.bulk import Progress, dollars_text

if TYPE_CHECKING:
    from votive.analysis import Comparison, Table

# Off a terminal nothing wraps, so that a row stays one line for grep and diff.
_PIPE_WIDTH = 400
# Control characters but the newline and the tab, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup or emoji codes. Use `stderr` for progress."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def escape_controls(value: object) -> str:
    """Return `value` as a string with its control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


def line(value: object, *, width: int | None = None, style: str = "") -> Text:
    """Return `value` as one escaped line, shortened to `width`."""
    text = Text(escape_controls(" ".join(str(value).split())), style=style)
    if width is not None:
        text.truncate(width, overflow="ellipsis")
    return text


def say(message: object) -> None:
    """Print one line of progress or advice on standard error."""
    console(stderr=True).print(line(message), soft_wrap=True)


def print_report(report: object, as_json: bool, *lines: object) -> None:
    """Print `report` as JSON, or else the lines. They are not wrapped, so no flag is cut."""
    print(json.dumps(report, indent=2) if as_json else "\n".join(map(escape_controls, lines)))


def progress(unit: str, spent: Callable[[], float]) -> Progress:
    """Show a bar on a terminal. Elsewhere, print a line each tenth of the job."""

    def advance(done: int, total: int | None) -> None:
        if total and done * 10 // total > (done - 1) * 10 // total:
            cost = f", {dollars_text(spent())}" if spent() else ""
            say(f"{done:,} of {total:,} {unit}{cost}")

    return sys.stderr.isatty() or advance


def show(tables: Iterable[Table], comparison: Comparison) -> None:
    out = console()
    for table in (*tables, *comparison.summary_tables):
        show_table(table)
    for note in comparison.notes:
        out.print(line(f"Note: {note}", style="yellow"), end="\n\n", soft_wrap=not out.is_terminal)
    out.print(line(comparison.recommendation.text, style="bold"), soft_wrap=not out.is_terminal)
    out.print(f"\n{escape_controls(comparison.recommendation.code)}", soft_wrap=True)


def show_table(table: Table) -> None:
    if not table.rows:
        return
    out = console()
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = table.shown
    for column in columns:
        text = column.kind == "text"
        grid.add_column(column.label, justify="left" if text else "right", overflow="fold")
    for row in table.rows:
        cells = []
        for column in columns:
            value, interval = column.show(row)
            cell = line(value)
            if interval:
                cell.append("\n" if out.is_terminal and out.width < 130 else " ")
                cell.append(interval, style="dim")
            cells.append(cell)
        grid.add_row(*cells)
    out.print(table.title, style="bold")
    if not out.is_terminal:
        out.width = _PIPE_WIDTH
    out.print(grid)
    out.print(line(table.note, style="dim"), soft_wrap=not out.is_terminal)
    out.print()
