"""Translate OpenAI's Responses API to a chat request, and the chat completion back.

Nothing is stored. What a provider needs back in the next turn, such as a signature, travels through
the client as the `encrypted_content` of a reasoning item.
"""

from __future__ import annotations

import base64
import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from votive.backends.openai_formats import as_objects
from votive.chat.replies import ShownReply
from votive.errors import InputError
from votive.message import CACHE_MARKERS
from votive.server.bodies import ChatRequest, Function, Json, Tool, VoteOptions

_STORED = ("previous_response_id", "conversation", "prompt", "background")
_NO_STATE = "This server stores nothing. Send every earlier item in input, with store=false."
_OWN = "votive:"


class FlatTool(Function):
    """A function that the client runs. A provider's built-in tools are not taken."""

    type: Literal["function"]


class ResponsesRequest(BaseModel):
    """A request to the Responses API. Other fields, such as `temperature`, are ignored."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"input": "What is 12 * 7?"}]}
    )

    model: str | None = None
    input: str | list[Json]
    instructions: str | None = None
    tools: list[FlatTool] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    text: Json | None = None
    reasoning: Json | None = Field(default=None, description="Only `summary` is applied.")
    max_output_tokens: int | None = Field(default=None, ge=1)
    user: str | None = None
    stream: bool | None = None
    votive: VoteOptions | None = None


def as_chat(body: ResponsesRequest) -> tuple[ChatRequest, dict[int, Json]]:
    """Return the chat request, and the `Message.extra` that each message brought, by its index."""
    others = body.model_extra or {}
    if stored := [name for name in _STORED if others.get(name)]:
        raise InputError(f"{stored[0]} is not supported. {_NO_STATE}")
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    system = [{"role": "system", "content": body.instructions}] if body.instructions else []
    messages, extras = _messages([*system, *items])
    wanted = (body.text or {}).get("format")
    if not isinstance(wanted, dict | None):
        raise InputError("text.format must be an object with a type, such as json_schema.")
    if wanted and wanted.get("type") == "json_schema":
        wanted = {"type": "json_schema", "json_schema": wanted}
    choice = body.tool_choice
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        choice = {"type": "allowed_tools", "allowed_tools": choice}
    tools = [Tool(type="function", function=tool) for tool in body.tools or ()]
    request = ChatRequest.model_construct(
        messages=messages,
        tools=tools or None,
        tool_choice=choice,
        parallel_tool_calls=body.parallel_tool_calls,
        response_format=wanted,
        max_tokens=body.max_output_tokens,
        user=body.user,
        votive=body.votive,
    )
    return request, extras


def _messages(items: list[Json]) -> tuple[list[Json], dict[int, Json]]:
    messages: list[Json] = []
    extras: dict[int, Json] = {}
    reasoning: Json = {}
    for item in items:
        # The words and the calls of one turn come as items in a row.
        turn = messages[-1] if messages and messages[-1]["role"] == "assistant" else None
        match item.get("type") or "message":
            case "reasoning":
                texts = (part.get("text") for part in as_objects(item.get("content")))
                reasoning = _decoded(item.get("encrypted_content") or next(texts, "")) or reasoning
                continue
            case "function_call":
                if turn is None:
                    messages.append(turn := {"role": "assistant"})
                call = {"id": item.get("call_id"), "function": item}
                turn.setdefault("tool_calls", []).append(call)
            case "function_call_output":
                result = {
                    "tool_call_id": item.get("call_id"),
                    "content": _parts(item.get("output")),
                }
                messages.append({"role": "tool", **result})
            case "message" if item.get("role") == "assistant" and turn and "content" not in turn:
                turn["content"] = _parts(item.get("content"))
            case "message" if "role" in item:
                messages.append({"role": item["role"], "content": _parts(item.get("content"))})
            case "item_reference":
                raise InputError(f"An item_reference is not supported. {_NO_STATE}")
            case _:
                raise InputError(
                    "input can hold messages, function calls, their outputs and reasoning, "
                    f"not {item!r:.80}."
                )
        if reasoning and messages[-1]["role"] == "assistant":
            extras[len(messages) - 1] = reasoning
        reasoning = {}
    return messages, extras


def _parts(content: object) -> object:
    match content:
        case list():
            return list(map(_parts, content))
        case {"type": "input_text" | "output_text", **rest}:
            return {"type": "text", **rest}
        case {"type": "input_image", **rest}:
            return {"type": "image_url", **rest}
    return content


def _decoded(content: object) -> Json:
    """Read what `_reasoning` wrote. Another server's reasoning is of no use to these models."""
    if isinstance(content, str) and content.startswith(_OWN):
        with suppress(ValueError):
            if isinstance(extra := json.loads(base64.b64decode(content[len(_OWN) :])), dict):
                # A client may have written it, and markers are copied into the prompt unchecked.
                return {name: kept for name, kept in extra.items() if name != CACHE_MARKERS}
        raise InputError("A reasoning item's encrypted_content was changed. Send it as it came.")
    return {}


