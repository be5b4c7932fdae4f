"""ChatVotive, a LangChain chat model that answers by vote."""

from __future__ import annotations

import warnings
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.language_models.model_profile import ModelProfile
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from pydantic import Field

from langchain_votive.backend import LangChainBackend, astream_sample, stream_sample
from langchain_votive.callbacks import aeach_untraced, each_untraced, untraced
from langchain_votive.messages import OPTIONS, as_question
from langchain_votive.replies import (
    CALL_REQUIRED,
    Passages,
    PassagesFrom,
    as_documents,
    as_message,
    last_chunk,
    passages_in,
    piece_chunk,
)
from langchain_votive.schemas import Schema, Tool, structured_output, tool_settings
from langchain_votive.shadow import PlainCall, plain_model
from langchain_votive.usage import CountedByModel
from langchain_votive.voters import Voters, component_fields
from votive import Voter, VotiveError
from votive.chat.arguments import check_passages_from
from votive.chat.call import ChatCall, read_tool_choice
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy, abstain_sentence
from votive.chat.shadow import checked_share, picked, shadowed
from votive.chat.streaming import check_stream_first
from votive.question import with_prior

# Code written for a provider's chat model passes these, so they warn instead of raising.
_PROVIDER_ARGUMENTS = ("temperature", "max_retries", "api_key")


class ChatVotive(CountedByModel):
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

    voter: Voter
    abstain_message: str = ABSTAIN_MESSAGE
    own_words: bool | None = None
    compare: Mapping[str, str] | None = None
    grounded: bool = False
    passages_from: PassagesFrom | None = None
    stream_first: bool = False
    shadow: float | None = None
    stop: list[str] | None = None
    streaming: bool | None = None
    cache: BaseCache | bool | None = Field(default=False, exclude=True)

    def __init__(self, voter: Voters | None = None, **options: Any) -> None:
        _warn_ignored([name for name in _PROVIDER_ARGUMENTS if options.pop(name, None) is not None])
        if (where := options.get("passages_from")) is not None and not callable(where):
            check_passages_from(where)
        as_question("-", {"compare": options.get("compare")})
        fields = component_fields(voter, options, type(self).model_fields, drop_in=True)
        checked_share(fields.get("shadow"), fields["voter"])
        super().__init__(**fields)
        if self.stream_first:
            check_stream_first(self.voter)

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
            if (plain := self._plain_call(messages, stop, kwargs)) is not None:
                message = plain.invoke()
            else:
                call, documents = self._prepare(messages, stop, kwargs, self.shadow)
                message = as_message(call, call.ask(), documents)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with untraced():
            if (plain := self._plain_call(messages, stop, kwargs)) is not None:
                message = await plain.ainvoke()
            else:
                call, documents = self._prepare(messages, stop, kwargs, self.shadow)
                message = as_message(call, await call.aask(), documents)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        if (plain := self._plain_call(messages, stop, kwargs)) is not None:
            yield from each_untraced(plain.stream())
            return
        call, documents = self._prepare(messages, stop, kwargs, self.shadow)
        if not self.stream_first and self.shadow is None:
            with untraced():
                shown = call.ask()
            yield last_chunk(as_message(call, shown, documents))
            return
        first = call.voter.models[0]
        source = partial(stream_sample, first) if isinstance(first, LangChainBackend) else None
        for piece in each_untraced(call.stream_first(source)):
            yield piece_chunk(call, piece, documents)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        if (plain := self._plain_call(messages, stop, kwargs)) is not None:
            async for chunk in aeach_untraced(plain.astream()):
                yield chunk
            return
        call, documents = self._prepare(messages, stop, kwargs, self.shadow)
        if not self.stream_first and self.shadow is None:
            with untraced():
                shown = await call.aask()
            yield last_chunk(as_message(call, shown, documents))
            return
        first = call.voter.models[0]
        source = partial(astream_sample, first) if isinstance(first, LangChainBackend) else None
        async for piece in aeach_untraced(call.astream_first(source)):
            yield piece_chunk(call, piece, documents)

    def _plain_call(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Mapping[str, Any]
    ) -> PlainCall | None:
        if self.shadow is None or (model := plain_model(self.voter, options)) is None:
            return None
        vote = partial(self._prepare, list(messages), stop, options)
        stop = self.stop if stop is None else stop
        return PlainCall(model, messages, stop, picked(self.shadow), lambda: vote()[0])

    def _prepare(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        options: Mapping[str, Any],
        shadow: float | None = None,
    ) -> tuple[ChatCall, Passages]:
        """Build the call, and list its passages in the order in which claims count them."""
        settings = {name: value for name, value in options.items() if name != "stream"}
        settings["compare"] = {**(self.compare or {}), **(settings.get("compare") or {})}
        given: dict[str, Any] = {"stop": self.stop if stop is None else stop}
        given["grounded"] = self.grounded
        given |= {name: settings.pop(name) for name in OPTIONS if name in settings}
        if self.passages_from is not None and given.get("passages") is None:
            given["passages"] = passages_in(messages, self.passages_from)
        policy = ReplyPolicy(self.abstain_message, self.own_words)
        question = with_prior(as_question(messages, given), narrowed=self.passages_from is not None)
        call = shadowed(
            ChatCall.build(self.voter, question, settings, policy), shadow, settings=settings
        )
        if shadow is not None or self.shadow is None:  # or else the plain call has applied them
            _warn_ignored(call.ignored)
        if call.question.tool_choice == "required":
            _refuse_a_second_vote(messages[-1])
        return call, [
            *as_documents(given.get("context")),
            *as_documents(given.get("passages")),
        ]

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
            "abstain_message": self.abstain_message,
            "own_words": self.own_words,
            "compare": self.compare,
            "passages_from": self.passages_from and repr(self.passages_from),
            "stream_first": self.stream_first,
            "shadow": self.shadow,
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


def _warn_ignored(names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"ChatVotive ignores {', '.join(names)}. The strategy sets the temperature; give "
            "anything else to the models that vote.",
            stacklevel=3,
        )
