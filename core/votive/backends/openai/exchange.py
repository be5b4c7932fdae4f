"""One question in chat-completions form: the parts of its requests that do not change."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from votive.backends.base import Request
from votive.message import Message
from votive.support.surrogates import encodable

EXTRA = "openai"
"""The key in `Sample.extra` of what a provider wants back with a tool call."""


class Exchange:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.left_out: set[str] = set()
        """Parameters that were refused for this question, but may do for the next."""
        self.n_on_trial = False
        """`n` is left out on a guess, after a refusal that named no parameter."""

    @cached_property
    def conversation(self) -> dict[str, Any]:
        request = self.request
        parts: dict[str, Any] = {"messages": [_as_dict(message) for message in request.messages]}
        if request.tools:
            parts["tools"] = [dict(tool) for tool in request.tools]
            if request.tool_choice in ("auto", "none", "required"):
                parts["tool_choice"] = request.tool_choice
            elif request.tool_choice is not None:
                function = {"name": request.tool_choice}
                parts["tool_choice"] = {"type": "function", "function": function}
        return dict(encodable(parts))

    @cached_property
    def schema_key(self) -> str:
        return json.dumps(self.request.schema, default=dict)

    @cached_property
    def formats(self) -> list[Mapping[str, Any]]:
        """The values of `response_format` that could serve, the most binding first."""
        if (schema := json.loads(self.schema_key)) is None:
            return []
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
        loose = {"name": name, "schema": schema}
        closed = json.loads(self.schema_key)
        is_object = schema.get("type") == "object"
        strict = [{"name": name, "schema": closed, "strict": True}]
        modes = [*strict, loose] if is_object and _close(closed) else [loose]
        formats: list[Mapping[str, Any]] = [
            {"type": "json_schema", "json_schema": m} for m in modes
        ]
        return [*formats, {"type": "json_object"}] if is_object else formats


def _as_dict(message: Message) -> dict[str, Any]:
    turn = message.to_dict()
    kept = dict(message.extra.get(EXTRA) or {})
    signatures = kept.pop("extra_content", {})
    for call in turn.get("tool_calls", ()):
        if call["id"] in signatures:
            call["extra_content"] = signatures[call["id"]]
    return kept | turn


def _close(schema: Any) -> bool:
    """Forbid unlisted keys in place, as strict mode demands. False if its sense would change."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "$ref", "anyOf", "enum"}:
        return False
    properties = schema.get("properties", {})
    if schema.get("type") == "object" and (
        not properties
        or schema.setdefault("additionalProperties", False) is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    parts = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    return all(map(_close, [*parts, schema["items"]] if "items" in schema else parts))
