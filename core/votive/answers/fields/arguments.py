"""Check the arguments of `Structured`: its model or schema, and the names of fields."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError

from votive.answers.fields.base import OTHERS
from votive.answers.fields.schema import Schema, broken_reference, schema_validator
from votive.errors import ConfigError

Model = type[BaseModel] | dict[str, Any]

_SHAPES = ("type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum")


def checked_schema(model: object) -> dict[str, Any]:
    """Return the JSON Schema of a pydantic model, or a checked copy of a plain one."""
    if isinstance(model, Mapping):
        return _checked_plain(model)
    if not (isinstance(model, type) and issubclass(model, BaseModel)) or model is BaseModel:
        raise ConfigError(
            "Structured takes a subclass of pydantic.BaseModel or a JSON Schema as a dict, "
            f"not {model!r:.80}. Pass the class, not an instance."
        )
    try:
        return model.model_json_schema()
    except PydanticUserError as error:
        raise ConfigError(
            f"{model.__name__} has no JSON Schema to show a model: {error.message} "
            "Use field types that JSON can hold."
        ) from error


def checked_fields(model: Model, fields: Iterable[str]) -> tuple[str, ...]:
    """Return the top-level fields that `fields` names, in the model's order."""
    names = (
        tuple(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else (fields,)
    )
    known = Schema.of(model).names if isinstance(model, dict) else tuple(model.model_fields)
    if not names:
        raise ConfigError(
            f"fields is empty. Name some of {', '.join(known)}, or leave it out to use all."
        )
    for name in names:
        if name not in known:
            raise _no_such_field(model, name, known)
    return tuple(name for name in known if name in names)


def check_names(model: Model, names: Iterable[str]) -> None:
    """Raise ConfigError for a dotted name that leads to no field."""
    for name in names:
        root = model if isinstance(model, dict) else model.model_json_schema(by_alias=False)
        schema = Schema.of(root)
        for step in () if name == OTHERS or name in schema.names else name.split("."):
            schema = schema if schema.names or not schema.has("items") else schema.items
            is_open = "object" in schema.types and not schema.names
            if step not in schema.names and not is_open:
                raise _no_such_field(model, name, schema.names)
            if is_open:
                break
            schema = schema.field(step)


def _no_such_field(model: Model, name: object, known: Iterable[str]) -> ConfigError:
    owner = "The schema" if isinstance(model, dict) else model.__name__
    choices = f" Choose from {listed}." if (listed := ", ".join(known)) else ""
    return ConfigError(f"{owner} has no field {name!r:.80}.{choices}")


def _checked_plain(given: Mapping[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError

    try:
        schema: dict[str, Any] = json.loads(json.dumps(dict(given)))
        schema_validator(schema).check_schema(schema)
    except SchemaError as error:
        raise ConfigError(
            f"The JSON Schema is invalid at {error.json_path}: {error.message:.200}"
        ) from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ConfigError(f"A JSON Schema must be plain JSON: {error}") from None
    if not any(keyword in schema for keyword in _SHAPES):
        raise ConfigError(
            f"The JSON Schema {schema!r:.80} accepts anything. Give one such as "
            "{'type': 'object', 'properties': {...}}."
        )
    if (reference := broken_reference(schema)) is not None:
        raise ConfigError(
            f"The $ref {reference!r:.80} points to nothing in the JSON Schema. Other documents "
            "are not fetched, so put the definition under $defs."
        )
    return schema
