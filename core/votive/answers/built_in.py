"""Tell votive's own answer types from a user's, and find them by the name that a file stores."""

from __future__ import annotations

import importlib
from typing import Any

_PUBLIC = (
    "Boolean",
    "Choice",
    "Custom",
    "Date",
    "Items",
    "Math",
    "MultiChoice",
    "Number",
    "Semantic",
    "Structured",
    "Text",
)
# A type is found by its public name, so it may move, and it loads only when a file uses it.
_EXPORTED_BY = dict.fromkeys(_PUBLIC, "votive") | {
    "Prose": "votive.answers.prose",
    "WholeReply": "votive.answers.semantic",
}


def built_in_type(name: str) -> Any:
    """Return the answer type called `name`, or None if votive has no such type."""
    module = _EXPORTED_BY.get(name)
    return None if module is None else getattr(importlib.import_module(module), name)


def is_built_in(kind: type) -> bool:
    """Return True for votive's own answer types, and False for a user's subclass of any of them."""
    return built_in_type(kind.__name__) is kind
