"""Build hashable vote keys for answers of any type."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping

from pydantic import BaseModel


def hashable(value: object) -> Hashable:
    """Return a hashable key for `value`. Values with equal contents get equal keys."""
    match value:
        case bool():
            return ("bool", value)  # or True would be the same answer as 1
        case float() if value != value:
            return ("nan",)
        case Mapping():
            return ("map", frozenset((hashable(k), hashable(v)) for k, v in value.items()))
        case list() | tuple():
            return ("list", *map(hashable, value))
        case set() | frozenset():
            return ("set", frozenset(map(hashable, value)))
        case BaseModel():
            return (type(value).__qualname__, hashable(dict(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        compared = [getattr(value, f.name) for f in dataclasses.fields(value) if f.compare]
        return (type(value).__qualname__, hashable(compared))
    if hasattr(value, "tolist"):  # arrays compare item by item
        return hashable(value.tolist())
    if type(value).__eq__ is object.__eq__ and type(value).__hash__ is object.__hash__:
        state = getattr(value, "__dict__", None)
        return (
            (type(value).__qualname__, hashable(state)) if state and not callable(value) else value
        )
    try:
        hash(value)
    except TypeError:
        return _ByEquality(value)
    return value


@dataclasses.dataclass(frozen=True)
class _ByEquality:
    value: object = dataclasses.field(hash=False)
