"""Look up what a JSON Schema says about one place in a value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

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
