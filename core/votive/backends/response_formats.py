"""The response formats that ask a server to follow a JSON Schema."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any


def response_formats(schema_json: str) -> list[Mapping[str, Any]]:
    """List the values of `response_format` to try for a schema, the strictest first."""
    if (schema := json.loads(schema_json)) is None:
        return []
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
    modes: list[dict[str, Any]] = [{"name": name, "schema": schema}]
    is_object = schema.get("type") == "object"
    if is_object and _close(closed := json.loads(schema_json)):
        modes.insert(0, {"name": name, "schema": closed, "strict": True})
    formats: list[Mapping[str, Any]] = [{"type": "json_schema", "json_schema": m} for m in modes]
    return [*formats, {"type": "json_object"}] if is_object else formats


def ollama_format(response_format: Mapping[str, Any]) -> object:
    """Convert a `response_format` to the `format` of Ollama's own API."""
    return response_format.get("json_schema", {}).get("schema", "json")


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
