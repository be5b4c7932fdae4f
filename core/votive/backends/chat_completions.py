"""Read a reply of the chat-completions API, whichever client fetched it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from votive.backends.replies import Reply, as_count, make_sample, read_finish_reason, read_usage
from votive.sample import Sample, ToolCall

EXTRA = "openai"
"""The key in `Sample.extra` of what a provider wants back with a tool call."""

# Providers refuse the turn after a tool call unless the thinking that led to it comes back.
_WANTED_BACK = ("reasoning_content", "reasoning_details")


def read_chat_completion(body: Mapping[str, Any], stop: Sequence[str] = ()) -> Reply:
    """Read every choice of a chat completion, in the order of their indexes."""
    choices = sorted(_objects(body.get("choices")), key=lambda c: as_count(c.get("index")))
    return Reply(
        [_read_choice(choice, stop) for choice in choices],
        read_usage(body.get("usage")),
        choices[0].get("logprobs") if choices else None,
    )


def _read_choice(choice: Mapping[str, Any], stop: Sequence[str]) -> Sample[Any]:
    message = choice.get("message")
    reason = "error" if choice.get("error") else read_finish_reason(choice)
    if not isinstance(message, Mapping):
        # Only a reason such as a filter or a token limit explains a choice with no message.
        empty = make_sample("", reason)
        return empty if empty.finish_reason else make_sample("", "error")
    text, thinking = _split_content(message.get("content"))
    reasoning = _text(message.get("reasoning_content")) or _text(message.get("reasoning"))
    raw_calls = _objects(message.get("tool_calls"))
    if not raw_calls and message.get("function_call"):
        raw_calls = [{"function": message["function_call"]}]
    try:
        calls = tuple(map(_read_call, raw_calls))
        extra = _wanted_back(message, raw_calls)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        # The words beside a broken call are not the model's answer, so they must not vote.
        calls, extra, text = (), {"unreadable_tool_calls": raw_calls}, ""
    return make_sample(
        text,
        reason,
        stop=stop,
        refusal=_text(message.get("refusal")),
        reasoning=reasoning or thinking or None,
        tool_calls=calls,
        extra=extra,
    )


def _split_content(content: object) -> tuple[str, str]:
    """Separate the reply from the thinking, in a string or a list of typed parts."""
    if not isinstance(content, list):
        return _text(content), ""
    text = thinking = ""
    for part in content:
        match part:
            case {"type": "thinking" | "reasoning"}:
                thinking += _split_content(part.get("thinking") or part.get("text"))[0]
            case str(words) | {"text": str(words)}:
                text += words
    return text, thinking


def _read_call(call: Mapping[str, Any]) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        arguments = json.loads(arguments.strip() or "{}")
    return ToolCall(
        name=function["name"],
        arguments={} if arguments is None else arguments,
        id=str(call["id"]) if call.get("id") else None,
    )


def _wanted_back(message: Mapping[str, Any], calls: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    kept = {name: message[name] for name in _WANTED_BACK if calls and message.get(name)}
    if signed := {str(c.get("id")): c["extra_content"] for c in calls if c.get("extra_content")}:
        kept["extra_content"] = signed
    return {EXTRA: kept} if kept else {}


def _objects(value: object) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
