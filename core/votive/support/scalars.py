"""Converts numpy numbers to Python numbers, as settings often come from an array or a table."""

from __future__ import annotations

import dataclasses
from numbers import Integral, Real
from typing import Any, TypeVar, cast

V = TypeVar("V")


def plain(value: V) -> V:
    """Convert any library's number to an int or a float, and return other values unchanged."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return cast(V, int(value) if isinstance(value, Integral) else float(value))


def make_plain(settings: Any) -> None:
    """Apply `plain` to every field of a dataclass, even a frozen one."""
    for field in dataclasses.fields(settings):
        object.__setattr__(settings, field.name, plain(getattr(settings, field.name)))
