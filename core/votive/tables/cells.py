"""Convert a cell's value to text, and keep text from running as a formula."""

from __future__ import annotations

import base64
import datetime
import json
import math
import re
from collections.abc import Iterable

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


def joined_text(cells: Iterable[tuple[str, object]]) -> str:
    """Write `(column, value)` pairs as one prompt. With several columns, each value is named."""
    texts = [(name.strip(), cell_text(value).strip()) for name, value in cells]
    if len(texts) == 1:
        return texts[0][1]
    return "\n".join(f"{name}: {text}" for name, text in texts if text)


def inert(value: object) -> object:
    """Put a `'` before text that a spreadsheet would run as a formula when it opens a CSV file."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def without_guard(text: str) -> str:
    """Undo `inert`."""
    return text[1:] if text.startswith("'") and inert(text[1:]) == text else text
