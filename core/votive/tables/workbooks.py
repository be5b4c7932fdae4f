"""Read a table from a workbook, and write a new workbook or the user's own with more columns.

openpyxl parses .xlsx and .xlsm. python-calamine reads the values of .xls, .xlsb and .ods files.

No library writes back all that a workbook can hold. So the new cells are put into the sheet's XML
as text, its Excel Table and its filter are widened, and every other part is copied byte for byte.
"""

from __future__ import annotations

import datetime
import io
import itertools
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape, quoteattr

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.packaging.relationship import get_dependents
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.table import Table
from openpyxl.xml.functions import fromstring

from votive.errors import ConfigError, InputError
from votive.support.checks import encodable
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

# Each column of such a Table must have a field in its data source.
_BOUND = re.compile(b'tableType="(queryTable|xml)"')
# XML cannot hold most control characters, so Excel writes them as _x001B_.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")
_WIDEST = 60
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


def check_fits(path: Path, table: DataTable) -> None:
    """Refuse a table that this workbook would hold only in part."""
    own = ".xlsx"
    if isinstance(table.source, Place):
        with zipfile.ZipFile(io.BytesIO(table.source.content)) as archive:
            own = ".xlsm" if b"macroEnabled.main" in archive.read("[Content_Types].xml") else own
    if path.suffix.lower() != own:
        macros = "keeps its macros" if own == ".xlsm" else "has no macros"
        raise ConfigError(f"The copy {macros}, so Excel opens it only as {path.with_suffix(own)}.")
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
    if not isinstance(place, Place):
        added = zip(*new.values(), strict=True)
        rows = [[*row, *more] for row, more in zip(table.rows, added, strict=True)]
        new_sheet("Labelled", [*table.columns, *new], rows).parent.save(path)
        return
    edge = place.excel_table[1].max_col if place.excel_table else place.width
    free = (n for n in itertools.count(edge) if place.taken.isdisjoint(range(n, n + len(new))))
    columns = range(first := next(free) + 1, first + len(new))
    cells = dict(zip(table.lines, zip(*new.values(), strict=True), strict=True))
    if place.header_row is not None:
        cells[place.header_row] = tuple(new)
    with zipfile.ZipFile(io.BytesIO(place.content)) as old, zipfile.ZipFile(path, "w") as copy:
        xml = _with_cells(old.read(place.part).decode(), cells, columns, place.header_row)
        xml = _with_widths(xml, columns, [_fitted(*column) for column in new.items()])
        xml = _widened(xml, "dimension", columns[-1])
        changed = {place.part: xml}
        if place.excel_table is None:
            changed[place.part] = _widened(xml, "autoFilter", columns[-1], place)
            if changed[place.part] != xml:
                changed |= _with_filter_name(old, place.sheet_number, columns[-1])
        elif first == edge + 1 and not _BOUND.search(old.read(part := place.excel_table[0])):
            changed[part] = _with_table_columns(old.read(part).decode(), list(new), columns[-1])
        else:
            logging.getLogger("votive").warning(
                "The Excel Table comes from a query or has no room beside it, so the labels are "
                "outside it, from column %s. Sorting the Table would part them from their rows.",
                get_column_letter(first),
            )
        for entry in old.infolist():
            text = changed.get(entry.filename)
            copy.writestr(entry, old.read(entry) if text is None else text.encode())


def _elements(name: str) -> re.Pattern[str]:
    """Match an element: its namespace prefix, its attributes, and its content if it has any."""
    return re.compile(rf"<(\w+:|){name}(?=[\s/>])([^>]*?)(?:/>|>(.*?)</\1{name}>)", re.DOTALL)


_ROW, _CELL, _COLUMN = map(_elements, ("row", "c", "col"))


def _attribute(attributes: str, name: str) -> str:
    found = re.search(rf"""\s{name}=["']([^"']*)""", attributes)
    return found[1] if found else ""


def _with_attribute(attributes: str, name: str, value: object) -> str:
    rest = re.sub(rf"""\s{name}=["'][^"']*["']""", "", attributes)
    return rest if value is None else f'{rest} {name}="{value}"'


def _with_cells(
    xml: str, cells: dict[int, tuple[Any, ...]], columns: range, header_row: int | None
) -> str:
    line = 0

    def extended(row: re.Match[str]) -> str:
        nonlocal line
        prefix, attributes, content = row.groups("")
        line = int(float(_attribute(attributes, "r") or line + 1))  # numbers may be left out
        if line not in cells:
            return row[0]
        column, start, end, styles = 0, 0, 0, {0: ""}
        for cell in _CELL.finditer(content):
            letters = _attribute(cell[2], "r").rstrip("0123456789")
            column = column_index_from_string(letters) if letters else column + 1
            if column > columns[-1]:
                break
            styles[column], end = _attribute(cell[2], "s"), cell.end()
            start = end if column < columns[0] else start
        if line == header_row:
            styles |= dict.fromkeys(columns, styles[max(n for n in styles if n < columns[0])])
        added = (
            _cell(prefix, f"{get_column_letter(column)}{line}", styles.get(column), value)
            for column, value in zip(columns, cells[line], strict=True)
        )
        content = "".join([content[:start], *added, content[end:]])
        return f"<{prefix}row{_with_attribute(attributes, 'spans', None)}>{content}</{prefix}row>"

    return _ROW.sub(extended, xml)


