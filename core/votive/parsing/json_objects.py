"""Find and parse the JSON objects in a reply, inside or outside code fences."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable
from typing import Any

from votive.support.surrogates import encodable

_STRING = r""""(?:[^"\\]|\\.)*+"?|(?<=[\s{\[,:])'(?:[^'\\\n]|\\.)*+'"""
_PYTHON = {"True": "true", "False": "false", "None": "null"}
_SEPARATOR = r"[\s`]*+(?:,|,? ?or(?: maybe| perhaps| possibly)?:?)[\s`]*+(?:json\s*+)?"
_MAX_OBJECTS = 8


def last_objects(reply: str) -> list[str | None]:
    """Return the text of the last few outermost objects, the last first.

    None stands for one that never closes, or that is one of several offered side by side.
    """
    found: deque[str | None] = deque(maxlen=_MAX_OBJECTS)
    opening = re.compile(r"""\{\s*+(?:["'}]|//|\w++\s*+:)""")
    tokens = re.compile(rf"(?s){_STRING}|//[^\n]*+|[{{}}]")
    position = 0
    while start := opening.search(reply, position):
        depth, previous = 0, position
        for token in tokens.finditer(reply, start.start()):
            depth += (token[0] == "{") - (token[0] == "}")
            if not depth:
                position = token.end()
                doubled = found and re.fullmatch(_SEPARATOR, reply[previous : start.start()][:40])
                text = reply[start.start() : position]
                found.append(None if doubled and text != found[-1] else text)
                break
        else:
            found.append(None)
            break
    return list(reversed(found))


def parse(text: str, parse_float: Callable[[str], object] = float) -> Any:
    """Parse JSON `text`, or return None if it is invalid.

    Unambiguous syntax errors are repaired: trailing commas, comments, single quotes, bare keys, and
    Python's True, False and None.
    """
    try:
        return _loaded(text, parse_float)
    except RecursionError:
        return None
    except ValueError:
        repairable = (
            rf"(?s){_STRING}|//[^\n]*+|/\*[^*]{{0,200}}+\*/|,(?=\s*+[}}\]])"
            r"|\b[A-Za-z_]\w*+(?P<key>(?=\s*+:))?"
        )
    try:
        return _loaded(re.sub(repairable, _repair_token, text), parse_float)
    except (ValueError, RecursionError):
        return None


def _loaded(text: str, parse_float: Callable[[str], object]) -> Any:
    value = json.loads(text, strict=False, parse_float=parse_float)
    # An escape can write a lone surrogate, which would keep the Result from being saved.
    return encodable(value) if "\\u" in text else value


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
