"""Translate between chat completions and OpenAI's Responses API, whichever client sends it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from votive.backends.chat_completions import as_objects, as_text, chat_turn, read_tool_call
from votive.backends.logprobs import mean_logprob
from votive.backends.parameters import NOT_IN_RESPONSES, TOKEN_LIMITS
from votive.backends.replies import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.message import Message

RESPONSES_EXTRA = "openai_responses"
"""The key in `Sample.extra` of a reply's `phase`, and of what led to its tool calls."""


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
    text = _said(final)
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
    extra: dict[str, Any] = {RESPONSES_EXTRA: {"model": as_text(body.get("model")), **kept}} if kept else {}
    try:
        calls = tuple(map(read_tool_call, raw_calls))
    except (KeyError, TypeError, ValueError, RecursionError):
        # The words beside a broken call are not the model's answer, so they must not vote.
        calls, extra, text = (), {"unreadable_tool_calls": raw_calls}, ""
    sample = make_sample(
        text,
        reason,
        stop=stop,
        refusal="".join(as_text(part.get("refusal")) for part in parts),
        reasoning="\n".join(as_text(part.get("text")) for part in thinking) or None,
        tool_calls=calls,
        logprob=mean_logprob(logprobs),
        extra=extra,
    )
    return Reply([sample], usage, logprobs).described_by(body)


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
