"""VotiveLLM, a function-calling LlamaIndex LLM that answers by vote."""

from __future__ import annotations

import copy
import warnings
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from llama_index.core import Settings
from llama_index.core.base.llms.types import (
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
)
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, CompletionResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.tools import BaseTool
from llama_index.llms.votive import replies
from llama_index.llms.votive.prompts import Prompt
from llama_index.llms.votive.react import ReActCall, react_call, react_tools
from llama_index.votive.arguments import Models, as_voter, checked_policy
from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.messages import checked_chat, read_reply, to_turn
from llama_index.votive.metadata import VoteMetadata, collectors
from llama_index.votive.passages import shared_window
from llama_index.votive.vote import Vote
from pydantic import BaseModel, Field

from votive import (
    Batch,
    Question,
    Request,
    Structured,
    Usage,
    Voter,
)
from votive.answers.semantic import WholeReply
from votive.chat.arguments import check_passages_from, find_passages
from votive.chat.call import ChatCall, is_server_tool
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy
from votive.chat.shadow import (
    ShadowCall,
    adds_to_a_call,
    background,
    checked_share,
    picked,
    shadowed,
)
from votive.chat.streaming import check_stream_first, plain_voter
from votive.question import with_prior
from votive.support.checks import check_count
from votive.voter import config_of

_QUESTION_ARGUMENTS = ("answer", "context", "passages", "grounded", "stop", "id")
# LlamaIndex's own default, 3,900, would split ordinary prompts into several votes.
_ASSUMED_WINDOW = 128_000
_ASSUMED_REPLY_TOKENS = 512
# LlamaIndex fills the window by its own tokenizer, and does not know of the vote's instruction.
_USABLE_SHARE = 0.85
_INSTRUCTION_TOKENS = 100


M = TypeVar("M", bound=BaseModel)

_LLM_ARGUMENTS = ("callback_manager", "system_prompt", "output_parser")


