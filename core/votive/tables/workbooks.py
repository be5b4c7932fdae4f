"""Read a table from a workbook, keeping only the cells that exist.

openpyxl parses .xlsx and .xlsm. python-calamine reads the values of .xls, .xlsb and .ods files.
"""

from __future__ import annotations

import io
import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.packaging.relationship import get_dependents
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.table import Table
from openpyxl.xml.functions import fromstring

from votive.errors import InputError
from votive.tables.table import HEADER_ROWS, DataTable, HeaderRank, best_header

# XML cannot hold most control characters, so Excel writes them as _x001B_.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")
_WIDEST_GAP = 100
"""What lies beyond so many empty columns is no part of the table."""

# In a number format: quoted text, an escaped character, a currency, a remark or padding, digits.
_FORMAT_PART = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([#0?][#0?,]*(?:\.[#0?]*)?|\.[#0?]+)|(.)'
)


class Place(NamedTuple):
    """Locates a table in its workbook, whose file is `content`."""

    content: bytes
    part: str
    """The name of the sheet's XML in the file."""
    sheet_number: int
    header_row: int | None
    width: int
    taken: frozenset[int]
    """The columns that hold anything, from the header down."""
    excel_table: tuple[str, CellRange] | None
    """The XML part and the range of the Excel Table that has this header."""


class _Parser(WorkSheetParser):
    """Gives each cell's stored value, and says whether a formula stands behind it."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        return cell | {"formula": element.find(FORMULA_TAG) is not None}


class _Sheet:
    """Reads one sheet. openpyxl's would create every cell of a range, even of a million rows."""

    def __init__(self, sheet: Any, archive: zipfile.ZipFile) -> None:
        self._sheet, self._archive = sheet, archive
        self.part: str = vars(sheet)["_worksheet_path"]
        self.merged: list[CellRange] = []
        self.shown: dict[tuple[int, int], str] = {}
        self.uncomputed: list[tuple[int, int]] = []
        self.results: dict[int, set[Any]] = {}
        """For each column, the first few distinct results of its formulas."""

    def rows(self) -> Iterator[tuple[int, dict[int, Any]]]:
        """Yield each row that holds anything, with its values by column, counting from 0."""
        book = self._sheet.parent
        with self._archive.open(self.part) as xml:
            formats = vars(book)["_date_formats"], vars(book)["_timedelta_formats"]
            parser = _Parser(xml, vars(self._sheet)["_shared_strings"], True, book.epoch, *formats)
            for line, cells in parser.parse():
                filled = [cell for cell in cells if cell["value"] is not None or cell["formula"]]
                if filled:
                    yield line, {cell["column"] - 1: self._value(cell) for cell in filled}
        self.merged = list(parser.merged_cells.mergeCell) if parser.merged_cells else []

    def head(self) -> list[list[Any]]:
        rows = dict(itertools.takewhile(lambda row: row[0] <= HEADER_ROWS, self.rows()))
        width = _width({at for values in rows.values() for at in values})
        return [[*map(rows.get(n, {}).get, range(width))] for n in range(1, HEADER_ROWS + 1)]

    def excel_tables(self) -> Iterator[tuple[str, Any]]:
        folder, _, name = self.part.rpartition("/")
        if (links := f"{folder}/_rels/{name}.rels") in self._archive.namelist():
            for link in get_dependents(self._archive, links).find(vars(Table)["_rel_type"]):
                tree: Any = fromstring(self._archive.read(link.target))
                yield link.target, Table.from_tree(tree)

    def _value(self, cell: dict[str, Any]) -> Any:
        value, place = cell["value"], (cell["row"], cell["column"] - 1)
        if cell.pop("formula"):
            if value is None and cell["data_type"] != "str":  # which is an empty text
                self.uncomputed.append(place)
            elif len(results := self.results.setdefault(place[1], set())) < 2:
                results.add(value)
        if isinstance(value, str):
            return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value).replace("\r\n", "\n")
        if type(value) in (int, float) and cell["style_id"]:
            code = ReadOnlyCell(self._sheet, **cell).number_format or ""
            if type(value) is int and re.fullmatch("00+", code):
                return str(value).zfill(len(code))
            if text := _as_shown(value, code):
                self.shown[place] = text
        return value


