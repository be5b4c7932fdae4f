"""Turn each route's request into a vote, within the server's limits, and write its reply.

A request to the Responses API is translated to a chat request. Nothing is stored: what a provider
needs back in the next turn, such as a signature, travels through the client as the
`encrypted_content` of a reasoning item.
"""

from __future__ import annotations

import base64
import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from votive.backends.huggingface.settings import DEFAULT_MAX_TOKENS
from votive.backends.openai.backend import OpenAIBackend
from votive.backends.openai_formats import chat_turn, wanted_back
from votive.backends.parameters import TOKEN_LIMITS
from votive.backends.replies import as_objects, is_token_limit, nested, token_counts
from votive.chat.arguments import find_passages
from votive.chat.call import ChatCall, vote_on
from votive.chat.replies import ShownReply
from votive.chat.shadow import ShadowCall, shadowed
from votive.errors import InputError
from votive.question import Question, with_prior
from votive.sample import CACHE_MARKERS, Message, Usage
from votive.server.bodies import (
    AnswerSpec,
    AskRequest,
    ChatRequest,
    Json,
    ReplyRequest,
    ResponsesRequest,
    Tool,
    VoteOptions,
)
from votive.server.transport import HttpError, ServerSettings, VoteResponse
from votive.support.images import pixels_in
from votive.support.threads import compute
from votive.voter import Voter, config_of

Extras = Mapping[int, Json]
"""What to add to the `Message.extra` of the message at each index."""

MAX_REQUEST_PIXELS = 250_000_000
_PASSED_ON = {"tools", "tool_choice", "parallel_tool_calls", "response_format", "user"}


class Answer(VoteResponse[AskRequest]):
    async def vote(self) -> list[Json]:
        self.result = result = await vote_on(self.voter, await compute(self._question))
        prose = await compute(lambda: result.prose)
        return [json.loads(result.model_dump_json()) | {"prose": prose}]

    def _question(self) -> Question:
        asked = self.asked
        # As parts of a message, since an image in `images=` could be the path of a file.
        parts = [{"type": "image_url", "image_url": url} for url in asked.images]
        turn = {"role": "user", "content": [asked.question, *parts]}
        _check_images([turn], self.server)
        spec = AnswerSpec(type=asked.answer) if isinstance(asked.answer, str) else asked.answer
        return Question([turn], answer=spec.build() if spec else None, context=asked.context)


class Completion(VoteResponse[ChatRequest]):
    end_of_stream = "data: [DONE]\n\n"

    async def vote(self) -> list[Json]:
        asked, first, begun = self.asked, self.voter.models[0], False
        kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        id, now = f"chatcmpl-{uuid.uuid4().hex}", int(time.time())
        head = {"id": id, "object": kind, "created": now, "model": self.model}

        def body(finish_reason: str | None = None, **choice: Any) -> Json:
            return head | {"choices": [{"index": 0, **choice, "finish_reason": finish_reason}]}

        call = await compute(lambda: chat_call(self.voter, asked, asked.others(), self.server, {}))
        if asked.stream and isinstance(call, ShadowCall) and call.is_text:
            source = first.astream_sample if isinstance(first, OpenAIBackend) else None
            async for piece in call.astream(source):
                if isinstance(piece, str):
                    role, begun = {} if begun else {"role": "assistant"}, True
                    await self.send_events([body(delta=role | {"content": piece})])
                else:
                    shown = piece
        else:
            shown = await call.aask()
        self.result = None if isinstance(call, ShadowCall) else shown.result
        message, usage = _reply(call, shown), {"usage": _usage(shown.result.usage)}
        vote = {"votive": shown.metadata | {"ignored": list(call.ignored)}}
        if not asked.stream:
            return [body(finish_reason(shown), message=message, logprobs=None) | usage | vote]
        for index, tool_call in enumerate(message.get("tool_calls", ())):
            tool_call["index"] = index
        events = [] if begun else [body(delta=message)]
        events.append(body(finish_reason(shown), delta={}) | vote)
        wants_usage = nested(asked.stream_options, "include_usage")
        return [*events, head | {"choices": []} | usage] if wants_usage else events


