"""Find and parse the JSON objects in a reply, inside or outside code fences."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from votive.support.checks import encodable

_STRING = r""""(?:[^"\\]|\\.)*+"?|(?<=[\s{\[,:])'(?:[^'\\\n]|\\.)*+'"""
_REPAIRABLE = (
    rf"(?s){_STRING}|//[^\n]*+|/\*[^*]{{0,200}}+\*/|,(?=\s*+[}}\]])"
    r"|\b[A-Za-z_]\w*+(?P<key>(?=\s*+:))?"
)
_PYTHON = {"True": "true", "False": "false", "None": "null"}
_SEPARATOR = r"[\s`]*+(?:,|,? ?or(?: maybe| perhaps| possibly)?:?)[\s`]*+(?:json\s*+)?"
_OPENING = re.compile(r"""\{\s*+(?:["'}]|//|\w++\s*+:)""")
_MAX_OBJECTS = 8


def last_objects(reply: str) -> list[str | None]:
    """Return the text of the last few outermost objects, the last first.

    None stands for one that never closes, or that is one of several offered side by side.
    """
    found: deque[str | None] = deque(maxlen=_MAX_OBJECTS)
    position = 0
    while start := _OPENING.search(reply, position):
        end = closing_brace(reply, rf"(?s){_STRING}|//[^\n]*+", start.start() + 1, len(reply))
        if end is None:
            found.append(None)
            break
        text = reply[start.start() : end]
        doubled = found and re.fullmatch(_SEPARATOR, reply[position : start.start()][:40])
        found.append(None if doubled and text != found[-1] else text)
        position = end
    return list(reversed(found))


def closing_brace(text: str, skipped: str, start: int, limit: int) -> int | None:
    """Return the index past the brace that closes the one open at `start`, outside `skipped`."""
    depth = 1
    for token in re.compile(skipped + "|[{}]").finditer(text, start, limit):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    return None


def parse(text: str, parse_float: Callable[[str], object] = float) -> Any:
    """Parse JSON `text`, or return None if it is invalid.

    Unambiguous syntax errors are repaired: trailing commas, comments, single quotes, bare keys, and
    Python's True, False and None.
    """
    load = partial(json.loads, strict=False, parse_float=parse_float)
    try:
        try:
            value = load(text)
        except ValueError:
            value = load(re.sub(_REPAIRABLE, _repair_token, text))
        # An escape can write a lone surrogate, which would keep the Result from being saved.
        return encodable(value) if "\\u" in text else value
    except (ValueError, RecursionError):
        return None


def _repair_token(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] in ",/":
        return ""
    if token[0] == "'":
        inner = re.sub(
            r"""\\.|\"""", lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), token[1:-1]
        )
        return f'"{inner}"'
    return f'"{token}"' if match["key"] is not None else _PYTHON.get(token, token)
