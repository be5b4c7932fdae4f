"""Read the values of .xls, .xlsb and .ods files with python-calamine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from votive.tables.excel import find_sheet
from votive.tables.table import HEADER_ROWS, DataTable, HeaderRank


def read_spreadsheet(path: Path, rank: HeaderRank, sheet_name: str | None) -> DataTable:
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    grids = {
        name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        for name in book.sheet_names
    }
    heads = {name: grid[:HEADER_ROWS] for name, grid in grids.items()}
    name, at = find_sheet(heads, rank, sheet_name)
    grid, first = [list(map(_value, row)) for row in grids[name]], 0 if at is None else at + 1
    header = None if at is None else grid[at]
    return DataTable.from_grid(header, grid[first:], range(first + 1, len(grid) + 1))


def _value(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == "" else value
