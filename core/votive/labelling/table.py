"""Read the table to label as prompts, and write it again with the labels as new columns."""

from __future__ import annotations

import hashlib
import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import FileError
from votive.result import Labelled, answer_text, label_columns
from votive.tables.delimited import Dialect
from votive.tables.files import WORKBOOKS, naming_rows, read_table
from votive.tables.table import DataTable, Rank, are_names, cell_text, header_with

MAX_BYTES = 500_000_000

_warn = logging.getLogger("votive").warning


@dataclass(frozen=True)
class Source:
    table: DataTable
    places: list[int]
    """The columns that the model sees."""
    ids: list[str | None]
    """Each row's question, or None for a blank row. Rows with the same text share one."""
    texts: dict[str, str]
    """Each question's text by its id, in the order of the table."""

    def shuffled_rows(self) -> list[tuple[str, int]]:
        """Return each row's id and line, in an order that is random and the same each time.

        A text's first row takes its place from the id, which is a hash, and a repeat from its own.
        """
        seen: Counter[str] = Counter()
        keyed = []
        for id, line in zip(self.ids, self.table.lines, strict=True):
            if id is not None:
                keyed.append((id_of(f"{id} {seen[id]}") if seen[id] else id, id, line))
                seen[id] += 1
        return [(id, line) for _, id, line in sorted(keyed)]


def id_of(text: str) -> str:
    """Name a row by its text alone, so that a job resumes after rows are sorted or added."""
    return "r-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def read_source(
    path: Path, columns: Sequence[str], sheet: str | None, header: bool | None, encoding: str | None
) -> Source:
    """Read the rows to label. With numbered `columns`, a `header` of None leaves it to the file."""
    named = header_with(columns)
    by_number = all(name.isdecimal() for name in columns)

    def read(has_header: bool) -> DataTable:
        def rank(cells: Sequence[str]) -> Rank | None:
            filled = sum(bool(cell.strip()) for cell in cells)
            if not has_header or not filled:
                return None
            return (filled > 1,) if by_number else named(cells)

        options: dict[str, Any] = {"encoding": encoding, "maybe_list": set(columns) == {"1"}}
        return read_table(path, "table", rank, limit=MAX_BYTES, sheet=sheet, lone="text", **options)

    with naming_rows(path):
        table = read(header is not False)
        is_keyed = isinstance(table.source, list) or hasattr(table.source, "schema")
        if by_number and header is None and table.has_header and not is_keyed:
            first = ", ".join(filter(None, table.columns))
            if _has_header(table):
                _warn("Taking %.80r as the header. If it is a row, give --no-header.", first)
            else:
                _warn("Taking %.80r as a row. If it is the header, give --header.", first)
                encoding = table.source.encoding if isinstance(table.source, Dialect) else None
                table = read(False)
        if not table.rows:
            raise FileError(f"{path} has no rows to label.")
        places = [table.position(name, "--text") for name in columns]
        table.check_computed(places)
    if table.source is None and any(type(row[at]) is float for row in table.rows for at in places):
        _warn("%s gives numbers without their formats: 15%% is 0.15. An .xlsx keeps them.", path)
    ids: list[str | None] = []
    texts: dict[str, str] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        text = table.prompt(line, row, places)
        blank = not text.strip("\ufeff\u200b") or (len(row) > 1 and table.is_filler(row))
        ids.append(id := None if blank else id_of(text))
        if id is not None:
            texts.setdefault(id, text)
    if not texts:
        raise FileError(f"Every row of {path} is blank under {', '.join(columns)}. Check --text.")
    return Source(table, places, ids, texts)


def _has_header(table: DataTable) -> bool:
    """Tell if the first row, read as the header, differs in kind from those below it."""
    if isinstance(own := table.source, Dialect) and own.single and own.suffix != ".csv":
        return False
    for at, name in enumerate(table.columns):
        below = {cell_text(row[at]) for row in table.rows[:1000]} - {""}
        if below and name and all(text[0].isdigit() for text in below) and name[0].isalpha():
            return True
        if name in below and len(below) < len(table.rows[:1000]) / 2:
            return False  # one of the column's few values
    return are_names(table.columns)


_BLANK, _NOT_SENT = Labelled(abstain_reason="blank"), Labelled.of(None)


def final_rows(
    source: Source, labels: Mapping[str, Labelled], corrections: Mapping[str, Any]
) -> list[Labelled]:
    """Return one entry for each row of the table. A reviewer's label replaces the vote's."""
    final = dict(labels)
    for id, answer in corrections.items():
        same = answer_text(answer) == answer_text(labels.get(id, _NOT_SENT).guess)
        note = "Confirmed in review." if same else "Corrected in review."
        final[id] = Labelled(answer, 1.0, note=note)
    return [_BLANK if id is None else final.get(id, _NOT_SENT) for id in source.ids]


def new_columns(
    path: Path, source: Source, rows: list[Labelled], answer: AnswerType[Any], prefix: str
) -> dict[str, list[Any]]:
    """Return the columns to add, the label first, under names that the table does not use."""
    columns = label_columns(rows, fields=(answer.schema or {}).get("properties", ()))
    columns["confidence"] = [c if c is None else round(c, 4) for c in columns["confidence"]]
    has_lists = path.suffix.lower() not in (".csv", ".tsv", *WORKBOOKS)
    for cells in columns.values():
        for at, value in enumerate(cells):
            if value == "":
                cells[at] = None
            elif isinstance(value, list) and not has_lists:
                cells[at] = answer_text(value)
    taken = {name.strip().casefold() for name in source.table.columns}
    others = (f"{prefix}votive{n if n > 1 else ''}_" for n in itertools.count(1))
    prefix = next(
        start
        for start in itertools.chain([prefix], others)
        if taken.isdisjoint((start + name).casefold() for name in columns)
    )
    return {prefix + name: cells for name, cells in columns.items()}
