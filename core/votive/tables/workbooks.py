"""Read and write workbooks. A copy keeps the other sheets and the formats.

openpyxl handles .xlsx. python-calamine reads the values of .xls, .xlsb and .ods files.
"""

from __future__ import annotations

import datetime
import decimal
import logging
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from votive.errors import InputError
from votive.support.surrogates import encodable
from votive.tables.table import (
    HEADER_ROWS,
    DataTable,
    HeaderRank,
    NewColumns,
    best_header,
    cell_text,
)

MAX_ROWS = 1_048_575
MAX_CELL_LENGTH = 32_767
BOLD = Font("Calibri", 11, bold=True)

# XML cannot hold most control characters, so Excel writes them as _x001B_.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")
_WIDEST = 60
_CENTRED = Alignment(horizontal="center")


class Place(NamedTuple):
    """Locates a table in its workbook."""

    sheet: Any
    header_row: int | None


def read_workbook(path: Path, rank: HeaderRank, sheet_name: str | None) -> DataTable:
    book = _load(path)
    _replace_formulas(book, path)
    sheets = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
    heads = {sheet.title: _head(sheet) for sheet in sheets}
    name, at = find_sheet(heads, rank, sheet_name)
    sheet, first = book[name], 1 if at is None else at + 2
    grid: dict[int, list[Any]] = {}
    for (row, column), cell in _cells(sheet).items():
        if cell.value is not None:
            values = grid.setdefault(row, [])
            values.extend([None] * (column - len(values)))
            values[column - 1] = _value(cell)
    for merged in sheet.merged_cells.ranges:
        # A cell that is merged downwards belongs to each of its rows.
        shared = grid.get(merged.min_row, [])[merged.min_col - 1 : merged.min_col]
        for row in range(merged.min_row + 1, merged.max_row + 1):
            if shared and merged.min_row >= first and row in grid:
                grid[row].extend([None] * (merged.min_col - len(grid[row])))
                grid[row][merged.min_col - 1] = shared[0]
    lines = range(first, max(grid, default=0) + 1)
    header = None if at is None else grid[at + 1]
    table = DataTable.from_grid(header, [grid.get(line, []) for line in lines], lines)
    table.source = Place(sheet, None if at is None else at + 1)
    return table


def find_sheet(
    heads: Mapping[str, Sequence[Sequence[Any]]], rank: HeaderRank, wanted: str | None
) -> tuple[str, int | None]:
    """Choose a sheet by the first rows of each. Return its name and its header's position."""
    names = [name for name in heads if wanted is None or name.casefold() == wanted.casefold()]
    if not names:
        raise InputError(f"There is no sheet {wanted!r:.60} for --sheet, only {list(heads)}.")
    found = {name: best for name in names if (best := best_header(heads[name], rank))}
    if not found:
        return next((name for name in names if any(map(any, heads[name]))), names[0]), None
    name = max(found, key=lambda name: found[name][0])
    if others := [other for other in found if other != name and found[other][0] == found[name][0]]:
        logging.getLogger("votive").warning(
            "Reading only the sheet %r. For %r, give --sheet.", name, others[0]
        )
    return name, found[name][1]


def check_fits(table: DataTable) -> None:
    """Refuse a table that a workbook would hold only in part."""
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"Excel holds {MAX_ROWS:,} rows at most. Write .csv or .parquet instead.")
    for line, row in zip(table.lines, table.rows, strict=True):
        if any(len(cell_text(value)) > MAX_CELL_LENGTH for value in row):
            raise InputError(
                f"Row {line} has a cell of over {MAX_CELL_LENGTH:,} characters, which Excel "
                "cannot hold. Write .csv or .parquet instead."
            )


def write_workbook(path: Path, table: DataTable, new: NewColumns) -> None:
    """Add the columns to the table's own workbook, or else write a new one."""
    place = table.source
    if not isinstance(place, Place) or place.header_row is None:
        added = zip(*new.values(), strict=True)
        rows = [[*row, *more] for row, more in zip(table.rows, added, strict=True)]
        new_sheet("Labelled", [*table.columns, *new], rows).parent.save(path)
        return
    sheet, top, last = place.sheet, place.header_row, len(table.columns)
    for merged in list(sheet.merged_cells.ranges):
        if merged.max_row >= top:
            last = max(last, merged.max_col)
    _split_widths(sheet, last)
    for column, (name, values) in enumerate(new.items(), last + 1):
        heading, model = sheet.cell(top, column), sheet.cell(top, len(table.columns))
        put(heading, name)
        for part in ("font", "fill", "border", "alignment"):
            setattr(heading, part, copy(getattr(model, part)))
        for line, value in zip(table.lines, values, strict=True):
            if value is not None:
                put(cell := sheet.cell(line, column), value)
                if isinstance(value, float):  # or else it would touch the text to its right
                    cell.alignment = _CENTRED
        size = sheet.column_dimensions[get_column_letter(column)]
        size.width, size.hidden = _width(name, values), False
    if sheet.auto_filter.ref:
        corner = f"{get_column_letter(last + len(new))}{max(table.lines, default=top)}"
        sheet.auto_filter.ref = f"{sheet.auto_filter.ref.partition(':')[0]}:{corner}"
    sheet.parent.save(path)


