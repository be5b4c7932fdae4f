"""Format tables of figures for the terminal, HTML, JSON and CSV."""

from __future__ import annotations

import csv
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from votive.support.files import FilePath, as_path, file_errors
from votive.tables.files import check_format, write_table
from votive.tables.table import DataTable, inert

Row = dict[str, Any]


class Column(NamedTuple):
    """Formats a row's value under `key`, with the interval in `key_low` and `key_high`."""

    key: str
    label: str
    kind: str = "number"
    """Or text, count, percent, points or dollars."""
    missing: str = "–"

    def show(self, row: Mapping[str, Any]) -> tuple[str, str]:
        """Return the value and its interval as text. The interval may be empty."""
        if (value := row.get(self.key)) is None:
            return self.missing, ""
        if row.get(f"{self.key}_low") is None:
            return self._format(value), ""
        low, high = (self._format(row[f"{self.key}_{end}"]).rstrip("%") for end in ("low", "high"))
        return self._format(value), f"({low} to {high})"

    def _format(self, value: Any) -> str:
        match self.kind:
            case "count":
                return f"{value:,.0f}" if value >= 100 else f"{round(value, 1):g}"
            case "number":
                return f"{value:z.2f}"
            case "percent":
                return f"{value:.1%}"
            case "points":
                return f"{value * 100:+z.1f}"
            case "dollars":  # a row holds the cost of one question, which is too small to read
                return dollars(value * 1000)
        return str(value)


# How a field is shown, in whichever table it appears. These are headed by their own names.
_FIELDS_BY_KIND = {
    "text": "id question reply gold answer category column value dataset "
    "strategy model models prompt temperature start",
    "count": "questions samples tokens votes given rated converges_at",
    "percent": "accuracy one_sample vote precision recall answered error abstained unreadable "
    "fixed adaptive warmed held cooled same_answer both_wrong same_error "
    "average_model best_model cascade",
    "points": "gain",
    "number": "confidence min_confidence",
}
_USUAL_COLUMNS = [
    *(
        Column(key, key.replace("_", " "), kind)
        for kind, keys in _FIELDS_BY_KIND.items()
        for key in keys.split()
    ),
    Column("cost", "per 1,000 questions", "dollars"),
    Column("one_vote_each", "one vote per model", "percent"),
    Column("pooled", "all samples pooled", "percent"),
    Column("entropy", "entropy selection", "percent"),
    Column("margin", "mean margin"),
    Column("nmi", "NMI", missing="undefined"),
    Column("rho", "rho", missing="undefined"),
]


@dataclass(frozen=True)
class Table:
    """Holds `rows` as dicts, so `pandas.DataFrame(table.rows)` works. Shares run from 0 to 1."""

    name: str
    title: str
    columns: Sequence[Column]
    rows: list[Row]
    note: str = ""

    @property
    def shown(self) -> list[Column]:
        """Return the columns that are not empty."""
        return [
            column
            for column in self.columns
            if column.missing != "–" or any(row.get(column.key) is not None for row in self.rows)
        ]

    def first(self, count: int) -> Table:
        """Return the table with only its first rows, and a note of how many are left out."""
        if (rest := len(self.rows) - count) <= 0:
            return self
        note = f"{self.note} The CSV export has {rest:,} more row{'s' * (rest > 1)}.".strip()
        return replace(self, rows=self.rows[:count], note=note)

    def hiding(self, keys: Collection[str]) -> Table:
        """Return the table without these columns. Its rows keep their fields."""
        return replace(self, columns=[column for column in self.columns if column.key not in keys])

    def __str__(self) -> str:
        columns = self.shown
        lines = [[column.label for column in columns]]
        lines += [[_printable(" ".join(c.show(row))) for c in columns] for row in self.rows]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        aligned = (
            "  ".join(
                cell.ljust(width) if column.kind == "text" else cell.rjust(width)
                for cell, width, column in zip(cells, widths, columns, strict=True)
            ).rstrip()
            for cells in lines
        )
        return "\n".join([self.title, *aligned, self.note]).rstrip()

    def save(self, path: FilePath) -> None:
        """Save all fields as CSV, TSV, Excel, Parquet or JSON, by the file's extension."""
        file, lines = as_path(path), range(2, len(self.rows) + 2)
        table = DataTable([], [[] for _ in self.rows], lines)
        check_format(file, table)
        _make_folder(file.parent)
        columns = {key: [row.get(key) for row in self.rows] for key in _fields(self.rows)}
        write_table(file, table, columns)

    def to_csv(self, path: FilePath) -> None:
        """Save all fields. Text that a spreadsheet would run as a formula gets a leading `'`."""
        fields = _fields(self.rows)
        with (
            file_errors(f"write {path}"),
            open(path, "w", encoding="utf-8", errors="replace", newline="") as file,
        ):
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(map(inert, fields))
            writer.writerows([inert(row.get(key)) for key in fields] for row in self.rows)


def table_of(name: str, title: str, rows: Iterable[Row], *own: Column, note: str = "") -> Table:
    """Show each field that has one of the table's `own` columns, or else a usual one."""
    known, listed = {column.key: column for column in (*_USUAL_COLUMNS, *own)}, list(rows)
    return Table(name, title, [known[key] for key in _fields(listed) if key in known], listed, note)


def _fields(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def dollars(amount: float) -> str:
    """Write an amount to the cent, or a small one to two significant digits."""
    decimals = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{decimals}f}"


def write_csv(tables: Iterable[Table], folder: FilePath) -> list[Path]:
    """Save each table that has rows as `NAME.csv` in `folder`, and give the paths."""
    _make_folder(folder := as_path(folder))
    paths = {folder / f"{table.name}.csv": table for table in tables if table.rows}
    for path, table in paths.items():
        table.to_csv(path)
    return list(paths)


def _make_folder(folder: Path) -> None:
    with file_errors(f"make the folder {folder}"):
        folder.mkdir(parents=True, exist_ok=True)


def _printable(text: str) -> str:
    """Collapse text to one line, and escape its control characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
