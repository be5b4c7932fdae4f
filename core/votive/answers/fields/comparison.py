"""Reduce an object, or a tool call's arguments, to what must be equal and what a judge may weigh.

Numbers, booleans, dates and options are exact. Whether two strings, or two orders of a list, come
to the same thing is a matter of meaning, and no field's name decides it.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from votive.answers.base import hashable
from votive.question import Mode
from votive.support.json_schema import referenced


class Schema:
    """Holds every subschema that may apply at one place, with `$ref` and unions followed.

    A malformed part of a schema says nothing, since providers accept many such schemas.
    """

    def __init__(self, root: Mapping[str, Any], *nodes: object) -> None:
        self._root = root
        self._nodes = list(_expanded(root, list(nodes)))
        self._fields: dict[str | None, Schema] = {}

    @classmethod
    def of(cls, root: Mapping[str, Any]) -> Schema:
        return cls(root, root)

    def get(self, keyword: str) -> list[Any]:
        """Return the value of `keyword` in each subschema that has it."""
        return [node[keyword] for node in self._nodes if keyword in node]

    def has(self, *keywords: str) -> bool:
        return any(keyword in node for node in self._nodes for keyword in keywords)

    @cached_property
    def types(self) -> set[str]:
        listed = (each if isinstance(each, list) else [each] for each in self.get("type"))
        return {str(name) for names in listed for name in names}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Return the names of the declared properties."""
        return tuple(dict.fromkeys(name for each in self._properties for name in each))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Return the default of each property that has exactly one."""
        found = {name: self.field(name).get("default") for name in self.names}
        return {
            n: each[0] for n, each in found.items() if each and each.count(each[0]) == len(each)
        }

    def field(self, name: str) -> Schema:
        key = name if name in self.names else None
        if key not in self._fields:
            nodes = [each[name] for each in self._properties if name in each]
            self._fields[key] = Schema(self._root, *nodes or self.get("additionalProperties"))
        return self._fields[key]

    @cached_property
    def items(self) -> Schema:
        return Schema(self._root, *self.get("items"), *self.get("prefixItems"))

    @property
    def _properties(self) -> list[Mapping[str, Any]]:
        return [each for each in self.get("properties") if isinstance(each, Mapping)]


def _expanded(root: Mapping[str, Any], pending: list[object]) -> Iterator[Mapping[str, Any]]:
    seen: set[int] = set()
    for node in pending:  # the list grows as references and unions are followed
        if id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, list):
            pending += node
        elif isinstance(node, Mapping):
            yield node
            pending += [node.get(keyword) for keyword in ("anyOf", "oneOf", "allOf")]
            pending.append(referenced(root, node.get("$ref")))


OTHERS = "*"
"""The key of `compare` that stands for every top-level field that has no entry of its own."""

_NUMBER = r"-?\d{1,30}(?:\.\d+)?"
_TYPED_STRING = ("enum", "const", "format", "pattern")


class Part(NamedTuple):
    """A value, or a part of one, as a vote sees it."""

    key: Hashable
    """Values with equal keys are the same, and need no judge."""
    typed: Hashable
    """Values that differ here are different, whatever a judge says. None if nothing is typed."""
    shown: Any
    """The JSON that a judge reads."""


@dataclass
class Compared:
    whole: Part = field(default=Part(None, None, None))
    field_keys: dict[str, Hashable] = field(default_factory=dict)
    """The key of each top-level field. One that is ignored is keyed by its value."""
    not_compared: dict[str, None] = field(default_factory=dict)
    """The dotted names of the fields that are ignored, in order."""
    texts: list[str] = field(default_factory=list)
    """The text in which the samples of one candidate may differ."""


class _Place(NamedTuple):
    schema: Schema
    path: tuple[str, ...] = ()
    mode: Mode | None = None


class Comparison:
    """Compares values of one schema. `modes` are the user's overrides, by dotted name."""

    def __init__(self, schema: Schema, modes: Mapping[str, Mode | None]) -> None:
        self._schema = schema
        self._modes = modes

    def reduce(self, value: object) -> Compared:
        found = Compared()
        found.whole = self._part(value, _Place(self._schema), found) or found.whole
        if isinstance(value, RootModel) and not found.field_keys:
            found.field_keys["root"] = found.whole.key
        return found

    def _within(self, place: _Place, name: str) -> _Place:
        path = (*place.path, name)
        inherited = place.mode if place.mode in ("exact", "ignore", "meaning") else None
        mode = self._modes.get(".".join(path), inherited if place.path else self._modes.get(OTHERS))
        return _Place(place.schema.field(name), path, mode)

    def _part(self, value: object, place: _Place, found: Compared) -> Part | None:
        """Return None for a value that is ignored."""
        if isinstance(value, RootModel):
            value = value.root
        schema, mode = place.schema, place.mode
        if callable(mode):
            key: Hashable = ("by function", hashable(mode(value)))
            return Part(key, key, "(already compared)")
        if mode == "ignore" and not self._is_compared_inside(value, place):
            found.not_compared[".".join(place.path)] = None
            found.texts += [str(value)] if value else []
            return None
        if (fields := _fields(value, schema)) is not None:
            kind = "map" if isinstance(value, Mapping) else type(value).__qualname__
            return self._object(kind, fields, place, found)
        if isinstance(value, list | tuple | set | frozenset):
            return self._list(value, place, found)
        is_text = isinstance(value, str) and not isinstance(value, Enum)
        numeric = schema.types - {"null"} in ({"integer"}, {"number"})
        if is_text and numeric and re.fullmatch(_NUMBER, text := str(value)):
            value, is_text = float(text) if "." in text else int(text), False  # a validator took it
        is_text = is_text and not schema.has(*_TYPED_STRING)
        judged = mode == "meaning" or (mode is None and (is_text or value is None))
        found.texts += [str(value)] if judged and value else []
        key = hashable(value)
        return Part(key, None if judged else (key,), to_jsonable_python(value, fallback=str))

    def _is_compared_inside(self, value: object, place: _Place) -> bool:
        prefix = ".".join(place.path) + "."
        nested = isinstance(value, Iterable) and not isinstance(value, str)
        return nested and any(name.startswith(prefix) for name in self._modes)

    def _object(self, kind: str, fields: dict[Any, Any], place: _Place, found: Compared) -> Part:
        parts = {}
        for name, item in fields.items():
            if (part := self._part(item, self._within(place, str(name)), found)) is not None:
                parts[hashable(name)] = part
            if not place.path:
                found.field_keys[str(name)] = hashable(item) if part is None else part.key
        keys = frozenset((name, part.key) for name, part in parts.items())
        typed = frozenset((n, part.typed) for n, part in parts.items() if part.typed is not None)
        shown = {str(name): part.shown for name, part in parts.items()}
        return Part((kind, keys), (kind, typed) if typed else None, shown)

    def _list(self, items: Iterable[object], place: _Place, found: Compared) -> Part:
        schema, mode, parts = place.schema.items, place.mode, list[Part]()
        for item in items:
            is_value = mode in ("ordered", "unordered") and _fields(item, schema) is None
            within = _Place(schema, place.path or ("root",), "exact" if is_value else mode)
            parts += filter(None, [self._part(item, within, found)])
        if isinstance(items, set | frozenset):
            parts.sort(key=lambda part: str(part.shown))  # or the prompt would vary between runs
        unordered = mode == "unordered" or isinstance(items, set | frozenset)
        ordered = mode in ("exact", "ordered") or place.schema.has("prefixItems")
        keys, typed = [p.key for p in parts], [p.typed for p in parts if p.typed is not None]
        return Part(
            ("list", multiset(keys) if unordered else tuple(keys)),
            ("list", *typed) if ordered and not unordered else multiset(typed) or None,
            [part.shown for part in parts],
        )


def multiset(keys: Iterable[Hashable]) -> frozenset[Hashable]:
    """Return a key that is equal for the same keys in any order."""
    return frozenset(Counter(keys).items())


def _fields(value: object, schema: Schema) -> dict[Any, Any] | None:
    """Return an object's fields, with the defaults of those left out. Other values give None."""
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Mapping):
        filled = schema.defaults | dict(value)
        return {name: filled[name] for name in schema.names if name in filled} | filled
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    return None
