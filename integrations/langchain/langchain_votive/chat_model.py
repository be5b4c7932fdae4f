"""ChatVotive, a LangChain chat model that answers by vote, with its tools and output schemas."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard

from langchain_core.caches import BaseCache
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.language_models.model_profile import ModelProfile
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel, Field

from langchain_votive.backend import LangChainBackend, Voters, as_batch, component_fields
from langchain_votive.bound_model import BoundModel
from langchain_votive.callbacks import CountedByModel, aeach_untraced, each_untraced, untraced
from langchain_votive.messages import (
    CALL_REQUIRED,
    OPTIONS,
    Vote,
    as_documents,
    as_question,
    last_chunk,
    passages_in,
)
from votive import ConfigError, VotiveError
from votive.chat import arguments
from votive.chat.arguments import DropIn, warn_ignored
from votive.chat.call import is_server_tool, read_tool_choice
from votive.chat.replies import abstain_sentence
from votive.chat.shadow import picked, queue_vote
from votive.question import with_prior
from votive.voter import ARGUMENTS

# Code written for a provider's chat model passes these, so they warn instead of raising.
_PROVIDER_ARGUMENTS = ("temperature", "max_retries", "api_key")
_OF_THE_QUESTION = set(OPTIONS) - {"compare"}
# With any of these options, a call cannot be handed to the model as it is.
_NEED_VOTIVE = {*OPTIONS, *ARGUMENTS, "response_format"} - {"max_tokens", "seed", "timeout"}


class ChatVotive(CountedByModel, DropIn):
    """A chat model whose reply is the winner of a vote.

    `voter` is a Voter, or one or more models; any of the Voter's arguments may follow. With no
    answer type, the messages go out as they are, and one sample comes back as it was written.
    `response_metadata` holds "confidence", "kind", "abstained" and the rest of the "vote", as JSON.

    - `judge`: the model that groups those replies by meaning; by default the first that votes.
    - `abstain_message`: the reply in place of an answer that is withheld. It calls no tool.
    - `own_words`: whether to quote a model that declines, or finds nothing in the context.
    - `compare`: how single arguments of tools and fields of objects are compared.
    - `grounded`: the prompt holds passages, so a reply may say that the answer is not in them.
    - `passages_from`: where they are, for `claims`: "system", "tools", a tag such as "<context>",
      a list of these, or a function from the messages to strings or Documents. By default all
      that the model was given is evidence.
    - `stream_first`: stream one sample at once, and give the verdict on it in the last chunk.
    - `shadow`: give a plain call's reply, and vote on this share of the calls in the background.
    """

    stop: list[str] | None = None
    streaming: bool | None = None
    cache: BaseCache | bool | None = Field(default=False, exclude=True)

    def __init__(self, voter: Voters | None = None, **options: Any) -> None:
        ignored = [name for name in _PROVIDER_ARGUMENTS if options.pop(name, None) is not None]
        warn_ignored(type(self), ignored)
        fields = component_fields(voter, options, type(self).model_fields, drop_in=True)
        super().__init__(**arguments.checked_fields(**fields))

    def bind_tools(
        self,
        tools: Sequence[Tool],
        *,
        tool_choice: str | bool | Mapping[str, Any] | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Vote on the action, and then on its arguments. `compare=` overrides single arguments."""
        settings = tool_settings(tools, strict)
        choice = read_tool_choice(tool_choice, settings["tools"])
        return self.bind(**{**settings, "tool_choice": choice, **kwargs})

    def with_structured_output(
        self,
        schema: Schema | None = None,
        *,
        include_raw: bool = False,
        method: str | None = None,
        fields: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a runnable that gives the winning object, or None when the vote abstains.

        The object is requested as a tool call, or as JSON if a model has no tools or `method` is
        "json_schema" or "json_mode". `fields` names the only fields to vote on, and `compare=`
        overrides single ones.
        """
        if method in (None, "function_calling"):
            method = "function_calling" if self._all_support("tools") else "json_schema"
        if self.shadow is not None and method == "function_calling":
            kwargs["response_format"] = None  # so votive asks, as a model may refuse a forced call
        return structured_output(self, schema, method, fields, kwargs, include_raw=include_raw)

    def get_num_tokens(self, text: str) -> int:
        """Count the tokens in `text` for each model, and return the largest count."""
        return max(model.count_tokens(text) for model in self.voter.models)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with untraced():
            message = self._call(messages, stop, kwargs).invoke()
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with untraced():
            message = await self._call(messages, stop, kwargs).ainvoke()
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in each_untraced(self._call(messages, stop, kwargs).stream()):
            yield ChatGenerationChunk(message=chunk)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in aeach_untraced(self._call(messages, stop, kwargs).astream()):
            yield ChatGenerationChunk(message=chunk)

    def _call(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Mapping[str, Any]
    ) -> Vote | _PlainCall:
        stop = self.stop if stop is None else stop
        settings = {name: value for name, value in options.items() if name != "stream"}
        vote = partial(self._vote, list(messages), stop, settings)
        if (model := _plain_model(arguments.plain_backend(self), settings)) is not None:
            return _PlainCall(model, messages, stop, picked(self.shadow or 0), vote)
        call, documents = vote()
        return Vote(arguments.served_call(self, call, call, settings), documents)

    def _vote(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Mapping[str, Any]
    ) -> Vote:
        given: dict[str, Any] = {"stop": stop, "grounded": self.grounded, **options}
        settings = {name: given.pop(name) for name in options if name not in _OF_THE_QUESTION}
        if self.passages_from is not None and given.get("passages") is None:
            given["passages"] = passages_in(messages, self.passages_from)
        question = with_prior(as_question(messages, given), narrowed=self.passages_from is not None)
        call = arguments.voting_call(self, question, settings)
        if call.question.tool_choice == "required":
            _refuse_a_second_vote(messages[-1])
        return Vote(call, as_documents(given.get("context")) + as_documents(given.get("passages")))

    def _all_support(self, feature: str) -> bool:
        return all(feature in model.supports for model in self.voter.models)

    @property
    def _label(self) -> str:
        # Not `model_name`, from which create_agent would assume that provider's native features.
        return "+".join(model.name for model in self.voter.models)

    @property
    def _llm_type(self) -> str:
        return "votive"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        # LangChain puts these in cache keys and traces. `on_event` does not affect the reply.
        settings, answer = {**self.voter.settings, "on_event": None, "log": None}, self.voter.answer
        return {
            **{name: repr(value) for name, value in settings.items() if value is not None},
            "models": self._label,
            "instruction": answer.instruct(reasoning=True, grounded=False),
            **{name: getattr(self, name) for name in DropIn.model_fields if name != "voter"},
            "passages_from": self.passages_from and repr(self.passages_from),
            "stop_sequences": self.stop,
        }

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop=stop or self.stop, **kwargs)
        params.setdefault("ls_model_name", self._label)
        return params

    def _resolve_model_profile(self) -> ModelProfile:
        profile = ModelProfile(
            tool_calling=self._all_support("tools"), image_inputs=self._all_support("images")
        )
        if any(getattr(model, "needs_native_schema", False) for model in self.voter.models):
            profile["structured_output"] = True
        # A local model would have to be loaded to report its window.
        windows = [model.remote and model.context_window for model in self.voter.models]
        if all(windows):
            profile["max_input_tokens"] = min(filter(None, windows))
        return profile


def _refuse_a_second_vote(last: BaseMessage) -> None:
    """Stop an agent without tools, which calls its model until it gets its `response_format`."""
    metadata = last.response_metadata
    if metadata.get(CALL_REQUIRED) and (reason := metadata["abstain_reason"]):
        raise VotiveError(
            f"The vote on the agent's response_format abstained. {abstain_sentence(reason)} Use "
            "with_structured_output, which returns None in this case."
        )


def _plain_model(first: object, options: Mapping[str, Any]) -> Any:
    """Return the model of `first` with `options` bound, or None if votive has to ask it."""
    rest = {name: value for name, value in options.items() if name not in ("compare", "validators")}
    choice = rest.pop("tool_choice", None)
    if not isinstance(first, LangChainBackend) or rest.keys() & _NEED_VOTIVE or choice == "none":
        return None
    if choice not in (None, "auto"):
        rest["tool_choice"] = "any" if choice == "required" else choice
    if tools := rest.pop("tools", None):
        bound = BoundModel.of(first._source)
        tooled = bound.model.bind_tools(tools, **{**bound.arguments, **rest})
        return tooled.with_config(bound.config)
    return first._source.bind(**rest) if rest else first._source


@dataclass
class _PlainCall:
    """In shadow mode, hands a call straight to the model, and queues the vote on its reply."""

    model: Any
    messages: list[BaseMessage]
    stop: list[str] | None
    id: str | None
    """The id under which it is voted on, if it was picked for that."""
    vote: Callable[[], Vote]
    parts: list[AIMessage] = field(default_factory=list)

    def invoke(self) -> AIMessage:
        return self._whole(self.model.invoke(self.messages, stop=self.stop))

    async def ainvoke(self) -> AIMessage:
        return self._whole(await self.model.ainvoke(self.messages, stop=self.stop))

    def stream(self) -> Iterator[AIMessageChunk]:
        yield from map(self._chunk, self.model.stream(self.messages, stop=self.stop))
        self._queue()

    async def astream(self) -> AsyncIterator[AIMessageChunk]:
        async for chunk in self.model.astream(self.messages, stop=self.stop):
            yield self._chunk(chunk)
        self._queue()

    def _whole(self, reply: AIMessage) -> AIMessage:
        self.parts.append(reply.model_copy())
        reply.response_metadata = reply.response_metadata | self._queue()
        return reply

    def _chunk(self, chunk: AIMessage) -> AIMessageChunk:
        if self.id is not None:
            self.parts.append(chunk.model_copy())
            if len(self.parts) == 1:
                chunk.response_metadata = {**chunk.response_metadata, "vote": {"id": self.id}}
        # A model that cannot stream yields one whole message.
        return chunk if isinstance(chunk, AIMessageChunk) else last_chunk(chunk)

    def _queue(self) -> dict[str, Any]:
        return queue_vote(self.id, lambda: (self.vote().call, as_batch(self.parts, self.model)))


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
