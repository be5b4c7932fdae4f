"""Read answers as objects that fit a pydantic model or a JSON Schema."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from types import EllipsisType
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, RootModel
from typing_extensions import TypeVar

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, Grouping
from votive.answers.fields import OTHERS, Comparison, FieldGrouping, Schema
from votive.errors import ConfigError
from votive.judging import quoted
from votive.parsing.final_answer import final_answer
from votive.parsing.json_objects import last_objects, parse
from votive.parsing.local_numbers import as_in_sources
from votive.parsing.refusals import retracts
from votive.parsing.thinking import visible
from votive.question import Mode, checked_compare
from votive.sample import Sample
from votive.support.json_schema import SchemaValidator

M = TypeVar("M", bound=BaseModel, default=Any)

_SHAPES = ("type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum")


class Structured(AnswerType[M]):
    """Reads the last JSON object of a reply, as an instance of a pydantic `model`.

    `model` may also be a JSON Schema, and the answer is then the plain JSON value. Objects are one
    candidate when their typed values are equal, and a judge finds that their strings mean the same.
    `compare` sets how single fields are compared, and `fields` names the only ones to compare.
    The winner is always an object that some sample gave.
    """

    schema: dict[str, Any]
    _language_sources: tuple[str, ...] = ()

    def __init__(
        self,
        model: type[M] | Mapping[str, Any],
        *,
        fields: Iterable[str] | None = None,
        compare: Mapping[str, Mode] | None = None,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        self._is_plain = isinstance(model, Mapping)
        self.model: Any = model
        if isinstance(model, Mapping):
            self._validator = SchemaValidator(model)
            self._validator.check_schema()
            self.model = self.schema = by_name = self._validator.schema
            if not any(keyword in by_name for keyword in _SHAPES):
                raise ConfigError(
                    f"The JSON Schema {by_name!r:.80} accepts anything. Give one such as "
                    "{'type': 'object', 'properties': {...}}."
                )
        else:
            self.schema = _checked_schema(model)
            by_name = model.model_json_schema(by_alias=False)
        # A reply is written with a field's alias, and compared under its name.
        self._written, self._named = Schema.of(self.schema), Schema.of(by_name)
        self._keys = {*self._written.names, *self._named.names}
        self.fields = None if fields is None else self._checked_fields(fields)
        self.compare = checked_compare(compare) or {}
        for name in self.compare:
            self._check_path(name)
        modes: dict[str, Mode | None] = dict.fromkeys(self.fields or ())
        if modes:
            modes[OTHERS] = "ignore"
        self._comparison = Comparison(self._named, {**modes, **self.compare})

    def _checked_fields(self, fields: Iterable[str]) -> tuple[str, ...]:
        """Return the top-level fields that `fields` names, in the model's order."""
        is_list = isinstance(fields, Iterable) and not isinstance(fields, str)
        names, known = tuple(fields) if is_list else (fields,), self._named.names
        if not names:
            raise ConfigError("fields is empty. Name some, or leave it out to use all.")
        for name in names:
            if name not in known:
                raise self._no_such_field(name, known)
        return tuple(name for name in known if name in names)

    def _check_path(self, name: str) -> None:
        """Raise ConfigError for a dotted name that leads to no field."""
        schema = self._named
        for step in () if name == OTHERS or name in schema.names else name.split("."):
            schema = schema if schema.names or not schema.has("items") else schema.items
            if "object" in schema.types and not schema.names:
                break  # it takes any key
            if step not in schema.names:
                raise self._no_such_field(name, schema.names)
            schema = schema.field(step)

    def _no_such_field(self, name: object, known: Iterable[str]) -> ConfigError:
        owner = "The schema" if self._is_plain else self.model.__name__
        choices = f" Choose from {listed}." if (listed := ", ".join(known)) else ""
        return ConfigError(f"{owner} has no field {name!r:.80}.{choices}")

    def _arguments(self) -> list[str]:
        given = self.compare.items()
        modes = [f"{name!r}: {'...' if callable(mode) else repr(mode)}" for name, mode in given]
        return [
            repr(self.model) if self._is_plain else self.model.__name__,
            *([f"fields={list(self.fields)!r}"] if self.fields else []),
            *([f"compare={{{', '.join(modes)}}}"] if modes else []),
        ]

    def reply_schema(self, *, reasoning: bool, grounded: bool) -> Mapping[str, Any]:
        # Without a "not in context" flag, an enforced schema makes the model invent an answer.
        if not grounded or "properties" not in self.schema:
            return self.schema
        flag = {"type": "boolean", "description": "True only if the context does not say."}
        return self.schema | {"properties": {NOT_IN_CONTEXT: flag} | self.schema["properties"]}

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        if self.instruction is not ...:
            return self.instruction or ""
        lead = "Reason first if that helps, then end with" if reasoning else "Reply with only"
        schema = json.dumps(self.schema, ensure_ascii=False)
        text = f"{lead} one JSON value that holds the answer and fits this JSON Schema:\n{schema}"
        if grounded:
            text += (
                f"\nIf the context does not say, reply {NOT_IN_CONTEXT} instead, or add "
                f'"{NOT_IN_CONTEXT}": true to the object.'
            )
        return text

    def read(self, text: str) -> M | None:
        # A reply that is all JSON may well mention a reasoning tag inside a string.
        if text.lstrip().startswith("{") and (value := parse(text, self._number)) is not None:
            return self._validated(value)
        reply = visible(text)
        if self.schema.get("type", "object") != "object":
            return self._validated(parse(_bare_value(reply), self._number))
        if retracts(reply.rpartition("}")[2]):
            return None
        for found in last_objects(reply):
            if found == "{}" and not reply.rstrip("`. \n").endswith("}"):
                continue  # braces in the closing remarks
            value = found and parse(found, self._number)
            # If the last object is invalid, an earlier draft must not be used in its place.
            if not value or not all(map(self._is_another_object, _unwrapped(value))):
                return self._validated(value)
        return None

    def read_sample(self, sample: Sample[Any]) -> M | None:
        # Only a reply that ends with its object shows that the object was not a draft.
        draft = sample.cut_off and not visible(sample.text).rstrip("`\n ").endswith(("}", "]"))
        return None if draft or sample.refused else self.read(sample.text)

    def declines(self, sample: Sample[Any]) -> bool:
        if sample.refused or NOT_IN_CONTEXT not in sample.text:
            return super().declines(sample)
        last = next(iter(last_objects(visible(sample.text))), None)
        value = parse(last) if last else None
        if isinstance(value, dict) and isinstance(value.get(NOT_IN_CONTEXT), bool):
            return bool(value[NOT_IN_CONTEXT])
        if (answer := self.read_sample(sample)) is not None:
            values = dict(answer) if isinstance(answer, dict | BaseModel) else {}
            names = self.fields or chain.from_iterable(self._named.get("required"))
            return any(values.get(name) == NOT_IN_CONTEXT for name in names)
        return f'"{NOT_IN_CONTEXT}":' not in sample.text and super().declines(sample)

    def key(self, answer: M) -> Hashable:
        return self._comparison.reduce(answer).whole.key

    def grouping(self, question: str) -> Grouping[M]:
        if type(self).key is not Structured.key:  # a subclass says for itself what is equal
            return super().grouping(question)
        about = [f"Schema: {quoted(self.schema)}"]
        what = "an object that an assistant might give as its answer"
        return FieldGrouping(self._comparison.reduce, question, what, lambda shown: about)

    def _recorded_settings(self) -> dict[str, Any]:
        if any(map(callable, self.compare.values())):
            return {"own": True}
        model = {"schema": self.model} if self._is_plain else {"model": self.model.__name__}
        compare = {"compare": dict(self.compare)} if self.compare else {}
        return {**model, "fields": self.fields and list(self.fields), **compare}

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> Structured[Any] | None:
        """Rebuild the type from its JSON Schema. Of a pydantic model, only the name is stored."""
        settings = {key: spec[key] for key in ("fields", "compare", "instruction") if key in spec}
        return Structured(dict(spec["schema"]), **settings) if "schema" in spec else None

    def code_imports(self) -> str:
        if self._is_plain:
            return ""
        module, name = self.model.__module__, self.model.__qualname__
        importable = module != "__main__" and name.isidentifier()
        return f"from {module} import {name}\n" if importable else ""

    def _is_another_object(self, value: Any) -> bool:
        """Check for an echoed schema, or none of the model's keys. Defaults could validate both."""
        if "properties" in value and value.get("type") == "object":
            return True
        any_key = not self._keys if self._is_plain else issubclass(self.model, RootModel)
        return bool(value) and not any_key and self._keys.isdisjoint(self._with_schema_keys(value))

    def _with_schema_keys(self, value: dict[str, Any]) -> dict[str, Any]:
        """Rename keys like "Due Date" to `due_date`, or the field would keep its default."""
        wanted = {_normalised_key(key): key for key in self.schema.get("properties", ())}
        meant = {key: wanted.get(_normalised_key(key), key) for key in value.keys() - self._keys}
        renamed = {old: new for old, new in meant.items() if new not in value}
        return {renamed.get(key, key): item for key, item in value.items()}

    def _number(self, written: str) -> Any:
        """Read a JSON number as the question's language has it. Raise ValueError if in doubt."""
        return json.loads(as_in_sources(written, self._language_sources))

    def _unquoted(self, value: object, schema: Schema) -> object:
        """Settle a "12.500" where a number belongs, which pydantic would take for 12.5."""
        if isinstance(value, dict):
            return {key: self._unquoted(item, schema.field(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._unquoted(item, schema.items) for item in value]
        if not (isinstance(value, str) and schema.types & {"number", "integer"}):
            return value
        settled = as_in_sources(value, self._language_sources)
        return value if settled == value else json.loads(settled)

    def _validated(self, value: object) -> M | None:
        for found in () if value is None else _unwrapped(value):
            if isinstance(found, dict):
                if self._is_another_object(found):
                    continue
                found = self._with_schema_keys(found)
                if found.pop(NOT_IN_CONTEXT, False):
                    return None
            with suppress(ValueError, RecursionError):
                if not self._is_plain:
                    # Validate as JSON, so that strict models accept dates and enums in JSON form.
                    written = json.dumps(self._unquoted(found, self._written))
                    return cast(M, self.model.model_validate_json(written))
                if self._validator.is_valid(found):
                    return cast(M, found)
        return None


def _unwrapped(value: Any) -> list[Any]:
    """List `value`, and the inner object of `{"answer": {...}}` or `{"Invoice": {...}}`."""
    inner = None
    if isinstance(value, dict):
        inner = next(iter(value.values())) if len(value) == 1 else value.get("answer")
    return [value, inner] if isinstance(inner, dict) else [value]


def _normalised_key(key: str) -> str:
    return re.sub(r"[ _-]", "", key).casefold()


def _bare_value(reply: str) -> str:
    """Find a JSON list or scalar in the last code fence, after the marker, or at the end."""
    if "```" in reply and len(parts := reply.split("```")) > 2:
        return re.sub(r"\Ajson", "", parts[-2])
    if (marked := final_answer(reply)) and parse(marked.text) is not None:
        return marked.text
    start = reply.rfind("\n[")
    return reply[start:] if start >= 0 else reply[max(0, reply.find("[")) :]


def _checked_schema(model: object) -> dict[str, Any]:
    """Return the JSON Schema of a pydantic model."""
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
