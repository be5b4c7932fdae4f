"""VotiveLLM, a LlamaIndex LLM that answers by vote, and what it reads of a prompt."""

from __future__ import annotations

import copy
import re
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from llama_index.core import Settings
from llama_index.core.base.llms import generic_utils, types
from llama_index.core.chat_engine.condense_plus_context import DEFAULT_CONDENSE_PROMPT_TEMPLATE
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, CompletionResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.prompt_type import PromptType
from llama_index.core.tools import BaseTool
from llama_index.llms.votive.react import react_call, react_tools
from llama_index.votive.backend import LlamaIndexBackend, Models, as_voter, windows
from llama_index.votive.messages import (
    PROVIDER_DATA,
    call_blocks,
    from_chat,
    read_reply,
    with_thinking,
)
from llama_index.votive.vote import (
    SubAnswer,
    Vote,
    VoteMetadata,
    building_on,
    collectors,
    find_answer,
    quoted_in,
)
from pydantic import BaseModel

from votive import Batch, ConfigError, InputError, Question, Request, Structured, Usage
from votive.answers.semantic.answer import WholeReply
from votive.backends.replies import token_counts
from votive.chat import arguments
from votive.chat.call import ChatCall, is_server_tool, plain_voter
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy, ShownReply, abstain_sentence, new_text
from votive.chat.shadow import picked, queue_vote
from votive.question import with_prior
from votive.support.checks import check_count
from votive.voter import config_of

_LLM_ARGUMENTS = ("callback_manager", "system_prompt", "output_parser")
_QUESTION_ARGUMENTS = ("answer", "context", "passages", "grounded", "stop", "id")
# LlamaIndex's own default, 3,900, would split ordinary prompts into several votes.
_ASSUMED_WINDOW = 128_000
_ASSUMED_REPLY_TOKENS = 512
# LlamaIndex fills the window by its own tokenizer, and does not know of the vote's instruction.
_USABLE_SHARE = 0.85
_INSTRUCTION_TOKENS = 100

_completion = generic_utils.chat_response_to_completion_response

M = TypeVar("M", bound=BaseModel)


