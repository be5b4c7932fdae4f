"""Write workbooks: a new one, or the user's own with more columns.

No library writes back all that a workbook can hold. So the new cells are put into the sheet's XML
as text, its Excel Table and its filter are widened, and every other part is copied byte for byte.
"""

from __future__ import annotations

import datetime
import decimal
import io
import itertools
import logging
import math
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import openpyxl
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import column_index_from_string, get_column_letter

from votive.errors import ConfigError, InputError
from votive.support.checks import encodable
from votive.tables.table import DataTable, NewColumns, cell_text
from votive.tables.workbooks import Place

MAX_ROWS = 1_048_575
MAX_CELL_LENGTH = 32_767
BOLD = Font("Calibri", 11, bold=True)

# XML cannot hold most control characters, so Excel writes them as _x001B_.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Each column of such a Table must have a field in its data source.
_BOUND = re.compile(b'tableType="(queryTable|xml)"')
_WIDEST = 60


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
        xml = _with_widths(xml, columns, [_width(*column) for column in new.items()])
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
    if isinstance(value, int | float | decimal.Decimal) and _is_native(value):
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
        width = _width(name, [row[column - 1] for row in rows[:1000]])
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
        case int() | decimal.Decimal():
            return sum(map(str.isdigit, str(value))) <= 15
        case float():
            return math.isfinite(value)
        case datetime.date() | datetime.time():
            return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    return False


def _as_text(value: object) -> str:
    text = encodable(cell_text(value))[:MAX_CELL_LENGTH]
    return _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _width(name: str, values: Sequence[Any]) -> int:
    longest = max((len(cell_text(value)) for value in values[:1000]), default=0)
    return min(max(len(name) + 4, longest + 2), _WIDEST)
