"""Hold a table in memory, whatever file it came from, and convert its cells to text."""

from __future__ import annotations

import base64
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from votive.errors import InputError

HEADER_ROWS = 50
"""How far down a file the header may be, below titles and notes."""

_NAME = re.compile(
    r"(?![\W\d]{2})(?!\d$)[^\s,!?。，！？]{1,30}( [^\s,!?]{1,20}){0,2}(?<![\w]{5}\.)"
)

Rank = tuple[int, ...]
HeaderRank = Callable[[Sequence[str]], Rank | None]
"""Scores a row's cells as the header, or returns None if they cannot be it."""

NewColumns = Mapping[str, Sequence[Any]]
"""Columns to add to a table, by name, with one value for each row."""


class BadRowError(InputError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class DataTable:
    columns: list[str]
    """The header as it is written. Without a header, the columns are named 1, 2, 3 and so on."""
    rows: list[list[Any]]
    """Each row has one value for each column."""
    lines: Sequence[int]
    """Where each row starts in the file, counting from 1."""
    has_header: bool = True
    source: object = None
    """What the format's writer needs to keep the file's own types and formatting."""
    shown: dict[tuple[int, int], str] = field(default_factory=dict)
    """How a workbook shows a formatted number, such as 15%, by its line and its column."""
    uncomputed: dict[int, int] = field(default_factory=dict)
    """For each column with a formula whose result is not stored, the first such line."""

    @classmethod
    def from_grid(
        cls, header: Sequence[Any] | None, rows: list[list[Any]], lines: Sequence[int]
    ) -> DataTable:
        """Build a table from rows of unequal length."""
        width = max(len(header or ()), max(map(len, rows), default=0))
        for row in rows:
            row.extend([None] * (width - len(row)))
        if header is None:
            return cls([str(n + 1) for n in range(width)], rows, lines, has_header=False)
        names = ["" if name is None else str(name) for name in header]
        return cls(names + [""] * (width - len(names)), rows, lines)

    def position(self, name: str, flag: str) -> int:
        """Find the column that the user named with `flag`, by its header or by its number."""
        found = matching_columns(name, self.columns)
        if len(found) == 1:
            return found[0]
        if found:
            numbers = " and ".join(str(index + 1) for index in found)
            raise InputError(
                f"The columns {numbers} are each named {name!r:.60}. Give {flag} the number of one."
            )
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return int(name) - 1
        raise InputError(f"There is no column {name!r:.60} for {flag}. {self.describe()}")

    def prompt(self, line: int, row: Sequence[Any], places: Sequence[int]) -> str:
        """Write some cells of a row as one prompt. With several, each has its column's name."""
        texts = [(at, self.shown.get((line, at)) or cell_text(row[at]).strip()) for at in places]
        if len(texts) == 1:
            return texts[0][1]
        return "\n".join(f"{self.columns[at].strip()}: {text}" for at, text in texts if text)

    def check_computed(self, places: Iterable[int]) -> None:
        """Refuse to use these columns if the file lacks the result of one of their formulas."""
        for at in set(places) & self.uncomputed.keys():
            raise BadRowError(
                self.uncomputed[at],
                f"The formula under {self.columns[at]!r:.60} has no stored result. Open the "
                "workbook in Excel or LibreOffice, let it calculate, and save it.",
            )

    def describe(self) -> str:
        """Say which columns there are, for an error message."""
        if self.has_header:
            return f"The columns are {', '.join(map(repr, self.columns)):.300}."
        first = next((row for row in self.rows if sum(map(bool, row)) > 1), None)
        cells = (f"{cell_text(cell)!r:.40}" for cell in first or next(iter(self.rows), ()) if cell)
        return f"The table begins with {', '.join(cells):.300}." if self.rows else "It is empty."

    def is_filler(self, row: Sequence[Any]) -> bool:
        """Tell if a row is empty, closes a pasted code block, or repeats the header."""
        texts = [cell.strip() if isinstance(cell, str) else cell for cell in row]
        if all(text in (None, "", "```") for text in texts):
            return True
        pairs = zip(texts, self.columns, strict=True)
        named = (plain_name(text or "") == plain_name(name) for text, name in pairs)
        return self.has_header and not isinstance(self.source, list) and all(named)


def plain_name(name: object) -> str:
    """Normalise a column name by dropping case, punctuation and any remark in brackets."""
    text = unicodedata.normalize("NFKC", str(name)[:200]).casefold()
    return re.sub(r"\(.*\)|[\W_]", "", text) or text.strip()


def matching_columns(name: str, columns: Sequence[str]) -> list[int]:
    """Return the positions of the columns with this name, or else with one that is spelt alike."""
    spellings: tuple[Callable[[str], str], ...] = (str, lambda s: s.strip().casefold(), plain_name)
    for spelt in spellings:
        if found := [at for at, column in enumerate(columns) if spelt(column) == spelt(name)]:
            return found
    return []


def header_with(names: Iterable[str]) -> HeaderRank:
    """Rank as the header the first row that has the most of `names`, and is not a lone title."""
    wanted = [name for name in names if not name.isdecimal()]

    def rank(cells: Sequence[str]) -> Rank | None:
        found = sum(bool(matching_columns(name, cells)) for name in wanted)
        return (found, sum(bool(cell.strip()) for cell in cells) > 1) if found else None

    return rank


def are_names(cells: Iterable[str]) -> bool:
    """Tell if cells could be a header's: a few words each, and no sentence or number."""
    return all(_NAME.fullmatch(cell.strip()) for cell in cells if cell.strip())


def best_header(rows: Iterable[Sequence[Any]], rank: HeaderRank) -> tuple[Rank, int] | None:
    """Return the best rank among `rows`, and the position of the first row that has it."""
    scores = (rank([cell_text(cell) for cell in row]) for row in rows)
    ranked = ((score, at) for at, score in enumerate(scores) if score is not None)
    return max(ranked, key=lambda found: found[0], default=None)


def distinct_names(columns: Sequence[str]) -> list[str]:
    """Name every column differently, for formats that look values up by name."""
    names: dict[str, None] = {}
    for number, name in enumerate(columns, 1):
        name = name or f"column_{number}"
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


_FORMULA = re.compile(r"[\s\x00-\x1f]*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def cell_text(value: object) -> str:
    """Write a value as a spreadsheet shows it. A list or an object becomes JSON."""
    match value:
        case str():
            return value
        case None:
            return ""
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer() and abs(value) < 1e16:
            return str(int(value))
        case datetime.datetime() if value.time() == datetime.time() and value.tzinfo is None:
            return value.date().isoformat()
        case bytes():
            return base64.b64encode(value).decode()
        case dict() | list() | tuple():
            return json.dumps(value, ensure_ascii=False, default=cell_text)
    return str(value)


def inert(value: object) -> object:
    """Put a `'` before text that a spreadsheet would run as a formula when it opens a CSV file."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def without_guard(text: str) -> str:
    """Undo `inert`."""
    return text[1:] if text.startswith("'") and inert(text[1:]) == text else text
