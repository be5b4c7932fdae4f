"""Check arguments and optional dependencies, and make values plain enough to store as JSON."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar, cast

from votive.errors import ConfigError, MissingExtraError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Refuse `feature` unless the top-level `modules` are installed. Imports none of them."""
    for module in modules:
        try:
            found = importlib.util.find_spec(module) is not None
        except ImportError:
            found = False
        if not found:
            raise MissingExtraError(
                f"{feature} needs the package {module}, which is not installed. "
                f'Install the extra: pip install "votive[{extra}]"'
            )


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int. Raise ConfigError unless it is a whole number in range."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise ConfigError(f"{name} must be at most {most}, not {value!r}.")
    return value


def check_number(name: str, value: object, *, least: float = 0, most: float = math.inf) -> float:
    """Return `value` as a Python number. Raise ConfigError unless it is finite and in range."""
    value = plain(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not math.isfinite(value)
        or not least <= value <= most
    ):
        span = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ConfigError(f"{name} must be a number {span}, not {value!r}.")
    return value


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


def json_or_text(text: str) -> Any:
    """Return the JSON value that `text` spells out, or else `text` itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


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
