"""ChatVotive, a LangChain chat model that answers by vote."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.language_models.model_profile import ModelProfile
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from langchain_votive.questions import OPTIONS, as_question
from langchain_votive.replies import as_chunk, as_message
from langchain_votive.tracing import untraced
from langchain_votive.voters import Voters, component_fields
from votive import AnswerType, ConfigError, Question, Result, Semantic, Structured, Voter
from votive.adapters import ABSTAIN_MESSAGE

# Code written for a provider's chat model passes these, so they warn instead of raising.
_PROVIDER_ARGUMENTS = ("temperature", "max_retries", "api_key")
_PER_CALL_SETTINGS = ("max_tokens", "min_confidence", "timeout")
_CALL_ARGUMENTS = ("tools", "tool_choice", "parallel_tool_calls", "stream")


class ChatVotive(BaseChatModel):
    """A chat model whose reply is the winner of a vote.

    `voter` is a Voter, or one or more models, which then vote by meaning (`Semantic()`); any of the
    Voter's arguments may follow. `response_metadata` holds "answer", "confidence", "calibrated",
    "abstained", "abstain_reason", "warnings" and the rest of the "vote", all as JSON values.

    When the vote abstains, the reply is `abstain_message` and calls no tool. Set `grounded` if the
    prompt holds retrieved passages, so that the models can say that the answer is not in them.
    """

    voter: Voter
    abstain_message: str = ABSTAIN_MESSAGE
    grounded: bool = False
    stop: list[str] | None = None
    streaming: bool | None = None
    cache: BaseCache | bool | None = Field(default=False, exclude=True)

    def __init__(self, voter: Voters | None = None, **options: Any) -> None:
        _warn_ignored([name for name in _PROVIDER_ARGUMENTS if options.pop(name, None) is not None])
        super().__init__(**component_fields(voter, options, type(self).model_fields, Semantic))

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | bool | Mapping[str, Any] | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Vote on tool calls by name and arguments. A plain reply is a candidate too."""
        formatted = [convert_to_openai_tool(tool, strict=strict) for tool in tools]
        return self.bind(
            tools=formatted, tool_choice=_tool_choice(tool_choice, formatted), **kwargs
        )

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a runnable that gives the winning object, or None when the vote abstains.

        The object is requested as a tool call. A pydantic model is requested as JSON instead if a
        model has no tools, or if `method` is "json_schema" or "json_mode".
        """
        as_json = kwargs.get("method") in ("json_schema", "json_mode") or not self._all_support(
            "tools"
        )
        if not (as_json and isinstance(schema, type) and issubclass(schema, BaseModel)):
            return super().with_structured_output(schema, include_raw=include_raw, **kwargs)
        answer = Structured(schema)

        def parse(raw: AIMessage) -> Any:
            parsed = None if raw.response_metadata["abstained"] else answer.read(str(raw.text))
            return {"raw": raw, "parsed": parsed, "parsing_error": None} if include_raw else parsed

        traced = {"kwargs": {"method": "json_schema"}, "schema": schema}
        return self.bind(answer=answer, ls_structured_output_format=traced) | parse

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
        return ChatResult(generations=[ChatGeneration(message=self._vote(messages, stop, kwargs))])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = await self._avote(messages, stop, kwargs)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        yield as_chunk(self._vote(messages, stop, kwargs))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        yield as_chunk(await self._avote(messages, stop, kwargs))

    def _vote(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Mapping[str, Any]
    ) -> AIMessage:
        question = self._question(messages, stop, options)
        with untraced():
            return self._reply(self._voter(options).ask(question), options)

    async def _avote(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Mapping[str, Any]
    ) -> AIMessage:
        question = self._question(messages, stop, options)
        with untraced():
            return self._reply(await self._voter(options).aask(question), options)

    def _voter(self, options: Mapping[str, Any]) -> Voter:
        changes = {name: options[name] for name in _PER_CALL_SETTINGS if name in options}
        return self.voter.replace(**changes) if changes else self.voter

    def _question(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Mapping[str, Any]
    ) -> Question:
        if options.get("response_format"):
            raise ConfigError(
                "ChatVotive takes no response_format. Use with_structured_output(schema), or "
                "response_format=ToolStrategy(schema) in create_agent."
            )
        _warn_ignored(sorted(options.keys() - {*OPTIONS, *_PER_CALL_SETTINGS, *_CALL_ARGUMENTS}))
        given = {name: options[name] for name in OPTIONS if name in options}
        defaults = {"stop": self.stop if stop is None else stop, "grounded": self.grounded}
        question = as_question(messages, defaults | given)
        if not (tools := options.get("tools")):
            return question
        choice = _tool_choice(options.get("tool_choice"), tools)
        answer = question.answer if choice in (None, "auto", "none") else _ToolCallsOnly()
        return dataclasses.replace(question, tools=tools, tool_choice=choice, answer=answer)

    def _reply(self, result: Result[Any], options: Mapping[str, Any]) -> AIMessage:
        one_call = options.get("parallel_tool_calls") is False
        return as_message(result, self._label, self.abstain_message, one_call=one_call)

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
        settings, answer = {**self.voter.settings, "on_event": None}, self.voter.answer
        return {
            **{name: repr(value) for name, value in settings.items() if value is not None},
            "models": self._label,
            "instruction": answer.instruct(reasoning=True, grounded=False),
            "abstain_message": self.abstain_message,
            "grounded": self.grounded,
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
        # A local model would have to be loaded to report its window.
        windows = [model.remote and model.context_window for model in self.voter.models]
        if all(windows):
            profile["max_input_tokens"] = min(filter(None, windows))
        return profile


class _ToolCallsOnly(AnswerType[None]):
    """Reads no plain reply and adds no instruction, for requests that require a tool call."""

    def __init__(self) -> None:
        super().__init__(instruction=None)

    def read(self, text: str) -> None:
        return None


def _tool_choice(given: object, tools: Sequence[Mapping[str, Any]]) -> str | None:
    """Convert any provider's tool choice to "auto", "none", "required" or a tool's name."""
    match given:
        case None | False:
            return None
        case True | "any" | "required":
            return "required"
        case {"function": {"name": name}} | {"name": name} | {"type": name}:
            return _tool_choice(name, tools)
    names = [tool.get("function", tool).get("name", tool.get("type")) for tool in tools]
    if isinstance(given, str) and given in ("auto", "none", *names):
        return given
    raise ConfigError(
        f"tool_choice must be 'auto', 'any', 'none' or one of the tools {names}, not {given!r:.80}."
    )


def _warn_ignored(names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"ChatVotive ignores {', '.join(names)}. The strategy sets the temperature; give "
            "anything else to the models that vote.",
            stacklevel=3,
        )