class VotiveLLM(FunctionCallingLLM, arguments.DropIn):
    """An LLM whose reply, tool call or object is the winner of a vote.

    - `voter`: a Voter, or one or more LLMs, backends or model strings. Further keywords, such as
      `claims`, go to the Voter. With no answer type, the messages go out as they are, and one
      sample comes back as it was written.
    - `judge`, `abstain_message`, `own_words`, `stream_first`, `shadow`: as for VotiveSynthesizer.
    - `grounded`: the prompt holds passages, so a reply may say that they do not answer.
    - `passages_from`: where a prompt that is not made from a template holds its passages.
    - `compare`: how to compare a tool's arguments or an object's fields, by name.
    - `context_window`: a limit in tokens, for models that report none or too large a one.

    A response's `raw` and `additional_kwargs` hold the vote. Where LlamaIndex keeps only the text,
    as a chat engine does, use `collect_votes()`.
    """

    context_window: int | None = None

    def __init__(
        self,
        voter: Models,
        *,
        abstain_message: str = ABSTAIN_MESSAGE,
        own_words: bool | None = None,
        grounded: bool = False,
        passages_from: str | Sequence[str] | None = None,
        compare: Mapping[str, Any] | None = None,
        context_window: int | None = None,
        stream_first: bool = False,
        shadow: float | None = None,
        **options: Any,
    ) -> None:
        fields = {name: options.pop(name) for name in _LLM_ARGUMENTS if name in options}
        fields["callback_manager"] = fields.get("callback_manager") or Settings.callback_manager
        # LlamaIndex prints an empty response as "None", and an agent takes it for a fault.
        if abstain_message == "":
            raise ConfigError("abstain_message must be a sentence, not ''.")
        if context_window is not None:
            fields["context_window"] = check_count("context_window", context_window)
        fields |= arguments.checked_fields(
            voter=as_voter(voter, options, drop_in=True),
            abstain_message=abstain_message,
            own_words=own_words,
            compare=compare,
            passages_from=passages_from,
            stream_first=bool(stream_first),
            shadow=shadow,
        )
        super().__init__(grounded=bool(grounded), **fields)

    @classmethod
    def class_name(cls) -> str:
        return "VotiveLLM"

    @property
    def metadata(self) -> LLMMetadata:
        known = (window[:2] for window in windows(self.voter, self.context_window))
        prompt, reply = min(known, default=(_ASSUMED_WINDOW, _ASSUMED_REPLY_TOKENS))
        return LLMMetadata(
            context_window=max(int(prompt * _USABLE_SHARE) - _INSTRUCTION_TOKENS, 0) + reply,
            num_output=reply,
            is_chat_model=True,
            is_function_calling_model=all("tools" in model.supports for model in self.voter.models),
            model_name="+".join(model.name for model in self.voter.models),
        )

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        if (llm := self._plain_llm(kwargs)) is not None:
            return self._shadowed(llm, messages, llm.chat(messages))
        vote = self._vote(messages, kwargs)
        return _response(vote.ask(), vote)

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        if (llm := self._plain_llm(kwargs)) is not None:
            return self._shadowed(llm, messages, await llm.achat(messages))
        vote = self._vote(messages, kwargs)
        return _response(await vote.aask(), vote)

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> types.ChatResponseGen:
        vote, texts = self._vote(messages, kwargs), list[str]()
        return (_chunk(piece, vote, texts) for piece in vote.stream())

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> types.ChatResponseAsyncGen:
        vote, texts = self._vote(messages, kwargs), list[str]()
        return (_chunk(piece, vote, texts) async for piece in vote.astream())

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(self.chat(Prompt.from_text(prompt), **kwargs))

    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        return _completion(await self.achat(Prompt.from_text(prompt), **kwargs))

    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> types.CompletionResponseGen:
        chunks = self.stream_chat(Prompt.from_text(prompt), **kwargs)
        return generic_utils.stream_chat_response_to_completion_response(chunks)

    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> types.CompletionResponseAsyncGen:
        chunks = await self.astream_chat(Prompt.from_text(prompt), **kwargs)
        return generic_utils.astream_chat_response_to_completion_response(chunks)

    def structured_predict(
        self,
        output_cls: type[M],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> M:
        """Return the winning object. If the vote abstains, raise ValueError with the reason."""
        vote = self._object_vote(output_cls, prompt, llm_kwargs, prompt_args)
        return _object(vote.ask(), output_cls)

    async def astructured_predict(
        self,
        output_cls: type[M],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> M:
        vote = self._object_vote(output_cls, prompt, llm_kwargs, prompt_args)
        return _object(await vote.aask(), output_cls)

    def stream_structured_predict(
        self,
        output_cls: type[M],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> Generator[M, None, None]:
        """Yield the winning object, once."""
        yield self.structured_predict(output_cls, prompt, llm_kwargs, **prompt_args)

    async def astream_structured_predict(
        self,
        output_cls: type[M],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> AsyncGenerator[M, None]:
        async def once() -> AsyncGenerator[M, None]:
            yield await self.astructured_predict(output_cls, prompt, llm_kwargs, **prompt_args)

        return once()

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        calls = [
            ToolSelection(tool_id=call.id or "", tool_name=call.name, tool_kwargs=call.arguments)
            for call in from_chat(response.message).tool_calls
        ]
        if error_on_no_tool_call and not calls:
            reason = response.additional_kwargs.get("abstain_reason")
            outcome = f"abstained ({reason})" if reason else "chose a plain reply"
            raise ValueError(f"Expected at least one tool call, but the vote {outcome}.")
        return calls

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        asked = (
            ChatMessage(role="user", content=user_msg) if isinstance(user_msg, str) else user_msg
        )
        schemas = {tool.metadata.get_name(): tool.metadata.fn_schema for tool in tools}
        return {
            "messages": [*(chat_history or ()), *filter(None, [asked])],
            "tools": [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools],
            "validators": {name: model.model_validate for name, model in schemas.items() if model},
            "tool_choice": "required" if tool_required else None,
            "parallel_tool_calls": allow_parallel_tool_calls,
            **kwargs,
        }

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        # `predict` and `stream` pass this list on to `chat`, which thus learns of the passages.
        messages = super()._get_messages(prompt, **prompt_args)
        return Prompt.from_template(messages, prompt, prompt_args)

    def _plain_llm(self, options: Mapping[str, Any]) -> LLM | None:
        """In shadow mode, return the LLM if it can be handed this call as it is."""
        first = None if options else arguments.plain_backend(self)
        return first.llm if isinstance(first, LlamaIndexBackend) else None

    def _shadowed(
        self, llm: LLM, messages: Sequence[ChatMessage], response: ChatResponse
    ) -> ChatResponse:
        """Queue the vote on a share of the plain replies, and give those the vote's id."""
        if getattr(messages, "is_internal", False) or not (id := picked(self.shadow or 0)):
            return response
        # An agent goes on to change both its list of messages and the reply.
        asked, reply = copy.copy(messages), read_reply(llm, response, Request(()))
        batch = Batch(reply.samples, reply.usage or Usage(requests=1))
        if noted := queue_vote(id, lambda: (self._calls(Prompt.of(asked), {})[-1], batch)):
            response.additional_kwargs.update(noted)
            for votes in collectors.get():
                votes.append(VoteMetadata(noted))
        return response

    def _object_vote(
        self,
        output_cls: type[BaseModel],
        template: BasePromptTemplate,
        options: Mapping[str, Any] | None,
        variables: Mapping[str, Any],
    ) -> Vote:
        settings: dict[str, Any] = {}
        answer = (options or {}).get("answer", self.voter.answer)
        if not (isinstance(answer, Structured) and answer.model is output_cls):
            settings["response_format"] = output_cls
        return self._vote(self._get_messages(template, **variables), settings | dict(options or {}))

    def _vote(self, messages: Sequence[ChatMessage], options: Mapping[str, Any]) -> Vote:
        prompt = Prompt.of(messages)
        if prompt.is_internal:
            # One sample, as it is. A vote would cost more, and could only make it abstain.
            question = with_prior(Question(list(map(from_chat, prompt))), is_plain=True)
            call = ChatCall(plain_voter(self.voter, answer=WholeReply()), question, ReplyPolicy())
        else:
            call = arguments.served_call(self, *self._calls(prompt, options), options)
        return Vote(call, self.callback_manager)

    def _calls(self, prompt: Prompt, options: Mapping[str, Any]) -> tuple[ChatCall, ChatCall]:
        """Return the call as it was made, and the one to vote on. These differ for a ReAct step."""
        turns, settings = list(map(from_chat, prompt)), dict(options)
        fields = {name: settings.pop(name) for name in _QUESTION_ARGUMENTS if name in settings}
        if settings.get("tools") and all(map(is_server_tool, settings["tools"])):
            # LlamaIndex has no type for these, and takes them only as a setting of the call.
            fields["provider_settings"] = {"tools": settings.pop("tools")}
        question = Question(turns, asked=prompt.query, **{"grounded": self.grounded, **fields})
        tools = None if settings.get("tools") else react_tools(turns)
        if not question.sources and question.context is None:
            if self.passages_from is not None:
                found = arguments.find_passages(question, self.passages_from)
                question = replace(question, passages=found, grounded=True)
            elif settings.get("claims", config_of(self.voter).claims) is not None:
                question = replace(question, passages=_evidence(prompt, question, tools))
        question = with_prior(question, narrowed=self.passages_from is not None or prompt.refines)
        if tools is None:
            question = building_on(question, prompt.builds_on)
        call = arguments.voting_call(self, question, settings)
        return call, call if tools is None else react_call(call, tools)


def _evidence(prompt: Prompt, question: Question, react_tools: object) -> Sequence[str]:
    """Find the passages for a claim check: those of the template, or else the tools' results."""
    if react_tools is None:
        return prompt.passages or arguments.find_passages(question, "tools")
    texts = (turn.content or "" for turn in prompt if turn.role != "assistant")
    return [text for text in texts if text.startswith("Observation:")]


def _response(reply: ShownReply, vote: Vote, delta: str | None = None) -> ChatResponse:
    """Build the response. The vote stays out of the message, which providers are sent again."""
    text = [types.TextBlock(text=reply.text)] if reply.text else []
    blocks = [*text, *call_blocks(reply.tool_calls)]
    extra = reply.sample.extra if reply.sample else {}
    kept = {PROVIDER_DATA: extra} if extra else {}
    message = ChatMessage(role="assistant", blocks=blocks, additional_kwargs=kept)
    return ChatResponse(
        message=with_thinking(message, extra),
        delta=delta,
        raw=vote.metadata,
        additional_kwargs={**vote.metadata, **token_counts(reply.result.usage)},
    )


def _chunk(piece: str | ShownReply, vote: Vote, texts: list[str]) -> ChatResponse:
    """Each response of a stream holds all the `texts` so far, and the last holds the vote."""
    if not isinstance(piece, str):
        return _response(piece, vote, new_text(piece))
    texts.append(piece)
    return ChatResponse(message=ChatMessage(role="assistant", content="".join(texts)), delta=piece)


def _object(reply: ShownReply, output_cls: type[M]) -> M:
    """Return the winning object. Like any LlamaIndex LLM that has none, raise ValueError."""
    if (reason := reply.result.abstain_reason) is not None:
        raise ValueError(f"No {output_cls.__name__} was returned. {abstain_sentence(reason)}")
    return cast(M, reply.result.answer)


_CONDENSE_START = DEFAULT_CONDENSE_PROMPT_TEMPLATE.partition("{")[0]
_CONDENSE_END = DEFAULT_CONDENSE_PROMPT_TEMPLATE.rpartition("}")[2]
# These replies only steer LlamaIndex, which parses them in formats of its own.
_INTERNAL = (
    PromptType.CHOICE_SELECT,
    PromptType.DECOMPOSE,
    PromptType.KEYWORD_EXTRACT,
    PromptType.KNOWLEDGE_TRIPLET_EXTRACT,
    PromptType.MULTI_SELECT,
    PromptType.QUERY_KEYWORD_EXTRACT,
    PromptType.RANKGPT_RERANK,
    PromptType.SINGLE_SELECT,
    PromptType.SUB_QUESTION,
    PromptType.TREE_INSERT,
    PromptType.TREE_SELECT,
    PromptType.TREE_SELECT_MULTIPLE,
    PromptType.VECTOR_STORE_QUERY,
)


class Prompt(list[ChatMessage]):
    """A call's messages, with what is known of the template that they were made from."""

    passages: Sequence[str] = ()
    query: str | None = None
    builds_on: Sequence[SubAnswer | None] = ()
    refines: bool = False
    """It quotes the model's own earlier answer, which must not count as evidence."""
    is_internal: bool = False
    """True if the reply only steers indexing or retrieval, and the user never sees it."""

    @classmethod
    def of(cls, messages: object) -> Prompt:
        if isinstance(messages, Prompt):
            return messages
        if isinstance(messages, list | tuple) and all(isinstance(m, ChatMessage) for m in messages):
            return cls(messages)
        raise InputError(
            f"chat takes a list of ChatMessage, not {messages!r:.80}. Give a string to complete."
        )

    @classmethod
    def from_template(
        cls,
        messages: Sequence[ChatMessage],
        template: BasePromptTemplate,
        arguments: Mapping[str, Any],
    ) -> Prompt:
        prompt, variables = cls(messages), {**template.kwargs, **arguments}
        prompt.is_internal = template.metadata.get("prompt_type") in _INTERNAL or (
            variables.keys() == {"chat_history", "question"}
            and "standalone question" in (messages[-1].content or "").lower()
        )
        query = variables.get("query_str")
        # In a chat, a judge needs the earlier turns too, and the last message is the bare query.
        if isinstance(query, str) and all(turn.role != "assistant" for turn in messages):
            prompt.query = query
        context = variables.get("context_str", variables.get("context_msg"))
        prompt.passages = _split(context) if isinstance(context, str) else []
        prompt.builds_on = quoted_in(prompt.passages)
        if isinstance(existing := variables.get("existing_answer"), str):
            prompt.refines, earlier = True, find_answer(existing)
            if earlier is None or not earlier.abstained:
                prompt.builds_on = [*prompt.builds_on, earlier]
            # The earlier passages are gone, but not the claims that they supported.
            prompt.passages = [*prompt.passages, *(earlier.supported_claims if earlier else ())]
        return prompt

    @classmethod
    def from_text(cls, text: str) -> Prompt:
        prompt = cls([ChatMessage(role="user", content=text)])
        prompt.is_internal = text.startswith(_CONDENSE_START) and text.endswith(_CONDENSE_END)
        return prompt


def _split(context: str) -> list[str]:
    """Split CitationQueryEngine's numbered sources, so that a citation names its passage."""
    starts = [0]
    if re.search(r"(?m)^Source 1:$", context):
        for heading in re.finditer(r"(?m)^Source (\d{1,4}):$", context):
            if int(heading[1]) == len(starts) + 1:
                starts.append(heading.start())
    return [context[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