def _cell(x: str, reference: str, style: str | None, value: object) -> str:
    """Write one cell. `x` is the prefix of the sheet's namespace."""
    start = f'<{x}c r="{reference}"' + (f' s="{style}"' if style else "")
    if value is None:
        return f"{start}/>" if style else ""
    if isinstance(value, bool):
        return f'{start} t="b"><{x}v>{value:d}</{x}v></{x}c>'
    if isinstance(value, int | float | Decimal) and _is_native(value):
        return f"{start}><{x}v>{value}</{x}v></{x}c>"
    text = f'<{x}t xml:space="preserve">{escape(_as_text(value))}</{x}t>'
    return f'{start} t="inlineStr"><{x}is>{text}</{x}is></{x}c>'


def _with_widths(xml: str, columns: range, widths: Sequence[int]) -> str:
    """Size and show the new columns. Excel refuses ranges that overlap, so others are cut."""
    head, x, rest = re.split(r"<(\w+:|)sheetData", xml, maxsplit=1)
    sizes = {
        n: f' width="{w}" customWidth="1" min="{n}" max="{n}"'
        for n, w in zip(columns, widths, strict=True)
    }
    for _, attributes, _ in _COLUMN.findall(head):
        low, high = (int(_attribute(attributes, name)) for name in ("min", "max"))
        for first, last in ((low, min(high, columns[0] - 1)), (max(low, columns.stop), high)):
            if first <= last:
                cut = _with_attribute(_with_attribute(attributes, "min", first), "max", last)
                sizes[first] = attributes if (first, last) == (low, high) else cut
    listed = "".join(f"<{x}col{sizes[first]}/>" for first in sorted(sizes))
    return f"{_elements('cols').sub('', head)}<{x}cols>{listed}</{x}cols><{x}sheetData{rest}"


def _widened(xml: str, element: str, last: int, place: Place | None = None) -> str:
    """Extend an element's range to the column `last`. With `place`, it must start at its header."""

    def wider(match: re.Match[str]) -> str:
        start, left, top, right, bottom = match.groups()
        if place is not None and int(top) != place.header_row:
            return match[0]
        letter = get_column_letter(max(last, column_index_from_string(right or left)))
        return f"{start}{left}{top}:{letter}{bottom or top}"

    reference = r"([A-Z]+)(\d+)(?::([A-Z]+)(\d+))?"
    return re.sub(rf"""(<(?:\w+:)?{element}(?:\s[^>]*?)?\sref=["']){reference}""", wider, xml)


def _with_filter_name(archive: zipfile.ZipFile, sheet: int, last: int) -> dict[str, str]:
    """Extend the hidden name of a sheet's filter, from which LibreOffice takes its range."""

    def wider(name: re.Match[str]) -> str:
        own = _attribute(name[2], "localSheetId") == str(sheet) and "_FilterDatabase" in name[2]

        def corner(old: re.Match[str]) -> str:
            return f":${get_column_letter(max(last, column_index_from_string(old[1])))}"

        return re.sub(r":\$([A-Z]+)(?=\$\d+<)", corner, name[0]) if own else name[0]

    parts = {"xl/workbook.xml"} & {*archive.namelist()}
    return {
        part: _elements("definedName").sub(wider, archive.read(part).decode()) for part in parts
    }


def _with_table_columns(xml: str, names: Sequence[str], last: int) -> str:
    def longer(listing: re.Match[str]) -> str:
        x, attributes, content = listing.groups("")
        ids = [int(_attribute(each[1], "id")) for each in _elements("tableColumn").findall(content)]
        for id, name in enumerate(names, max(ids) + 1):
            content += f'<{x}tableColumn id="{id}" name={quoteattr(_as_text(name))}/>'
        attributes = _with_attribute(attributes, "count", len(ids) + len(names))
        return f"<{x}tableColumns{attributes}>{content}</{x}tableColumns>"

    return _widened(_elements("tableColumns").sub(longer, xml), "(?:table|autoFilter)", last)


def new_sheet(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Any:
    """Make a workbook of one sheet, with a fixed header, a filter and fitted widths."""
    sheet: Any = openpyxl.Workbook().active
    sheet.title, sheet.freeze_panes = title, "A2"
    for column, name in enumerate(columns, 1):
        put(heading := sheet.cell(1, column), name)
        heading.font, heading.fill = BOLD, PatternFill("solid", fgColor="DDE3EA")
        heading.alignment = Alignment(vertical="center")
        width = _fitted(name, [row[column - 1] for row in rows[:1000]])
        sheet.column_dimensions[get_column_letter(column)].width = width
    for line, row in enumerate(rows, 2):
        for column, value in enumerate(row, 1):
            if value is not None and value != "":
                put(sheet.cell(line, column), value)
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{len(rows) + 1}"
    return sheet


def put(cell: Any, value: object) -> None:
    """Store a value in its own type if Excel has that type, and otherwise as text."""
    if value is None or _is_native(value):
        cell.value = value
    else:
        cell.value = _as_text(value)
        cell.data_type = "s"  # else "=1+1" would be a formula, and "#N/A" an error


def _is_native(value: object) -> bool:
    match value:
        case bool() | datetime.timedelta():
            return True
        case int() | Decimal():
            return sum(map(str.isdigit, str(value))) <= 15
        case float():
            return math.isfinite(value)
        case datetime.date() | datetime.time():
            return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    return False


def _as_text(value: object) -> str:
    text = encodable(cell_text(value))[:MAX_CELL_LENGTH]
    return _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _fitted(name: str, values: Sequence[Any]) -> int:
    longest = max((len(cell_text(value)) for value in values[:1000]), default=0)
    return min(max(len(name) + 4, longest + 2), _WIDEST)
