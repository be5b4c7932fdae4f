"""Read and write CSV and TSV. Every cell is text, so nothing is reinterpreted."""

from __future__ import annotations

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from votive.tables.table import (
    HEADER_ROWS,
    BadRowError,
    DataTable,
    HeaderRank,
    NewColumns,
    best_header,
    cell_text,
    inert,
)

_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 20_000


class Dialect(NamedTuple):
    delimiter: str
    bom: bool = False
    """True if a copy needs a byte-order mark to open in Excel as the original did."""


def read_delimited(text: str, rank: HeaderRank, *, trim: bool) -> DataTable:
    """Read the rows below the header. `trim` drops the spaces around each cell."""
    # The limit belongs to the process, and a passage may be longer than its default.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = list(_lines(text))
    start, delimiter = _header([line[:_LONGEST_HEADER] for line in lines[:HEADER_ROWS]], rank)
    first = lines[start or 0] if lines else ""
    spaced = delimiter != "\t" and (trim or first.count(f"{delimiter} ") == first.count(delimiter))
    single = start is not None and delimiter not in first and first.count('"') % 2 == 0
    try:
        records = list(_records(lines, start or 0, delimiter, spaced and not single, quoted=True))
    except BadRowError:
        # Many programs write tab-separated files, and plain lists, without any quoting.
        tabs = {line.count("\t") for line in lines[start or 0 :] if line.strip()}
        if not (delimiter == "\t" and len(tabs) == 1) and not single:
            raise
        records = list(_records(lines, start or 0, delimiter, False, quoted=False))
    header = None if start is None else records.pop(0)[1]
    while records and not records[-1][1]:
        records.pop()
    rows, numbers = [], []
    for number, cells in records:
        if single:
            cells = [delimiter.join(cells).rstrip(delimiter) if len(cells) != 1 else cells[0]]
        elif not cells:
            continue
        if header is not None and any(cell.strip() for cell in cells[len(header) :]):
            raise BadRowError(
                number,
                f"The row has {len(cells)} cells, but the header has {len(header)}. Put quotes "
                f"around a cell that holds {delimiter!r}.",
            )
        cells = cells if header is None else cells[: len(header)]
        rows.append([cell.strip() for cell in cells] if trim else cells)
        numbers.append(number)
    table = DataTable.from_grid(header, rows, numbers)
    table.source = Dialect(delimiter)
    return table


def write_delimited(path: Path, table: DataTable, new: NewColumns, *, tabs: bool) -> None:
    """Write UTF-8. Cells that came from such a file stay as they were; others are made inert."""
    own = table.source if isinstance(table.source, Dialect) else None
    delimiter = "\t" if tabs else ";" if own and own.delimiter == ";" else ","
    encoding = "utf-8-sig" if own and own.bom else "utf-8"

    def guarded(values: Iterable[object]) -> list[object]:
        return [inert(cell_text(v)) if isinstance(v, str) else cell_text(v) for v in values]

    header = [(table.columns, list(new))]
    added = zip(*new.values(), strict=True) if new else itertools.repeat(())
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for kept, more in itertools.chain(header, zip(table.rows, added, strict=False)):
            writer.writerow([*(kept if own else guarded(kept)), *guarded(more)])


def _lines(text: str) -> Iterator[str]:
    # str.splitlines would also split at characters that a cell may hold, such as U+2028.
    return iter(io.StringIO(text))


def _records(
    lines: list[str], start: int, delimiter: str, spaced: bool, *, quoted: bool
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        itertools.islice(lines, start, None),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=spaced,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error:
        problem = 'A quoted cell is not closed properly. Inside one, write a quote as "".'
        raise BadRowError(line, problem) from None


def _header(head: list[str], rank: HeaderRank) -> tuple[int | None, str]:
    """Return the header's line, counting from 0, and the delimiter."""
    found = []
    for delimiter in _DELIMITERS:
        rows = [
            next(csv.reader(head[at:], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
            for at in range(len(head))
        ]
        if best := best_header(rows, rank):
            found.append(((best[0], -best[1], len(rows[best[1]])), best[1], delimiter))
    if found:
        return max(found, key=lambda candidate: candidate[0])[1:]

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return None, max(_DELIMITERS, key=regularity)
