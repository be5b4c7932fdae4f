"""Define the flags that `votive eval` and `diagnose` share, and print and save their output."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.table import Table as Grid
from typer import Option

from votive.cli.flags import MaxError, Threshold, flag
from votive.cli.terminal import console, escape_controls, line, say
from votive.errors import ConfigError, FileError
from votive.support.files import as_private_as

if TYPE_CHECKING:
    from votive.analysis import Comparison, Diagnosis, Table

RecordedModels = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="NAME", help="Use only these recorded models, in this order."),
]

# Off a terminal nothing wraps, so that a row stays one line for grep and diff.
_PIPE_WIDTH = 400


@dataclass(frozen=True)
class AnalysisFlags:
    """The flags that say what to analyse, and which files to write."""

    PANEL = "The analysis"

    without: list[str] | None = flag("Leave this model out. Repeatable.", "NAME")
    by: list[str] | None = flag("Group the figures by this column. Repeatable.", "COLUMN")
    max_error: MaxError = None
    threshold_n: Threshold = None
    report: Path | None = flag("Write a page with plots.", "FILE.html")
    csv: Path | None = flag("Save each table as CSV.", "FOLDER")
    export: Path | None = flag(
        "Save each question's answer, confidence and gold as a table.", "FILE"
    )

    def settings(self) -> dict[str, Any]:
        """Return the arguments that `evaluate` and `diagnose` share."""
        threshold_n = self.threshold_n or "drawn"
        return {"by": self.by or (), "max_error": self.max_error, "threshold_n": threshold_n}

    def kept(self, models: Sequence[str]) -> list[str]:
        """Return the models that `--without` leaves."""
        dropped = recorded_names(self.without or (), models)
        if not (kept := [name for name in models if name not in dropped]):
            raise ConfigError("--without leaves no model.")
        return kept

    def check(
        self, *inputs: Path | None, save: Path | None = None, voters: Sequence[Path] = ()
    ) -> None:
        """Check the outputs before any work is done. Only `save` may replace one of `voters`."""
        from votive.analysis.report.page import check_can_report
        from votive.support.files import as_path
        from votive.tables.files import check_format

        if self.report is not None:
            check_can_report()
        if self.export is not None:
            check_format(self.export)
        taken = [as_path(path).resolve() for path in inputs if path]
        outputs = {"save": save, "report": self.report, "export": self.export, "csv": self.csv}
        for name, given in outputs.items():
            if given is not None:
                _check_output(f"--{name}", path := as_path(given).resolve(), taken)
                taken.append(path)
            if name == "save":
                taken += [as_path(path).resolve() for path in voters]

    def write(self, source: Comparison | Diagnosis, like: Path) -> None:
        """Write the files. They quote the questions, so they are no more readable than `like`."""
        from votive.analysis import Diagnosis, write_report
        from votive.analysis.diagnosis import split_questions
        from votive.analysis.graded import GradedRecording

        comparison = source.comparison if isinstance(source, Diagnosis) else source
        if self.export is not None:
            comparison.answers.save(self.export)
            as_private_as(self.export, like)
            say(f"Wrote {len(comparison.answers.rows):,} answers to {self.export}")
        tables = source.tables
        if self.csv is not None and source is comparison:
            tables.append(split_questions(GradedRecording(comparison.recording)))
        self.write_tables(tables, lambda path: write_report(source, path), like)

    def write_tables(self, tables: list[Table], page: Callable[[Path], object], like: Path) -> None:
        """Write `--csv`, and have `page` write `--report`."""
        from votive.analysis import write_csv

        if self.csv is not None:
            for path in (paths := write_csv(tables, self.csv)):
                as_private_as(path, like)
            say(f"Wrote {len(paths)} tables to {self.csv}")
        if self.report is not None:
            page(self.report)
            as_private_as(self.report, like)
            say(f"Wrote {self.report}")


def _check_output(name: str, path: Path, taken: Sequence[Path]) -> None:
    if name != "--csv":
        if path.is_dir() or path in taken:
            raise ConfigError(
                f"{name} {path} is a folder, an input or another output. Name a new file."
            )
    elif path in taken:
        raise ConfigError(f"--csv cannot write into {path}, which is a file. Name a folder.")
    elif lost := [other for other in taken if other.parent == path and _is_table(other)]:
        raise ConfigError(f"--csv would overwrite {lost[0]}. Name another folder.")
    folder = path if name == "--csv" else path.parent
    nearest = next(p for p in (folder, *folder.parents) if os.path.exists(p))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FileError(f"{name} cannot write into {nearest}. Name another place.")


def _is_table(path: Path) -> bool:
    """Tell if `--csv` writes a file of this name."""
    from votive.analysis import Comparison, Diagnosis

    every = (field for kind in (Comparison, Diagnosis) for field in fields(kind))
    return path.name.lower() in {f"{field.name}.csv" for field in every if field.type == "Table"}


def recorded_names(specs: Iterable[str], models: Sequence[str]) -> list[str]:
    """Find each model's name among `models`, from that name or from its `--model` spec."""
    names = []
    for spec in specs:
        if not (found := [name for name in (spec, spec.partition(":")[2]) if name in models]):
            raise ConfigError(f"There is no model {spec!r}. The models are {list(models)}.")
        names.append(found[0])
    return list(dict.fromkeys(names))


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
