"""Read the table to label, and build each row's prompt."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from votive.errors import FileError
from votive.tables.cells import joined_text
from votive.tables.files import naming_rows, read_table
from votive.tables.table import DataTable, Rank, header_with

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
