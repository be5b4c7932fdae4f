"""The settings of VotiveLLM, and how they turn a call into a vote."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.llms import ChatMessage, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.prompts import BasePromptTemplate
from llama_index.llms.votive.prompts import Prompt
from llama_index.llms.votive.react import react_call, react_tools
from llama_index.llms.votive.turns import checked_chat, to_turn
from llama_index.votive.packing import shared_window
from llama_index.votive.vote import Vote
from pydantic import BaseModel, Field

from votive import (
    MajorityVote,
    Question,
    Result,
    Structured,
    Voter,
)
from votive.backends.abstaining import ABSTAIN_MESSAGE
from votive.chat.chat import ChatCall
from votive.chat.passages import find_passages
from votive.chat.replies import ReplyPolicy, ShownReply
from votive.chat.tool_choice import AnyReply
from votive.voter import config_of

_QUESTION_ARGUMENTS = ("context", "passages", "grounded", "stop", "id")
# LlamaIndex's own default, 3,900, would split ordinary prompts into several votes.
_ASSUMED_WINDOW = 128_000
_ASSUMED_REPLY_TOKENS = 512
# LlamaIndex fills the window by its own tokenizer, and does not know of the vote's instruction.
_USABLE_SHARE = 0.85
_INSTRUCTION_TOKENS = 100


class VotingLLM(FunctionCallingLLM):
    """Holds VotiveLLM's settings, and prepares the Vote for each call."""

    voter: Voter = Field(exclude=True)
    abstain_message: str = ABSTAIN_MESSAGE
    own_words: bool | None = None
    grounded: bool = False
    passages_from: str | None = None
    compare: Mapping[str, Any] | None = Field(default=None, exclude=True)
    context_window: int | None = None
    stream_first: bool = False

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

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        # `predict` and `stream` pass this list on to `chat`, which thus learns of the passages.
        messages = super()._get_messages(prompt, **prompt_args)
        return Prompt.from_template(messages, prompt, prompt_args)

    def _object_vote(
        self,
        output_cls: type[BaseModel],
        template: BasePromptTemplate,
        options: Mapping[str, Any] | None,
        variables: Mapping[str, Any],
    ) -> Vote:
        settings: dict[str, Any] = {"claims": None} if config_of(self.voter).claims else {}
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
        question = Question(turns, asked=prompt.query, **{"grounded": self.grounded, **fields})
        policy = ReplyPolicy(self.abstain_message, self.own_words)
        if prompt.is_internal:
            return Vote(self._plain_call(Question(turns)), self.callback_manager)

        tools = None if settings.get("tools") else react_tools(turns)
        if not question.sources and question.context is None:
            checks = settings.get("claims", config_of(self.voter).claims) is not None
            passages = self._passages(prompt, question, checks, is_react=tools is not None)
            question = replace(question, passages=passages)
        call = ChatCall.build(self.voter, question, settings, policy)
        if call.ignored:
            warnings.warn(
                f"VotiveLLM ignores {', '.join(call.ignored)}. The strategy decides how to sample.",
                stacklevel=3,
            )
        if tools is None:
            return Vote(call, self.callback_manager, builds_on=prompt.builds_on)
        return Vote(react_call(call, tools), self.callback_manager)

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
        voter = self.voter.replace(
            models=self.voter.models[0],
            answer=AnyReply(),
            strategy=MajorityVote(1),
            **dict.fromkeys(("claims", "calibration", "min_confidence", "reader")),
        )
        return _PlainCall(voter, question, ReplyPolicy())


class _PlainCall(ChatCall):
    def show(self, result: Result[Any]) -> ShownReply:
        reply = super().show(result)
        said = result.answer or next((sample.text for sample in result.samples), "")
        return replace(reply, text=said or reply.text)
