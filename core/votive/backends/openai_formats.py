"""Write the requests and read the replies of OpenAI's two APIs, whichever client sends them.

One provider requires its reasoning back with each earlier tool call, and the next rejects the field
or cannot decrypt it. So a sample's `extra` names its author, and no other model is sent it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from votive.backends.parameters import NOT_IN_RESPONSES, TOKEN_LIMITS
from votive.backends.prompt_cache import with_cache_markers
from votive.backends.replies import (
    Reply,
    as_count,
    as_objects,
    as_text,
    make_sample,
    mean_logprob,
    nested,
    read_finish_reason,
    read_usage,
)
from votive.sample import Message, Sample, ToolCall

CHAT_EXTRA = "openai"
"""The key in `Sample.extra` of what a provider wants back with a tool call."""
RESPONSES_EXTRA = "openai_responses"
"""The key in `Sample.extra` of a reply's `phase`, and of what led to its tool calls."""
UNSIGNED_CALL = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a tool call that it did not write."""
_AUTHOR = "author"
_PRIVATE = (CHAT_EXTRA, RESPONSES_EXTRA)
# Providers refuse the turn after a tool call unless the thinking that led to it comes back.
_WANTED_BACK = ("reasoning_content", "reasoning_details")


def write_prompt(
    turns: Sequence[Message], model: str, *, responses: bool, marked: bool
) -> dict[str, Any]:
    """Write the field of a request that holds its messages, for either API."""
    if responses:
        return {"input": responses_input(turns, model, marked=marked)}
    return {"messages": [chat_turn(turn, marked=marked) for turn in turns]}


def read_body(body: Mapping[str, Any], stop: Sequence[str], *, responses: bool) -> Reply:
    return (read_response if responses else read_chat_completion)(body, stop)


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


def _read_choice(choice: Mapping[str, Any], stop: Sequence[str], **kept: Any) -> Sample[Any]:
    message = choice.get("message")
    reason = "error" if choice.get("error") else read_finish_reason(choice)
    if not isinstance(message, Mapping):
        # Only a reason such as a filter or a token limit explains a choice with no message.
        empty = make_sample("", reason)
        return empty if empty.finish_reason else make_sample("", "error")
    text, thinking = _split_content(message.get("content"))
    reasoning = as_text(message.get("reasoning_content")) or as_text(message.get("reasoning"))
    raw_calls = as_objects(message.get("tool_calls"))
    try:
        calls = tuple(map(read_tool_call, raw_calls))
        extra = wanted_back(message, raw_calls) | kept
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


def responses_parameters(chat: Mapping[str, Any]) -> dict[str, Any]:
    """Rename chat-completions parameters for the Responses API. Others pass unchanged.

    `store` is turned off unless it is given: the provider would keep every sample for 30 days.
    """
    body = {"store": False, **{k: v for k, v in chat.items() if k not in NOT_IN_RESPONSES}}
    for name in body.keys() & TOKEN_LIMITS:
        body["max_output_tokens"] = body.pop(name)
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {**(body.get("reasoning") or {}), "effort": effort}
    if verbosity := body.pop("verbosity", None):
        body["text"] = {"verbosity": verbosity, **body.get("text", {})}
    if wanted := body.pop("response_format", None):
        flat = {"type": wanted["type"], **wanted.get("json_schema", {})}
        body["text"] = {"format": flat, **body.get("text", {})}
    if body.pop("logprobs", None):
        body["include"] = [*(body.get("include") or ()), "message.output_text.logprobs"]
    if "tools" in body:
        body["tools"] = [_flat_tool(tool) for tool in body["tools"]]
    match body.get("tool_choice"):
        case {"function": {"name": name}}:
            body["tool_choice"] = {"type": "function", "name": name}
    return body


def responses_input(
    messages: Sequence[Message], model: str, *, marked: bool = False
) -> list[dict[str, Any]]:
    """Write messages as the API's input items, with their cache markers if `marked`."""
    return [item for message in messages for item in _input_items(message, model, marked)]


def _input_items(message: Message, model: str, marked: bool) -> Iterator[dict[str, Any]]:
    turn = chat_turn(message, marked=marked)
    content = turn["content"]
    if message.role == "assistant":
        # A server's client may have written `extra`, so each item is built from known parts.
        kept = message.extra.get(RESPONSES_EXTRA)
        # Only the model that wrote the reasoning can read it.
        readable = message.tool_calls and as_text(nested(kept, "model")).startswith(model)
        thoughts = as_objects(nested(kept, "reasoning")) if readable else ()
        yield from (_sealed(t) for t in thoughts if as_text(t.get("encrypted_content")))
        if commentary := as_text(nested(kept, "commentary")):
            yield {"role": "assistant", "content": commentary, "phase": "commentary"}
        if message.content or not message.tool_calls:
            phase = {"phase": name} if (name := as_text(nested(kept, "phase"))) else {}
            yield {"role": "assistant", "content": message.content, **phase}
        for call in turn.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}
        return
    if isinstance(content, list):
        content = list(map(_input_part, content))
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": content}
    else:
        yield {"role": message.role, "content": content}


