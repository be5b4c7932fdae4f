"""Make what a model or a user wrote safe to encode as JSON in UTF-8, and to read back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

# pydantic reads JSON to a depth of 200, and a value lies a few levels down in its Result.
_MAX_DEPTH = 150


def encodable(value: Any, *, depth: int = 0) -> Any:
    """Return a string or JSON value with each lone surrogate replaced by a question mark.

    JSON and text from a PDF may hold those. A part that is nested too deeply becomes its JSON text.
    """
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if not isinstance(value, Mapping | list | tuple):
        return value
    if depth >= _MAX_DEPTH:
        return json.dumps(value, default=str)
    if isinstance(value, Mapping):
        return {encodable(key): encodable(item, depth=depth + 1) for key, item in value.items()}
    return [encodable(item, depth=depth + 1) for item in value]
