"""Turn an object, or a tool call's arguments, into a key that leaves out what need not agree."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, RootModel

from votive.answers.base import Compared, hashable
from votive.answers.fields import defaults
from votive.answers.fields.schema import Schema
from votive.parsing.text_keys import text_key

OTHERS = "*"
"""The key of `compare` that stands for every top-level field that has no entry of its own."""
COMPARED = "compared"
"""A mode like "exact" that leaves the order of lists to the default. `fields=` uses it."""

_LEFT_OUT = ("left out",)
_NUMBER = r"-?\d{1,30}(?:\.\d+)?"
_ITEM_KEYWORDS = ("enum", "const", "format", "pattern", "description")


@dataclass(frozen=True)
class _Place:
    schema: Schema
    path: tuple[str, ...] = ()
    mode: str | None = None
    in_full: bool = False
    """Nothing is left out here, and free text is compared by its words."""

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""


class Comparison:
    """Compares values of one schema. `modes` are the user's overrides, by dotted name.

    `owner` is the name and description of the tool, which may show that a `query` is SQL.
    """

    def __init__(
        self, schema: Mapping[str, Any], modes: Mapping[str, str], owner: str = ""
    ) -> None:
        self._schema = Schema.of(schema)
        self._modes = modes
        self._owner = owner

    def reduce(self, value: object, *, must_compare: bool) -> Compared:
        """Build the key. With `must_compare`, free text counts if there is nothing else."""
        found = Compared()
        found.key = self._key(value, _Place(self._schema), found)
        if must_compare and found.not_compared and not found.values:
            found = Compared()
            found.key = self._key(value, _Place(self._schema, in_full=True), found)
        return found

    def field_keys(self, value: object) -> dict[str, Hashable]:
        """Give each top-level field a key. One that the vote leaves out is keyed by its words."""
        fields = {"root": value.root} if isinstance(value, RootModel) else None
        keys = {}
        for name, item in (fields or _fields(value, self._schema) or {}).items():
            place, found = _Place(self._schema), Compared()
            place = place if fields else self._within(place, str(name))
            key = self._key(item, place, found)
            if not found.values:
                key = self._key(item, replace(place, in_full=True), found)
            keys[str(name)] = key
        return keys

    def _within(self, place: _Place, name: str) -> _Place:
        path = (*place.path, name)
        mode = self._modes.get(".".join(path))
        if mode is None and place.mode in ("exact", "ignore", COMPARED):
            mode = place.mode
        elif mode is None and not place.path:
            mode = self._modes.get(OTHERS)
        return _Place(place.schema.field(name), path, mode, place.in_full)

    def _key(self, value: object, place: _Place, found: Compared) -> Hashable:
        if isinstance(value, RootModel):
            value = value.root
        name, schema = place.name, place.schema
        if not place.in_full and self._is_left_out(value, place):
            found.not_compared[".".join(place.path)] = None
            if not _is_empty(value):
                found.texts.append(str(value))
            return _LEFT_OUT
        if (fields := _fields(value, schema)) is not None:
            keys = {
                hashable(n): self._key(item, self._within(place, str(n)), found)
                for n, item in fields.items()
            }
            kind = "map" if isinstance(value, Mapping) else type(value).__qualname__
            return kind, frozenset(pair for pair in keys.items() if pair[1] != _LEFT_OUT)
        if isinstance(value, list | tuple | set | frozenset):
            return self._list_key(value, place, found)
        if isinstance(value, str):
            if place.mode in (None, "ignore") and defaults.is_free_text(
                value, name, schema, self._owner
            ):
                return self._text_key(value, place, found)
            if schema.types - {"null"} in ({"integer"}, {"number"}) and re.fullmatch(
                _NUMBER, value
            ):
                value = float(value) if "." in value else int(value)  # a validator accepted it
        found.values += not _is_empty(value) and len(schema.get("const")) != 1
        return hashable(value)

    def _is_left_out(self, value: object, place: _Place) -> bool:
        """Check for an ignored field, or an empty one that is meant for free text."""
        if place.mode == "ignore":
            prefix = ".".join(place.path) + "."
            nested = isinstance(value, Iterable) and not isinstance(value, str)
            return not (nested and any(name.startswith(prefix) for name in self._modes))
        return place.mode is None and _is_empty(value) and self._holds_free_text(place)

    def _holds_free_text(self, place: _Place) -> bool:
        return defaults.holds_free_text(place.name, place.schema, self._owner)

    def _text_key(self, text: str, place: _Place, found: Compared) -> Hashable:
        addresses = defaults.addresses_in(text, place.name)
        if place.in_full:
            return "text", addresses, text_key(text)
        found.not_compared[".".join(place.path) or "root"] = None
        found.texts.append(text)
        # In a field such as `error`, having any text differs from having none.
        return ("text", addresses) if addresses or not self._holds_free_text(place) else _LEFT_OUT

    def _list_key(self, items: Iterable[object], place: _Place, found: Compared) -> Hashable:
        if isinstance(items, set | frozenset):
            unordered = True
        elif place.mode in ("exact", "ordered", "unordered"):
            unordered = place.mode == "unordered"
        else:
            unordered = defaults.is_unordered(place.name, place.schema)
        keys, wordings = [], set()
        for item in items:
            mode = place.mode
            if mode in ("ordered", "unordered") and _fields(item, place.schema.items) is None:
                mode = "exact"
            # A list of strings is described by its own schema, unless its items have constraints.
            plain = isinstance(item, str) and not place.schema.items.has(*_ITEM_KEYWORDS)
            schema = place.schema if plain else place.schema.items
            values, texts = found.values, len(found.texts)
            key = self._key(item, _Place(schema, place.path, mode, place.in_full), found)
            # How many sentences a list has is a matter of wording too.
            if found.values == values and len(found.texts) > texts:
                wordings.add(key)
            else:
                keys.append(key)
        if not keys and wordings == {_LEFT_OUT}:
            return _LEFT_OUT
        return "list", multiset(keys) if unordered else tuple(keys), frozenset(wordings)


def multiset(keys: Iterable[Hashable]) -> Hashable:
    """Return a key that is equal for the same keys in any order."""
    return frozenset(Counter(keys).items())


def agreement_by_field(
    winner: Mapping[str, Hashable], samples: Iterable[Mapping[str, Hashable]]
) -> dict[str, float]:
    """Score each field as (samples that agree with the winner + 1) / (samples + 2)."""
    listed = list(samples)
    return {
        name: (sum(name in each and each[name] == key for each in listed) + 1) / (len(listed) + 2)
        for name, key in winner.items()
    }


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | list) and not value)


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
