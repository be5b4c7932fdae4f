"""Describes tools to a model whose chat template cannot, and reads calls written as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from votive.backends.base import Request
from votive.backends.chat_completions import read_tool_call
from votive.sample import ToolCall

Tool = Mapping[str, Any]

# The markers of Qwen and Hermes, Mistral, Llama, Granite and Phi.
_CALL = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call\|>")
_NAME_FIRST = re.compile(r"\s*([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]")
_FENCE = re.compile(r"\s*(?:```(?:json)?\s*)?")


def offered(request: Request) -> Sequence[Tool]:
    return () if request.tool_choice == "none" else request.tools


def required(request: Request) -> Sequence[Tool]:
    """Return the tools of which the reply must call one. It is empty if a plain reply will do."""
    if request.tool_choice in (None, "auto", "none"):
        return ()
    named = [tool for tool in request.tools if tool["function"]["name"] == request.tool_choice]
    return named or request.tools


def described(tools: Sequence[Tool]) -> str:
    """Return the system message for a template that ignores tools."""
    listing = "\n".join(json.dumps(t["function"], ensure_ascii=False, default=dict) for t in tools)
    return (
        f"You can call these tools:\n{listing}\n\nTo call one, reply with only "
        '{"name": <its name>, "arguments": <an object>}. Its result will be sent to you.'
    )


def read_calls(reply: str, tools: Sequence[Tool]) -> tuple[str, tuple[ToolCall, ...]]:
    """Return the words before a reply's calls, and the calls. Raise ValueError for a broken one."""
    words, *calls = _CALL.split(reply)
    if not calls:
        # Without a marker, only JSON that begins by naming a tool is a call.
        names = "|".join(re.escape(tool["function"]["name"]) for tool in tools)
        start = rf'\[?\s*\{{\s*(?:"type":\s*"function",\s*)?"name"\s*:\s*"(?:{names})"'
        if not re.match(_FENCE.pattern + start, reply):
            return reply, ()
        words, calls = "", [reply]
    return words, tuple(as_call(value) for text in calls for value in _values(text))


def as_call(value: Any) -> ToolCall:
    """Convert a call in any of the usual JSON forms. Raise ValueError if it is none of them."""
    try:
        function = value.get("function", value)
        arguments = function.get("arguments", function.get("parameters"))
        return read_tool_call({"function": {"name": function["name"], "arguments": arguments}})
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"Not a tool call: {value!r:.80}") from error


def _values(text: str) -> list[Any]:
    """Read the JSON values at the start of `text`. At least one must be there."""
    decode = json.JSONDecoder().raw_decode
    if named := _NAME_FIRST.match(text):
        return [{"name": named[1], "arguments": decode(text[named.end() :].lstrip())[0]}]
    values: list[Any] = []
    text = _FENCE.sub("", text, count=1)
    while not values or text.startswith("{"):
        value, end = decode(text)
        values += value if isinstance(value, list) else [value]
        text = text[end:].lstrip(" \n;,")
    return values
