"""Read answers as objects that fit a pydantic model or a JSON Schema."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from types import EllipsisType
from typing import Any, TypeVar, cast, overload

from pydantic import BaseModel, PydanticUserError, RootModel, ValidationError

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, Grouping
from votive.answers.fields.comparison import OTHERS, Comparison
from votive.answers.fields.grouping import FieldGrouping
from votive.answers.fields.schema import Schema
from votive.errors import ConfigError
from votive.judging import quoted
from votive.parsing.final_answer import final_answer
from votive.parsing.json_objects import last_objects, parse
from votive.parsing.refusals import retracts
from votive.parsing.thinking import visible
from votive.question import Mode, checked_compare
from votive.sample import Sample
from votive.support.json_schema import SchemaValidator

M = TypeVar("M")
P = TypeVar("P", bound=BaseModel)
Model = type[BaseModel] | dict[str, Any]

_SHAPES = ("type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum")


class Structured(AnswerType[M]):
    """Reads the last JSON object of a reply, as an instance of a pydantic `model`.

    `model` may also be a JSON Schema, and the answer is then the plain JSON value. Objects are one
    candidate when their typed values are equal, and a judge finds that their strings mean the same.
    `compare` sets how single fields are compared, and `fields` names the only ones to compare.
    The winner is always an object that some sample gave.
    """

    @overload
    def __init__(
        self: Structured[P],
        model: type[P],
        *,
        fields: Iterable[str] | None = None,
        compare: Mapping[str, Mode] | None = None,
        instruction: str | EllipsisType | None = ...,
    ) -> None: ...

    @overload
    def __init__(
        self: Structured[Any],
        model: Mapping[str, Any],
        *,
        fields: Iterable[str] | None = None,
        compare: Mapping[str, Mode] | None = None,
        instruction: str | EllipsisType | None = ...,
    ) -> None: ...

    def __init__(
        self,
        model: type[BaseModel] | Mapping[str, Any],
        *,
        fields: Iterable[str] | None = None,
        compare: Mapping[str, Mode] | None = None,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        self._schema = _checked_schema(model)
        self.model: Any = model if isinstance(model, type) else self._schema
        self._keys: set[str | None] = set(Schema.of(self._schema).names)
        if isinstance(model, type):
            self._keys |= {*model.model_fields, *(f.alias for f in model.model_fields.values())}
        self.fields = None if fields is None else _checked_fields(self.model, fields)
        self.compare = checked_compare(compare) or None
        _check_names(self.model, self.compare or ())

    @property
    def _is_plain(self) -> bool:
        return isinstance(self.model, dict)

    @cached_property
    def _comparison(self) -> Comparison:
        schema = self.model if self._is_plain else self.model.model_json_schema(by_alias=False)
        chosen: dict[str, Mode | None] = dict.fromkeys(self.fields or ())
        if chosen:
            chosen[OTHERS] = "ignore"
        return Comparison(schema, {**chosen, **(self.compare or {})})

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self._schema)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_validator"}

    def _arguments(self) -> list[str]:
        given = (self.compare or {}).items()
        modes = [f"{name!r}: {'...' if callable(mode) else repr(mode)}" for name, mode in given]
        return [
            repr(self.model) if self._is_plain else self.model.__name__,
            *([f"fields={list(self.fields)!r}"] if self.fields else []),
            *([f"compare={{{', '.join(modes)}}}"] if modes else []),
        ]

    @property
    def schema(self) -> Mapping[str, Any]:
        return self._schema

    def schema_for(self, *, grounded: bool) -> Mapping[str, Any]:
        # Without a "not in context" flag, an enforced schema makes the model invent an answer.
        if not grounded or "properties" not in self._schema:
            return self._schema
        flag = {"type": "boolean", "description": "True only if the context does not say."}
        return self._schema | {"properties": {NOT_IN_CONTEXT: flag} | self._schema["properties"]}

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        if self.instruction is not ...:
            return self.instruction or ""
        lead = "Reason first if that helps, then end with" if reasoning else "Reply with only"
        schema = json.dumps(self._schema, ensure_ascii=False)
        text = f"{lead} one JSON value that holds the answer and fits this JSON Schema:\n{schema}"
        if grounded:
            text += (
                f"\nIf the context does not say, reply {NOT_IN_CONTEXT} instead, or add "
                f'"{NOT_IN_CONTEXT}": true to the object.'
            )
        return text

    def read(self, text: str) -> M | None:
        # A reply that is all JSON may well mention a reasoning tag inside a string.
        if text.lstrip().startswith("{") and (value := parse(text)) is not None:
            return self._validated(value)
        reply = visible(text)
        if self._schema.get("type", "object") != "object":
            return self._validated(parse(_bare_value(reply)))
        if retracts(reply.rpartition("}")[2]):
            return None
        for candidate in last_objects(reply):
            value = None if candidate is None else parse(candidate)
            if value == {} and not reply.rstrip("`. \n").endswith("}"):
                continue  # braces in the closing remarks
            # If the last object is invalid, an earlier draft must not be used in its place.
            if (
                value is None
                or self._has_model_keys(value)
                or self._has_model_keys(_unwrapped(value))
            ):
                return self._validated(value)
        return None

    def read_sample(self, sample: Sample[Any]) -> M | None:
        if sample.refused:
            return None
        # Only a reply that ends with its object shows that the object was not a draft.
        if sample.cut_off and not visible(sample.text).rstrip("`\n ").endswith(("}", "]")):
            return None
        return self.read(sample.text)

    def declines(self, sample: Sample[Any]) -> bool:
        if sample.refused or NOT_IN_CONTEXT not in sample.text:
            return super().declines(sample)
        last = next(iter(last_objects(visible(sample.text))), None)
        value = parse(last) if last else None
        if isinstance(value, dict) and isinstance(value.get(NOT_IN_CONTEXT), bool):
            return bool(value[NOT_IN_CONTEXT])
        if (answer := self.read_sample(sample)) is not None:
            if self._is_plain:
                values = answer if isinstance(answer, dict) else {}
                required = self._schema.get("required", ())
            else:
                values = dict(cast(BaseModel, answer))
                required = [n for n, f in self.model.model_fields.items() if f.is_required()]
            return any(values.get(name) == NOT_IN_CONTEXT for name in self.fields or required)
        return f'"{NOT_IN_CONTEXT}":' not in sample.text and super().declines(sample)

    def key(self, answer: M) -> Hashable:
        return self._comparison.reduce(answer).whole.key

    def grouping(self, question: str) -> Grouping[M]:
        if type(self).key is not Structured.key:  # a subclass says for itself what is equal
            return super().grouping(question)
        about = [f"Schema: {quoted(self._schema)}"]
        what = "an object that an assistant might give as its answer"
        return FieldGrouping(self._comparison.reduce, question, what, lambda shown: about)

    def _recorded_settings(self) -> dict[str, Any]:
        if any(map(callable, (self.compare or {}).values())):
            return {"own": True}
        model = {"schema": self.model} if self._is_plain else {"model": self.model.__name__}
        compare = {"compare": dict(self.compare)} if self.compare else {}
        return {**model, "fields": self.fields and list(self.fields), **compare}

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> Structured[Any] | None:
        """Rebuild the type from its JSON Schema. Of a pydantic model, only the name is stored."""
        if "schema" not in spec:
            return None
        return Structured(
            dict(spec["schema"]),
            fields=spec.get("fields"),
            compare=spec.get("compare"),
            instruction=spec.get("instruction", ...),
        )

    def code_imports(self) -> str:
        if self._is_plain:
            return ""
        module, name = self.model.__module__, self.model.__qualname__
        importable = module != "__main__" and name.isidentifier()
        return f"from {module} import {name}\n" if importable else ""

    def _has_model_keys(self, value: object) -> bool:
        """Check if `value` has any of the model's keys. Without one, defaults could validate it."""
        if not isinstance(value, dict) or ("properties" in value and value.get("type") == "object"):
            return False
        if not value or (not self._keys if self._is_plain else issubclass(self.model, RootModel)):
            return True
        return not self._keys.isdisjoint(self._with_schema_keys(value))

    def _with_schema_keys(self, value: dict[str, Any]) -> dict[str, Any]:
        """Rename keys like "Due Date" to `due_date`, or the field would keep its default."""
        wanted = {_normalised_key(key): key for key in self._schema.get("properties", ())}
        unknown = {
            key: wanted.get(_normalised_key(key), key) for key in value if key not in self._keys
        }
        renamed = {old: new for old, new in unknown.items() if new not in value}
        return {renamed.get(key, key): item for key, item in value.items()}

    def _validated(self, value: object) -> M | None:
        if value is None:
            return None
        for candidate in (value, _unwrapped(value)):
            if isinstance(candidate, dict):
                if not self._has_model_keys(candidate):
                    continue
                candidate = self._with_schema_keys(candidate)
                if candidate.pop(NOT_IN_CONTEXT, False):
                    return None
            try:
                if not self._is_plain:
                    # Validate as JSON, so that strict models accept dates and enums in JSON form.
                    return cast(M, self.model.model_validate_json(json.dumps(candidate)))
                if self._validator.is_valid(candidate):
                    return cast(M, candidate)
            except (ValidationError, RecursionError):
                continue
        return None