def new_sheet(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Any:
    """Make a workbook of one sheet, with a fixed header, a filter and fitted widths."""
    sheet: Any = openpyxl.Workbook().active
    sheet.title, sheet.freeze_panes = title, "A2"
    for column, name in enumerate(columns, 1):
        put(heading := sheet.cell(1, column), name)
        heading.font, heading.fill = BOLD, PatternFill("solid", fgColor="DDE3EA")
        heading.alignment = Alignment(vertical="center")
        width = _width(name, [row[column - 1] for row in rows[:1000]])
        sheet.column_dimensions[get_column_letter(column)].width = width
    for line, row in enumerate(rows, 2):
        for column, value in enumerate(row, 1):
            if value is not None and value != "":
                put(sheet.cell(line, column), value)
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{len(rows) + 1}"
    return sheet


def _load(path: Path, **options: Any) -> Any:
    # A file object, since openpyxl refuses a path with another extension.
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about extensions of the format that it skips
        return openpyxl.load_workbook(file, **options)


def _cells(sheet: Any) -> Mapping[tuple[int, int], Any]:
    """Return the cells that exist. `iter_rows` would create all up to the last formatted one."""
    cells: Mapping[tuple[int, int], Any] = vars(sheet)["_cells"]
    return cells


def _head(sheet: Any) -> list[list[Any]]:
    width = max((column for row, column in _cells(sheet) if row <= HEADER_ROWS), default=1)
    rows = sheet.iter_rows(1, min(HEADER_ROWS, sheet.max_row), 1, width)
    return [[_value(cell) for cell in row] for row in rows]


def _replace_formulas(book: Any, path: Path) -> None:
    """Put each formula's last result in its place, as openpyxl would save it without one."""

    def formulas() -> Iterator[Any]:
        return (c for s in book.worksheets for c in _cells(s).values() if c.data_type == "f")

    if next(formulas(), None) is None:
        return
    results = _load(path, data_only=True)
    for cell in formulas():
        result = results[cell.parent.title][cell.coordinate]
        if result.value is not None or result.data_type != "n":
            cell.value = result.value
            cell.data_type = result.data_type if result.value is not None else "n"


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        text = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
        return text.replace("\r\n", "\n")
    if cell.data_type == "f":  # an array formula that was never calculated
        return getattr(value, "text", None)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value


def put(cell: Any, value: object) -> None:
    """Store a value in its own type if Excel has that type, and otherwise as text."""
    match value:
        case bool() | datetime.timedelta():
            native = True
        case int() | decimal.Decimal():
            native = sum(map(str.isdigit, str(value))) <= 15
        case float():
            native = math.isfinite(value)
        case datetime.date() | datetime.time():
            native = getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
        case _:
            native = False
    if native or value is None:
        cell.value = value
    else:
        text = encodable(cell_text(value))
        cell.value = _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        cell.data_type = "s"  # else "=1+1" would be a formula, and "#N/A" an error


def _split_widths(sheet: Any, last: int) -> None:
    """End any run of equal columns at `last`, as Excel refuses widths that overlap."""
    for size in sheet.column_dimensions.values():
        if size.min and size.max and size.min <= last < size.max:
            size.max = last
    for letter, size in list(sheet.column_dimensions.items()):
        if size.min and size.min > last:
            del sheet.column_dimensions[letter]


def _width(name: str, values: Sequence[Any]) -> int:
    longest = max((len(cell_text(value)) for value in islice(values, 1000)), default=0)
    return min(max(len(name) + 4, longest + 2), _WIDEST)


def read_spreadsheet(path: Path, rank: HeaderRank, sheet_name: str | None) -> DataTable:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    grids = {
        name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        for name in book.sheet_names
    }
    heads = {name: grid[:HEADER_ROWS] for name, grid in grids.items()}
    name, at = find_sheet(heads, rank, sheet_name)
    grid, first = (
        [list(map(_calamine_value, row)) for row in grids[name]],
        0 if at is None else at + 1,
    )
    header = None if at is None else grid[at]
    return DataTable.from_grid(header, grid[first:], range(first + 1, len(grid) + 1))


def _calamine_value(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == "" else value
