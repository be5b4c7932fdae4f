"""The bodies of requests and of chat completions.

Only the request fields listed here ever reach a Voter or a provider.
"""

from __future__ import annotations

import time
import uuid
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from votive.backends.openai_formats import chat_turn
from votive.backends.replies import is_token_limit
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply
from votive.message import Message
from votive.question import NamedMode
from votive.sample import Usage
from votive.server.answer_spec import AnswerSpec
from votive.storage.descriptions import SimpleType


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(BaseModel):
    """A function that the client runs. A provider's built-in tools are not taken."""

    type: Literal["function"]
    function: Function


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class VoteOptions(BaseModel):
    """What a chat request can say about the vote."""

    model_config = ConfigDict(extra="forbid")

    context: list[str] | None = Field(default=None, description="Passages to add to the prompt.")
    passages: list[str] | None = Field(
        default=None, description="Passages that the prompt already holds."
    )
    compare: dict[str, NamedMode] | None = Field(
        default=None, description="How to compare single arguments."
    )
    min_confidence: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Abstain below this, or below the server's own if higher.",
    )


class ChatRequest(BaseModel):
    """A chat completion request. Other fields, such as `temperature`, are ignored."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={
            "examples": [{"messages": [{"role": "user", "content": "What is 12 * 7?"}]}]
        },
    )

    model: str | None = None
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[Tool] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    n: Literal[1] | None = Field(default=None, description="A vote gives one reply.")
    user: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    votive: VoteOptions | None = None


class AskRequest(BaseModel):
    """One question, which is answered with the whole Result."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"question": "What is 12 * 7?", "answer": "number"}]},
    )

    model: str | None = None
    question: str
    answer: SimpleType | AnswerSpec | None = Field(
        default=None, description="By default, the model's own."
    )
    context: list[str] | None = Field(default=None, description="Passages to answer from.")
    images: list[str] = Field(default=[], description="Images as data URLs.")


Json = dict[str, Any]


def completion(model: str, call: ChatCall, shown: ShownReply) -> Json:
    choice = {"index": 0, "message": _message(call, shown), "finish_reason": _finish(shown)}
    return _head(model, "chat.completion") | {
        "choices": [choice | {"logprobs": None}],
        "usage": _usage(shown.result.usage),
        "votive": _vote(call, shown),
    }


class Chunks:
    """Writes the events of one streamed chat completion."""

    def __init__(self, model: str) -> None:
        self._head, self._begun = _head(model, "chat.completion.chunk"), False

    def text(self, piece: str) -> Json:
        role = {} if self._begun else {"role": "assistant"}
        self._begun = True
        return self._event(role | {"content": piece})

    def rest(self, call: ChatCall, shown: ShownReply, *, usage: bool) -> list[Json]:
        """End the stream with all of the reply that `text` has not sent."""
        delta = _message(call, shown)
        for index, tool_call in enumerate(delta.get("tool_calls", ())):
            tool_call["index"] = index
        events = [] if self._begun else [self._event(delta)]
        events.append(self._event({}, _finish(shown)) | {"votive": _vote(call, shown)})
        totals = self._head | {"choices": [], "usage": _usage(shown.result.usage)}
        return [*events, totals] if usage else events

    def _event(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._head | {"choices": [choice]}


def _head(model: str, kind: str) -> Json:
    id = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": id, "object": kind, "created": int(time.time()), "model": model}


def _message(call: ChatCall, shown: ShownReply) -> Json:
    if call.as_json and shown.result.abstained:
        # A client would parse `content` as JSON. Its SDK knows a refusal in place of an object.
        return {"role": "assistant", "content": None, "refusal": shown.text}
    extra = shown.sample.extra if shown.sample and shown.tool_calls else {}
    turn = chat_turn(Message("assistant", shown.text, tool_calls=shown.tool_calls, extra=extra))
    return turn | {"content": shown.text or (None if shown.tool_calls else ""), "refusal": None}


def _finish(shown: ShownReply) -> str:
    if shown.tool_calls:
        return "tool_calls"
    samples = [shown.sample] if shown.sample else []
    if shown.result.abstain_reason == "unreadable":
        # The client must learn that a higher limit would help, as it does from a plain call.
        samples = [sample for sample in shown.result.samples if sample.candidate is None]
    cut = sum(sample.cut_off and is_token_limit(sample.finish_reason) for sample in samples)
    return "length" if 2 * cut > len(samples) else "stop"


def _vote(call: ChatCall, shown: ShownReply) -> Json:
    return shown.metadata | {"ignored": list(call.ignored)}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
