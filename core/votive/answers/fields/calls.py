"""Check a sample's tool calls against the question's tools, and compare them field by field."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from votive.answers.base import Compared
from votive.answers.fields.comparison import Comparison, agreement_by_field, multiset
from votive.support.json_schema import SchemaValidator

Calls = Sequence[Mapping[str, Any]]
"""One sample's calls, each as `{"name": ..., "arguments": ...}`."""
Validators = Mapping[str, Callable[[dict[str, Any]], object]]

_MAX_DEPTH = 50


class Tools:
    """Holds one question's tools. Its reports name an argument as `tool.argument`."""

    def __init__(
        self,
        tools: Sequence[Mapping[str, Any]],
        tool_choice: str | None,
        compare: Mapping[str, str],
        validators: Validators,
    ) -> None:
        specs = [f if isinstance(f := tool.get("function"), Mapping) else tool for tool in tools]
        self._specs = {spec["name"]: spec for spec in specs if isinstance(spec.get("name"), str)}
        # A provider's built-in tool has no name, and a backend may have tools of its own.
        self._all_named = bool(specs) and all("name" in spec for spec in specs)
        self._forced = tool_choice in self._specs or (
            len(specs) == 1 and tool_choice in ("required", "any")
        )
        self._compare = compare
        self._validators = validators
        self._schema_validators: dict[str, Any] = {}
        self._comparisons: dict[str, Comparison] = {}

    def knows(self, name: str) -> bool:
        return name in self._specs or not self._all_named

    def accepts(self, calls: Calls) -> bool:
        """Check that every call names a known tool, with arguments that the tool would take."""
        return all(self.knows(c["name"]) and self._fits(c["name"], c["arguments"]) for c in calls)

    def compared(self, calls: Calls) -> Compared:
        """Reduce the calls to one key, which is the same in any order of the calls.

        Where the model had no choice of tool, a call with only free text is compared by its words,
        because its samples would otherwise agree on nothing.
        """
        found, keys = Compared(), []
        for call in calls:
            name = call["name"]
            each = self._comparison(name).reduce(call["arguments"], must_compare=self._forced)
            keys.append((name, each.key))
            found.not_compared |= {f"{name}.{argument}": None for argument in each.not_compared}
            found.texts += each.texts
        found.key = multiset(keys)
        return found

    def field_agreement(self, winner: Calls, samples: Sequence[Calls]) -> dict[str, float]:
        """Score each argument of the winner. A sample without calls has an empty entry."""
        return agreement_by_field(self._argument_keys(winner), map(self._argument_keys, samples))

    def _argument_keys(self, calls: Calls) -> dict[str, Hashable]:
        keys = defaultdict(list)
        for call in calls:
            name = call["name"]
            for argument, key in self._comparison(name).field_keys(call["arguments"]).items():
                keys[f"{name}.{argument}"].append(key)
        return {argument: multiset(each) for argument, each in keys.items()}

    def _schema(self, name: str) -> Mapping[str, Any]:
        spec = self._specs.get(name, {})
        schema = spec.get("parameters", spec.get("input_schema"))
        return schema if isinstance(schema, Mapping) else {}

    def _comparison(self, name: str) -> Comparison:
        if name not in self._comparisons:
            prefix = f"{name}."
            own = {
                key.removeprefix(prefix): mode
                for key, mode in self._compare.items()
                if key.startswith(prefix)
            }
            owner = f"{name} {self._specs.get(name, {}).get('description') or ''}"
            self._comparisons[name] = Comparison(
                self._schema(name), {**self._compare, **own}, owner
            )
        return self._comparisons[name]

    def _fits(self, name: str, arguments: dict[str, Any]) -> bool:
        if _too_deep(arguments):
            return False
        if name in self._validators:
            try:
                self._validators[name](copy.deepcopy(arguments))
            except Exception:
                return False
            return True
        if not (schema := self._schema(name)):
            return True
        try:
            if name not in self._schema_validators:
                self._schema_validators[name] = SchemaValidator(schema)
            return bool(self._schema_validators[name].is_valid(arguments))
        except Exception:  # the schema is at fault, and one plain call would have gone through
            return True


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        if not (level := [item for items in nested for item in items]):
            return False
    return True
