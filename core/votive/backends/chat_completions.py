"""Write the messages and read the replies of the chat-completions API, for any client."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from votive.backends.logprobs import mean_logprob
from votive.backends.prompt_cache import with_cache_markers
from votive.backends.replies import (
    Reply,
    as_count,
    make_sample,
    nested,
    read_finish_reason,
    read_usage,
)
from votive.message import Message
from votive.sample import Sample, ToolCall

CHAT_EXTRA = "openai"
"""The key in `Sample.extra` of what a provider wants back with a tool call."""

# Providers refuse the turn after a tool call unless the thinking that led to it comes back.
_WANTED_BACK = ("reasoning_content", "reasoning_details")


def read_chat_completion(body: Mapping[str, Any], stop: Sequence[str] = ()) -> Reply:
    """Read every choice of a chat completion, in the order of their indexes."""
    choices = sorted(as_objects(body.get("choices")), key=lambda c: as_count(c.get("index")))
    return Reply(
        [_read_choice(choice, stop) for choice in choices],
        read_usage(body.get("usage")),
        choices[0].get("logprobs") if choices else None,
    ).described_by(body)


def chat_turn(message: Message, *, marked: bool = False) -> dict[str, Any]:
    """Write a message with what its provider wants back, and its cache markers if `marked`."""
    turn = with_cache_markers(message) if marked else message.to_dict()
    # A server's client may have written `extra`, so only the known fields are taken from it.
    kept = message.extra.get(CHAT_EXTRA)
    for call in turn.get("tool_calls", ()):
        if signature := nested(kept, "extra_content", call["id"]):
            call["extra_content"] = signature
    return {
        name: value for name in _WANTED_BACK if (value := nested(kept, name)) is not None
    } | turn


def _read_choice(choice: Mapping[str, Any], stop: Sequence[str]) -> Sample[Any]:
    message = choice.get("message")
    reason = "error" if choice.get("error") else read_finish_reason(choice)
    if not isinstance(message, Mapping):
        # Only a reason such as a filter or a token limit explains a choice with no message.
        empty = make_sample("", reason)
        return empty if empty.finish_reason else make_sample("", "error")
    text, thinking = _split_content(message.get("content"))
    reasoning = as_text(message.get("reasoning_content")) or as_text(message.get("reasoning"))
    raw_calls = as_objects(message.get("tool_calls"))
    if not raw_calls and message.get("function_call"):
        raw_calls = [{"function": message["function_call"]}]
    try:
        calls = tuple(map(read_tool_call, raw_calls))
        extra = wanted_back(message, raw_calls)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        # The words beside a broken call are not the model's answer, so they must not vote.
        calls, extra, text = (), {"unreadable_tool_calls": raw_calls}, ""
    return make_sample(
        text,
        reason,
        stop=stop,
        refusal=as_text(message.get("refusal")),
        reasoning=reasoning or thinking or None,
        tool_calls=calls,
        logprob=mean_logprob(choice.get("logprobs")),
        extra=extra,
    )


def _split_content(content: object) -> tuple[str, str]:
    """Separate the reply from the thinking, in a string or a list of typed parts."""
    if not isinstance(content, list):
        return as_text(content), ""
    text = thinking = ""
    for part in content:
        match part:
            case {"type": "thinking" | "reasoning"}:
                thinking += _split_content(part.get("thinking") or part.get("text"))[0]
            case str(words) | {"text": str(words)}:
                text += words
    return text, thinking


def read_tool_call(call: Mapping[str, Any]) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        arguments = json.loads(arguments.strip() or "{}")
    return ToolCall(
        name=function["name"],
        arguments={} if arguments is None else arguments,
        id=str(call["id"]) if call.get("id") else None,
    )


def wanted_back(message: Mapping[str, Any], calls: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Collect what a provider needs back with these tool calls, as a value for `extra`."""
    kept = {name: message[name] for name in _WANTED_BACK if calls and message.get(name)}
    if signed := {str(c.get("id")): c["extra_content"] for c in calls if c.get("extra_content")}:
        kept["extra_content"] = signed
    return {CHAT_EXTRA: kept} if kept else {}


def as_objects(value: object) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""