def _normalised_key(key: str) -> str:
    return re.sub(r"[ _-]", "", key).casefold()


def _unwrapped(value: object) -> object:
    """Return the inner object of `{"answer": {...}}` or `{"Invoice": {...}}`."""
    if isinstance(value, dict):
        inner = next(iter(value.values())) if len(value) == 1 else value.get("answer")
        if isinstance(inner, dict):
            return inner
    return value


def _bare_value(reply: str) -> str:
    """Find a JSON list or scalar in the last code fence, after the marker, or at the end."""
    if "```" in reply and len(parts := reply.split("```")) > 2:
        return re.sub(r"\Ajson", "", parts[-2])
    if (marked := final_answer(reply)) and parse(marked.text) is not None:
        return marked.text
    start = reply.rfind("\n[")
    return reply[start:] if start >= 0 else reply[max(0, reply.find("[")) :]


def _checked_schema(model: object) -> dict[str, Any]:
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


def _checked_fields(model: Model, fields: Iterable[str]) -> tuple[str, ...]:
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


def _check_names(model: Model, names: Iterable[str]) -> None:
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
    validator = SchemaValidator(given)
    validator.check_schema()
    schema = validator.schema
    if not any(keyword in schema for keyword in _SHAPES):
        raise ConfigError(
            f"The JSON Schema {schema!r:.80} accepts anything. Give one such as "
            "{'type': 'object', 'properties': {...}}."
        )
    return schema