def read_response(body: Mapping[str, Any], stop: Sequence[str] = ()) -> Reply:
    """Read the one sample in a reply of the Responses API."""
    usage = read_usage(body.get("usage"))
    items = as_objects(body.get("output"))
    unfinished = body.get("error") or body.get("status") in ("queued", "in_progress")
    reason = "error" if unfinished else read_finish_reason(body)
    if not (items or reason or body.get("status") == "completed"):
        return Reply([], usage)
    messages = _of_type(items, "message")
    final = [message for message in messages if message.get("phase") != "commentary"] or messages
    parts = [part for message in final for part in as_objects(message.get("content"))]
    logprobs = {"content": [token for part in parts for token in as_objects(part.get("logprobs"))]}
    thoughts = _of_type(items, "reasoning")
    thinking = (p for t in thoughts for p in as_objects(t.get("content") or t.get("summary")))
    raw_calls = [{"id": c.get("call_id"), "function": c} for c in _of_type(items, "function_call")]
    kept = {
        "reasoning": [_sealed(t) for t in thoughts if raw_calls and t.get("encrypted_content")],
        "commentary": _said([message for message in messages if message not in final]),
        "phase": as_text(nested(final, 0, "phase")),
    }
    kept = {name: value for name, value in kept.items() if value}
    extra = {RESPONSES_EXTRA: {"model": as_text(body.get("model")), **kept}} if kept else {}
    message = {
        "content": _said(final),
        "refusal": "".join(as_text(part.get("refusal")) for part in parts),
        "reasoning": "\n".join(as_text(part.get("text")) for part in thinking),
        "tool_calls": raw_calls,
    }
    choice = {"message": message, "finish_reason": reason, "logprobs": logprobs}
    return Reply([_read_choice(choice, stop, **extra)], usage, logprobs).described_by(body)


def _flat_tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    if "function" not in tool:
        return tool
    # This API is strict by default, which would make optional arguments required.
    defaults = {"strict": False, "parameters": {"type": "object", "properties": {}}}
    return {"type": "function", **defaults, **tool["function"]}


def _input_part(part: Mapping[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {**part, "type": "input_text"}
    return {**part, "type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}


def _sealed(thought: Mapping[str, Any]) -> dict[str, Any]:
    kept = {
        name: text for name in ("id", "encrypted_content") if (text := as_text(thought.get(name)))
    }
    texts = (as_text(part.get("text")) for part in as_objects(thought.get("summary")))
    summary = [{"type": "summary_text", "text": text} for text in texts]
    return {"type": "reasoning", "summary": summary, **kept}


def _said(messages: Sequence[Mapping[str, Any]]) -> str:
    parts = [part for message in messages for part in as_objects(message.get("content"))]
    return "".join(as_text(part.get("text")) for part in _of_type(parts, "output_text"))


def _of_type(items: Sequence[Mapping[str, Any]], kind: str) -> list[Mapping[str, Any]]:
    return [item for item in items if item.get("type") == kind]


def with_author(sample: Sample[Any], author: str) -> Sample[Any]:
    if sample.extra.keys().isdisjoint(_PRIVATE):
        return sample
    return sample.model_copy(update={"extra": {**sample.extra, _AUTHOR: author}})


def as_seen_by(message: Message, author: str, provider: str | None) -> Message:
    """Take another author's reasoning out of a turn, and add what `provider` needs in its place."""
    extra = dict(message.extra)
    if extra.get(_AUTHOR, author) != author:
        extra = {name: value for name, value in extra.items() if name not in _PRIVATE}
    if message.tool_calls and not extra.get(CHAT_EXTRA):
        if provider == "deepseek":
            extra[CHAT_EXTRA] = {"reasoning_content": ""}
        elif provider in ("gcp.gemini", "gcp.vertex_ai"):
            unsigned = {"google": {"thought_signature": UNSIGNED_CALL}}
            first = message.tool_calls[0].id or "call_0"
            extra[CHAT_EXTRA] = {"extra_content": {first: unsigned}}
    return replace(message, extra=extra) if extra != message.extra else message
