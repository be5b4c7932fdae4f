"""Read answers as validated pydantic objects."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeVar

from pydantic import BaseModel, PydanticUserError, RootModel, ValidationError

from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.answers.keys import hashable
from votive.errors import ConfigError
from votive.parsing.final_answer import final_answer
from votive.parsing.json_objects import last_objects, parse
from votive.parsing.refusals import retracts
from votive.parsing.thinking import visible
from votive.sample import Sample

M = TypeVar("M", bound=BaseModel)


class Structured(AnswerType[M]):
    """Reads an instance of the pydantic `model` from the last JSON object of a reply.

    Objects are one candidate when all their fields are equal, or only those named in `fields`:
    leave out the ones that hold free text. The winner is always an object that some sample gave.
    `Result.field_agreement` tells how far the samples agree with each of its fields.
    """

    def __init__(
        self,
        model: type[M],
        *,
        fields: Iterable[str] | None = None,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        if not (isinstance(model, type) and issubclass(model, BaseModel)) or model is BaseModel:
            raise ConfigError(
                f"Structured takes a subclass of pydantic.BaseModel, not {model!r:.80}. "
                "Pass the class, not an instance."
            )
        try:
            self._schema = model.model_json_schema()
        except PydanticUserError as error:
            raise ConfigError(
                f"{model.__name__} has no JSON Schema to show a model: {error.message} "
                "Use field types that JSON can hold."
            ) from error
        self.model = model
        aliases = (field.alias for field in model.model_fields.values())
        self._keys = {*self._schema.get("properties", ()), *model.model_fields, *aliases}
        self.fields = None if fields is None else _checked_fields(model, fields)

    def _arguments(self) -> list[str]:
        chosen = [] if self.fields is None else [f"fields={list(self.fields)!r}"]
        return [self.model.__name__, *chosen]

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
            needed = self.fields or [
                n for n, f in self.model.model_fields.items() if f.is_required()
            ]
            return any(getattr(answer, name) == NOT_IN_CONTEXT for name in needed)
        return f'"{NOT_IN_CONTEXT}":' not in sample.text and super().declines(sample)

    def key(self, answer: M) -> Hashable:
        if self.fields is None:
            return hashable(dict(answer))
        return hashable([getattr(answer, name) for name in self.fields])

    def field_agreement(self, winner: M, answers: Sequence[M | None]) -> dict[str, float]:
        objects = [answer for answer in answers if isinstance(answer, self.model)]
        agreement = {}
        for name in self.model.model_fields:
            value = hashable(getattr(winner, name))
            agreeing = sum(hashable(getattr(answer, name)) == value for answer in objects)
            agreement[name] = (agreeing + 1) / (len(answers) + 2)
        return agreement

    def _recorded_settings(self) -> dict[str, Any]:
        return {"model": self.model.__name__, "fields": self.fields and list(self.fields)}

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> None:
        """Return None, because a recording stores only the name of the user's pydantic model."""
        return

    def code_imports(self) -> str:
        module, name = self.model.__module__, self.model.__qualname__
        importable = module != "__main__" and name.isidentifier()
        return f"from {module} import {name}\n" if importable else ""

    def _has_model_keys(self, value: object) -> bool:
        """Check if `value` has any of the model's keys. Without one, defaults could validate it."""
        if not isinstance(value, dict) or ("properties" in value and value.get("type") == "object"):
            return False
        if not value or issubclass(self.model, RootModel):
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
                # Validate as JSON, so that strict models accept dates and enums in JSON form.
                return self.model.model_validate_json(json.dumps(candidate))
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


def _checked_fields(model: type[BaseModel], fields: Iterable[str]) -> tuple[str, ...]:
    names = (
        tuple(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else (fields,)
    )
    known = ", ".join(model.model_fields)
    if not names:
        raise ConfigError(f"fields is empty. Name some of {known}, or leave it out to use all.")
    for name in names:
        if not isinstance(name, str) or name not in model.model_fields:
            raise ConfigError(f"{model.__name__} has no field {name!r:.80}. Choose from {known}.")
    return tuple(name for name in model.model_fields if name in names)
