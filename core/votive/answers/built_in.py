"""Look up votive's own answer types by the name that a recording stores."""

from __future__ import annotations

import importlib
from typing import Any

# The modules are named in strings so that a type is imported only when a recording uses it.
_MODULES = {
    "Boolean": "votive.answers.boolean",
    "Choice": "votive.answers.choice.answer",
    "Custom": "votive.answers.custom",
    "Date": "votive.answers.date",
    "Items": "votive.answers.items",
    "Math": "votive.answers.math.answer",
    "MultiChoice": "votive.answers.choice.multiple",
    "Number": "votive.answers.number",
    "Prose": "votive.answers.prose",
    "Semantic": "votive.answers.semantic.answer",
    "Structured": "votive.answers.structured",
    "Text": "votive.answers.text",
}


def is_built_in(kind: type) -> bool:
    """Return True for votive's own answer types, and False for a user's subclass of any of them."""
    return _MODULES.get(kind.__name__) == kind.__module__


def built_in_type(name: str) -> Any:
    """Import and return the answer type called `name`, or None if votive has no such type."""
    return getattr(importlib.import_module(_MODULES[name]), name) if name in _MODULES else None
