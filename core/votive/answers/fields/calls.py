"""Check a sample's tool calls against the question's tools, and compare them field by field."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel

from votive.answers.fields.comparison import Compared, Comparison, Part, Schema, multiset
from votive.answers.fields.grouping import FieldGrouping
from votive.judging import quoted
from votive.question import Question
from votive.support.json_schema import SchemaValidator

Calls = Sequence[Mapping[str, Any]]
"""One sample's calls, each as `{"name": ..., "arguments": ...}`."""

_MAX_DEPTH = 50


class Tools:
    """Holds one question's tools. Its reports name an argument as `tool.argument`."""

    def __init__(self, question: Question) -> None:
        specs = [f if isinstance(f := t.get("function"), Mapping) else t for t in question.tools]
        self._specs = {spec["name"]: spec for spec in specs if isinstance(spec.get("name"), str)}
        # A provider's built-in tool has no name, and a backend may have tools of its own.
        self._all_named = bool(specs) and all("name" in spec for spec in specs)
        if question.tool_choice in self._specs:  # a model that cannot be forced may call another
            self._specs = {question.tool_choice: self._specs[question.tool_choice]}
        self._compare = question.compare or {}
        self._validators = question.validators or {}
        self._schema_validator = cache(lambda name: SchemaValidator(self._schema(name)))
        self._comparison = cache(self._new_comparison)
        what = "the tool calls that an assistant might make next"
        self.grouping = FieldGrouping(self._reduce, question.text, what, self._described)

    def knows(self, name: str) -> bool:
        return name in self._specs or not self._all_named

    def accepts(self, calls: Calls) -> bool:
        """Check that every call names a known tool, with arguments that the tool would take."""
        return all(self.knows(c["name"]) and self._fits(c["name"], c["arguments"]) for c in calls)

    def _reduce(self, calls: Calls) -> Compared:
        """Reduce the calls to keys that are the same in any order of the calls."""
        found, parts = Compared(), []
        keys: dict[str, list[Any]] = {}
        for call in calls:
            name = call["name"]
            each = self._comparison(name).reduce(self._as_received(name, call["arguments"]))
            parts.append((name, each.whole))
            found.not_compared |= {f"{name}.{argument}": None for argument in each.not_compared}
            found.texts += each.texts
            for argument, key in each.field_keys.items():
                keys.setdefault(f"{name}.{argument}", []).append(key)
        found.field_keys = {argument: multiset(each) for argument, each in keys.items()}
        found.whole = Part(
            multiset((name, part.key) for name, part in parts),
            multiset((name, part.typed) for name, part in parts),
            [{"name": name, "arguments": part.shown} for name, part in parts],
        )
        return found

    def _as_received(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert the arguments as the tool does, if its validator returns a pydantic model."""
        validate = self._validators.get(name)
        if not (validate and isinstance(model := validate(copy.deepcopy(arguments)), BaseModel)):
            return arguments
        # Only what was given is taken, as a default may differ each time: an id, or the time.
        typed = model.model_dump(by_alias=True, exclude_unset=True, warnings=False)
        return {argument: typed.get(argument, given) for argument, given in arguments.items()}

    def _described(self, shown: Sequence[Calls]) -> Iterator[str]:
        for name in dict.fromkeys(call["name"] for calls in shown for call in calls):
            yield f"Tool: {quoted(self._specs.get(name, name))}"

    def _schema(self, name: str) -> Mapping[str, Any]:
        spec = self._specs.get(name, {})
        schema = spec.get("parameters", spec.get("input_schema"))
        return schema if isinstance(schema, Mapping) else {}

    def _new_comparison(self, name: str) -> Comparison:
        """Apply `compare` to one tool. A key such as "tool.argument" goes before "argument"."""
        prefix, modes = f"{name}.", self._compare
        own = {key.removeprefix(prefix): modes[key] for key in modes if key.startswith(prefix)}
        return Comparison(Schema.of(self._schema(name)), {**modes, **own})

    def _fits(self, name: str, arguments: dict[str, Any]) -> bool:
        if _too_deep(arguments):
            return False
        validate = self._validators.get(name)
        try:
            if validate is None:
                return not self._schema(name) or self._schema_validator(name).is_valid(arguments)
            validate(copy.deepcopy(arguments))
        except Exception:
            # Where a schema is at fault, one plain call would have gone through.
            return validate is None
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
