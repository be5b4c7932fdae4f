"""Prints and saves the output of `votive eval` and `votive diagnose`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from votive.cli.terminal import console, escape_controls, line
from votive.errors import ConfigError, FileError

if TYPE_CHECKING:
    from rich.console import Console

    from votive.analysis import Comparison, Diagnosis, Table

Report = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Write a page with plots.")
]
Csv = Annotated[Path | None, Option("--csv", metavar="FOLDER", help="Save each table as CSV.")]

# Off a terminal nothing wraps, so that a row stays one line for grep and diff.
_PIPE_WIDTH = 400


def check_outputs(report: Path | None, csv: Path | None, *inputs: Path | None) -> None:
    """Check that the output paths are writable before any work is done."""
    from votive.analysis.report.page import check_can_report
    from votive.recording.contents import as_path

    report, csv, *taken = (p and as_path(p).resolve() for p in (report, csv, *inputs))
    if report is not None:
        check_can_report()
        if report.is_dir() or report in taken:
            raise ConfigError(f"--report {report} is a folder or an input. Name a new .html file.")
    if csv is not None and csv in (*taken, report):
        raise ConfigError(f"--csv cannot write into {csv}, which is a file. Name a folder.")
    for flag, folder in (("--report", report and report.parent), ("--csv", csv)):
        if folder is not None:
            nearest = next(p for p in (folder, *folder.parents) if os.path.exists(p))
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise FileError(f"{flag} cannot write into {nearest}. Name another place.")


def write_outputs(source: Comparison | Diagnosis, report: Path | None, csv: Path | None) -> None:
    from votive.analysis import write_csv, write_report

    if csv is not None:
        say(f"Wrote {len(write_csv(source.tables, csv))} tables to {csv}")
    if report is not None:
        write_report(source, report)
        say(f"Wrote {report}")


def say(message: object) -> None:
    console(stderr=True).print(line(message), soft_wrap=True)


def show(tables: Iterable[Table], comparison: Comparison) -> None:
    out = console()
    for table in (*tables, comparison.strategies):
        if table.rows:
            _show_table(out, table)
    for note in comparison.notes:
        out.print(line(f"Note: {note}", style="yellow"), end="\n\n", soft_wrap=not out.is_terminal)
    out.print(line(comparison.recommendation.text, style="bold"), soft_wrap=not out.is_terminal)
    out.print(f"\n{escape_controls(comparison.recommendation.code)}", soft_wrap=True)


def _show_table(out: Console, table: Table) -> None:
    from rich import box
    from rich.table import Table as Grid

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
    wide = console()
    if not wide.is_terminal:
        wide.width = _PIPE_WIDTH
    wide.print(grid)
    out.print(line(table.note, style="dim"), soft_wrap=not out.is_terminal)
    out.print()
