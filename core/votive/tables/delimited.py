"""Read and write CSV, TSV and plain lists. Every cell is text, so nothing is reinterpreted.

A copy is the file's own text, with the new cells at the end of each row.
"""

from __future__ import annotations

import csv
import io
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from votive.tables.table import (
    HEADER_ROWS,
    BadRowError,
    DataTable,
    HeaderRank,
    NewColumns,
    are_names,
    best_header,
    cell_text,
    inert,
)

_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 20_000


class _Record(NamedTuple):
    first: int
    last: int
    """Its first and its last line, counting from 1."""
    cells: list[str]


class Dialect(NamedTuple):
    """Holds what a copy of the file needs."""

    delimiter: str
    encoding: str = "utf-8"
    suffix: str = ""
    text: str = ""
    """The whole file. It is empty for a table that no file holds."""
    ends: Sequence[tuple[int, int]] = ()
    """The last line and the number of cells of the header, if any, and then of each row."""
    quoted: bool = True
    single: bool = False
    """True if each row is one text, whatever delimiters it holds."""


def read_delimited(
    text: str, encoding: str, suffix: str, rank: HeaderRank, *, trim: bool, maybe_list: bool
) -> DataTable:
    """Read the rows below the header. `trim` drops the spaces around each cell.

    With `maybe_list`, a file that shows no columns is read as one text a line.
    """
    # The limit belongs to the process, and a passage may be longer than its default.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # str.splitlines would also split at characters that a cell may hold, such as U+2028.
    lines = list(io.StringIO(text.lstrip("\ufeff"), newline=None))
    head = [line[:_LONGEST_HEADER] for line in lines[:HEADER_ROWS]]
    plain = suffix not in (".csv", ".tsv")
    start, delimiter = _header(head, rank)
    first = lines[start or 0] if lines else ""
    single = start is not None and delimiter not in first and first.count('"') % 2 == 0
    if maybe_list and not any(_has_columns(head, each, plain) for each in _DELIMITERS):
        found = best_header(([line] for line in head), rank)
        start, delimiter, single = found and found[1], ",", True
    spaced = delimiter != "\t" and (trim or first.count(f"{delimiter} ") == first.count(delimiter))
    records, quoted = _records(lines, start or 0, delimiter, spaced, single=single, plain=plain)
    while records and not records[-1].cells:
        records.pop()
    if not single:
        records = [record for record in records if record.cells]
    ends = [(record.last, len(record.cells)) for record in records]
    header = None if start is None else records.pop(0).cells
    rows = []
    for number, last, cells in records:
        if single and len(cells) != 1:
            cells = ["".join(lines[number - 1 : last]).rstrip(f"\n{delimiter}")]
        if header is not None and any(cell.strip() for cell in cells[len(header) :]):
            raise BadRowError(
                number,
                f"The row has {len(cells)} cells, but the header has {len(header)}. Put quotes "
                f"around a cell that holds {delimiter!r}.",
            )
        cells = cells if header is None else cells[: len(header)]
        rows.append([cell.strip() for cell in cells] if trim else cells)
    table = DataTable.from_grid(header, rows, [record.first for record in records])
    table.source = Dialect(delimiter, encoding, suffix, text, ends, quoted, single)
    return table


def write_delimited(path: Path, table: DataTable, new: NewColumns, suffix: str) -> None:
    """Keep the cells that came from such a file as they were, and make all others inert."""
    own = table.source if isinstance(table.source, Dialect) else None
    added = [[*map(_guarded, cells)] for cells in (new, *zip(*new.values(), strict=True))]
    encoding = "utf-8" if own is None or own.encoding == "utf-8" else "utf-8-sig"
    if own and own.text and (suffix == own.suffix or (suffix == ".tsv") == (own.delimiter == "\t")):
        text = "".join(_extended(table, own, added))
        try:
            path.write_bytes(text.encode(own.encoding))
            return
        except UnicodeEncodeError:
            message = "%s lacks some letters of the labels, so the copy is in UTF-8."
            logging.getLogger("votive").warning(message, own.encoding)
    else:
        delimiter = "\t" if suffix == ".tsv" else ";" if own and own.delimiter == ";" else ","
        rows = itertools.zip_longest([table.columns, *table.rows], added, fillvalue=())
        cells = ([*(kept if own else map(_guarded, kept)), *more] for kept, more in rows)
        text = "".join(f"{_joined(row, delimiter)}\r\n" for row in cells)
    path.write_bytes(text.encode(encoding, errors="replace"))


