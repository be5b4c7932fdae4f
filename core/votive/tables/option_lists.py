"""Read a file of options, each with an optional description."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from votive.errors import FileError
from votive.support.files import read_text
from votive.tables.files import naming_rows, read_table
from votive.tables.json_records import without_fences
from votive.tables.table import BadRowError, DataTable, Rank, cell_text, plain_name

MAX_BYTES = 1_000_000

_WHAT = "options file"
_NAMES = re.compile(
    "(?:label|option|choice|categor(?:y|ie)|class(?:e)?|tag|intent)s?(?:name)?|name"
)
_DESCRIPTIONS = re.compile("(?:description|definition|meaning|explanation)s?|desc")
_NUMBERING = re.compile("id|no|nr|number|index|key|code|#")
_AMBIGUOUS = ("name", "class", "tag", "description", "definition", "meaning", "explanation")
_BULLET = re.compile(r"(?:[-*•–]|\d{1,3}[.)])\s+")

_Entry = tuple[int, str, str]


def read_options(path: Path) -> dict[str, str]:
    """Map each option's name to its description, which may be empty."""
    options: dict[str, str] = {}
    with naming_rows(path):
        for line, name, description in _entries(path):
            name = " ".join(name.split())
            if not name:
                raise BadRowError(line, "The option has no name. Give it one, or delete the row.")
            if name in options:
                raise BadRowError(line, f"The option {name!r:.60} is listed twice. Keep one.")
            options[name] = description.strip()
    if len(options) < 2:
        raise FileError(f"{path} must list two or more options, one on each line or row.")
    return options


def _entries(path: Path) -> Iterator[_Entry]:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml", ".toml"):
        raise FileError(f"Cannot read the {_WHAT} {str(path)!r}. Give a table, JSON or plain text.")
    if suffix in ("", ".txt", ".md"):
        text = read_text(path, _WHAT, limit=MAX_BYTES)
        if not _rank(re.split("[,;\t|]", text.strip().partition("\n")[0])):
            return _lines(text)
    if suffix == ".json" and (mapping := _mapping(read_text(path, _WHAT, limit=MAX_BYTES))):
        return iter(mapping)
    read = partial(read_table, path, _WHAT, limit=MAX_BYTES, trim=True, lone="option")
    table = read(_rank)
    # Below other rows, a lone "Name" or "Description" is more likely an option than a header.
    alone = not _rank(table.columns[1:]) and plain_name("".join(table.columns[:1])) in _AMBIGUOUS
    if alone and not isinstance(table.source, list) and min(table.lines, default=3) > 2:
        table = read(lambda cells: None)
    return _rows(table)


def _lines(text: str) -> Iterator[_Entry]:
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip().strip("\ufeff\u200b")
        if line and not line.startswith(("# ", "## ", "```")):
            bullet = _BULLET.match(line)
            name, *rest = re.split(r":\s|:$|\t", line[bullet.end() if bullet else 0 :], maxsplit=1)
            yield number, re.sub(r"\A\*\*(.*)\*\*\Z", r"\1", name), "".join(rest)


def _mapping(text: str) -> list[_Entry] | None:
    """Read a JSON object of names and descriptions. Any other JSON is left to the table reader."""
    with suppress(ValueError, RecursionError):
        text = without_fences(text)
        if text.lstrip().startswith("{"):
            pairs = json.loads(text, object_pairs_hook=tuple)
            if len(pairs) == 1 and isinstance(pairs[0][1], tuple):
                pairs = pairs[0][1]
            if len(pairs) == 1 and isinstance(listed := pairs[0][1], list):
                pairs = [(name, None if isinstance(name, str) else name) for name in listed]
            if all(isinstance(description, str | None) for _, description in pairs):
                return [(1, name, description or "") for name, description in pairs]
    return None


def _rank(cells: Sequence[str]) -> Rank | None:
    names = [plain_name(cell) for cell in cells]
    named, described = (any(map(kind.fullmatch, names)) for kind in (_NAMES, _DESCRIPTIONS))
    several = sum(map(bool, names)) > 1
    return (
        (named + described, several) if named or described or (several and "id" in names) else None
    )


def _rows(table: DataTable) -> Iterator[_Entry]:
    table.check_computed(range(len(table.columns)))
    rows = [
        (line, list(map(cell_text, row)))
        for line, row in zip(table.lines, table.rows, strict=True)
        if not table.is_filler(row)
    ]
    used = {
        at: plain_name(column)
        for at, column in enumerate(table.columns)
        if any(cells[at] for _, cells in rows)
    }
    described = [at for at in used if _DESCRIPTIONS.fullmatch(used[at])]
    others = [at for at in used if at not in described]
    if not others:
        return

    def is_numbering(at: int) -> bool:
        # Beside a description alone, numbers are the options, as on a scale from 1 to 5.
        numbers = len(used) > 2 and all(cells[at].isdecimal() for _, cells in rows)
        return not _NAMES.fullmatch(used[at]) and (numbers or bool(_NUMBERING.fullmatch(used[at])))

    others = [at for at in others if not is_numbering(at)] or others
    name = next((at for at in others if _NAMES.fullmatch(used[at])), others[0])
    if not described and (len(others) == 2 or not table.has_header):
        described = [at for at in others if at != name]
    if not table.has_header:
        logging.getLogger("votive").warning(
            "The options file has no header such as label,description, so %r is an option too.",
            rows[0][1][name],
        )
    for line, cells in rows:
        yield line, cells[name], ", ".join(cells[at] for at in described if cells[at])
