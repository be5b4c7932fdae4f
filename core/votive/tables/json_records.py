"""Read objects from JSON Lines or JSON as rows, and write rows as JSON Lines or JSON."""

from __future__ import annotations

import datetime
import json
import math
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from votive.tables.table import (
    BadRowError,
    DataTable,
    HeaderRank,
    NewColumns,
    cell_text,
    distinct_names,
)

# Between JSON values: spaces, commas, and the comments and fences of a pasted file.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1e]++|(?:#|//|```).*+|/\*(?s:.*?)\*/)*+")
_IN_OBJECT = re.compile(r"[\s,:]*+")
_WRAPPERS = ("questions", "data", "examples", "items", "rows", "records")
_DECODER = json.JSONDecoder(parse_constant=lambda name: None, strict=False)

_Found = Iterator[tuple[int, Any]]


def looks_like_json(text: str) -> bool:
    return re.match(r"[\s\ufeff]*(\{\s*\"|\[\s*[{\"])", text) is not None


def without_fences(text: str) -> str:
    """Blank the lines that a pasted JSON file has beside its value: code fences and comments."""
    return re.sub(r"(?m)^[ \t]*(?:```|//).*", "", text)


def read_json(text: str, rank: HeaderRank, lone: str) -> DataTable:
    """Read a stream or a list of objects, or an object that wraps the list or keys them by id.

    A string in place of an object is a row with the one column `lone`.
    """
    records, lines = [], []
    line, counted = 1, 0
    for start, value in _values(text, rank):
        line, counted = line + text.count("\n", counted, start), start
        if not isinstance(value, dict | str):
            raise BadRowError(line, f"A {lone} must be an object, not {value!r:.60}.")
        records.append({lone: value} if isinstance(value, str) else value)
        lines.append(line)
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = [list(map(record.get, columns)) for record in records]
    return DataTable(columns, rows, lines, source=records)


def write_json(path: Path, table: DataTable, new: NewColumns, *, lines: bool) -> None:
    names = distinct_names(table.columns)
    kept = table.source
    if not isinstance(kept, list):
        kept = (dict(zip(names, map(_finite, row), strict=True)) for row in table.rows)
    # Half of a surrogate pair can only be written as an escape, which is also valid JSON.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write("" if lines else "[")
        for at, record in enumerate(kept):
            whole = record | {name: values[at] for name, values in new.items()}
            text = json.dumps(whole, ensure_ascii=False, default=_as_json)
            file.write(f"{text}\n" if lines else f"{',' if at else ''}\n{text}")
        file.write("" if lines else "\n]\n")


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_json(value: object) -> str:
    timed = isinstance(value, datetime.datetime) and " " in cell_text(value)
    return cell_text(value).replace(" ", "T") if timed else cell_text(value)


def _values(text: str, rank: HeaderRank) -> _Found:
    at = first = _skip(text, 0)
    while at < len(text):
        if text[at] == "[":
            at = yield from _items(text, at)
        else:
            start = at
            value, at = _decode(text, start)
            alone = start == first and _skip(text, at) == len(text)
            if isinstance(value, dict) and (alone or rank(list(value)) is None):
                yield from _unwrapped(text, start, value, rank)
            else:
                yield start, value
        at = _skip(text, at)


def _unwrapped(text: str, start: int, value: dict[str, Any], rank: HeaderRank) -> _Found:
    lists = [key for key, item in value.items() if isinstance(item, list)]
    named = [key for key in lists if key.casefold() in _WRAPPERS]
    firsts = ((key, item) for key in lists for item in value[key][:1] if isinstance(item, dict))
    fitting = [key for key, item in firsts if rank(list(item)) is not None]
    wrappers = fitting or named
    is_keyed = value and all(isinstance(item, dict) for item in value.values())
    is_row = rank([key for key in value if key not in (*named, *fitting)]) is not None
    if is_row or not (wrappers or is_keyed):
        yield start, value
        return
    parts = list(_items(text, start))
    members = [(key, at) for (_, key), (at, _) in zip(parts[::2], parts[1::2], strict=True)]
    if wrappers:
        yield from _items(text, dict(members)[wrappers[0]])
    else:
        yield from ((at, {"id": key} | value[key]) for key, at in members)


def _items(text: str, opening: int) -> Generator[tuple[int, Any], None, int]:
    """Yield the start and the value of each item of a list, and return where the list ends.

    The items of an object, which must be known to be valid, are its keys and values in turn.
    """
    closing, gap = ("]", _BETWEEN) if text[opening] == "[" else ("}", _IN_OBJECT)
    at = _skip(text, opening + 1, gap)
    while text[at : at + 1] != closing:
        value, end = _decode(text, at)
        yield at, value
        at = _skip(text, end, gap)
    return at + 1


def _skip(text: str, at: int, gap: re.Pattern[str] = _BETWEEN) -> int:
    match = gap.match(text, at)
    return match.end() if match else at


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        # In JSON Lines, a row that is left open shows only on the next line.
        one_line = re.compile(r'\{[ \t]*"').match(text, start) and "\n{" in text
        where = start if one_line else getattr(error, "pos", start)
        reason = getattr(error, "msg", "it is nested too deeply or holds too long a number")
        line = text.count("\n", 0, where) + 1
        raise BadRowError(line, f"This is not valid JSON: {reason}.") from None
