"""Convert LangChain's tools and output schemas to the settings of a vote."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel

from votive import ConfigError
from votive.chat.call import is_server_tool

Tool = dict[str, Any] | type | Callable[..., Any] | BaseTool
Schema = dict[str, Any] | type

_METHODS = ("function_calling", "json_schema", "json_mode")


def tool_settings(tools: Sequence[Tool], strict: bool | None = None) -> dict[str, Any]:
    """Return `tools` in chat-completions form, and `validators` that take what the tools do."""
    formatted: list[Any] = [
        tool if is_server_tool(tool) else convert_to_openai_tool(tool, strict=strict)
        for tool in tools
    ]
    validators = {
        spec["function"]["name"]: model.model_validate
        for tool, spec in zip(tools, formatted, strict=True)
        if (model := _validating_model(tool)) is not None
    }
    return {"tools": formatted, **({"validators": validators} if validators else {})}


def structured_output(
    model: BaseChatModel,
    schema: Schema | None,
    method: str,
    fields: Iterable[str] | None,
    settings: Mapping[str, Any],
    *,
    include_raw: bool,
) -> Runnable[LanguageModelInput, Any]:
    """Bind `model` to vote on an object, and parse its reply."""
    if method not in _METHODS:
        raise ConfigError(f"method must be one of {_METHODS}, not {method!r:.80}.")
    if schema is None and method != "json_mode":
        raise ConfigError("with_structured_output needs a schema, unless method is 'json_mode'.")
    settings = dict(settings)
    strict = settings.pop("strict", None)
    if fields is not None:
        settings["compare"] = {**_compare_only(schema, fields), **(settings.get("compare") or {})}
    if schema is not None:
        settings["ls_structured_output_format"] = {"kwargs": {"method": method}, "schema": schema}
    if schema is not None and method == "function_calling":
        bound = model.bind_tools([schema], tool_choice="any", strict=strict, **settings)
    else:
        bound = model.bind(response_format=_response_format(schema), **settings)

    def read(raw: AIMessage) -> Any:
        if raw.tool_calls:
            return _as_object(schema, raw.tool_calls[0]["args"])
        if raw.response_metadata.get("abstained"):
            return None
        if is_pydantic(schema):
            return schema.model_validate_json(str(raw.text))
        return _as_object(schema, json.loads(raw.text))

    def with_raw(raw: AIMessage) -> dict[str, Any]:
        try:
            return {"raw": raw, "parsed": read(raw), "parsing_error": None}
        except ValueError as error:  # in shadow mode, no vote has checked the reply
            return {"raw": raw, "parsed": None, "parsing_error": error}

    return bound | (with_raw if include_raw else read)


def _as_object(schema: Any, value: Any) -> Any:
    if is_pydantic(schema):
        return schema.model_validate(value)
    # LangChain also takes the models of pydantic 1.
    return schema.parse_obj(value) if is_basemodel_subclass(schema) else value


def _response_format(schema: Schema | None) -> Any:
    if schema is None:
        return {"type": "json_object"}
    if is_pydantic(schema):
        return schema
    return {"type": "json_schema", "json_schema": {"schema": _json_schema(schema)}}


def _compare_only(schema: Schema | None, fields: Iterable[str]) -> dict[str, str]:
    """Build the `compare` that votes on `fields` and ignores the others."""
    keys = {key: key for key in _json_schema(schema).get("properties", ())} if schema else {}
    if is_pydantic(schema):
        keys |= dict(zip(schema.model_fields, keys, strict=False))  # a field's name for its alias
    names = [fields] if isinstance(fields, str) else list(fields)
    if not names or any(name not in keys for name in names):
        raise ConfigError(f"fields must name some of {list(keys)}, not {names!r:.80}.")
    return {key: "ignore" for key in keys.values() if key not in map(keys.get, names)}


def is_pydantic(schema: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(schema, type) and issubclass(schema, BaseModel)


def _json_schema(schema: Schema) -> Mapping[str, Any]:
    if isinstance(schema, dict):
        if "schema" in schema and "name" in schema:  # OpenAI's wrapper of a response format
            return dict(schema["schema"])
        if not {"parameters", "function", "input_schema"} & schema.keys():
            return schema
    return convert_to_json_schema(schema)


def _validating_model(tool: Tool) -> type[BaseModel] | None:
    if is_pydantic(tool):
        return tool
    if not (isinstance(tool, BaseTool) and is_pydantic(model := tool.args_schema)):
        return None
    # The model's call lacks the arguments that are injected later, such as the agent's state.
    if model.model_fields.keys() <= tool.args.keys():
        return model
    return given if is_pydantic(given := tool.tool_call_schema) else None
