"""Translate OpenAI's Responses API to a chat request, and write the reply as a Response.

Nothing is stored. What a provider needs back in the next turn, such as a signature, travels through
the client as the `encrypted_content` of a reasoning item.
"""

from __future__ import annotations

import base64
import json
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from votive.backends.replies import as_objects
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply
from votive.errors import InputError
from votive.sample import CACHE_MARKERS
from votive.server.bodies import ChatRequest, Json, ReplyRequest, ResponsesRequest, Tool
from votive.server.chat_calls import Extras, chat_call, finish_reason
from votive.server.guard import HttpError
from votive.server.voting import VoteResponse
from votive.support.threads import compute

_STORED = ("previous_response_id", "conversation", "prompt", "background")
_NO_STATE = "This server stores nothing. Send every earlier item in input, with store=false."
_OWN = "votive:"


class ResponsesReply(VoteResponse[ResponsesRequest]):
    async def vote(self) -> list[Json]:
        call = await compute(self._call)
        shown = await call.aask()
        self.result = shown.result if self.server.shadow is None else None
        whole = _response(self.asked, self.model, call, shown)
        return _events(whole) if self.asked.stream else [whole]

    def error_event(self, error: HttpError) -> Json:
        # Some clients read the fields of this event, and others only its `error`.
        return error.body | error.body["error"] | {"type": "error", "sequence_number": 0}

    def _call(self) -> ChatCall:
        body = self.asked
        if stored := [name for name in _STORED if body.others().get(name)]:
            raise InputError(f"{stored[0]} is not supported. {_NO_STATE}")
        if isinstance(items := body.input, str):
            items = [{"role": "user", "content": items}]
        system = [{"role": "system", "content": body.instructions}] if body.instructions else []
        messages, extras = _messages([*system, *items])
        wanted = (body.text or {}).get("format")
        if not isinstance(wanted, dict | None):
            raise InputError("text.format must be an object with a type, such as json_schema.")
        if wanted and wanted.get("type") == "json_schema":
            wanted = {"type": "json_schema", "json_schema": wanted}
        chat = ChatRequest.model_construct(
            messages=messages,
            tools=[Tool(type="function", function=tool) for tool in body.tools or ()],
            response_format=wanted,
            max_tokens=body.max_output_tokens,
            **{name: getattr(body, name) for name in ReplyRequest.model_fields},
        )
        if isinstance(choice := body.tool_choice, dict) and choice.get("type") == "allowed_tools":
            chat.tool_choice = {"type": "allowed_tools", "allowed_tools": choice}
        return chat_call(self.voter, chat, body.others(), self.server, extras)


def _messages(items: list[Json]) -> tuple[list[Json], Extras]:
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
                id, output = item.get("call_id"), _parts(item.get("output"))
                messages.append({"role": "tool", "tool_call_id": id, "content": output})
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


def _response(body: ResponsesRequest, model: str, call: ChatCall, shown: ShownReply) -> Json:
    usage = shown.result.usage
    cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    status = "incomplete" if finish_reason(shown) == "length" else "completed"
    output = _reasoning(shown, summary=bool((body.reasoning or {}).get("summary")))
    part = {"type": "output_text", "text": shown.text, "annotations": [], "logprobs": []}
    if call.as_json and shown.result.abstained:
        part = {"type": "refusal", "refusal": shown.text}
    if shown.text or not shown.tool_calls:
        output.append(_item("message", "msg", status=status, role="assistant", content=[part]))
    for each in shown.tool_calls:
        called = {"call_id": each.id, "name": each.name, "arguments": json.dumps(each.arguments)}
        output.append(_item("function_call", "fc", status=status, **called))
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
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
            "input_tokens": usage.input_tokens,
            "input_tokens_details": cache,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        },
        "votive": shown.metadata | {"ignored": list(call.ignored)},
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


def _events(whole: Json) -> list[Json]:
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
