"""Turn a chat request into a vote, within the server's limits, and write its chat completion."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from votive.backends.huggingface.settings import DEFAULT_MAX_TOKENS
from votive.backends.openai import OpenAIBackend
from votive.backends.openai_formats import chat_turn, wanted_back
from votive.backends.parameters import TOKEN_LIMITS
from votive.backends.replies import as_objects, is_token_limit, nested
from votive.chat.arguments import find_passages
from votive.chat.call import ChatCall, vote_on
from votive.chat.replies import ShownReply
from votive.chat.shadow import ShadowCall, shadowed
from votive.errors import InputError
from votive.question import Question, with_prior
from votive.sample import Message, Usage
from votive.server.bodies import AnswerSpec, AskRequest, ChatRequest, Json, VoteOptions
from votive.server.guard import ServerSettings
from votive.server.voting import VoteResponse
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
        wants_usage = asked.stream_options and asked.stream_options.include_usage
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
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
