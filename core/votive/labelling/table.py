"""Read the table to label as prompts, and write it again with the labels as new columns."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import FileError
from votive.rows import Labelled, answer_text, label_columns
from votive.tables.files import naming_rows, read_table, write_table
from votive.tables.table import DataTable, Rank, header_with, joined_text

MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Source:
    table: DataTable
    ids: list[str | None]
    """Each row's question, or None for a blank row. Rows with the same text share one."""
    texts: dict[str, str]
    """Each question's text by its id, in the order of the table."""

    def shuffled_ids(self) -> list[str]:
        """Return the ids in an order that is random, as they are hashes, and the same each time."""
        return sorted(self.texts)


def read_source(path: Path, columns: Sequence[str], sheet: str | None, header: bool) -> Source:
    named = header_with(columns)
    by_number = all(name.isdecimal() for name in columns)

    def rank(cells: Sequence[str]) -> Rank | None:
        filled = sum(bool(cell.strip()) for cell in cells)
        if not header or not filled:
            return None
        return (filled > 1,) if by_number else named(cells)

    with naming_rows(path):
        table = read_table(path, "table", rank, limit=MAX_BYTES, sheet=sheet, lone="text")
    if not table.rows:
        raise FileError(f"{path} has no rows to label.")
    places = [table.position(name, "--text") for name in columns]
    ids: list[str | None] = []
    texts: dict[str, str] = {}
    for row in table.rows:
        text = joined_text((table.columns[at], row[at]) for at in places)
        if not text.strip("\ufeff\u200b") or (len(row) > 1 and table.is_filler(row)):
            ids.append(None)
            continue
        # The id depends on the text alone, so a job resumes after rows are sorted, added or edited.
        id = "r-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
        texts.setdefault(id, text)
        ids.append(id)
    if not texts:
        raise FileError(f"Every row of {path} is blank under {', '.join(columns)}. Check --text.")
    return Source(table, ids, texts)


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


def write_labelled(
    path: Path, source: Source, rows: list[Labelled], answer: AnswerType[Any], prefix: str
) -> str:
    """Write the table. Return the prefix of its new columns, which keeps their names free."""
    columns = label_columns(rows, fields=(answer.schema or {}).get("properties", ()))
    columns["confidence"] = [c if c is None else round(c, 4) for c in columns["confidence"]]
    has_lists = path.suffix.lower() not in (".csv", ".tsv", ".xlsx")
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
    write_table(path, source.table, {prefix + name: cells for name, cells in columns.items()})
    return prefix