def read_workbook(path: Path, rank: HeaderRank, sheet_name: str | None) -> DataTable:
    # The copy is made from these bytes, even if the file is edited while a job runs.
    content = path.read_bytes()
    with warnings.catch_warnings(), zipfile.ZipFile(io.BytesIO(content)) as archive:
        warnings.simplefilter("ignore")  # about extensions of the format that openpyxl skips
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
        with closing(book):
            sheets = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
            heads = {sheet.title: _Sheet(sheet, archive).head() for sheet in sheets}
            name, at = find_sheet(heads, rank, sheet_name)
            sheet, top = _Sheet(book[name], archive), 0 if at is None else at + 1
            grid = {line: values for line, values in sheet.rows() if line >= top}
            recalculates = any(
                re.search(rb'fullCalcOnLoad="(1|true)', archive.read(part))
                for part in {"xl/workbook.xml"} & {*archive.namelist()}
            )
            listed = [(part, CellRange(each.ref), each) for part, each in sheet.excel_tables()]
    own = max(
        (each for each in listed if each[1].min_row == top and each[2].headerRowCount != 0),
        key=lambda each: rank(each[2].column_names) or (),
        default=None,
    )
    taken = {at for values in grid.values() for at in values}
    width = _width(taken)
    if own and own[2].totalsRowCount:
        grid.pop(own[1].max_row, None)
    _fill_merged(grid, [merged for merged in sheet.merged if merged.min_row > top])
    for span in (*sheet.merged, *(each[1] for each in listed)):
        # A band across the whole sheet would leave no column free.
        if span.max_row >= top and span.max_col <= width + _WIDEST_GAP:
            taken.update(range(span.min_col - 1, span.max_col))
    header = [*map(grid.pop(top).get, range(width))] if top else None
    rows = [[*map(values.get, range(width))] for values in grid.values()]
    table = DataTable.from_grid(header, rows, list(grid))
    table.shown = sheet.shown
    table.uncomputed = {at: line for line, at in reversed(sheet.uncomputed) if line in grid}
    if recalculates:  # some programs store 0, and leave the work to Excel
        zeros = (at for at, results in sheet.results.items() if results == {0})
        table.uncomputed |= dict.fromkeys(zeros, top + 1)
    number, excel_table = book.sheetnames.index(name), own and own[:2]
    table.source = Place(
        content, sheet.part, number, top or None, width, frozenset(taken), excel_table
    )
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


def _width(columns: set[int]) -> int:
    """Count the columns of a table that uses these, without a stray cell far to its right."""
    used = sorted(columns)
    gaps = (left for left, right in itertools.pairwise(used) if right - left > _WIDEST_GAP)
    return next(gaps, used[-1] if used else -1) + 1


def _fill_merged(grid: dict[int, dict[int, Any]], ranges: list[CellRange]) -> None:
    """Give a cell that is merged downwards to each of its rows that holds anything else."""
    last = max(grid, default=0)
    for merged in ranges:
        if (value := grid.get(merged.min_row, {}).get(merged.min_col - 1)) is not None:
            for line in filter(grid.get, range(merged.min_row, min(merged.max_row, last) + 1)):
                grid[line][merged.min_col - 1] = value


def _as_shown(value: float, code: str) -> str | None:
    """Write a number in a format such as 0% or €#,##0.00. Return None for any other kind."""
    from babel.numbers import format_decimal

    sections = code.split(";")
    signed = value < 0 and len(sections) > 1
    parts = _FORMAT_PART.findall(sections[signed])
    digits = [part[3] for part in parts if part[3]]
    if len(digits) != 1 or digits[0].endswith(",") or re.search(r"\[[<>=]", code):
        return None
    number = Decimal(str(abs(value))) * (100 if any(part[4] == "%" for part in parts) else 1)
    with localcontext(prec=400, rounding=ROUND_HALF_UP):
        text = format_decimal(number, digits[0].replace("?", "#").rstrip("."), "en")
    shown = "".join(text if part[3] else "".join(part) for part in parts).strip()
    return f"-{shown}" if value < 0 and not signed else shown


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
    grid = [list(map(_calamine_value, row)) for row in grids[name]]
    first = 0 if at is None else at + 1
    header = None if at is None else grid[at]
    return DataTable.from_grid(header, grid[first:], range(first + 1, len(grid) + 1))


def _calamine_value(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == "" else value