def _extended(table: DataTable, own: Dialect, added: list[list[str]]) -> Iterator[str]:
    """Yield the file's own lines, with the new cells before each row's line end."""
    lines, delimiter = list(io.StringIO(own.text, newline="")), own.delimiter
    usual_end = lines[0][len(lines[0].rstrip("\r\n")) :] or "\r\n"
    width = 1 if own.single else max(cells for _, cells in own.ends)
    rows = list(zip([table.columns, *table.rows], added, strict=True))
    if not table.has_header:
        names, more = rows.pop(0)
        yield _joined([*names, *more], delimiter) + usual_end
    done = 0
    for (last, cells), (kept, more) in zip(own.ends, rows, strict=True):
        body = lines[last - 1].rstrip("\r\n")
        end = lines[last - 1][len(body) :] or usual_end
        if own.single and (cells != 1 or not own.quoted):  # the text needs quotes, beside others
            yield from lines[done : last - 1 - cell_text(kept[0]).count("\n")]
            yield _joined([*kept, *more], delimiter) + end
        else:
            yield from lines[done : last - 1]
            flat = delimiter.join(re.sub("[\t\r\n]", " ", cell) for cell in more)
            yield body + delimiter * (width - cells + 1)
            yield (_joined(more, delimiter) if own.quoted else flat) + end
        done = last
    yield from lines[done:]


def _guarded(value: object) -> str:
    return str(inert(value)) if isinstance(value, str) else cell_text(value)


def _joined(cells: Iterable[object], delimiter: str) -> str:
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(cells)
    return "" if line.getvalue() == '""\r\n' else line.getvalue().removesuffix("\r\n")


def _records(
    lines: list[str], start: int, delimiter: str, spaced: bool, *, single: bool, plain: bool
) -> tuple[list[_Record], bool]:
    """Split the lines from `start` on, and tell if quotes had a meaning in them.

    Many programs write tab-separated files, and plain lists, without any quoting.
    """

    def split(quoting: Any) -> Iterator[_Record]:
        reader = csv.reader(
            itertools.islice(lines, start, None),
            delimiter=delimiter,
            strict=True,
            skipinitialspace=spaced and not single,
            quoting=quoting,
        )
        line = start + 1
        try:
            for cells in reader:
                yield _Record(line, start + reader.line_num, cells)
                line = start + reader.line_num + 1
        except csv.Error:
            problem = 'A quoted cell is not closed properly. Inside one, write a quote as "".'
            raise BadRowError(line, problem) from None

    def are_whole_rows(some: list[str]) -> bool:
        tabs = {line.count("\t") for line in (lines[start], *some) if line.strip()}
        return delimiter == "\t" and len(tabs) == 1 and tabs != {0}

    if not (single and plain):
        try:
            records = list(split(csv.QUOTE_MINIMAL))
            spans = (lines[first - 1 : last] for first, last, _ in records if last > first)
            if not any(map(are_whole_rows, spans)):
                return records, True
        except BadRowError:
            if not (single or are_whole_rows(lines[start:])):
                raise
    return list(split(csv.QUOTE_NONE)), False


def _has_columns(head: list[str], delimiter: str, plain: bool) -> bool:
    """Tell a table from sentences with punctuation, by two of three signs."""
    rows = [row for row in csv.reader(head, delimiter=delimiter) if row]
    rows = list(itertools.dropwhile(lambda row: len(row) == 1, rows))  # titles
    if not rows:
        return False
    regular = len(rows) > 1 and len({len(row) for row in rows}) == 1
    unspaced = delimiter == "\t" or not any(cell.startswith(" ") for cell in rows[0][1:])
    named = are_names(rows[0])
    if plain and delimiter == ",":  # as in "It cost 1,200"
        return unspaced and named
    return regular + unspaced + named >= 2 or (unspaced and len(head) == 1)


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