class VotiveLLM(FunctionCallingLLM):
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

    voter: Voter = Field(exclude=True)
    abstain_message: str = ABSTAIN_MESSAGE
    own_words: bool | None = None
    grounded: bool = False
    passages_from: str | Sequence[str] | None = None
    compare: Mapping[str, Any] | None = Field(default=None, exclude=True)
    context_window: int | None = None
    stream_first: bool = False
    shadow: float | None = None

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
        inherited = {name: options.pop(name) for name in _LLM_ARGUMENTS if name in options}
        inherited["callback_manager"] = (
            inherited.get("callback_manager") or Settings.callback_manager
        )
        voter = as_voter(voter, options, drop_in=True)
        checked_policy(abstain_message, own_words)
        if passages_from is not None:
            check_passages_from(passages_from)
        if context_window is not None:
            context_window = check_count("context_window", context_window)
        if stream_first:
            check_stream_first(voter)
        super().__init__(
            voter=voter,
            abstain_message=abstain_message,
            own_words=own_words,
            grounded=bool(grounded),
            passages_from=passages_from,
            compare=Question("?", compare=compare).compare,
            context_window=context_window,
            stream_first=bool(stream_first),
            shadow=checked_share(shadow, voter),
            **inherited,
        )

    @classmethod
    def class_name(cls) -> str:
        return "VotiveLLM"

    @property
    def metadata(self) -> LLMMetadata:
        known = shared_window(self.voter, self.context_window)
        prompt, reply = known or (_ASSUMED_WINDOW, _ASSUMED_REPLY_TOKENS)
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
        return replies.chat_response(vote.ask(), vote.metadata)

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        if (llm := self._plain_llm(kwargs)) is not None:
            return self._shadowed(llm, messages, await llm.achat(messages))
        vote = self._vote(messages, kwargs)
        return replies.chat_response(await vote.aask(), vote.metadata)

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return self._stream(self._vote(messages, kwargs))

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        return self._astream(self._vote(messages, kwargs))

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return replies.completion(self.chat(Prompt.from_text(prompt), **kwargs))

    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        return replies.completion(await self.achat(Prompt.from_text(prompt), **kwargs))

    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        chunks = self.stream_chat(Prompt.from_text(prompt), **kwargs)
        return (replies.completion(chunk) for chunk in chunks)

    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        chunks = await self.astream_chat(Prompt.from_text(prompt), **kwargs)
        return (replies.completion(chunk) async for chunk in chunks)

    def structured_predict(
        self,
        output_cls: type[M],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> M:
        """Return the winning object. If the vote abstains, raise ValueError with the reason."""
        vote = self._object_vote(output_cls, prompt, llm_kwargs, prompt_args)
        return replies.structured(vote.ask(), output_cls)

    async def astructured_predict(
        self,
        output_cls: type[M],
        prompt: BasePromptTemplate,
        llm_kwargs: dict[str, Any] | None = None,
        **prompt_args: Any,
    ) -> M:
        vote = self._object_vote(output_cls, prompt, llm_kwargs, prompt_args)
        return replies.structured(await vote.aask(), output_cls)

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
            for call in to_turn(response.message).tool_calls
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
        return {
            "messages": [*(chat_history or ()), *filter(None, [asked])],
            "tools": [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools],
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
        first = self.voter.models[0]
        if self.shadow is None or options or adds_to_a_call(self.voter):
            return None
        return first.llm if isinstance(first, LlamaIndexBackend) else None

    def _shadowed(
        self, llm: LLM, messages: Sequence[ChatMessage], response: ChatResponse
    ) -> ChatResponse:
        """Queue the vote on a share of the plain replies, and give those the vote's id."""
        if getattr(messages, "is_internal", False) or not (id := picked(self.shadow or 0)):
            return response
        # An agent goes on to change both its list of messages and the reply.
        asked, reply = copy.copy(messages), read_reply(llm, response, Request(()))

        def prepared() -> tuple[ChatCall, Batch]:
            call = cast(ShadowCall, self._vote(asked, {}).call)
            return call.vote, Batch(reply.samples, reply.usage or Usage(requests=1))

        if background.add(id, prepared):
            response.additional_kwargs["vote"] = {"id": id}
            for votes in collectors.get():
                votes.append(VoteMetadata(vote={"id": id}))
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
        return self._vote(
            self._get_messages(template, **variables), {**settings, **(options or {})}
        )

    def _vote(self, messages: Sequence[ChatMessage], options: Mapping[str, Any]) -> Vote:
        prompt = messages if isinstance(messages, Prompt) else Prompt(checked_chat(messages))
        turns = [to_turn(message) for message in prompt]
        settings = {"compare": self.compare, **options} if self.compare else dict(options)
        fields = {name: settings.pop(name) for name in _QUESTION_ARGUMENTS if name in settings}
        if settings.get("tools") and all(map(is_server_tool, settings["tools"])):
            # LlamaIndex has no type for these, and takes them only as a setting of the call.
            fields["provider_settings"] = {"tools": settings.pop("tools")}
        question = Question(turns, asked=prompt.query, **{"grounded": self.grounded, **fields})
        policy = ReplyPolicy(self.abstain_message, self.own_words)
        if prompt.is_internal:
            return Vote(self._plain_call(Question(turns)), self.callback_manager)

        tools = None if settings.get("tools") else react_tools(turns)
        if not question.sources and question.context is None:
            checks = settings.get("claims", config_of(self.voter).claims) is not None
            passages = self._passages(prompt, question, checks, is_react=tools is not None)
            grounded = question.grounded or self.passages_from is not None
            question = replace(question, passages=passages, grounded=grounded)
        question = with_prior(question, narrowed=self.passages_from is not None or prompt.refines)
        call = ChatCall.build(self.voter, question, settings, policy)
        step = None if tools is None else react_call(call, tools)
        made = shadowed(call, self.shadow, step, settings)
        if ignored := (call if made is step else made).ignored:
            warnings.warn(
                f"VotiveLLM ignores {', '.join(ignored)}. The strategy decides how to sample.",
                stacklevel=3,
            )
        if step is not None:
            return Vote(made, self.callback_manager)
        return Vote(made, self.callback_manager, builds_on=prompt.builds_on)

    def _passages(
        self, prompt: Prompt, question: Question, checks_claims: bool, *, is_react: bool
    ) -> Sequence[str]:
        if self.passages_from is not None:
            return find_passages(question, self.passages_from)
        if not checks_claims:
            return ()
        if is_react:
            replies = (turn.content or "" for turn in prompt if turn.role != "assistant")
            return [text for text in replies if text.startswith("Observation:")]
        return prompt.passages or find_passages(question, "tools")

    def _plain_call(self, question: Question) -> ChatCall:
        """Take one sample as it is. A vote would cost more, and could only make it abstain."""
        voter = plain_voter(self.voter, answer=WholeReply())
        return ChatCall(voter, with_prior(question, is_plain=True), ReplyPolicy())

    def _stream(self, vote: Vote) -> ChatResponseGen:
        if not self._streams_first(vote):
            reply = vote.ask()
            yield replies.chat_response(reply, vote.metadata, reply.text)
            return
        chunks = replies.Chunks(vote.metadata)
        yield from map(chunks.add, vote.stream_first())

    async def _astream(self, vote: Vote) -> ChatResponseAsyncGen:
        if not self._streams_first(vote):
            reply = await vote.aask()
            yield replies.chat_response(reply, vote.metadata, reply.text)
            return
        chunks = replies.Chunks(vote.metadata)
        async for piece in vote.astream_first():
            yield chunks.add(piece)

    def _streams_first(self, vote: Vote) -> bool:
        # A ReAct step may be an action, which must win a vote before it runs.
        streams = self.stream_first or self.shadow is not None
        return streams and not isinstance(vote.call, ReActCall)