def chat_call(
    voter: Voter, body: ChatRequest, others: Json, server: ServerSettings, extras: Extras
) -> ChatCall:
    """Build the call. `others` are the request's unlisted fields, which a vote ignores."""
    options = body.votive or VoteOptions()
    if others.get("functions"):
        raise InputError("The deprecated field functions is not supported. Send them as tools.")
    _check_images(body.messages, server)
    question = Question(
        [_message(turn, extras.get(index, {})) for index, turn in enumerate(body.messages)],
        context=options.context,
        passages=options.passages or (),
        stop=body.stop or (),
        compare=options.compare,
    )
    if server.passages_from and options.passages is None:
        found = find_passages(question, server.passages_from)
        question = with_prior(replace(question, passages=found, grounded=True), narrowed=True)
    settings = _with_allowed_tools(body.model_dump(include=_PASSED_ON, exclude_none=True))
    if (tokens := body.max_completion_tokens or body.max_tokens) and _is_lower(tokens, voter):
        settings["max_tokens"] = tokens
    if (options.min_confidence or 0) > (config_of(voter).min_confidence or 0):
        settings["min_confidence"] = options.min_confidence
    call = ChatCall.build(voter, question, settings, server.policy)
    return shadowed(replace(call, ignored=tuple(others)), server.shadow, settings=others)


def _with_allowed_tools(settings: dict[str, Any]) -> dict[str, Any]:
    """Apply a `tool_choice` of the type `allowed_tools` by offering only those tools."""
    match settings.get("tool_choice"):
        case {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(allowed)}}:
            names = [_tool_name(tool) for tool in allowed]
            tools = [tool for tool in settings.get("tools", ()) if _tool_name(tool) in names]
            if not tools or len(tools) < len(names):
                raise InputError("allowed_tools must list one or more of the tools, each once.")
            return settings | {"tools": tools, "tool_choice": mode}
    return settings


def _tool_name(tool: object) -> object:
    return nested(tool, "function", "name") or nested(tool, "name")


def _message(given: Mapping[str, Any], extra: Json) -> Message:
    calls = given.get("tool_calls")
    if not isinstance(calls, list | None):
        raise InputError("A message's tool_calls must be a list.")
    for name in ("name", "tool_call_id"):
        if not isinstance(given.get(name), str | None):
            raise InputError(f"A message's {name} must be a string.")
    # An earlier refusal is passed on as text.
    content = given.get("content") or given.get("refusal") or given.get("content")
    if isinstance(content, list):
        content = [p.get("refusal") if nested(p, "type") == "refusal" else p for p in content]
    message = Message.parse({**given, "content": content})
    extra = {**extra, **message.extra, **wanted_back(given, as_objects(calls))}
    return replace(message, extra=extra)


def _check_images(turns: Iterable[Json], server: ServerSettings) -> None:
    """Check the images before any is decoded: a small file can hold a huge picture."""
    pixels = 0
    for turn in turns:
        content = turn.get("content")
        for part in content if isinstance(content, list) else [content]:
            match part:
                case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                    if url[:5].lower() == "data:":
                        pixels += pixels_in(url)
                    elif not server.image_urls:
                        raise InputError(
                            "Send an image as a data URL. The model's server would fetch any other "
                            "URL, so those need votive serve --allow-image-urls."
                        )
    if pixels > MAX_REQUEST_PIXELS:
        raise InputError(f"The images are over the limit of {MAX_REQUEST_PIXELS:,} pixels in all.")


def _is_lower(tokens: int, voter: Voter) -> bool:
    """Tell if `tokens` is under every limit on a reply that the Voter or its models have."""
    if (own := config_of(voter).max_tokens) is not None:
        return bool(tokens < own)
    limits = [model.sampling.get(name) for model in voter.models for name in TOKEN_LIMITS]
    limits += [DEFAULT_MAX_TOKENS for model in voter.models if not model.remote]
    return all(tokens < limit for limit in limits if isinstance(limit, int))


def _reply(call: ChatCall, shown: ShownReply) -> Json:
    if call.as_json and shown.result.abstained:
        # A client would parse `content` as JSON. Its SDK knows a refusal in place of an object.
        return {"role": "assistant", "content": None, "refusal": shown.text}
    extra = shown.sample.extra if shown.sample and shown.tool_calls else {}
    turn = chat_turn(Message("assistant", shown.text, tool_calls=shown.tool_calls, extra=extra))
    return turn | {"content": shown.text or (None if shown.tool_calls else ""), "refusal": None}


def finish_reason(shown: ShownReply) -> str:
    if shown.tool_calls:
        return "tool_calls"
    samples = [shown.sample] if shown.sample else []
    if shown.result.abstain_reason == "unreadable":
        # The client must learn that a higher limit would help, as it does from a plain call.
        samples = [sample for sample in shown.result.samples if sample.candidate is None]
    cut = sum(sample.cut_off and is_token_limit(sample.finish_reason) for sample in samples)
    return "length" if 2 * cut > len(samples) else "stop"


def _usage(usage: Usage) -> Json:
    return token_counts(usage) | {
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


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
