"""From a chat completion to samples. Nothing about its shape is taken on trust."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from votive.backends.openai.exchange import EXTRA
from votive.sample import Sample, ToolCall, Usage

_CUT_OFF = ("length", "max_tokens", "model_length", "content_filter")
_FAILED = ("error", "abort", "insufficient_system_resource")
# Providers refuse the turn after a tool call unless the thinking that led to it comes back.
_WANTED_BACK = ("reasoning_content", "reasoning_details")


def read_usage(reply: Mapping[str, Any]) -> Usage | None:
    """The bill for one request, or None if the reply states none."""
    usage = reply.get("usage")
    if not isinstance(usage, Mapping):
        return None
    prompt = _count(usage.get("prompt_tokens") or usage.get("input_tokens"))
    output = _count(usage.get("completion_tokens") or usage.get("output_tokens"))
    # Some providers bill thinking, yet show it in the total alone.
    if prompt:
        output = max(output, _count(usage.get("total_tokens")) - prompt)
    return Usage(requests=1, input_tokens=prompt, output_tokens=output) if prompt + output else None


def listed_choices(reply: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return sorted(_objects(reply.get("choices")), key=lambda choice: _count(choice.get("index")))


def is_sample(choice: Mapping[str, Any]) -> bool:
    """False for a choice whose generation broke down: that is a failure, not an empty reply."""
    if choice.get("error") or choice.get("finish_reason") in _FAILED:
        return False
    return isinstance(choice.get("message"), Mapping) or choice.get("finish_reason") in _CUT_OFF


def read_sample(
    choice: Mapping[str, Any], stop: Sequence[str], temperature: float | None, tokens: int | None
) -> Sample[Any]:
    message = choice.get("message")
    if not isinstance(message, Mapping):
        message = {}
    text, thinking = _split_content(message.get("content"))
    reasoning = _text(message.get("reasoning_content")) or _text(message.get("reasoning"))
    refusal = _text(message.get("refusal"))
    cut_off = choice.get("finish_reason") in _CUT_OFF
    # The server may have refused the stop sequences, or ignored them.
    if ends := [at for sequence in stop if sequence and (at := text.find(sequence)) >= 0]:
        text, cut_off = text[: min(ends)], False
    raw_calls = _objects(message.get("tool_calls"))
    if not raw_calls and message.get("function_call"):
        raw_calls = [{"function": message["function_call"]}]
    try:
        calls = tuple(map(_read_call, raw_calls))
        extra = _wanted_back(message, raw_calls)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        # The words beside a broken call are not the model's answer, so they must not vote.
        calls, extra, text = (), {"unreadable_tool_calls": raw_calls}, ""
    return Sample(
        text=refusal or text,
        temperature=temperature,
        cut_off=cut_off,
        refused=bool(refusal),
        reasoning=reasoning or thinking or None,
        tool_calls=calls,
        output_tokens=tokens,
        extra=extra,
    )


def _split_content(content: object) -> tuple[str, str]:
    """The reply and the thinking, from a string or from a list of typed parts."""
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


def _count(value: object) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) < 12:
        return int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else 0