def response(body: ResponsesRequest, completion: Json, shown: ShownReply) -> Json:
    """Write a chat completion as a Response."""
    (choice,) = completion["choices"]
    message, usage = choice["message"], completion["usage"]
    status = "incomplete" if choice["finish_reason"] == "length" else "completed"
    output = _reasoning(shown, summary=bool((body.reasoning or {}).get("summary")))
    part = {"type": "output_text", "text": message["content"], "annotations": [], "logprobs": []}
    if message["refusal"] is not None:
        part = {"type": "refusal", "refusal": message["refusal"]}
    if shown.text or not shown.tool_calls:
        output.append(_item("message", "msg", status=status, role="assistant", content=[part]))
    for call in message.get("tool_calls", ()):
        output.append(
            _item("function_call", "fc", status=status, call_id=call["id"], **call["function"])
        )
    written = {"cache_write_tokens": shown.result.usage.cache_write_tokens}
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": completion["created"],
        "model": completion["model"],
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "output": output,
        "store": False,
        "tools": [tool.model_dump() for tool in body.tools or ()],
        "tool_choice": body.tool_choice or "auto",
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "text": body.text or {"format": {"type": "text"}},
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": usage["prompt_tokens_details"] | written,
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": usage["completion_tokens_details"],
            "total_tokens": usage["total_tokens"],
        },
        "votive": completion["votive"]
        | {"ignored": [name for name, v in (body.model_extra or {}).items() if v is not None]},
    }


def _item(kind: str, prefix: str, **fields: Any) -> Json:
    return {"type": kind, "id": f"{prefix}_{uuid.uuid4().hex}", **fields}


def _reasoning(shown: ShownReply, *, summary: bool) -> list[Json]:
    if (sample := shown.sample) is None:
        return []
    thinking = sample.reasoning if summary else None
    if not (thinking or sample.extra):
        return []
    parts = [{"type": "summary_text", "text": thinking}] if thinking else []
    encoded = _OWN + base64.b64encode(json.dumps(sample.extra).encode()).decode()
    item = _item("reasoning", "rs", summary=parts, encrypted_content=encoded)
    if sample.extra and shown.tool_calls:
        # For a model that it does not know, pydantic-ai sends only `content` back.
        item["content"] = [{"type": "reasoning_text", "text": encoded}]
    return [item]


def events(whole: Json) -> list[Json]:
    """Write a finished Response as the events of a stream."""
    begun = whole | {"status": "in_progress", "incomplete_details": None}
    begun |= {"output": [], "usage": None, "votive": None}
    steps: list[tuple[str, Json]] = [(s, {"response": begun}) for s in ("created", "in_progress")]
    for index, item in enumerate(whole["output"]):
        steps += [(step, {"output_index": index, **said}) for step, said in _item_events(item)]
    steps.append((whole["status"], {"response": whole}))
    return [
        {"type": f"response.{step}", "sequence_number": number, **said}
        for number, (step, said) in enumerate(steps)
    ]


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty: Json = {"content": [], "summary": [], "arguments": "", "encrypted_content": None}
    begun = item | {name: empty[name] for name in empty.keys() & item.keys()}
    yield "output_item.added", {"item": begun | {"status": "in_progress"}}
    where: Json = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", where | {"delta": item["arguments"]}
        yield "function_call_arguments.done", where | {"arguments": item["arguments"]}
    for part in (*item.get("summary", ()), *item.get("content", ())):
        holder, kind, index = "content_part", part["type"], "content_index"
        if kind == "summary_text":
            holder, kind, index = "reasoning_summary_part", f"reasoning_{kind}", "summary_index"
        field = "refusal" if kind == "refusal" else "text"
        where = {"item_id": item["id"], index: 0}
        scores: Json = {"logprobs": []} if kind == "output_text" else {}
        yield f"{holder}.added", where | {"part": part | {field: ""}}
        yield f"{kind}.delta", where | scores | {"delta": part[field]}
        yield f"{kind}.done", where | scores | {field: part[field]}
        yield f"{holder}.done", where | {"part": part}
    yield "output_item.done", {"item": item}
