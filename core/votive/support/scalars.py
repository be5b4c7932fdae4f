"""Taking numpy's numbers as Python's, as settings often come from an array or a table."""

from __future__ import annotations

import dataclasses
from numbers import Integral, Real
from typing import Any, TypeVar, cast

V = TypeVar("V")


def plain(value: V) -> V:
    """Any library's number as an int or a float, which JSON can hold; anything else as it is."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return cast(V, int(value) if isinstance(value, Integral) else float(value))


def make_plain(settings: Any) -> None:
    """The same for every field of a dataclass, frozen or not."""
    for field in dataclasses.fields(settings):
        object.__setattr__(settings, field.name, plain(getattr(settings, field.name)))
